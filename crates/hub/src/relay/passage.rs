//! Getting a request to its cluster: over which link, and whether to try again.

use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use towline_api::link::{Delivery, OUTAGE_HEADER, StreamType};
use towline_api::{Period, RequestId, Status, printable};
use towline_runtime::Backoff;
use towline_tunnel::{Inbox, Outbox, StreamError};

use super::Refusal;
use super::upload::Upload;
use crate::carrier::{self, Lane, Nature, Payload};
use crate::cluster::{Cluster, Route};
use crate::metrics::Fault;
use crate::{Hub, limits, replicas};

/// A read that has broken off this often, with its cluster in reach, is likely to do so again.
const MAX_BROKEN_READS: u32 = 5;

/// A request for one cluster.
pub(crate) struct Passage {
    pub(crate) hub: Arc<Hub>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) id: RequestId,
}

/// What an answered request keeps on its link.
pub(crate) struct Tail {
    pub(super) lane: Lane,
    /// Of an upgrade.
    pub(super) outbox: Option<Outbox>,
    _upload: Option<AbortOnDropHandle<Result<(), StreamError>>>,
}

impl Tail {
    /// Ends when what is on it should move to another link.
    pub(crate) async fn leaving(&self) {
        self.lane.leaving().await;
    }
}

/// An attempt that the API server did not answer.
pub(crate) struct Setback {
    pub(crate) refusal: Refusal,
    pub(super) may_have_arrived: bool,
    /// For how long the API server has been away, by its agent's word. The most means "do not wait".
    pub(super) outage: Duration,
}

pub(super) enum Cargo {
    Nothing,
    Body(Upload),
    Upgrade(towline_api::request::Upgrade),
}

impl Passage {
    /// Sends it until it is answered, waiting out an outage of up to `--request-wait`. A write goes
    /// again only if it is certain not to have reached the API server.
    pub(super) async fn send(
        &self,
        head: Request<()>,
        cargo: Cargo,
        nature: Nature,
        revoked: &CancellationToken,
    ) -> Result<(Response<Inbox>, Tail), Refusal> {
        let patience = self.hub.options.request_wait.duration();
        let (mut outage, mut broken): (Option<(Instant, Backoff)>, u32) = (None, 0);
        let begin = || {
            (Instant::now(), Backoff::new(Duration::from_millis(20), Duration::from_millis(500)))
        };
        loop {
            let route = match self.cluster.route() {
                Some(route) => route,
                None => {
                    Box::pin(self.wait_for_route(outage.get_or_insert_with(begin).0, patience))
                        .await?
                }
            };
            if outage.is_some() && revoked.is_cancelled() {
                return Err(Status::unauthorized(super::REVOKED).into());
            }
            let setback = match self.attempt(route, head.clone(), &cargo, nature).await {
                Ok(answer) => return Ok(answer),
                Err(setback) => setback,
            };
            broken += u32::from(setback.may_have_arrived);
            let (since, backoff) = outage.get_or_insert_with(begin);
            let is_safe = match &cargo {
                Cargo::Body(upload) if !upload.can_repeat() => false,
                _ => nature != Nature::Write || !setback.may_have_arrived,
            };
            if !is_safe
                || broken == MAX_BROKEN_READS
                || since.elapsed().max(setback.outage) >= patience
            {
                return Err(setback.refusal);
            }
            tracing::debug!(request = %self.id, "{}; trying again", setback.refusal.status);
            self.hub.metrics.retries.inc();
            Box::pin(backoff.wait()).await;
        }
    }

    pub(super) async fn wait_for_route(
        &self,
        since: Instant,
        patience: Duration,
    ) -> Result<Route, Refusal> {
        // Its agent may have come to another replica a moment ago.
        if self.hub.replicas.is_some() && !self.cluster.is_connected() {
            let _ = tokio::time::timeout(limits::FRESH_READ, self.hub.catch_up()).await;
        }
        self.cluster
            .wait_for_route(since, patience)
            .await
            .map_err(|status| Refusal { status, fault: Fault::Link })
    }

    pub(crate) async fn try_once(
        &self,
        route: Route,
        head: Request<()>,
        nature: Nature,
    ) -> Result<(Response<Inbox>, Tail), Setback> {
        self.attempt(route, head, &Cargo::Nothing, nature).await
    }

    /// Opens a stream that carries bytes both ways. Every replica passes it on as it would an upgrade.
    pub(crate) async fn connect(
        &self,
        route: Route,
        kind: StreamType,
        path: PathAndQuery,
    ) -> Result<(Inbox, Outbox, Tail), Status> {
        let (head, cargo) = (
            carrier::stream_head(kind, path, http::HeaderMap::new()),
            Cargo::Upgrade(towline_api::request::Upgrade::WebSocket),
        );
        let (response, mut tail) = self
            .attempt(route, head, &cargo, Nature::Followed)
            .await
            .map_err(|setback| setback.refusal.status)?;
        let (head, inbox) = response.into_parts();
        if let Some(outbox) = tail.outbox.take().filter(|_| head.status.is_success()) {
            return Ok((inbox, outbox, tail));
        }
        Err(Status::from_response(head.status, &read_refusal(inbox).await))
    }

