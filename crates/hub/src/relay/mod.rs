//! A caller's request to a cluster, and its response, streamed over a link.

mod followed;
mod passage;
mod redirect;
mod relayed;
mod source;
mod upload;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::response::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_util::io::InspectWriter;
use towline_api::headers::{scrub_request, scrub_response, warning};
use towline_api::link::{
    IDENTITY_HEADER, METHOD_HEADER, REQUEST_ID_HEADER, SWITCHED_HEADER, StreamType, TARGET_HEADER,
};
use towline_api::request::Upgrade;
use towline_api::{RequestId, Status, Target, printable};
use towline_tunnel::{Inbox, splice};

use self::followed::Followable;
pub(crate) use self::followed::Followed;
use self::passage::{Cargo, Tail, too_many};
pub(crate) use self::passage::{Passage, too_many_for};
pub(crate) use self::relayed::Relayed;
use self::upload::Upload;
use crate::access::{Caller, Seat};
use crate::address::Bearer;
use crate::audit::{Entry, ExitWatcher};
use crate::carrier::{Nature, OpenStream, stream_head};
use crate::listener::Peer;
use crate::metrics::Fault;
use crate::planes::{Visit, attend};
use crate::routes::{Body, whole};
use crate::{Hub, limits};

pub(crate) const REVOKED: &str = "the token was revoked, or its grant was";
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// An answer that is the hub's own, and not the cluster's.
pub(crate) struct Refusal {
    pub(crate) status: Status,
    pub(crate) fault: Fault,
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self {
            fault: if status.code.is_server_error() { Fault::Hub } else { Fault::Caller },
            status,
        }
    }
}

/// A request that may go on. It counts against its caller's limit while it lives.
struct Admitted {
    passage: Passage,
    caller: Arc<Caller>,
    seat: Arc<Seat>,
    path: PathAndQuery,
    _counted: [Option<OpenStream>; 3],
    _visit: Option<Visit>,
}

/// `id` comes both as it is logged and as it is sent.
pub(crate) async fn relay(
    hub: &Arc<Hub>,
    peer: &Peer,
    (id, id_header): (RequestId, &HeaderValue),
    mut request: Request<Incoming>,
    entry: &mut Entry,
) -> Result<Response<Body>, Refusal> {
    let mut seen = Some(hub.mirror.generation());
    let admitted = loop {
        match admit(hub, peer, id, (request.method(), request.uri(), request.headers()), entry)
            .await
        {
            Ok(admitted) => break admitted,
            Err(refusal) => Box::pin(hub.confirm(refusal, seen.take())).await?,
        }
    };
    let target = Target::from_request(request.headers()).map_err(Status::bad_request)?;
    let upgrade = Upgrade::from_headers(request.headers())
        .map(|protocol| (protocol, hyper::upgrade::on(&mut request)));
    let (parts, mut body) = request.into_parts();
    let options = match entry.needs_body() {
        true => Box::pin(read_options(&parts.headers, &mut body, entry)).await?,
        false => None,
    };

    let mut headers = parts.headers;
    scrub_request(&mut headers);
    add_forwarded_for(&mut headers, peer);
    headers.insert(IDENTITY_HEADER, admitted.seat.identity.clone());
    headers.insert(REQUEST_ID_HEADER, id_header.clone());
    headers.extend(target.map(|target| (TARGET_HEADER, target.to_header())));
    let mut head = stream_head(StreamType::Kubernetes, admitted.path.clone(), headers);
    *head.method_mut() = parts.method;

    let nature = if head.method().is_safe() { Nature::Read } else { Nature::Write };
    let cargo = match (upgrade, body.is_end_stream() && options.is_none()) {
        (Some(_), false) => {
            return Err(Status::bad_request("a request to upgrade cannot have a body").into());
        }
        (Some((protocol, socket)), true) => {
            return Box::pin(admitted.upgrade(head, protocol, socket, entry)).await;
        }
        (None, false) => {
            let hold = admitted.passage.cluster.hold(hub);
            Cargo::Body(match options {
                Some(options) => Upload::of_whole(&options, body, hold),
                None => Upload::new(body, hold),
            })
        }
        (None, true) => match Followable::of(&mut head) {
            Some(followable) => {
                return Box::pin(followable.start(admitted, head.into_parts().0.headers)).await;
            }
            None => Cargo::Nothing,
        },
    };
    let (response, tail) = admitted.send(head, cargo, nature).await?;
    admitted.pass_on(response, tail)
}

