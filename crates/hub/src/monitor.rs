//! `--metrics-listen`: metrics and readiness in plain HTTP, with no token, for the hub's own network.

use std::convert::Infallible;
use std::sync::Arc;

use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use towline_api::v1::Route;

use crate::routes::{readiness, whole};
use crate::{Hub, limits, listener, metrics};

pub(crate) async fn serve(hub: &Arc<Hub>, listener: TcpListener) -> Infallible {
    listener::accept_each(hub, listener, limits::MONITOR_CONNECTIONS, |hub, socket, _| async move {
        let service = service_fn(|request: Request<Incoming>| {
            let answer = match request.uri().path() {
                "/metrics" | "/towline/metrics" => Ok(metrics::page(&hub).map(whole)),
                "/readyz" | "/towline/readyz" => readiness(&hub),
                "/livez" => Ok(http::Response::new(whole("ok\n"))),
                path => Err(Route::missing(path)),
            };
            std::future::ready(Ok::<_, Infallible>(
                answer.unwrap_or_else(|status| status.to_response().map(whole)),
            ))
        });
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(limits::FIRST_REQUEST)
            .keep_alive(false);
        server.serve_connection(TokioIo::new(socket), service).await.map_err(std::io::Error::other)
    })
    .await
}
