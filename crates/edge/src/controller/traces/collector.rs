//! Sends spans to a collector, by OTLP over gRPC or over HTTP.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Version, header};

use crate::endpoint_url::EndpointUrl;
use crate::outbound::{self, OutboundError, ResponseLimits};

const LIMITS: ResponseLimits = ResponseLimits { time: Duration::from_secs(10), max_bytes: 1 << 20 };
const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const HTTP_PATH: &str = "/v1/traces";
/// The gRPC statuses after which OTLP allows another try.
const TRANSIENT_GRPC_STATUSES: [u8; 6] = [1, 4, 10, 11, 14, 15];
const GRPC_UNKNOWN: u8 = 2;

/// The address of an OTLP receiver.
#[derive(Debug, Clone)]
pub struct Collector {
    url: EndpointUrl,
    is_grpc: bool,
}

/// The text is not a [`Collector`]. The error does not quote it, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "write grpc://HOST:PORT, grpcs://HOST:PORT, or an http:// or https:// URL, with no password"
)]
pub struct InvalidCollector;

impl FromStr for Collector {
    type Err = InvalidCollector;

    fn from_str(text: &str) -> Result<Self, InvalidCollector> {
        let grpc = text.strip_prefix("grpc").map(|rest| format!("http{rest}"));
        let url: EndpointUrl =
            grpc.as_deref().unwrap_or(text).parse().map_err(|_| InvalidCollector)?;
        let url = match grpc {
            _ if url.has_login() => return Err(InvalidCollector),
            Some(_) => url.join(GRPC_METHOD),
            None if url.uri.path().ends_with(HTTP_PATH) => url,
            None => url.join(HTTP_PATH),
        };
        Ok(Self { url, is_grpc: grpc.is_some() })
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin())
    }
}

/// Parses `NAME=VALUE,...`, whose values may be percent-encoded, as OpenTelemetry's SDKs take headers.
pub fn otlp_headers(text: &str) -> Option<HeaderMap> {
    let header = |item: &str| {
        let (name, value) = item.split_once('=')?;
        let value = HeaderValue::from_bytes(&towline_proxy::path::decode(value.trim())?).ok()?;
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).map(header).collect()
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ExportError {
    #[error(transparent)]
    Outbound(#[from] OutboundError),
    #[error("it answers with the gRPC status {0}")]
    Grpc(u8),
}

impl ExportError {
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Outbound(OutboundError::Status(status)) => {
                *status == StatusCode::TOO_MANY_REQUESTS || (502..=504).contains(&status.as_u16())
            }
            Self::Outbound(_) => true,
            Self::Grpc(status) => TRANSIENT_GRPC_STATUSES.contains(status),
        }
    }
}

impl Collector {
    /// Sends one encoded export request.
    pub(super) async fn send(
        &self,
        message: &[u8],
        headers: &HeaderMap,
    ) -> Result<(), ExportError> {
        let mut body = Vec::new();
        if self.is_grpc {
            // A gRPC message follows a flag for compression, and its length.
            body.push(0);
            body.extend(u32::try_from(message.len()).unwrap_or(u32::MAX).to_be_bytes());
        }
        body.extend(message);
        let mut request = Request::new(body.into());
        *request.method_mut() = Method::POST;
        *request.headers_mut() = headers.clone();
        let media = if self.is_grpc { "application/grpc" } else { "application/x-protobuf" };
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media));
        if self.is_grpc {
            *request.version_mut() = Version::HTTP_2;
            request.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
        }
        let response = outbound::successful(outbound::send(&self.url, request, LIMITS).await?)?;
        let status =
            response.headers().get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
        match status.unwrap_or(GRPC_UNKNOWN) {
            status @ 1.. if self.is_grpc => Err(ExportError::Grpc(status)),
            _ => Ok(()),
        }
    }
}