/// Reads the short body that says whether a deletion is a dry run. Returns None if it has read nothing.
async fn read_options(
    headers: &HeaderMap,
    body: &mut Incoming,
    entry: &mut Entry,
) -> Result<Option<Bytes>, Status> {
    if body.size_hint().exact().is_none_or(|length| length > limits::BODY_BYTES as u64)
        && !body.is_end_stream()
    {
        entry.read_body(headers, None);
        return Ok(None);
    }
    let whole = tokio::time::timeout(limits::BODY_TIME, body.collect()).await;
    let whole = whole.map_err(Status::bad_request)?.map_err(Status::bad_request)?.to_bytes();
    entry.read_body(headers, Some(&whole));
    Ok(Some(whole).filter(|whole| !whole.is_empty()))
}

async fn admit(
    hub: &Arc<Hub>,
    peer: &Peer,
    id: RequestId,
    (method, uri, headers): (&Method, &Uri, &HeaderMap),
    entry: &mut Entry,
) -> Result<Admitted, Status> {
    let bearer = Bearer::of(headers)?;
    bearer.cluster().iter().for_each(|name| entry.set_cluster(name));
    let digest = |token: &[u8]| peer.id_token.lock().of(token);
    let (caller, standing) = hub.access.authenticate(bearer.credential(), digest, entry).await?;
    if method == Method::CONNECT {
        return Err(Status::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "towline does not forward CONNECT",
        ));
    }
    let (name, path) = bearer.address(uri)?;
    let (cluster, seat) = hub.access.seat(&caller, name, hub.fleet.by_name(name))?;
    hub.audit.check_room()?;
    let most = hub.options.streams_per_caller;
    let _counted = [
        Some(caller.streams.open(most).ok_or_else(|| too_many(&standing.identity.user, most))?),
        peer.streams.open(u32::MAX),
        hub.metrics.open_requests.open(u32::MAX),
    ];
    let _visit = attend(hub, &cluster, &seat).await?;
    Ok(Admitted {
        _visit,
        passage: Passage { hub: hub.clone(), cluster, id },
        caller,
        seat,
        path,
        _counted,
    })
}

/// On one line, since the API server reads only the first for its audit log.
fn add_forwarded_for(headers: &mut HeaderMap, peer: &Peer) {
    let earlier = headers.get(FORWARDED_FOR).and_then(|earlier| {
        HeaderValue::from_bytes(&[earlier.as_bytes(), b", ", peer.ip.as_bytes()].concat()).ok()
    });
    headers.insert(FORWARDED_FOR, earlier.unwrap_or_else(|| peer.ip.clone()));
}

impl Admitted {
    /// A request that waits for its cluster is not sent once its caller has been shut out.
    async fn send(
        &self,
        head: Request<()>,
        cargo: Cargo,
        nature: Nature,
    ) -> Result<(Response<Inbox>, Tail), Refusal> {
        self.passage.send(head, cargo, nature, &self.seat.ended).await
    }

