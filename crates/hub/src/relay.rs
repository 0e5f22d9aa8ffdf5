//! A caller's request to a cluster, and its response, streamed over a link.

use std::sync::Arc;

use http::header::{self, HeaderName, HeaderValue};
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;
use towline_api::headers::{scrub_request, scrub_response};
use towline_api::link::{
    IDENTITY_HEADER, METHOD_HEADER, SWITCHED_HEADER, StreamType, TARGET_HEADER,
};
use towline_api::request::{Upgrade, is_watch};
use towline_api::{Status, Target};
use towline_tunnel::{Inbox, MAX_STREAMS, PendingResponse, StreamError, splice};

use crate::address::Bearer;
use crate::callers::{Caller, unauthorized};
use crate::fleet::Cluster;
use crate::link::{Link, OpenStream, stream_head};
use crate::listener::Peer;
use crate::relayed::{Relayed, Upload};
use crate::routes::{Body, whole};
use crate::watch::{self, Framing};
use crate::{Hub, redirect};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
/// Left free on each link for its control stream and probes.
const RESERVED_STREAMS: u32 = 16;

/// An admitted request. It counts against its caller's and its link's limits while it lives.
pub(crate) struct Passage {
    pub(crate) caller: Arc<Caller>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) link: Arc<Link>,
    path: PathAndQuery,
    is_read: bool,
    _counted: [Option<OpenStream>; 3],
}

pub(crate) async fn relay(
    hub: &Arc<Hub>,
    peer: &Peer,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Status> {
    let passage = admit(hub, peer, &request)?;
    let target = Target::from_request(request.headers()).map_err(Status::bad_request)?;
    let upgrade = Upgrade::from_headers(request.headers())
        .map(|protocol| (protocol, hyper::upgrade::on(&mut request)));
    let (parts, body) = request.into_parts();

    let mut headers = parts.headers;
    scrub_request(&mut headers);
    add_forwarded_for(&mut headers, peer);
    headers.insert(IDENTITY_HEADER, passage.caller.identity.clone());
    headers.extend(target.map(|target| (TARGET_HEADER, target.to_header())));
    let mut head = stream_head(StreamType::Kubernetes, passage.path.clone(), headers);
    *head.method_mut() = parts.method;
    match upgrade {
        None => passage.exchange(head, body).await,
        Some(_) if !body.is_end_stream() => {
            Err(Status::bad_request("a request to upgrade cannot have a body"))
        }
        Some((protocol, socket)) => Box::pin(passage.upgrade(hub, head, protocol, socket)).await,
    }
}

fn admit(hub: &Hub, peer: &Peer, request: &Request<Incoming>) -> Result<Passage, Status> {
    let bearer = Bearer::of(request.headers())?;
    let caller = hub.callers.authenticate(bearer.credential())?;
    if request.method() == Method::CONNECT {
        return Err(Status::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "towline does not forward CONNECT",
        ));
    }
    let (name, path) = bearer.address(request.uri())?;
    let in_scope = caller
        .token
        .clusters
        .as_ref()
        .is_none_or(|scope| scope.iter().any(|allowed| allowed.as_str() == name));
    let cluster =
        hub.fleet.by_name(name).filter(|_| in_scope).ok_or_else(|| caller.no_such_cluster(name))?;
    let link = cluster.link()?;

    let too_many = |whose: String, limit| {
        Status::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{whose} has {limit} requests open, which is the limit"),
        )
    };
    let (per_caller, per_link) = (hub.options.streams_per_caller, MAX_STREAMS - RESERVED_STREAMS);
    let _counted = [
        Some(
            caller
                .streams
                .open(per_caller)
                .ok_or_else(|| too_many(caller.token.user.to_string(), per_caller))?,
        ),
        Some(
            link.streams
                .open(per_link)
                .ok_or_else(|| too_many(format!("cluster \"{name}\""), per_link))?,
        ),
        peer.streams.open(u32::MAX),
    ];
    Ok(Passage { caller, cluster, link, path, is_read: request.method().is_safe(), _counted })
}

/// On one line, since the API server reads only the first for its audit log.
fn add_forwarded_for(headers: &mut HeaderMap, peer: &Peer) {
    let earlier = headers.get(FORWARDED_FOR).and_then(|earlier| {
        HeaderValue::from_bytes(&[earlier.as_bytes(), b", ", peer.ip.as_bytes()].concat()).ok()
    });
    headers.insert(FORWARDED_FOR, earlier.unwrap_or_else(|| peer.ip.clone()));
}

