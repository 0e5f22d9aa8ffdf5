//! Reading and writing the JSON bodies of the API and the page.

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::{Status, printable};

use crate::error::internal_error;
use crate::limits;

pub(crate) type ApiResponse = Result<Response<Vec<u8>>, Status>;

pub(crate) async fn read(body: Incoming, limit: usize) -> Result<Bytes, Status> {
    let too_large = || {
        Status::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request's body is over the limit of {limit} bytes"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(limits::BODY_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(all)) => Ok(all.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => {
            Err(Status::bad_request(format!("cannot read the request's body: {error}")))
        }
        Err(_) => Err(Status::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the request's body took over {:?}", limits::BODY_TIME),
        )),
    }
}

pub(crate) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Status> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).map_err(
        |error| {
            Status::bad_request(format!(
                "the request's body is not valid: {}",
                printable(&error.to_string(), 500)
            ))
        },
    )
}

/// Describes a value for a log: the fields that are set, without an Issuer's long CA.
pub(super) fn summarize(value: &impl Serialize) -> String {
    let fields = serde_json::json!(value).as_object().cloned().unwrap_or_default();
    let set = fields.iter().filter(|(name, value)| !value.is_null() && *name != "ca");
    set.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}

pub(crate) fn json_response(status: StatusCode, value: &impl Serialize) -> ApiResponse {
    let mut response = Response::new(serde_json::to_vec(value).map_err(internal_error)?);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
