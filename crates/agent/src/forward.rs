//! One request from the hub, passed to the API server as its caller.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HeaderValue;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use towline_api::Status;
use towline_api::headers::{scrub_request, scrub_response};
use towline_api::link::{METHOD_HEADER, SWITCHED_HEADER};
use towline_api::request::Upgrade;
use towline_kube::{Client, Error, RequestBody, ResponseBody, Upgrading};
use towline_tunnel::{Inbox, Responder, StreamError, splice};

use crate::policy::Policy;
use crate::review;

pub(crate) struct Forwarder {
    pub(crate) cluster: Arc<Client>,
    pub(crate) policy: Policy,
}

impl Forwarder {
    /// Ends, and so frees the upstream request, as soon as the caller hangs up.
    pub(crate) async fn forward(
        &self,
        request: Request<Inbox>,
        responder: Responder,
    ) -> Result<(), StreamError> {
        if responder.protocol().is_some() {
            // Boxed, so that plain requests do not pay for its size.
            Box::pin(self.upgrade(request, responder)).await
        } else {
            self.plain(request, responder).await
        }
    }

    async fn plain(
        &self,
        request: Request<Inbox>,
        mut responder: Responder,
    ) -> Result<(), StreamError> {
        let (head, body) = request.into_parts();
        let (uri, body) = (head.uri.clone(), RequestBody::new(body.map_err(io::Error::other)));
        let exchange =
            async { self.cluster.send(Request::from_parts(self.prepare(head).await?, body)).await };
        tokio::select! {
            biased;
            answer = exchange => reply(responder, uri.path(), answer).await,
            () = responder.abandoned() => Err(StreamError::Reset),
        }
    }

    async fn upgrade(
        &self,
        request: Request<Inbox>,
        mut responder: Responder,
    ) -> Result<(), StreamError> {
        let (mut head, inbox) = request.into_parts();
        let uri = head.uri.clone();
        let protocol = responder.protocol().and_then(Upgrade::from_name);
        let exchange = async {
            let method = head
                .headers
                .get(METHOD_HEADER)
                .and_then(|method| Method::from_bytes(method.as_bytes()).ok());
            let (Some(method), Some(protocol)) = (method, protocol) else {
                return Err(Status::bad_request(
                    "the cluster's agent does not know this kind of upgrade",
                )
                .into());
            };
            head.method = method;
            self.cluster.upgrade(Request::from_parts(self.prepare(head).await?, ()), protocol).await
        };
        let answer = tokio::select! {
            answer = exchange => answer,
            () = responder.abandoned() => return Err(StreamError::Reset),
        };
        match answer {
            Ok(Upgrading::Switched(headers, socket)) => {
                let mut response = Response::new(());
                *response.headers_mut() = headers;
                scrub_response(response.headers_mut());
                response.headers_mut().remove(http::header::CONTENT_LENGTH);
                response.headers_mut().insert(SWITCHED_HEADER, HeaderValue::from_static("true"));
                splice(socket, inbox, responder.respond(response)?).await;
                Ok(())
            }
            Ok(Upgrading::Declined(response)) => reply(responder, uri.path(), Ok(response)).await,
            Err(error) => reply(responder, uri.path(), Err(error)).await,
        }
    }

    /// The only way to a request for the API server, so none goes out under the agent's own name.
    async fn prepare(&self, mut head: Parts) -> Result<Parts, Error> {
        let (caller, target) = self.policy.admit(head.uri.path(), &head.headers)?;
        // TRACE would echo the agent's credentials, and CONNECT would lead somewhere else.
        if matches!(head.method, Method::TRACE | Method::CONNECT) {
            return Err(Status::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("towline does not forward {}", head.method),
            )
            .into());
        }
        scrub_request(&mut head.headers);
        head.extensions.clear();
        match target {
            Some(target) => {
                Box::pin(review::check_target(&self.cluster, &caller, &target)).await?;
                target.impersonate(&caller.user, &mut head.headers)
            }
            None => caller.impersonate(&mut head.headers),
        }
        .map_err(Status::bad_request)?;
        Ok(head)
    }
}

async fn reply(
    responder: Responder,
    path: &str,
    answer: Result<Response<ResponseBody>, Error>,
) -> Result<(), StreamError> {
    let status = match answer {
        Ok(mut response) => {
            scrub_response(response.headers_mut());
            return responder.reply(response).await;
        }
        Err(Error::Refused(status)) => status,
        Err(error) => Status::bad_gateway(format!("the cluster's agent reports: {error}")),
    };
    refuse(responder, &status, path).await
}

pub(crate) async fn refuse(
    responder: Responder,
    status: &Status,
    path: &str,
) -> Result<(), StreamError> {
    tracing::debug!("answered {}: {status}", status.code);
    responder.reply(status.to_response_for(path).map(Full::<Bytes>::from)).await
}
