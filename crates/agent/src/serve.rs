//! Answering the streams of one link.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_api::Status;
use towline_api::link::{Control, StreamType};
use towline_runtime::Drain;
use towline_tunnel::{Acceptor, Budget, Inbox, Responder, StreamError, message, splice};

use crate::addons::Addons;
use crate::dial::LinkStream;
use crate::forward::Forwarder;
use crate::worker::Reach;

/// For uploads that the API server has not taken yet.
pub(crate) const UNREAD_BYTES: usize = 64 << 20;
const DIAL_TIME: std::time::Duration = std::time::Duration::from_secs(5);

/// What a link's streams are for.
#[derive(Clone)]
pub(crate) enum Duty {
    Cluster(Arc<Forwarder>),
    Worker(Reach),
}

/// Returns why the link ended. Its requests end with it.
pub(crate) async fn serve(
    stream: LinkStream,
    duty: Duty,
    drain: Drain,
    outworn: mpsc::Sender<String>,
) -> String {
    let mut link = match Acceptor::start(stream, Budget::new(UNREAD_BYTES)).await {
        Ok(link) => link,
        Err(error) => return error.to_string(),
    };
    let mut streams = JoinSet::new();
    let mut stopping = std::pin::pin!(drain.started());
    loop {
        let (request, responder) = match link.accept_until(stopping.as_mut()).await {
            Ok(stream) => stream,
            Err(ended) => return ended,
        };
        while streams.try_join_next().is_some() {}
        let forwarder = match &duty {
            Duty::Cluster(forwarder) => forwarder,
            Duty::Worker(reach) => {
                streams.spawn(reach.clone().dial(request, responder));
                continue;
            }
        };
        match StreamType::of(request.headers()) {
            Some(StreamType::Kubernetes) => {
                let forwarder = forwarder.clone();
                streams.spawn(async move { forwarder.forward(request, responder).await })
            }
            Some(StreamType::Control) => {
                let (linked, (drain, outworn)) =
                    (forwarder.health.linked(), (drain.clone(), outworn.clone()));
                streams.spawn(async {
                    (control(request, responder, drain, outworn).await, drop(linked)).0
                })
            }
            Some(StreamType::Addons) => {
                let (forwarder, drain) = (forwarder.clone(), drain.clone());
                streams.spawn(async move {
                    Addons::serve(forwarder.addons.as_ref(), request, responder, drain).await
                })
            }
            Some(StreamType::Worker | StreamType::Etcd) if forwarder.egress.is_some() => {
                let (forwarder, drain) = (forwarder.clone(), drain.clone());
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

pub(crate) async fn refuse(responder: Responder, status: Status) -> Result<(), StreamError> {
    responder.reply(status.to_response().map(Full::<Bytes>::from)).await
}

/// Joins a stream to a new connection to `HOST:PORT`.
pub(crate) async fn join_to(
    address: &str,
    inbox: Inbox,
    responder: Responder,
) -> Result<(), StreamError> {
    let dialled = tokio::time::timeout(DIAL_TIME, TcpStream::connect(address)).await;
    match dialled.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into())) {
        Ok(socket) => {
            let _ = socket.set_nodelay(true);
            splice(socket, inbox, responder.respond(Response::new(()))?).await;
            Ok(())
        }
        Err(error) => {
            refuse(responder, Status::bad_gateway(format!("cannot reach {address}: {error}"))).await
        }
    }
}

/// Its answer tells the hub that the agent is serving, and its one message that it is stopping.
/// The hub says the same of itself.
async fn control(
    request: Request<Inbox>,
    responder: Responder,
    drain: Drain,
    outworn: mpsc::Sender<String>,
) -> Result<(), StreamError> {
    let mut outbox = responder.respond(Response::new(()))?;
    let listen = async {
        let mut inbox = request.into_body().into_reader();
        while let Ok(said) = message::read::<Control>(&mut inbox).await {
            if said == Control::Draining {
                let _ = outworn
                    .try_send("the hub asks for a new link, as it does when it stops".to_owned());
            }
        }
    };
    let tell = async {
        drain.started().await;
        outbox.send(message::encode(&Control::Draining)?, true).await.map_err(std::io::Error::other)
    };
    // The hub ends its half once it has the notice, and the link must last until then.
    tokio::join!(listen, tell).1.map_err(|error| StreamError::Source(error.to_string()))
}