impl Passage {
    async fn exchange(
        self,
        mut head: Request<()>,
        body: Incoming,
    ) -> Result<Response<Body>, Status> {
        let watching = is_watch(head.method(), head.uri());
        if watching {
            watch::prepare(head.headers_mut());
        }
        let (pending, outbox) = self
            .link
            .opener
            .open(head, !body.is_end_stream())
            .map_err(|error| self.not_sent(&error))?;
        // A task of its own, since the answer may come, or flow, before the upload is over.
        let upload =
            outbox.map(|outbox| AbortOnDropHandle::new(tokio::spawn(outbox.send_body(body))));
        let response = self.answer(pending).await?;
        self.pass_on(response, watching, upload)
    }

    async fn upgrade(
        self,
        hub: &Hub,
        mut head: Request<()>,
        protocol: Upgrade,
        socket: OnUpgrade,
    ) -> Result<Response<Body>, Status> {
        let method = HeaderValue::from_str(head.method().as_str()).map_err(Status::bad_request)?;
        head.headers_mut().insert(METHOD_HEADER, method);
        head.headers_mut().remove(header::CONTENT_LENGTH);
        let (pending, outbox) = self
            .link
            .opener
            .connect(head, protocol.name())
            .map_err(|error| self.not_sent(&error))?;
        let response = self.answer(pending).await?;
        if response.status() != StatusCode::OK || !response.headers().contains_key(SWITCHED_HEADER)
        {
            return self.pass_on(response, false, None);
        }

        let (parts, inbox) = response.into_parts();
        let mut switching = Response::new(whole(""));
        *switching.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *switching.headers_mut() = parts.headers;
        scrub_response(switching.headers_mut());
        protocol.add_to(switching.headers_mut());
        let work = hub.drain.guard();
        hub.spawn(async move {
            if let Ok(socket) = socket.await {
                self.caller
                    .revoked
                    .run_until_cancelled(splice(TokioIo::new(socket), inbox, outbox))
                    .await;
            }
            drop((self, work));
        });
        Ok(switching)
    }

    fn not_sent(&self, error: &StreamError) -> Status {
        Status::unavailable(format!(
            "the request was not sent to cluster \"{}\": {error}",
            self.cluster.record.name
        ))
    }

    /// It waits without limit: deadlines are the caller's and the API server's business.
    async fn answer(&self, pending: PendingResponse) -> Result<Response<Inbox>, Status> {
        let response = pending.wait().await.map_err(|error| {
            let outcome = if self.is_read { "" } else { ", so the request's outcome is unknown" };
            let cause = towline_api::printable(&error.to_string(), 300);
            Status::bad_gateway(format!(
                "cluster \"{}\" did not answer{outcome}: {cause}",
                self.cluster.record.name
            ))
        })?;
        if self.caller.revoked.is_cancelled() {
            Err(unauthorized("the token was revoked"))
        } else {
            Ok(response)
        }
    }

    fn pass_on(
        self,
        response: Response<Inbox>,
        watching: bool,
        upload: Option<Upload>,
    ) -> Result<Response<Body>, Status> {
        let (parts, inbox) = response.into_parts();
        let (status, mut headers) = (parts.status, parts.headers);
        scrub_response(&mut headers);
        if let Some(location) = headers.remove(header::LOCATION) {
            let name = self.cluster.record.name.as_str();
            let confined = location
                .to_str()
                .ok()
                .and_then(|to| redirect::confine(name, self.path.path(), to)?.parse().ok());
            if confined.is_none() && status.is_redirection() {
                let to = towline_api::printable(&String::from_utf8_lossy(location.as_bytes()), 200);
                return Err(Status::bad_gateway(format!(
                    "cluster \"{name}\" redirected to {to}, outside its own paths, where your token must not follow"
                )));
            }
            headers.extend(confined.map(|to| (header::LOCATION, to)));
        }
        if !headers.contains_key(header::CONTENT_LENGTH) {
            headers.insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
        }
        let framing =
            (watching && status == StatusCode::OK).then(|| Framing::of(&headers)).flatten();
        let mut response = Response::new(Either::Right(Relayed::new(inbox, framing, self, upload)));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}
