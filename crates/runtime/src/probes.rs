//! The server behind `--health-listen`, which answers `/livez`, `/readyz` and `/metrics` in plain HTTP.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::failure::Failure;

const MAX_CONNECTIONS: usize = 16;
const CONNECTION_TIME: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The readiness and the metrics of a server, which a [`ProbeServer`] publishes.
pub trait HealthSource: Send + Sync + 'static {
    /// Returns why the server cannot serve, or `None` if it is ready.
    fn unready_reason(&self) -> Option<String>;

    /// Returns the metrics as OpenMetrics text. With `None`, `/metrics` answers 404.
    fn metrics(&self) -> Option<String> {
        None
    }

    /// Returns the server's own response for `path`, or `None` to use the standard response.
    fn respond(&self, _path: &str) -> Option<Response<Bytes>> {
        None
    }
}

/// Serves probes and metrics on a port of their own.
pub struct ProbeServer {
    listener: Option<TcpListener>,
    max_connections: usize,
}

fn probe_response(server: &dyn HealthSource, path: &str) -> Response<Bytes> {
    if let Some(response) = server.respond(path) {
        return response;
    }
    let metrics = (path == "/metrics").then(|| server.metrics()).flatten();
    let media = if metrics.is_some() { OPEN_METRICS } else { "text/plain; charset=utf-8" };
    let (status, text) = match (path, metrics, server.unready_reason()) {
        (_, Some(metrics), _) => (StatusCode::OK, metrics),
        ("/readyz", _, Some(cause)) => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"),
        ("/readyz" | "/livez", ..) => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "ask for /readyz or /livez\n".to_owned()),
    };
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media));
    response
}

impl ProbeServer {
    /// Opens the port at `address`. With no address, nothing is served.
    pub async fn bind(address: Option<SocketAddr>) -> Result<Self, Failure> {
        let bound = address.map(|address| crate::listen::bind(address, "--health-listen"));
        let listener = bound.transpose()?.map(|(listener, _)| listener);
        Ok(Self { listener, max_connections: MAX_CONNECTIONS })
    }

    /// Serves on a port that the caller has opened, with up to `max_connections` at once.
    pub fn on(listener: TcpListener, max_connections: usize) -> Self {
        Self { listener: Some(listener), max_connections }
    }

    /// Answers probes from `server` until the future is dropped.
    pub fn serve(self, server: Arc<dyn HealthSource>) -> BoxFuture<'static, Infallible> {
        Box::pin(async move {
            let Some(listener) = self.listener else { return std::future::pending().await };
            let mut connections = JoinSet::new();
            loop {
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                // Refusing the new connection would let idle connections fail the kubelet's probe.
                if connections.len() >= self.max_connections {
                    connections.abort_all();
                }
                let server = server.clone();
                let service = service_fn(move |request: Request<Incoming>| {
                    let response = probe_response(&*server, request.uri().path());
                    std::future::ready(Ok::<_, Infallible>(response.map(Full::new)))
                });
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(socket), service);
                connections.spawn(tokio::time::timeout(CONNECTION_TIME, connection));
            }
        })
    }
}
