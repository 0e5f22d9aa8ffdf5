//! Answering the streams of one link.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use tokio::task::JoinSet;
use towline_api::Status;
use towline_api::link::{Control, StreamType};
use towline_runtime::Drain;
use towline_tunnel::{Acceptor, Budget, Inbox, Responder, StreamError, message};

use crate::dial::LinkStream;
use crate::forward::{Forwarder, refuse};

/// For uploads that the API server has not taken yet.
const UNREAD_BYTES: usize = 64 << 20;

/// Returns why the link ended. Its requests end with it.
pub(crate) async fn serve(stream: LinkStream, forwarder: Arc<Forwarder>, drain: &Drain) -> String {
    let mut link = match Acceptor::start(stream, Budget::new(UNREAD_BYTES)).await {
        Ok(link) => link,
        Err(error) => return error.to_string(),
    };
    let mut streams = JoinSet::new();
    let mut stopping = std::pin::pin!(drain.started());
    let mut draining = false;
    loop {
        let (request, responder) = tokio::select! {
            biased;
            () = &mut stopping, if !draining => {
                draining = true;
                link.close_when_idle();
                continue;
            }
            accepted = link.accept() => match accepted {
                Ok(stream) => stream,
                Err(ended) => return ended,
            },
        };
        while streams.try_join_next().is_some() {}
        match StreamType::of(request.headers()) {
            Some(StreamType::Kubernetes) => {
                let forwarder = forwarder.clone();
                streams.spawn(async move { forwarder.forward(request, responder).await })
            }
            Some(StreamType::Control) => streams.spawn(control(request, responder, drain.clone())),
            None => streams.spawn(async {
                let status = Status::new(
                    StatusCode::NOT_IMPLEMENTED,
                    "the cluster's agent is too old for this; upgrade it",
                );
                refuse(responder, &status, "").await
            }),
        };
    }
}

/// Its answer tells the hub that the agent is serving, and its one message that it is stopping.
async fn control(
    request: Request<Inbox>,
    responder: Responder,
    drain: Drain,
) -> Result<(), StreamError> {
    let mut outbox = responder.respond(Response::new(()))?;
    drain.started().await;
    let notice = message::encode(&Control::Draining)
        .map_err(|error| StreamError::Source(error.to_string()))?;
    outbox.send(notice, true).await?;
    // The hub ends its half once it has the notice, and the link must last until then.
    let mut inbox = request.into_body();
    while inbox.chunk().await.transpose()?.is_some() {}
    Ok(())
}
