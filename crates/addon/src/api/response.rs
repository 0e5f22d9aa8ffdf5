//! An answer of the API server, and what its `Status` says if it is an error.

use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_api::printable;

use crate::reason::ApiError;

pub(crate) struct ApiResponse {
    pub(crate) code: StatusCode,
    body: Bytes,
    /// This is empty for a success, and for an error whose body is no `Status`.
    status: StatusBody,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusBody {
    message: String,
    details: Option<StatusDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusDetails {
    name: String,
    #[serde(deserialize_with = "towline_kube::null_as_default")]
    causes: Vec<StatusCause>,
}

/// One field that the API server found invalid.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct StatusCause {
    pub(crate) field: String,
    pub(crate) message: String,
}

impl StatusCause {
    /// Formats the cause without the value that it quotes, which may be a whole pod template with its
    /// variables.
    fn brief(&self) -> String {
        let Self { field, message } = self;
        match message.rfind("}: ").filter(|_| message.starts_with("Invalid value: ")) {
            Some(end) => format!("{field}: {}", &message[end + 3..]),
            None => format!("{field}: {}", message.lines().next().unwrap_or_default()),
        }
    }
}

impl ApiResponse {
    pub(super) fn new(code: StatusCode, body: Bytes) -> Self {
        let status = match code.is_success() {
            true => StatusBody::default(),
            false => serde_json::from_slice(&body).unwrap_or_default(),
        };
        Self { code, body, status }
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.code.is_success()
    }

    /// Returns the name of the object that a 404 reports as missing. Any other 404 is about the path.
    pub(crate) fn missing_object(&self) -> Option<&str> {
        let name = &self.status.details.as_ref()?.name;
        (self.code == StatusCode::NOT_FOUND && !name.is_empty()).then_some(name)
    }

    pub(crate) fn is_absence(&self) -> bool {
        self.missing_object().is_some()
    }

    pub(crate) fn causes(&self) -> &[StatusCause] {
        self.status.details.as_ref().map_or(&[], |details| &details.causes)
    }

    pub(crate) fn message(&self) -> String {
        let causes = self.causes().iter().filter(|cause| !cause.field.is_empty());
        let causes: Vec<String> = causes.map(StatusCause::brief).collect();
        match self.status.message.as_str() {
            _ if self.code == StatusCode::UNPROCESSABLE_ENTITY && !causes.is_empty() => {
                printable(&causes.join("; "), 1000)
            }
            "" => format!("the server answered {}", self.code),
            message => printable(message, 1000),
        }
    }

    pub(crate) fn error(&self) -> ApiError {
        ApiError { code: self.code, message: self.message() }
    }

    pub(crate) fn check(&self) -> Result<(), ApiError> {
        if self.is_ok() { Ok(()) } else { Err(self.error()) }
    }

    /// Decodes the body of a success. A body of another shape is an error too.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        self.check()?;
        serde_json::from_slice(&self.body).map_err(|_| self.error())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_404_that_names_an_object_shows_that_it_is_absent() {
        let not_found = |body: &'static str| ApiResponse::new(StatusCode::NOT_FOUND, body.into());
        assert!(not_found(r#"{"details": {"name": "web"}}"#).is_absence());
        assert!(!not_found(r#"{"details": {}}"#).is_absence());
        assert!(!not_found("404 page not found").is_absence());
    }

    #[test]
    fn a_quoted_pod_template_is_left_out_of_the_message() {
        let body = r#"{"message": "secret", "details": {"causes": [
            {"field": "spec.template", "message": "Invalid value: {secret}: field is immutable"}]}}"#;
        let response = ApiResponse::new(StatusCode::UNPROCESSABLE_ENTITY, body.into());
        assert_eq!(response.message(), "spec.template: field is immutable");
    }
}
