//! Why a connection was not forwarded.

use towline_runtime::Failure;

/// Why a port cannot be forwarded, or one connection was not.
#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    /// The API server refused a request, or could not be reached.
    #[error(transparent)]
    Cluster(#[from] towline_kube::Error),
    /// The target, or its port, is not one that can be forwarded to.
    #[error("{0}")]
    InvalidTarget(String),
    /// No pod can take a connection now.
    #[error("{0} has no pod that is ready")]
    NoReadyPod(String),
    /// The tunnel to the pod failed.
    #[error("the tunnel broke: {0}")]
    Tunnel(#[from] std::io::Error),
    /// The pod's node could not connect to the port.
    #[error("{0}")]
    Pod(String),
}

impl ForwardError {
    /// Returns whether another pod, or the same one later, could take the connection.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            // The pod may just have gone, or the target may be about to be made again.
            Self::Cluster(error) => {
                error.is_transient() || error.is_status(http::StatusCode::NOT_FOUND)
            }
            Self::InvalidTarget(_) => false,
            Self::NoReadyPod(_) | Self::Tunnel(_) | Self::Pod(_) => true,
        }
    }
}

impl From<ForwardError> for Failure {
    fn from(error: ForwardError) -> Self {
        match error {
            ForwardError::Cluster(error) if error.is_status(http::StatusCode::NOT_FOUND) => {
                Self::failed(error)
            }
            ForwardError::Cluster(error) => error.into(),
            ForwardError::InvalidTarget(_) => Self::input(error),
            _ => Self::failed(error),
        }
    }
}
