//! Answering the streams of one link.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_api::Status;
use towline_api::link::{ControlMessage, StreamType};
use towline_runtime::Drain;
use towline_tunnel::tls::SecurePipe;
use towline_tunnel::{Acceptor, MemoryBudget, Responder, StreamError, StreamReceiver, message};

use crate::addons::AddonService;
use crate::error::ReconnectReason;
use crate::forward::Forwarder;
use crate::stream::{MAX_UNREAD_BYTES, refuse};
use crate::worker_dialer::WorkerDialer;

/// What a link's streams are for.
#[derive(Clone)]
pub(crate) enum LinkRole {
    Cluster(Arc<Forwarder>),
    Worker(WorkerDialer),
}

/// Serves the link's streams, and returns why the link ended. Open requests end with the link.
pub(crate) async fn serve(
    SecurePipe { io, pacer }: SecurePipe,
    role: LinkRole,
    drain: Drain,
    reconnect: mpsc::Sender<ReconnectReason>,
) -> ReconnectReason {
    let mut link = match Acceptor::start(io, MemoryBudget::new(MAX_UNREAD_BYTES), pacer).await {
        Ok(link) => link,
        Err(error) => return ReconnectReason::NotStarted(error),
    };
    let mut streams = JoinSet::new();
    let mut stopping = std::pin::pin!(drain.started());
    loop {
        let (request, responder) = match link.accept_until(stopping.as_mut()).await {
            Ok(stream) => stream,
            Err(ended) => return ReconnectReason::Ended(ended),
        };
        while streams.try_join_next().is_some() {}
        let forwarder = match &role {
            LinkRole::Cluster(forwarder) => forwarder,
            LinkRole::Worker(dialer) => {
                streams.spawn(dialer.clone().dial(request, responder));
                continue;
            }
        };
        match StreamType::of(request.headers()) {
            Some(StreamType::Kubernetes) => {
                let forwarder = forwarder.clone();
                // The future is boxed, or the task would copy it several times.
                streams.spawn(Box::pin(async move { forwarder.forward(request, responder).await }))
            }
            Some(StreamType::Service) => {
                let forwarder = forwarder.clone();
                streams.spawn(async move { forwarder.connect_service(request, responder).await })
            }
            Some(StreamType::Control) => {
                let linked = forwarder.health.linked();
                let drain = drain.clone();
                let reconnect = reconnect.clone();
                streams.spawn(async {
                    (control(request, responder, drain, reconnect).await, drop(linked)).0
                })
            }
            Some(StreamType::Addons) => {
                let forwarder = forwarder.clone();
                let drain = drain.clone();
                streams.spawn(async move {
                    AddonService::serve(forwarder.addons.as_ref(), request, responder, drain).await
                })
            }
            Some(StreamType::Worker | StreamType::Etcd) if forwarder.egress.is_some() => {
                let forwarder = forwarder.clone();
                let drain = drain.clone();
                streams.spawn(async move {
                    let egress = forwarder.egress.as_ref().ok_or(StreamError::Reset)?;
                    tokio::select! {
                        served = egress.serve(request, responder) => served,
                        () = drain.started() => Ok(()),
                    }
                })
            }
            _ => {
                let message = "the cluster's agent is too old for this; upgrade it";
                streams.spawn(refuse(responder, Status::new(StatusCode::NOT_IMPLEMENTED, message)))
            }
        };
    }
}

/// Serves the control stream. The response tells the hub that the agent is serving. Each side sends one
/// message on the stream, when that side starts to drain.
async fn control(
    request: Request<StreamReceiver>,
    responder: Responder,
    drain: Drain,
    reconnect: mpsc::Sender<ReconnectReason>,
) -> Result<(), StreamError> {
    let mut sender = responder.respond(Response::new(()))?;
    let listen = async {
        let mut receiver = request.into_body().into_reader();
        while let Ok(received) = message::read::<ControlMessage>(&mut receiver).await {
            if received == ControlMessage::Draining {
                let _ = reconnect.try_send(ReconnectReason::HubDraining);
            }
        }
    };
    let send = async {
        drain.started().await;
        sender
            .send(message::encode(&ControlMessage::Draining)?, true)
            .await
            .map_err(std::io::Error::other)
    };
    // The hub ends its half once it has the notice, and the link must last until then.
    tokio::join!(listen, send).1.map_err(|error| StreamError::Source(error.to_string()))
}
