//! Calling the store with a deadline, and rounding times to the store's precision.

use std::time::Duration;

use jiff::Timestamp;
use towline_api::Status;

use crate::error::{NoAnswer, internal_error};
use crate::limits;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DatabaseError {
    #[error(transparent)]
    Timeout(NoAnswer),
    #[error(transparent)]
    Store(towline_store::Error),
}

pub(crate) async fn with_deadline<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, towline_store::Error>>,
) -> Result<T, DatabaseError> {
    match tokio::time::timeout(limit, call).await {
        Ok(result) => result.map_err(DatabaseError::Store),
        Err(_) => Err(DatabaseError::Timeout(NoAnswer(limit))),
    }
}

/// Calls the store on behalf of a request. The cause of a failure goes to the log.
pub(crate) async fn store_call<T>(
    call: impl Future<Output = Result<T, towline_store::Error>>,
) -> Result<T, Status> {
    with_deadline(limits::DATABASE_TIME, call).await.map_err(|cause| match cause {
        DatabaseError::Store(error) if !error.is_transient() => internal_error(error),
        cause => {
            tracing::warn!("a call to the database failed: {cause}");
            Status::unavailable(
                "the hub's database did not answer, so a change may or may not have been made",
            )
        }
    })
}

/// Returns the current time, rounded as the store would round it.
pub(crate) fn now_millis() -> Timestamp {
    round_to_millis(Timestamp::now())
}

pub(crate) fn round_to_millis(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}
