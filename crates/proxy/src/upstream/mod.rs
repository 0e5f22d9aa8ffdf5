//! The upstream side of the proxy: pooled connections, retries, and the bodies that go each way.

mod call;
mod client_body;
mod forward;
mod pool;
mod recording;
mod request_body;
mod response_body;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;

pub(crate) use self::call::call;
pub use self::call::{CallPolicy, RetryPolicy};
pub(crate) use self::client_body::{ClientBody, Http3Body};
pub(crate) use self::forward::{Destination, UpstreamRequest, UpstreamResponse, forward, splice};
pub(crate) use self::pool::{Pool, STREAM_WINDOW_BYTES, UpstreamConnection, connect_tcp};
pub(crate) use self::recording::Recording;
pub(crate) use self::request_body::{BodyError, RequestBody};
pub use self::response_body::ResponseContent;
pub(crate) use self::response_body::{BodyTransform, PolledFrame, UpstreamBody};
pub use self::tls::BackendTls;
pub(crate) use self::tls::Verification;
use crate::backend::Protocol;

/// How a route talks to its backends.
#[derive(Debug, Clone)]
pub struct UpstreamOptions {
    /// The protocol to speak. If this is unset, the backend's own protocol is used, or else HTTP/1.1.
    pub protocol: Option<Protocol>,
    /// Whether the backend gets TLS when the client has used it.
    pub follows_scheme: bool,
    /// The name that the backend gets in the `Host` header and by SNI, in place of the client's.
    pub host: Option<HeaderValue>,
    /// The name that the backend gets by SNI, if that is not `host`.
    pub tls_name: Option<HeaderValue>,
    /// The time limit for connecting to one endpoint, including any TLS handshake.
    pub connect_timeout: Duration,
    /// How long the backend may send nothing, before or during its response.
    pub read_timeout: Duration,
    /// How long the backend may read nothing of the request's body.
    pub send_timeout: Duration,
    /// How many endpoints are tried. If this is unset, three are, not counting those that are dead.
    pub tries: Option<u32>,
    /// The deadlines and retries of each request, if it has any.
    pub call: Option<Arc<CallPolicy>>,
}

impl Default for UpstreamOptions {
    fn default() -> Self {
        Self {
            protocol: None,
            follows_scheme: false,
            host: None,
            tls_name: None,
            connect_timeout: Duration::from_secs(5),
            read_timeout: Duration::from_secs(60),
            send_timeout: Duration::from_secs(60),
            tries: None,
            call: None,
        }
    }
}
