//! One HTTP request on a connection of its own. No redirect is followed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use towline_api::WebUrl;
use towline_pki::{Certificate, Trust};

use crate::{Dialer, Io, Loopback, causes};

pub const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 1 << 20;

/// Sends a request whose path and `Host` are set. An error is its cause, as a phrase.
pub async fn exchange(
    io: impl Io,
    request: Request<Bytes>,
    most_bytes: usize,
) -> Result<(StatusCode, Bytes), String> {
    whole(io, request, most_bytes).await.map(|response| (response.status(), response.into_body()))
}

async fn whole(
    io: impl Io,
    request: Request<Bytes>,
    most_bytes: usize,
) -> Result<Response<Bytes>, String> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io))
        .await
        .map_err(|error| causes(&error))?;
    let answer = async move {
        let (head, body) = sender
            .send_request(request.map(Full::new))
            .await
            .map_err(|error| causes(&error))?
            .into_parts();
        let body = Limited::new(body, most_bytes).collect().await.map_err(|error| {
            match error.is::<http_body_util::LengthLimitError>() {
                true => format!("the answer is over the limit of {} MiB", most_bytes >> 20),
                false => causes(&*error),
            }
        })?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    // The connection ends once the sender is dropped, and any error of its own reaches the answer.
    tokio::join!(answer, connection).0
}

/// Asks other servers for small JSON documents, through any `HTTPS_PROXY`.
#[derive(Clone)]
pub struct Web(Arc<rustls::ClientConfig>);

impl Web {
    /// With no CA, it trusts the system's roots.
    pub fn trusting(ca: &[Certificate]) -> Self {
        let trust = if ca.is_empty() {
            Trust::default().with_system_roots()
        } else {
            Trust::default().with(ca)
        };
        Self(Arc::new(trust.client_config(None)))
    }

    /// `request` has its method and any headers of its own.
    pub async fn send(
        &self,
        url: &WebUrl,
        request: http::request::Builder,
        body: String,
    ) -> Result<(StatusCode, Bytes), String> {
        let request = request.header(header::ACCEPT, "application/json").body(body.into());
        let response = self.fetch(url, request.map_err(|error| error.to_string())?).await?;
        Ok((response.status(), response.into_body()))
    }

    /// Sends `request` to `url`, whatever URI it has.
    pub async fn fetch(
        &self,
        url: &WebUrl,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, String> {
        let uri = url.uri();
        let target = uri
            .query()
            .map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()));
        *request.uri_mut() = target.parse().map_err(|error| format!("{error}"))?;
        let host = uri.authority().map_or("", |authority| authority.as_str());
        request.headers_mut().extend([
            (header::HOST, host.parse().map_err(|error| format!("{error}"))?),
            (header::USER_AGENT, header::HeaderValue::from_static(USER_AGENT)),
        ]);
        let sent = async {
            let dialer = Dialer::from_env(url.host(), url.port(), Loopback::Direct)
                .map_err(|error| error.to_string())?;
            let io = match url.is_https() {
                true => {
                    dialer.tls(self.0.clone(), None).await.map(|io| Box::new(io) as Box<dyn Io>)
                }
                false => dialer.plain().await,
            };
            whole(io.map_err(|error| error.to_string())?, request, MAX_BYTES).await
        };
        tokio::time::timeout(TIMEOUT, sent)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT:?}")))
    }
}
