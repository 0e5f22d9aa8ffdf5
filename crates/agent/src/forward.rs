//! Forwards a request from the hub to the API server, impersonating the caller.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HeaderValue;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use towline_api::headers::{scrub_request, scrub_response};
use towline_api::link::{
    DELIVERY_HEADER, Delivery, METHOD_HEADER, OUTAGE_HEADER, REQUEST_ID_HEADER, SWITCHED_HEADER,
};
use towline_api::request::Upgrade;
use towline_api::{Period, Status, printable};
use towline_kube::{Client, Error, RequestBody, ResponseBody, UpgradeResponse};
use towline_tunnel::{Responder, StreamError, StreamReceiver, splice};

use crate::addons::AddonService;
use crate::egress::Egress;
use crate::health::Health;
use crate::impersonation::check_target;
use crate::outage::{OutageGate, Unavailable};
use crate::policy::CallerPolicy;

/// What an API server reports, with the code 500, for a request that met an election in etcd.
const ELECTION_ERRORS: [&str; 3] =
    ["etcdserver: leader changed", "etcdserver: no leader", "etcdserver: request timed out"];
/// A longer response is not one of those.
const MAX_STATUS_BYTES: usize = 1024;

pub(crate) struct Forwarder {
    pub(crate) health: Health,
    pub(crate) cluster: Arc<Client>,
    pub(crate) policy: CallerPolicy,
    pub(crate) outage: OutageGate,
    /// The addon service, or `None` if `--allow-groups` excludes the addons' group.
    pub(crate) addons: Option<AddonService>,
    /// The egress, which only a plane's agent has.
    pub(crate) egress: Option<Egress>,
}

/// The parts of a request that the agent needs in order to answer with an error of its own.
struct RequestContext {
    uri: http::Uri,
    request: Option<HeaderValue>,
}

impl RequestContext {
    fn of<B>(request: &Request<B>) -> Self {
        Self {
            uri: request.uri().clone(),
            request: request.headers().get(REQUEST_ID_HEADER).cloned(),
        }
    }

    fn response(&self, status: &Status, delivery: Option<Delivery>) -> Response<Full<Bytes>> {
        let request = self.request.as_ref().and_then(|id| id.to_str().ok()).unwrap_or_default();
        tracing::debug!(request = printable(request, 64), "answered {}: {status}", status.code);
        let mut response = status.to_response_for(self.uri.path()).map(Full::from);
        response.headers_mut().extend(
            delivery.map(|delivery| (DELIVERY_HEADER, HeaderValue::from_static(delivery.name()))),
        );
        response
    }

    fn not_sent(&self, Unavailable { cause, lasted }: Unavailable) -> Response<Full<Bytes>> {
        let mut response = self.response(&bad_gateway(cause), Some(Delivery::NotSent));
        let lasted = Period::from(lasted).to_string().parse().ok();
        response.headers_mut().extend(lasted.map(|lasted| (OUTAGE_HEADER, lasted)));
        response
    }
}

fn bad_gateway(cause: impl std::fmt::Display) -> Status {
    Status::bad_gateway(format!("the cluster's agent reports: {cause}"))
}

fn is_short_server_error(response: &Response<ResponseBody>) -> bool {
    let is_short = || {
        let length = response.headers().get(http::header::CONTENT_LENGTH);
        length
            .and_then(|length| length.to_str().ok()?.parse().ok())
            .is_some_and(|length: usize| length <= MAX_STATUS_BYTES)
    };
    response.status() == StatusCode::INTERNAL_SERVER_ERROR && is_short()
}

/// Has the hub retry a read that an election in etcd has failed, and passes any other error on unchanged.
async fn reply_to_failed_read(
    responder: Responder,
    context: RequestContext,
    response: Response<ResponseBody>,
) -> Result<(), StreamError> {
    let (mut head, body) = response.into_parts();
    let cause = match body.collect().await.map(|all| all.to_bytes()) {
        Err(error) => error.to_string(),
        Ok(body) => match ELECTION_ERRORS
            .into_iter()
            .find(|error| String::from_utf8_lossy(&body).contains(error))
        {
            Some(error) => format!("the API server answered: {error}"),
            None => {
                scrub_response(&mut head.headers);
                return responder.reply(Response::from_parts(head, Full::from(body))).await;
            }
        },
    };
    responder.reply(context.response(&bad_gateway(cause), Some(Delivery::Unknown))).await
}

