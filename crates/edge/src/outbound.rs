//! The edge's own requests to servers inside and outside the cluster, each on a new connection.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use towline_pki::Trust;
use towline_runtime::web::USER_AGENT;
use towline_runtime::{DialError, Dialer, Io, Loopback, ProxyError};

use crate::endpoint_url::EndpointUrl;

/// The limit on a host's addresses that are tried.
const MAX_ADDRESSES: usize = 3;

/// Why a request got no complete response. It quotes nothing that the server has sent.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OutboundError {
    #[error("its address is link-local or a cloud's metadata service, which the edge never calls")]
    ForbiddenAddress,
    #[error("cannot look up its host: {0}")]
    Lookup(io::Error),
    #[error(transparent)]
    Proxy(#[from] ProxyError),
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{0}")]
    Http(#[from] hyper::Error),
    #[error("the answer broke off")]
    BrokenBody,
    #[error("the answer is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("no complete answer within {0:?}")]
    TimedOut(Duration),
    #[error("the server answers {0}")]
    Status(StatusCode),
}

/// The limits on one exchange.
#[derive(Clone, Copy)]
pub(crate) struct ResponseLimits {
    pub(crate) time: Duration,
    pub(crate) max_bytes: usize,
}

/// Returns whether a cloud may serve its machines' credentials at this address.
fn is_forbidden(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local() || ip.octets() == [100, 100, 100, 200],
        IpAddr::V6(ip) => {
            ip.is_unicast_link_local()
                || matches!(ip.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..])
        }
    }
}

fn tls_config(is_http2: bool) -> Arc<ClientConfig> {
    static CONFIGS: LazyLock<[Arc<ClientConfig>; 2]> = LazyLock::new(|| {
        let base = Trust::default().with_system_roots().client_config(None);
        ["http/1.1", "h2"].map(|protocol| {
            let mut config = base.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config)
        })
    });
    CONFIGS[usize::from(is_http2)].clone()
}

async fn connect(url: &EndpointUrl, is_http2: bool) -> Result<Box<dyn Io>, OutboundError> {
    let (host, port) = (url.host(), url.port());
    let open = async |dialer: Dialer| match url.is_https() {
        true => Ok(Box::new(dialer.tls(tls_config(is_http2), Some(host)).await?) as Box<dyn Io>),
        false => Ok(dialer.plain().await?),
    };
    let proxied = Dialer::from_env(host, port, Loopback::Direct)?;
    if url.is_https() && proxied.proxy().is_some() && !host.parse().is_ok_and(is_forbidden) {
        return open(proxied).await;
    }
    // The address that is checked is the one that is dialled, so a second DNS answer cannot change it.
    let addresses = tokio::net::lookup_host((host, port)).await.map_err(OutboundError::Lookup)?;
    let mut outcome = Err(OutboundError::ForbiddenAddress);
    for address in addresses.filter(|address| !is_forbidden(address.ip())).take(MAX_ADDRESSES) {
        outcome = open(Dialer::direct(&address.ip().to_string(), port)).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Reads a response while its connection is driven. Its trailers are added to its headers.
async fn read(
    response: impl Future<Output = hyper::Result<Response<Incoming>>>,
    connection: impl Future,
    max_bytes: usize,
) -> Result<Response<Bytes>, OutboundError> {
    let reading = async {
        let (mut head, body) = response.await?.into_parts();
        let body =
            Limited::new(body, max_bytes).collect().await.map_err(|error| match error
                .is::<LengthLimitError>(
            ) {
                true => OutboundError::TooLarge(max_bytes),
                false => OutboundError::BrokenBody,
            })?;
        head.headers.extend(body.trailers().cloned().unwrap_or_else(HeaderMap::new));
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    let driving = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = reading => outcome,
        outcome = driving => outcome,
    }
}

/// Sends `request` to `url`, over HTTP/2 if that is the request's version.
pub(crate) async fn send(
    url: &EndpointUrl,
    request: Request<Bytes>,
    limits: ResponseLimits,
) -> Result<Response<Bytes>, OutboundError> {
    let is_http2 = request.version() == Version::HTTP_2;
    let mut request = request.map(Full::new);
    let headers = request.headers_mut();
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    headers.extend(url.authorization.clone().map(|login| (header::AUTHORIZATION, login)));
    let exchange = async {
        let io = TokioIo::new(connect(url, is_http2).await?);
        if is_http2 {
            *request.uri_mut() = url.uri.clone();
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            return read(sender.send_request(request), connection, limits.max_bytes).await;
        }
        let query = url.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        *request.uri_mut() = format!("{}{query}", url.uri.path()).parse().unwrap_or_default();
        let host = url.uri.authority().and_then(|authority| authority.as_str().parse().ok());
        request.headers_mut().extend(host.map(|host| (header::HOST, host)));
        let (mut sender, connection) = http1::handshake(io).await?;
        read(sender.send_request(request), connection, limits.max_bytes).await
    };
    let outcome = tokio::time::timeout(limits.time, exchange).await;
    outcome.unwrap_or(Err(OutboundError::TimedOut(limits.time)))
}

/// Turns a response whose status is not 2xx into an error.
pub(crate) fn successful(response: Response<Bytes>) -> Result<Response<Bytes>, OutboundError> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(OutboundError::Status(status)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_forbidden_in_every_spelling() {
        let check = |text: &str| is_forbidden(text.parse().unwrap());
        assert_eq!(["169.254.1.1", "::ffff:169.254.1.1", "fe80::1"].map(check), [true; 3]);
        assert_eq!(["10.0.0.1", "192.0.2.1", "fd00::1"].map(check), [false; 3]);
    }
}
