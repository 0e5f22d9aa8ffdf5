//! What each operation does to the records. These functions do no I/O of their own: they read a
//! [`View`](crate::database::View), or change a [`Transaction`](crate::index::Transaction).

pub(crate) mod blobs;
pub(crate) mod buckets;
pub(crate) mod claims;
pub(crate) mod keys;
pub(crate) mod layout;
pub(crate) mod listing;
pub(crate) mod objects;
pub(crate) mod uploads;

use http::StatusCode;
use s3s::{S3Error, S3ErrorCode};

/// Makes an error with a code that `s3s` does not know.
pub(crate) fn custom_error(status: StatusCode, code: &'static str, message: String) -> S3Error {
    let mut error = S3Error::with_message(S3ErrorCode::Custom(code.into()), message);
    error.set_status_code(status);
    error
}
