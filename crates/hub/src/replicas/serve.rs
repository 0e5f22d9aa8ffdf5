//! The listener for other replicas. They have authenticated the caller, so only they get in.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HeaderValue;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use jiff::Timestamp;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use towline_api::link::{DELIVERY_HEADER, Delivery, LinkAddress};
use towline_api::request::Upgrade;
use towline_api::{LinkId, Principal, Status};
use towline_pki::Certificate;
use towline_runtime::Socket;
use towline_store::Revision;
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{Acceptor, Inbox, Pipe, Responder, StreamError, message};

use super::{Greeting, LEASE_HEADER, Purpose};
use crate::carrier::{Lane, Nature, Payload};
use crate::relay::too_many_for;
use crate::{Hub, connect, limits, listener};

pub(super) async fn accept(hub: &Arc<Hub>, listener: TcpListener) -> Infallible {
    listener::accept_each(hub, listener, limits::REPLICA_CONNECTIONS, |hub, socket, _| {
        serve(hub, socket)
    })
    .await
}

async fn serve(hub: Arc<Hub>, socket: TcpStream) -> io::Result<()> {
    let greeted = async {
        let mut stream = hub.certificates.inner().accept(Socket::new(socket)?).await?;
        let shown = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(|chain| Certificate::from_der(chain.first()?).ok());
        let role = shown
            .filter(|shown| shown.not_after() > Timestamp::now())
            .and_then(|shown| shown.principal());
        if !matches!(role, Some(Principal::Replica(_))) {
            return Err(io::Error::other("no replica's certificate was shown"));
        }
        let Greeting { to, purpose } = message::read(&mut stream).await?;
        if to != hub.id {
            return Err(io::Error::other("it wanted another replica"));
        }
        Ok((stream, purpose))
    };
    let (mut stream, purpose) = Box::pin(timeout(limits::FIRST_REQUEST, greeted)).await??;
    match purpose {
        Purpose::Requests if !hub.drain.has_started() => {
            let _work = hub.drain.guard();
            message::write(&mut stream, &true).await?;
            let pipe = Pipe::new(WebSocket::server(stream));
            pipe.never_resume();
            answer_requests(&hub, pipe).await.map_err(io::Error::other)
        }
        Purpose::Resume { link } => {
            let link = hub.resumable(LinkAddress { replica: hub.id, link });
            message::write(&mut stream, &link.is_some()).await?;
            if let Some(link) = link {
                connect::resume(&hub, &link, stream).await;
            }
            Ok(())
        }
        Purpose::Vitals { clusters } => {
            message::write(&mut stream, &true).await?;
            for id in clusters {
                let vitals = hub.fleet.by_id(id).map(|cluster| cluster.vitals.lock().clone());
                message::write(&mut stream, &vitals.unwrap_or_default()).await?;
            }
            Ok(())
        }
        _ => message::write(&mut stream, &false).await,
    }
}

/// On a drain it takes no more, in a way that tells the other replica which were never taken.
async fn answer_requests(hub: &Arc<Hub>, pipe: Pipe) -> Result<(), String> {
    let mut hop = Acceptor::start(pipe, hub.budget.share(limits::HOP_BUFFER_BYTES))
        .await
        .map_err(|error| error.to_string())?;
    let mut streams = JoinSet::new();
    let mut stopping = std::pin::pin!(hub.drain.started());
    loop {
        let (request, responder) = hop.accept_until(stopping.as_mut()).await?;
        while streams.try_join_next().is_some() {}
        streams.spawn(forward(hub.clone(), request, responder));
    }
}

fn undelivered(delivery: Delivery, cause: impl ToString) -> Response<Full<Bytes>> {
    let mut response = Status::bad_gateway(cause).to_response().map(Full::from);
    response.headers_mut().insert(DELIVERY_HEADER, HeaderValue::from_static(delivery.name()));
    response
}

fn read_lease(named: &HeaderValue) -> Option<(LinkId, Revision, Nature)> {
    let mut words = named.to_str().ok()?.split(' ');
    Some((
        words.next()?.parse().ok()?,
        Revision(words.next()?.parse().ok()?),
        Nature::named(words.next()?),
    ))
}

/// A place on the link, if this replica still holds it under that fence.
async fn lane_for(hub: &Hub, link: LinkId, fence: Revision) -> Result<Lane, Response<Full<Bytes>>> {
    let lapsed = || undelivered(Delivery::NotForwarded, "its replica no longer holds that lease");
    let link = hub.links.lock().get(&link).cloned().ok_or_else(lapsed)?;
    let cluster = hub.fleet.by_id(link.claim.cluster).ok_or_else(lapsed)?;
    loop {
        let changed = cluster.changed.notified();
        if !link.is_serving() || *link.fence.lock() != Some(fence) {
            return Err(lapsed());
        }
        if !link.is_cut() {
            return link
                .carrier
                .lane()
                .ok_or_else(|| too_many_for(&cluster).to_response().map(Full::from));
        }
        changed.await;
    }
}

async fn forward(
    hub: Arc<Hub>,
    request: Request<Inbox>,
    mut responder: Responder,
) -> Result<(), StreamError> {
    let (mut head, inbox) = request.into_parts();
    let (link, fence, nature) = head
        .headers
        .remove(LEASE_HEADER)
        .as_ref()
        .and_then(read_lease)
        .ok_or(StreamError::Reset)?;
    let payload = match responder.protocol().and_then(Upgrade::from_name) {
        Some(protocol) => Payload::Upgrade(protocol),
        None if inbox.is_end_stream() => Payload::Nothing,
        None => Payload::Body,
    };
    head.extensions.clear();
    let exchange = async {
        let lane = lane_for(&hub, link, fence).await?;
        let opened = lane.open(Request::from_parts(head, ()), payload);
        let (pending, outbox) =
            opened.map_err(|error| undelivered(Delivery::NotForwarded, error))?;
        let upload = outbox.map(|outbox| {
            AbortOnDropHandle::new(tokio::spawn(outbox.relay(inbox, std::future::pending())))
        });
        match lane.answer(pending, nature).await {
            Ok(response) => Ok((lane, upload, response)),
            Err(error @ StreamError::Refused) => Err(undelivered(Delivery::NotForwarded, error)),
            Err(error) => Err(undelivered(Delivery::LostOnLink, error)),
        }
    };
    let answer = tokio::select! {
        biased;
        answer = exchange => answer,
        () = responder.abandoned() => return Err(StreamError::Reset),
    };
    let (lane, upload, response) = match answer {
        Ok(answer) => answer,
        Err(own) => return responder.reply(own).await,
    };
    if response.body().is_end_stream() {
        return responder.reply(response).await;
    }
    let (head, body) = response.into_parts();
    let should_leave = async {
        tokio::select! {
            () = lane.leaving(), if nature == Nature::Followed => {}
            () = hub.drain.started(), if nature == Nature::Followed => {}
            else => std::future::pending().await,
        }
    };
    let is_whole =
        responder.respond(Response::from_parts(head, ()))?.relay(body, should_leave).await;
    // After an upgrade, each direction ends by itself.
    if let (Payload::Upgrade(_), Some(upload), true) = (payload, upload, is_whole) {
        let _ = upload.await;
    }
    Ok(())
}
