//! The backend of the edge's tests, which describes each request in JSON. It runs on a thread, or as this
//! test binary in a pod.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Map, json};
use tokio::sync::{Notify, oneshot};
use towline_runtime::{Drain, Signals};

/// The environment variable that makes the test binary run as the backend. It holds the backend's name.
pub(crate) const VARIABLE: &str = "TOWLINE_TEST_ECHO";

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

#[derive(Default)]
struct State {
    name: String,
    /// The number of requests that the backend has hung up on.
    dropped: AtomicU32,
    release: Notify,
    drain: Drain,
}

fn text(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(|never| match never {}).boxed_unsync()
}

fn websocket(mut request: Request<Incoming>) -> Result<Response<Body>> {
    use base64::Engine;
    let key = [
        request.headers()["sec-websocket-key"].as_bytes(),
        b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11",
    ]
    .concat();
    let accept = base64::prelude::BASE64_STANDARD
        .encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, &key));
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let mut socket = tokio_websockets::ServerBuilder::new().serve(TokioIo::new(upgrade.await?));
        while let Some(message) = socket.next().await.transpose()? {
            if message.is_text() {
                socket.send(message).await?;
            }
        }
        anyhow::Ok(())
    });
    Ok(Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", accept)
        .body(text(""))?)
}

/// Answers a request. Its `x-do` header selects a misbehaviour, and each `x-say-NAME` becomes a response header.
async fn answer(
    state: Arc<State>,
    port: u16,
    request: Request<Incoming>,
) -> Result<Response<Body>> {
    if request.headers().contains_key("sec-websocket-key") {
        return websocket(request);
    }
    let (head, body) = request.into_parts();
    let header =
        |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mut response = Response::builder().header("content-type", "application/json");
    for (name, value) in &head.headers {
        if let Some(name) = name.as_str().strip_prefix("x-say-")
            && !head.uri.query().is_some_and(|query| query.starts_with("quiet"))
        {
            response = response.header(name, value);
        }
    }
    if head.uri.path() == "/verdict" {
        let status = header("x-verdict").parse().unwrap_or(401);
        return Ok(response
            .status(status)
            .header("x-asked", [header("x-original-uri"), header("authorization")].join(" "))
            .header("x-user", header("x-original-url"))
            .header("set-cookie", "seen=1")
            .body(text("secret"))?);
    }
    if let Ok(status) = header("x-status").parse::<u16>()
        && header("x-code").is_empty()
    {
        response = response.status(status);
    }
    match header("x-do") {
        "dawdle" if state.name == "slow" => tokio::time::sleep(Duration::from_millis(300)).await,
        "hang up" => {
            state.dropped.fetch_add(1, Ordering::Relaxed);
            anyhow::bail!("asked to");
        }
        "nothing" => std::future::pending().await,
        "mirror" => return Ok(response.body(body.boxed_unsync())?),
        "release" => state.release.notify_one(),
        "stream" => {
            let rest = futures_util::stream::once(async move { state.release.notified().await })
                .map(|()| "last\n");
            let pieces = futures_util::stream::iter(["first\n"])
                .chain(rest)
                .map(|piece| Ok(Frame::data(Bytes::from(piece))));
            return Ok(response.body(StreamBody::new(pieces).boxed_unsync())?);
        }
        _ => {}
    }
    let mut headers = Map::new();
    for name in head.headers.keys() {
        let values = head
            .headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        headers.insert(name.to_string(), json!(Vec::from_iter(values).join("|")));
    }
    let seen = json!({
        "name": state.name, "pod": std::env::var("HOSTNAME").ok(), "port": port, "dropped": state.dropped.load(Ordering::Relaxed),
        "method": head.method.as_str(), "target": head.uri.to_string(), "version": format!("{:?}", head.version),
        "headers": headers, "bytes": body.collect().await?.to_bytes().len(),
    });
    Ok(response.body(text(seen.to_string()))?)
}

async fn serve(listener: TcpListener, state: Arc<State>) -> Result<Infallible> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (socket, peer) = listener.accept().await?;
        let state = state.clone();
        let guard = state.drain.guard();
        socket.set_nodelay(true)?;
        tokio::spawn(async move {
            let builder = auto::Builder::new(TokioExecutor::new());
            let _guard = guard;
            let service = service_fn(|request| answer(state.clone(), peer.port(), request));
            let mut serving = std::pin::pin!(
                builder.serve_connection_with_upgrades(TokioIo::new(socket), service)
            );
            if state.drain.signal().run_until_cancelled(serving.as_mut()).await.is_none() {
                serving.as_mut().graceful_shutdown();
                let _ = serving.await;
            }
        });
    }
}

fn run(listener: TcpListener, name: String, stop: impl Future) -> Result<()> {
    let state = Arc::new(State { name, ..State::default() });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        tokio::select! {
            Err(error) = serve(listener, state.clone()) => return Err(error),
            _ = stop => {}
        }
        state.drain.run(Duration::from_secs(1)).await;
        Ok(())
    })
}

/// Serves on port 8080 until SIGTERM, and then finishes the open requests. There is no `preStop` pause.
pub(crate) fn in_a_pod(name: String) -> Result<()> {
    run(TcpListener::bind("0.0.0.0:8080")?, name, async { Signals::catch().unwrap().next().await })
}

/// A backend on its own thread, which stops when this value is dropped.
pub(super) struct Echo {
    pub(super) port: u16,
    _stop: oneshot::Sender<()>,
}

impl Echo {
    pub(super) fn start(address: &str, name: &str) -> Result<Self> {
        let listener = TcpListener::bind((address, 0))?;
        let name = name.to_owned();
        let (stop, stopped) = oneshot::channel();
        let port = listener.local_addr()?.port();
        std::thread::spawn(move || run(listener, name, stopped));
        Ok(Self { port, _stop: stop })
    }
}