    /// It counts as a write whatever its method: a GET that upgrades runs a command.
    async fn upgrade(
        self,
        mut head: Request<()>,
        protocol: Upgrade,
        socket: OnUpgrade,
        entry: &mut Entry,
    ) -> Result<Response<Body>, Refusal> {
        let method = HeaderValue::from_str(head.method().as_str()).map_err(Status::bad_request)?;
        let is_get = head.method() == Method::GET;
        head.headers_mut().insert(METHOD_HEADER, method);
        head.headers_mut().remove(header::CONTENT_LENGTH);
        let (response, mut tail) = self.send(head, Cargo::Upgrade(protocol), Nature::Write).await?;
        let has_switched =
            response.status() == StatusCode::OK && response.headers().contains_key(SWITCHED_HEADER);
        let Some(outbox) = tail.outbox.take().filter(|_| has_switched) else {
            // RBAC has refused a `get`. kubectl then tries again with a `create`, which may be allowed.
            if is_get && response.status() == StatusCode::FORBIDDEN {
                entry.set_verb("get");
                entry.set_detail("the cluster refused a WebSocket; kubectl then tries SPDY");
            }
            return self.pass_on(response, tail);
        };

        let (parts, inbox) = response.into_parts();
        let mut switching = Response::new(whole(""));
        *switching.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *switching.headers_mut() = parts.headers;
        scrub_response(switching.headers_mut());
        protocol.add_to(switching.headers_mut());
        let hub = self.passage.hub.clone();
        let (work, mut entry) = (hub.drain.guard(), entry.split());
        hub.spawn(async move {
            let mut exit = entry.is_of_an_exec().then(|| ExitWatcher::new(protocol));
            if let Ok(socket) = socket.await {
                let watch = |sent: &[u8]| exit.iter_mut().for_each(|exit| exit.see(sent));
                let carrying =
                    splice(InspectWriter::new(TokioIo::new(socket), watch), inbox, outbox);
                if self.seat.ended.run_until_cancelled(carrying).await.is_none() {
                    entry.cut(REVOKED);
                }
            }
            entry.set_exit_code(exit.and_then(|exit| exit.exit_code()));
            drop((entry, self, tail, work));
        });
        Ok(switching)
    }

    fn pass_on(self, response: Response<Inbox>, tail: Tail) -> Result<Response<Body>, Refusal> {
        let (head, inbox) = response.into_parts();
        Ok(self.head_for_caller(head)?.map(|()| Body::Relayed(Relayed::new(inbox, self, tail))))
    }

    fn head_for_caller(
        &self,
        Parts { status, mut headers, .. }: Parts,
    ) -> Result<Response<()>, Refusal> {
        if self.seat.ended.is_cancelled() {
            return Err(Status::unauthorized(REVOKED).into());
        }
        scrub_response(&mut headers);
        if status == StatusCode::FORBIDDEN {
            headers.extend(
                self.seat.on_refusal().and_then(|text| Some((header::WARNING, warning(&text)?))),
            );
        }
        if let Some(location) = headers.remove(header::LOCATION) {
            let name = self.passage.cluster.record.name.as_str();
            let confined = location
                .to_str()
                .ok()
                .and_then(|to| redirect::confine(name, self.path.path(), to)?.parse().ok());
            if confined.is_none() && status.is_redirection() {
                let to = printable(&String::from_utf8_lossy(location.as_bytes()), 200);
                let status = Status::bad_gateway(format!(
                    "cluster \"{name}\" redirected to {to}, outside its own paths, where your token must not follow"
                ));
                return Err(Refusal { status, fault: Fault::Cluster });
            }
            headers.extend(confined.map(|to| (header::LOCATION, to)));
        }
        if !headers.contains_key(header::CONTENT_LENGTH) {
            headers.insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
        }
        if status.is_server_error() {
            self.passage.hub.metrics.failed(Fault::Cluster);
        }
        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    /// For a response that had begun.
    fn report_cut(&self, fault: Fault, cause: &impl std::fmt::Display) {
        let Passage { hub, cluster, id } = &self.passage;
        hub.metrics.failed(fault);
        let (cluster, user) = (cluster.record.name.as_str(), &self.seat.standing.identity.user);
        tracing::warn!(request = %id, cluster, %user, fault = fault.name(), "a response ended early: {}", printable(&cause.to_string(), 300));
    }
}
