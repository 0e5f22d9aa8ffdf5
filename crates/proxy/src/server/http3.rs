//! HTTP/3: one QUIC connection, and each request on it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use h3::error::Code;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body::Body;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime, TransportConfig};
use tokio::net::UdpSocket;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};
use towline_http1::{MAX_HEAD_BYTES, is_hop_by_hop};
use towline_runtime::Failure;

use super::connection::{CONNECTION_WINDOW_BYTES, Connection, ConnectionGuard, MAX_STREAMS, admit};
use super::response_body::ResponseBody;
use super::routing::Routes;
use super::watchdog::{Activity, ConnectionState, HEAD_TIME, STALL_TIME, TICK};
use super::{handler, tls};
use crate::exchange::Downstream;
use crate::headers::http_date;
use crate::metrics::Refusal;
use crate::table::RouteTable;
use crate::upstream::{ClientBody, Http3Body, STREAM_WINDOW_BYTES};
use crate::worker::Worker;

/// How many handshakes may be under way with clients whose addresses could be forged.
pub(super) const MAX_UNPROVEN_HANDSHAKES: usize = 256;
/// The time without any packet after which a client counts as gone.
const SILENCE_TIME: Duration = Duration::from_secs(30);
/// How long the last responses may take to arrive, before the proxy closes the connection.
const CLOSING_TIME: Duration = Duration::from_secs(2);

type Resolver = h3::server::RequestResolver<h3_quinn::Connection, Bytes>;
type Sender = h3::server::RequestStream<h3_quinn::SendStream<Bytes>, Bytes>;

pub(super) fn endpoint(
    socket: UdpSocket,
    routes: Arc<ArcSwap<RouteTable>>,
) -> Result<Endpoint, Failure> {
    let mut tls = tls::server_config(routes, true)?;
    tls.alpn_protocols = vec![b"h3".to_vec()];
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(16_u32.into())
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .receive_window(CONNECTION_WINDOW_BYTES.into())
        .send_window(CONNECTION_WINDOW_BYTES.into())
        .datagram_receive_buffer_size(None)
        .keep_alive_interval(Some(SILENCE_TIME / 3))
        .max_idle_timeout(SILENCE_TIME.try_into().ok());
    let crypto = QuicServerConfig::try_from(tls).map_err(Failure::failed)?;
    let mut config = ServerConfig::with_crypto(Arc::new(crypto));
    // Guards go by the client's address, so a connection must keep the one that it has proven.
    config.transport_config(Arc::new(transport)).migration(false).max_incoming(1024);
    let open = |socket| {
        Endpoint::new(EndpointConfig::default(), Some(config), socket, Arc::new(TokioRuntime))
    };
    let opened = socket.into_std().and_then(open);
    opened.map_err(|error| Failure::failed(format!("cannot serve HTTP/3: {error}")))
}

/// Returns the body's length if the head gives one. It fails for a head that frames its body in two ways.
fn content_length(headers: &HeaderMap) -> Result<Option<u64>, ()> {
    let lengths = Vec::from_iter(headers.get_all(header::CONTENT_LENGTH));
    match lengths[..] {
        _ if headers.contains_key(header::TRANSFER_ENCODING) => Err(()),
        [] => Ok(None),
        [length] if length.as_bytes().iter().all(u8::is_ascii_digit) => {
            length.to_str().ok().and_then(|digits| digits.parse().ok()).map(Some).ok_or(())
        }
        _ => Err(()),
    }
}

/// Sends a response. Returns `None` if the client has left or stalls, or if the body breaks off.
async fn send(sender: &mut Sender, response: Response<ResponseBody>, is_head: bool) -> Option<()> {
    let (mut head, mut body) = response.into_parts();
    let hop_by_hop = head.headers.keys().filter(|name| is_hop_by_hop(name.as_str()));
    for name in Vec::from_iter(hop_by_hop.cloned()) {
        head.headers.remove(name);
    }
    head.headers.entry(header::DATE).or_insert_with(|| http_date(jiff::Timestamp::now()));
    let has_body =
        !is_head && ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&head.status);
    if let Some(length) = body.size_hint().exact().filter(|_| has_body) {
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    timeout(STALL_TIME, sender.send_response(Response::from_parts(head, ()))).await.ok()?.ok()?;
    while has_body && let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        let sending = async {
            match frame.ok()?.into_data() {
                Ok(data) => sender.send_data(data).await.ok(),
                Err(frame) => sender.send_trailers(frame.into_trailers().ok()?).await.ok(),
            }
        };
        timeout(STALL_TIME, sending).await.ok()??;
    }
    timeout(STALL_TIME, sender.finish()).await.ok()?.ok()
}

