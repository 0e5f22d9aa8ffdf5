//! The listener for other replicas. It admits only replicas, because it trusts them to have authenticated the
//! caller.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HeaderValue;
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::Full;
use jiff::Timestamp;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use towline_api::link::{DELIVERY_HEADER, Delivery};
use towline_api::request::Upgrade;
use towline_api::{LinkId, Principal, Status};
use towline_pki::Certificate;
use towline_runtime::Socket;
use towline_store::Revision;
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{Acceptor, Pipe, Responder, StreamError, StreamReceiver, message};

use super::{LEASE_HEADER, PeerHello, Purpose, Replicas};
use crate::fleet::{Payload, RetryClass, StreamPermit};
use crate::inbound::accept_each;
use crate::limits;

pub(super) async fn accept(own: &Arc<Replicas>, listener: TcpListener) -> Infallible {
    accept_each(&own.parts.shutdown, listener, limits::REPLICA_CONNECTIONS, |socket, _| {
        serve(own.clone(), socket)
    })
    .await
}

async fn serve(own: Arc<Replicas>, socket: TcpStream) -> io::Result<()> {
    let greeted = async {
        let mut stream = own.parts.certificates.inner().accept(Socket::new(socket)?).await?;
        let presented = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(|chain| Certificate::from_der(chain.first()?).ok());
        let role = presented
            .filter(|presented| presented.not_after() > Timestamp::now())
            .and_then(|presented| presented.principal());
        if !matches!(role, Some(Principal::Replica(_))) {
            return Err(io::Error::other("no replica's certificate was shown"));
        }
        let PeerHello { to, purpose } = message::read(&mut stream).await?;
        if to != own.id {
            return Err(io::Error::other("it wanted another replica"));
        }
        Ok((stream, purpose))
    };
    let (mut stream, purpose) = Box::pin(timeout(limits::FIRST_REQUEST, greeted)).await??;
    match purpose {
        Purpose::Requests if !own.parts.shutdown.drain.has_started() => {
            let _work = own.parts.shutdown.drain.guard();
            message::write(&mut stream, &true).await?;
            let pipe = Pipe::new(WebSocket::server(stream));
            pipe.never_resume();
            answer_requests(&own, pipe).await
        }
        Purpose::Resume { link, binding } => {
            let link = own.parts.link_table.resumable(link);
            message::write(&mut stream, &link.is_some()).await?;
            if let Some(link) = link {
                let socket = WebSocket::server(stream).within(binding);
                own.parts.link_table.resume(&link, socket, own.parts.certificates.inner()).await;
            }
            Ok(())
        }
        Purpose::Stats { clusters } => {
            message::write(&mut stream, &true).await?;
            for id in clusters {
                let stats = own.parts.fleet.by_id(id).map(|cluster| cluster.stats.lock().clone());
                message::write(&mut stream, &stats.unwrap_or_default()).await?;
            }
            Ok(())
        }
        _ => message::write(&mut stream, &false).await,
    }
}

/// Serves forwarded requests. On a drain it stops accepting, in a way that tells the other replica which
/// requests were never accepted.
async fn answer_requests(own: &Arc<Replicas>, pipe: Pipe) -> io::Result<()> {
    let pacer = pipe.pacer();
    let mut hop = Acceptor::start(pipe, own.parts.budget.child(limits::HOP_BUFFER_BYTES), pacer)
        .await
        .map_err(io::Error::other)?;
    let mut streams = JoinSet::new();
    let mut stopping = std::pin::pin!(own.parts.shutdown.drain.started());
    loop {
        let (request, responder) =
            hop.accept_until(stopping.as_mut()).await.map_err(io::Error::other)?;
        while streams.try_join_next().is_some() {}
        streams.spawn(forward(own.clone(), request, responder));
    }
}

fn undelivered(delivery: Delivery, cause: impl ToString) -> Response<Full<Bytes>> {
    let mut response = Status::bad_gateway(cause).to_response().map(Full::from);
    response.headers_mut().insert(DELIVERY_HEADER, HeaderValue::from_static(delivery.name()));
    response
}

fn read_lease(named: &HeaderValue) -> Option<(LinkId, Revision, RetryClass)> {
    let mut words = named.to_str().ok()?.split(' ');
    Some((
        words.next()?.parse().ok()?,
        Revision(words.next()?.parse().ok()?),
        RetryClass::named(words.next()?),
    ))
}

/// Reserves a stream on the link, if this replica still holds the link's lease under that fence.
async fn reserve_leased_stream(
    own: &Replicas,
    link: LinkId,
    fence: Revision,
) -> Result<StreamPermit, Response<Full<Bytes>>> {
    let lapsed = || undelivered(Delivery::NotForwarded, "its replica no longer holds that lease");
    let link = own.parts.link_table.agent(link).ok_or_else(lapsed)?;
    let cluster = own.parts.fleet.by_id(link.record.cluster).ok_or_else(lapsed)?;
    loop {
        let changed = cluster.changed.notified();
        if !link.is_serving() || *link.fence.lock() != Some(fence) {
            return Err(lapsed());
        }
        if !link.is_cut() {
            return link
                .connection
                .reserve_stream()
                .ok_or_else(|| cluster.too_many_requests().to_response().map(Full::from));
        }
        changed.await;
    }
}

async fn forward(
    own: Arc<Replicas>,
    request: Request<StreamReceiver>,
    mut responder: Responder,
) -> Result<(), StreamError> {
    let (mut head, receiver) = request.into_parts();
    let (link, fence, retry_class) = head
        .headers
        .remove(LEASE_HEADER)
        .as_ref()
        .and_then(read_lease)
        .ok_or(StreamError::Reset)?;
    let payload = match responder.protocol().and_then(Upgrade::from_name) {
        Some(protocol) => Payload::Upgrade(protocol),
        None if receiver.is_end_stream() => Payload::Nothing,
        None => Payload::Body,
    };
    head.extensions.clear();
    let exchange = async {
        let permit = reserve_leased_stream(&own, link, fence).await?;
        let opened = permit.open(Request::from_parts(head, ()), payload);
        let (pending, sender) =
            opened.map_err(|error| undelivered(Delivery::NotForwarded, error))?;
        let upload = sender.map(|sender| {
            AbortOnDropHandle::new(tokio::spawn(sender.relay(receiver, std::future::pending())))
        });
        match permit.answer(pending, retry_class).await {
            Ok(response) => Ok((permit, upload, response)),
            Err(error @ StreamError::Refused) => Err(undelivered(Delivery::NotForwarded, error)),
            Err(error) => Err(undelivered(Delivery::LostOnLink, error)),
        }
    };
    let answer = tokio::select! {
        biased;
        answer = exchange => answer,
        () = responder.abandoned() => return Err(StreamError::Reset),
    };
    let (permit, upload, response) = match answer {
        Ok(answer) => answer,
        Err(refusal) => return responder.reply(refusal).await,
    };
    if response.body().is_end_stream() {
        return responder.reply(response).await;
    }
    let (head, body) = response.into_parts();
    let should_leave = async {
        tokio::select! {
            () = permit.leaving(), if retry_class == RetryClass::Followed => {}
            () = own.parts.shutdown.drain.started(), if retry_class == RetryClass::Followed => {}
            else => std::future::pending().await,
        }
    };
    let is_complete =
        responder.respond(Response::from_parts(head, ()))?.relay(body, should_leave).await;
    // After an upgrade, each direction ends by itself.
    if let (Payload::Upgrade(_), Some(upload), true) = (payload, upload, is_complete) {
        let _ = upload.await;
    }
    Ok(())
}
