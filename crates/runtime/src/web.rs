//! Small HTTP/1 requests, each on a connection of its own or on a [`Connection`]. No redirect is followed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;
use towline_api::WebUrl;
use towline_pki::{Certificate, Trust};

use crate::dial::{DialError, Dialer};
use crate::failure::causes;
use crate::proxy::{Loopback, ProxyError};
use crate::socket::Io;

/// The `User-Agent` of towline's own requests.
pub const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 1 << 20;

/// Why a request got no complete response. The message is a phrase that follows what the caller was doing.
#[derive(Debug, thiserror::Error)]
pub enum WebError {
    /// The request cannot be written as HTTP.
    #[error("{0}")]
    InvalidRequest(http::Error),
    /// The proxy's setting is not valid.
    #[error("{0}")]
    Proxy(ProxyError),
    /// No connection was made.
    #[error("{0}")]
    Dial(DialError),
    /// The exchange failed on an open connection.
    #[error("{}", causes(&**.0))]
    Http(Box<dyn std::error::Error + Send + Sync>),
    /// The response's body is larger than the caller allows.
    #[error("the answer is over the limit of {} MiB", .max_bytes >> 20)]
    TooLarge {
        /// The caller's limit, in bytes.
        max_bytes: usize,
    },
    /// The exchange did not end within this time.
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
}

impl WebError {
    fn invalid_request(error: impl Into<http::Error>) -> Self {
        Self::InvalidRequest(error.into())
    }
}

/// Sends `request` over `io`, and reads a body of up to `max_bytes`. The caller sets the path and `Host`.
pub async fn exchange(
    io: Box<dyn Io>,
    request: Request<Bytes>,
    max_bytes: usize,
) -> Result<(StatusCode, Bytes), WebError> {
    send_and_collect(io, request, max_bytes)
        .await
        .map(|response| (response.status(), response.into_body()))
}

fn send_and_collect(
    io: Box<dyn Io>,
    request: Request<Bytes>,
    max_bytes: usize,
) -> BoxFuture<'static, Result<Response<Bytes>, WebError>> {
    Box::pin(async move { Connection::open(io).await?.exchange(request, max_bytes).await })
}

fn http_error(error: hyper::Error) -> WebError {
    WebError::Http(error.into())
}

/// An HTTP/1 connection that carries one request after another.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The task that moves the connection's bytes. Its errors surface through the responses.
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    /// Starts speaking HTTP/1 on `io`.
    pub async fn open(io: Box<dyn Io>) -> Result<Self, WebError> {
        let (sender, driver) = handshake(TokioIo::new(io)).await.map_err(http_error)?;
        Ok(Self { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    async fn send(&mut self, request: Request<Bytes>) -> Result<Response<Incoming>, WebError> {
        self.sender.ready().await.map_err(http_error)?;
        self.sender.send_request(request.map(Full::new)).await.map_err(http_error)
    }

    /// Sends `request`, and reads a body of up to `max_bytes`. The caller sets the path and `Host`.
    pub async fn exchange(
        &mut self,
        request: Request<Bytes>,
        max_bytes: usize,
    ) -> Result<Response<Bytes>, WebError> {
        let (head, body) = self.send(request).await?.into_parts();
        let body = Limited::new(body, max_bytes).collect().await.map_err(|error| {
            match error.is::<http_body_util::LengthLimitError>() {
                true => WebError::TooLarge { max_bytes },
                false => WebError::Http(error),
            }
        })?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// Sends `request` as the connection's last, and returns the response's body as it arrives.
    pub async fn stream(
        mut self,
        request: Request<Bytes>,
    ) -> Result<BoxStream<'static, std::io::Result<Bytes>>, WebError> {
        let chunks = self.send(request).await?.into_body().into_data_stream();
        Ok(Box::pin(chunks.map_err(move |error| {
            // The closure owns the connection, so that it stays open for as long as the stream.
            let _ = &self;
            std::io::Error::other(error)
        })))
    }
}

/// A client for small JSON documents on other servers. It honours `HTTPS_PROXY`.
#[derive(Clone)]
pub struct WebClient(Arc<rustls::ClientConfig>);

impl WebClient {
    /// Creates a client that trusts `ca`, or the system's roots if `ca` is empty.
    pub fn trusting(ca: &[Certificate]) -> Self {
        Self::new(if ca.is_empty() {
            Trust::default().with_system_roots()
        } else {
            Trust::default().with(ca)
        })
    }

    /// Creates a client with this trust.
    pub fn new(trust: Trust) -> Self {
        Self(Arc::new(trust.client_config(None)))
    }

    /// Sends `body` to `url` and accepts JSON. `request` supplies the method and any further headers.
    pub async fn send(
        &self,
        url: &WebUrl,
        request: http::request::Builder,
        body: String,
    ) -> Result<(StatusCode, Bytes), WebError> {
        let request = request.header(header::ACCEPT, "application/json").body(body.into());
        let response = self.fetch(url, request.map_err(WebError::InvalidRequest)?).await?;
        Ok((response.status(), response.into_body()))
    }

    /// Sends `request` to `url`, which replaces the request's URI. The limits are 10 seconds and 1 MiB.
    pub fn fetch<'a>(
        &'a self,
        url: &'a WebUrl,
        request: Request<Bytes>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, WebError>> {
        self.fetch_within(url, request, TIMEOUT, MAX_BYTES)
    }

    /// Like [`Self::fetch`], with other limits.
    pub fn fetch_within<'a>(
        &'a self,
        url: &'a WebUrl,
        mut request: Request<Bytes>,
        timeout: Duration,
        max_bytes: usize,
    ) -> BoxFuture<'a, Result<Response<Bytes>, WebError>> {
        Box::pin(async move {
            let uri = url.uri();
            let target = uri
                .query()
                .map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()));
            *request.uri_mut() = target.parse().map_err(WebError::invalid_request)?;
            let host = uri.authority().map_or("", |authority| authority.as_str());
            request.headers_mut().extend([
                (header::HOST, host.parse().map_err(WebError::invalid_request)?),
                (header::USER_AGENT, header::HeaderValue::from_static(USER_AGENT)),
            ]);
            let sent = async {
                let dialer = Dialer::from_env(url.host(), url.port(), Loopback::Direct)
                    .map_err(WebError::Proxy)?;
                let io = match url.is_https() {
                    true => {
                        dialer.tls(self.0.clone(), None).await.map(|io| Box::new(io) as Box<dyn Io>)
                    }
                    false => dialer.plain().await,
                };
                send_and_collect(io.map_err(WebError::Dial)?, request, max_bytes).await
            };
            tokio::time::timeout(timeout, sent).await.unwrap_or(Err(WebError::TimedOut(timeout)))
        })
    }
}