async fn serve_request(connection: Arc<Connection>, resolver: Resolver) {
    let Ok(Ok((request, stream))) = timeout(HEAD_TIME, resolver.resolve_request()).await else {
        return;
    };
    let (mut sender, receiver) = stream.split();
    let Ok(length) = content_length(request.headers()) else {
        connection.worker.shared.metrics.refuse(Refusal::Malformed);
        return sender.stop_stream(Code::H3_MESSAGE_ERROR);
    };
    let mut body = Http3Body::new(receiver, length);
    let is_upload = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    if length.is_none()
        && !is_upload
        && !matches!(timeout(HEAD_TIME, body.read_ahead()).await, Ok(Ok(())))
    {
        return sender.stop_stream(Code::H3_REQUEST_INCOMPLETE);
    }
    let is_head = request.method() == Method::HEAD;
    let request = request.map(|()| ClientBody::Http3(Box::new(body)));
    let sent = match handler::handle(connection, request).await {
        Ok(response) => send(&mut sender, response, is_head).await,
        Err(_) => None,
    };
    if sent.is_none() {
        sender.stop_stream(Code::H3_INTERNAL_ERROR);
    }
}

/// Serves one connection. `handshake` is held until the client has proven its address.
pub(super) async fn serve(
    worker: Arc<Worker>,
    incoming: Incoming,
    handshake: Option<OwnedSemaphorePermit>,
    routes: Routes,
    guard: ConnectionGuard,
) {
    let shared = worker.shared.clone();
    let peer = incoming.remote_address().ip().to_canonical();
    let open = async {
        let quic = incoming.await.map_err(|_| Refusal::Handshake)?;
        drop(handshake);
        let permit = admit(&worker, peer).await?;
        let mut builder = h3::server::builder();
        builder.max_field_section_size(MAX_HEAD_BYTES.into()).send_grease(false);
        let server = builder.build(h3_quinn::Connection::new(quic.clone())).await;
        Ok((quic, server.map_err(|_| Refusal::Handshake)?, permit))
    };
    let (quic, mut server, permit) =
        match timeout(HEAD_TIME, open).await.unwrap_or(Err(Refusal::Slow)) {
            Ok(opened) => opened,
            Err(refusal) => return shared.metrics.refuse(refusal),
        };
    let connection = Arc::new(Connection {
        worker,
        routes,
        downstream: Downstream::new(peer, true, None),
        activity: Activity::new(),
        offers_http3: true,
        _held: (guard, permit),
    });
    // Dropping the set ends the requests of a client that has left.
    let mut requests = JoinSet::new();
    let mut ticks = interval(TICK);
    let mut is_closing = false;
    while !is_closing || !requests.is_empty() {
        let must_close = tokio::select! {
            accepted = server.accept() => match accepted {
                Ok(Some(resolver)) => {
                    requests.spawn(serve_request(connection.clone(), resolver));
                    false
                }
                Ok(None) => break,
                Err(_) => return,
            },
            Some(_) = requests.join_next() => false,
            () = shared.drain.started(), if !is_closing => true,
            _ = ticks.tick() => connection.activity.lock().tick() != ConnectionState::Active,
        };
        if must_close && !std::mem::replace(&mut is_closing, true) {
            let _ = timeout(HEAD_TIME, server.shutdown(1)).await;
        }
    }
    let finish = async {
        requests.join_all().await;
        tokio::time::sleep(CLOSING_TIME).await;
    };
    tokio::select! {
        _ = quic.closed() => {}
        () = finish => {}
    }
}