    async fn attempt(
        &self,
        route: Route,
        mut head: Request<()>,
        cargo: &Cargo,
        nature: Nature,
    ) -> Result<(Response<Inbox>, Tail), Setback> {
        let lane = match &route {
            Route::Local(link) => link.carrier.lane().ok_or_else(|| Setback {
                refusal: too_many_for(&self.cluster).into(),
                may_have_arrived: false,
                outage: Duration::MAX,
            })?,
            Route::Remote(lease) => {
                let lane = Box::pin(replicas::lane(&self.hub, lease, &mut head, nature)).await;
                lane.map_err(|cause| self.not_sent(Fault::Hub, &cause))?
            }
        };
        let payload = match cargo {
            Cargo::Nothing => Payload::Nothing,
            Cargo::Body(_) => Payload::Body,
            Cargo::Upgrade(protocol) => Payload::Upgrade(*protocol),
        };
        let (pending, mut outbox) = lane
            .open(head, payload)
            .map_err(|error| self.not_sent(Fault::Link, &error.to_string()))?;
        // A task of its own, since the answer may come, or flow, before the upload is over.
        let _upload = match cargo {
            Cargo::Body(upload) => outbox.take().map(|outbox| {
                AbortOnDropHandle::new(tokio::spawn(outbox.send_body(upload.reader())))
            }),
            _ => None,
        };
        let response = lane.answer(pending, nature).await.map_err(|error| match error {
            StreamError::Refused => self.not_sent(Fault::Link, &error.to_string()),
            _ => self.unanswered(nature, &error.to_string()),
        })?;
        if let Some(delivery) = Delivery::of(response.headers()) {
            return Err(Box::pin(self.undelivered(delivery, response, nature)).await);
        }
        if let Cargo::Body(upload) = cargo {
            upload.stop_keeping();
        }
        Ok((response, Tail { lane, outbox, _upload }))
    }

    fn not_sent(&self, fault: Fault, cause: &str) -> Setback {
        let (name, cause) = (&self.cluster.record.name, printable(cause, 300));
        let status =
            Status::unavailable(format!("the request was not sent to cluster \"{name}\": {cause}"));
        Setback {
            refusal: Refusal { status, fault },
            may_have_arrived: false,
            outage: Duration::ZERO,
        }
    }

    fn unanswered(&self, nature: Nature, cause: &str) -> Setback {
        let outcome =
            if nature == Nature::Write { ", so the request's outcome is unknown" } else { "" };
        let (name, cause) = (&self.cluster.record.name, printable(cause, 300));
        let status =
            Status::bad_gateway(format!("cluster \"{name}\" did not answer{outcome}: {cause}"));
        Setback {
            refusal: Refusal { status, fault: Fault::Link },
            may_have_arrived: true,
            outage: Duration::ZERO,
        }
    }

    /// Reads the word of an agent, or of the replica that holds it, on what became of the request.
    async fn undelivered(
        &self,
        delivery: Delivery,
        response: Response<Inbox>,
        nature: Nature,
    ) -> Setback {
        let (head, body) = response.into_parts();
        let status = Status::from_response(StatusCode::BAD_GATEWAY, &read_refusal(body).await);
        let outage = head
            .headers
            .get(OUTAGE_HEADER)
            .and_then(|lasted| lasted.to_str().ok()?.parse::<Period>().ok());
        match delivery {
            Delivery::NotForwarded => self.not_sent(Fault::Link, &status.message),
            Delivery::LostOnLink => self.unanswered(nature, &status.message),
            Delivery::NotSent | Delivery::Unknown => Setback {
                refusal: Refusal { status, fault: Fault::Cluster },
                may_have_arrived: delivery == Delivery::Unknown,
                outage: outage.map_or(Duration::ZERO, Period::duration),
            },
        }
    }
}

async fn read_refusal(body: Inbox) -> bytes::Bytes {
    let all =
        tokio::time::timeout(limits::BODY_TIME, Limited::new(body, limits::BODY_BYTES).collect())
            .await;
    all.ok().and_then(Result::ok).map(|all| all.to_bytes()).unwrap_or_default()
}

pub(crate) fn too_many(whose: impl std::fmt::Display, limit: u32) -> Status {
    Status::new(
        StatusCode::TOO_MANY_REQUESTS,
        format!("{whose} has {limit} requests open, which is the limit"),
    )
}

pub(crate) fn too_many_for(cluster: &Cluster) -> Status {
    too_many(format_args!("cluster \"{}\"", cluster.record.name), carrier::STREAMS)
}
