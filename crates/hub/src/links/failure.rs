//! Why a request did not reach its cluster, or was not answered.

use std::time::Duration;

use towline_api::Status;

use crate::metrics::Fault;

/// An error response that comes from the hub, and not from the cluster.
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
    /// How long the API server has been unreachable, as its agent reports. `Duration::MAX` means "do not
    /// retry".
    pub(crate) outage: Duration,
}
