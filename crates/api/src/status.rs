//! An error response in the form that every Kubernetes client understands.

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use serde::Deserialize;

use crate::headers::warning;
use crate::printable;

/// A Kubernetes `Status` of failure. The message is a sentence that a person can act on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Status {
    /// The HTTP status code.
    pub code: StatusCode,
    /// What went wrong, for a person to read.
    pub message: String,
}

impl Status {
    /// Makes a status with any code.
    pub fn new(code: StatusCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    /// Makes a 400 status.
    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Makes a 401 status.
    pub fn unauthorized(message: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    /// Makes a 409 status.
    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    /// Makes a 403 status.
    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    /// Makes a 404 status.
    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// Makes a 502 status.
    pub fn bad_gateway(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, message)
    }

    /// Makes a 503 status.
    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Reads an error response from a peer, whose body need not be a `Status` at all.
    pub fn from_response(code: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Body {
            message: String,
        }
        match serde_json::from_slice::<Body>(body) {
            Ok(body) => Self::new(code, printable(&body.message, 1000)),
            Err(_) => Self::new(code, format!("the server answered {code}")),
        }
    }

    fn reason(&self) -> &'static str {
        match self.code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            408 | 504 => "Timeout",
            409 => "AlreadyExists",
            413 => "RequestEntityTooLarge",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        }
    }

    /// Returns the `Status` object, with a `reason` that follows from the code.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message,
            "reason": self.reason(),
            "code": self.code.as_u16(),
        })
    }

    /// Builds the HTTP response. A 429 response also gets `Retry-After: 1`.
    pub fn to_response(&self) -> Response<Vec<u8>> {
        let mut response = Response::new(format!("{}\n", self.to_json()).into_bytes());
        *response.status_mut() = self.code;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.code == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    /// Builds the response to a request for `path` in a cluster. kubectl drops the message of a failed
    /// discovery request but prints its warnings, so for such a path the message is also sent as a warning.
    pub fn to_response_for(&self, path: &str) -> Response<Vec<u8>> {
        let mut response = self.to_response();
        if crate::request::hides_errors(path) {
            response
                .headers_mut()
                .extend(warning(&self.message).map(|value| (header::WARNING, value)));
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_reads_back() {
        let status = Status::unavailable("cluster \"a\" has no agent");
        let response = status.to_response();
        assert_eq!(Status::from_response(response.status(), response.body()), status);
    }

    #[test]
    fn a_page_from_a_proxy_gives_its_code() {
        let status = Status::from_response(StatusCode::BAD_GATEWAY, b"<html>");
        assert_eq!(status.message, "the server answered 502 Bad Gateway");
    }

    #[test]
    fn only_discovery_gets_the_message_as_a_warning() {
        let status = Status::unavailable("cluster \"a\" is away");
        assert_eq!(
            status.to_response_for("/api").headers()["warning"],
            r#"299 - "cluster \"a\" is away""#
        );
        assert!(!status.to_response_for("/api/v1/pods").headers().contains_key("warning"));
    }
}