impl Forwarder {
    /// Forwards one request. It returns, and so cancels the upstream request, as soon as the caller hangs up.
    pub(crate) async fn forward(
        &self,
        request: Request<StreamReceiver>,
        responder: Responder,
    ) -> Result<(), StreamError> {
        if self.outage.is_active()
            && let Some(unavailable) = Box::pin(self.outage.check(&self.cluster)).await
        {
            return responder.reply(RequestContext::of(&request).not_sent(unavailable)).await;
        }
        if responder.protocol().is_some() {
            // The future is boxed, so that plain requests do not pay for its size.
            Box::pin(self.upgrade(request, responder)).await
        } else {
            self.plain(request, responder).await
        }
    }

    async fn plain(
        &self,
        request: Request<StreamReceiver>,
        mut responder: Responder,
    ) -> Result<(), StreamError> {
        let context = RequestContext::of(&request);
        let (head, body) = request.into_parts();
        let is_read = head.method == Method::GET;
        let body = RequestBody::new(body.map_err(io::Error::other));
        let exchange =
            async { self.cluster.send(Request::from_parts(self.prepare(head).await?, body)).await };
        let answer = tokio::select! {
            biased;
            answer = exchange => answer,
            () = responder.abandoned() => return Err(StreamError::Reset),
        };
        match answer {
            Ok(response) if is_read && is_short_server_error(&response) => {
                Box::pin(reply_to_failed_read(responder, context, response)).await
            }
            answer => self.reply(responder, context, answer).await,
        }
    }

    async fn upgrade(
        &self,
        request: Request<StreamReceiver>,
        mut responder: Responder,
    ) -> Result<(), StreamError> {
        let context = RequestContext::of(&request);
        let (mut head, receiver) = request.into_parts();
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
            Ok(UpgradeResponse::Switched(headers, socket)) => {
                let mut response = Response::new(());
                *response.headers_mut() = headers;
                scrub_response(response.headers_mut());
                response.headers_mut().remove(http::header::CONTENT_LENGTH);
                response.headers_mut().insert(SWITCHED_HEADER, HeaderValue::from_static("true"));
                splice(socket, receiver, responder.respond(response)?).await;
                Ok(())
            }
            Ok(UpgradeResponse::Declined(response)) => {
                self.reply(responder, context, Ok(response)).await
            }
            Err(error) => self.reply(responder, context, Err(error)).await,
        }
    }

    /// Authorises a request and adds the impersonation headers. Every forwarded request passes through
    /// here, so none is sent with the agent's own identity.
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
        if let Some(target) = target {
            Box::pin(check_target(&self.cluster, &caller.identity, &target, &head)).await?;
            target
                .impersonate(&caller.identity.user, &mut head.headers)
                .map_err(Status::bad_request)?;
            return Ok(head);
        }
        for (name, value) in &caller.impersonation {
            head.headers.try_append(name, value.clone()).map_err(Status::bad_request)?;
        }
        Ok(head)
    }

    async fn reply(
        &self,
        responder: Responder,
        context: RequestContext,
        answer: Result<Response<ResponseBody>, Error>,
    ) -> Result<(), StreamError> {
        let error_response = match answer {
            Ok(mut response) => {
                drop(context);
                scrub_response(response.headers_mut());
                return responder.reply(response).await;
            }
            Err(Error::Refused(status)) => context.response(&status, None),
            Err(error @ (Error::Unreachable { .. } | Error::Renewal(_)))
                if error.is_transient() =>
            {
                context.not_sent(Box::pin(self.outage.begin(&error)).await)
            }
            Err(error @ Error::Broken(_)) => {
                context.response(&bad_gateway(error), Some(Delivery::Unknown))
            }
            Err(error) => context.response(&bad_gateway(error), None),
        };
        responder.reply(error_response).await
    }
}
