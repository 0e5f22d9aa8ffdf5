//! The state of one request, which the layers before and after `s3s` share.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::header::{CONNECTION, IntoHeaderName};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use parking_lot::{Mutex, MutexGuard};
use s3s::{Body, S3Error};
use towline_api::RequestId;

use super::Context;
use super::upload::Expected;
use crate::names::KeyName;

pub(super) struct Exchange {
    pub(super) context: Arc<Context>,
    pub(super) id: RequestId,
    pub(super) source: IpAddr,
    pub(super) method: Method,
    pub(super) began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) operation: Option<&'static str>,
    pub(super) key: Option<KeyName>,
    pub(super) bucket: Option<String>,
    pub(super) object: Option<String>,
    pub(super) error_code: Option<String>,
    /// Why the service itself failed, which the client is not told.
    pub(super) cause: Option<String>,
    pub(super) received_bytes: u64,
    pub(super) has_unread_body: bool,
    /// The digests that the request's XML must have.
    pub(super) expected_document: Option<Expected>,
    body_failure: Option<S3Error>,
    headers: HeaderMap,
    body: Option<String>,
}

impl Exchange {
    pub(super) fn new(
        context: Arc<Context>,
        source: IpAddr,
        request: &Request<impl http_body::Body>,
    ) -> Self {
        let state = State { has_unread_body: !request.body().is_end_stream(), ..State::default() };
        Self {
            context,
            id: fastrand::u64(..).to_be_bytes().into(),
            source,
            method: request.method().clone(),
            began: Instant::now(),
            state: state.into(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Sets a header of the response, whether that is a success or an error.
    pub(super) fn set_header(&self, name: impl IntoHeaderName, value: impl Display) {
        if let Ok(value) = HeaderValue::try_from(value.to_string().into_bytes()) {
            self.state().headers.insert(name, value);
        }
    }

    /// Replaces the XML that `s3s` makes of a successful response.
    pub(super) fn set_body(&self, xml: String) {
        self.state().body = Some(xml);
    }

    pub(super) fn fail_body(&self, error: S3Error) {
        self.state().body_failure.get_or_insert(error);
    }

    pub(super) fn take_body_failure(&self) -> Option<S3Error> {
        self.state().body_failure.take()
    }

    pub(super) fn note_error(&self, error: &S3Error) {
        let mut state = self.state();
        state.error_code = Some(error.code().as_str().to_owned());
        let is_own_fault = error.status_code().is_none_or(|status| status.is_server_error());
        state.cause =
            error.source().filter(|_| is_own_fault).map(|cause| towline_runtime::causes(cause));
    }

    /// Adds what has been set for the response.
    pub(super) fn complete(&self, response: &mut Response<Body>) {
        self.set_header("x-amz-request-id", self.id);
        let mut state = self.state();
        response.headers_mut().extend(std::mem::take(&mut state.headers));
        let error = response.body().bytes().filter(|_| !response.status().is_success());
        let with_id = error.and_then(|xml| {
            let start = str::from_utf8(&xml).ok()?.strip_suffix("</Error>")?;
            Some(format!("{start}<RequestId>{}</RequestId></Error>", self.id))
        });
        if let Some(xml) = with_id.or(state.body.take()) {
            *response.body_mut() = xml.into();
        }
        // The rest of the body would be taken for the next request.
        if state.has_unread_body {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}
