//! `--health-listen`: whether the agent can serve, for a pod's probes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use towline_runtime::Failure;

const MAX_CONNECTIONS: usize = 16;
const CONNECTION_TIME: Duration = Duration::from_secs(5);

/// Counts the links that a hub has put to use.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<AtomicUsize>);

pub(crate) struct Linked(Health);

impl Drop for Linked {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) async fn bind(address: SocketAddr) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).await.map_err(|error| {
        Failure::failed(format!(
            "cannot listen on {address}: {error}; choose another with --health-listen"
        ))
    })
}

impl Health {
    pub(crate) fn linked(&self) -> Linked {
        self.0.fetch_add(1, Ordering::Relaxed);
        Linked(self.clone())
    }

    fn answer(&self, path: &str) -> Response<String> {
        let (status, text) = match path {
            "/readyz" if self.0.load(Ordering::Relaxed) == 0 => {
                (StatusCode::SERVICE_UNAVAILABLE, "it has no link to its hub\n")
            }
            "/readyz" | "/livez" => (StatusCode::OK, "ok\n"),
            _ => (StatusCode::NOT_FOUND, "ask for /readyz or /livez\n"),
        };
        let mut response = Response::new(text.to_owned());
        *response.status_mut() = status;
        response
    }

    pub(crate) async fn serve(&self, listener: Option<TcpListener>) -> Infallible {
        let Some(listener) = listener else { return std::future::pending().await };
        let mut connections = JoinSet::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            // Refusing the new one would let idle connections fail the kubelet's probe.
            if connections.len() >= MAX_CONNECTIONS {
                connections.abort_all();
            }
            let health = self.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                std::future::ready(Ok::<_, Infallible>(health.answer(request.uri().path())))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(socket), service);
            connections.spawn(tokio::time::timeout(CONNECTION_TIME, connection));
        }
    }
}
