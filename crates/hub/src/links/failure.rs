//! Why a request did not reach its cluster, or was not answered.

use std::time::Duration;

use towline_api::Status;

use crate::metrics::Fault;

/// An answer that is the hub's own, and not the cluster's.
pub(crate) struct RelayError {
    pub(crate) status: Status,
    pub(crate) fault: Fault,
}

impl From<Status> for RelayError {
    fn from(status: Status) -> Self {
        Self {
            fault: if status.code.is_server_error() { Fault::Hub } else { Fault::Caller },
            status,
        }
    }
}

/// An attempt that the API server did not answer.
pub(crate) struct AttemptError {
    pub(crate) refusal: RelayError,
    pub(crate) may_have_arrived: bool,
    /// For how long the API server has been away, by its agent's word. The most means "do not wait".
    pub(crate) outage: Duration,
}
