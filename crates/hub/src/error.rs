//! Errors that every part of the hub can give a caller.

use std::time::Duration;

use http::StatusCode;
use towline_api::Status;

/// The error of another crate, which the hub only passes on or prints.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Logs the cause, and returns a 500 that does not reveal it.
pub(crate) fn internal_error(error: impl std::fmt::Display) -> Status {
    tracing::error!("a request failed inside the hub: {error}");
    Status::new(StatusCode::INTERNAL_SERVER_ERROR, "the hub failed; its log has the cause")
}

/// A timeout, as the cause of a larger failure.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("no answer within {0:?}")]
pub(crate) struct NoAnswer(pub(crate) Duration);
