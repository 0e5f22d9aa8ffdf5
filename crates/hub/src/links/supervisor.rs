//! Running one agent's link until it ends: its control stream, its cuts, and its retirement.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use towline_api::link::{ControlMessage, StreamType};
use towline_api::{Period, printable};
use towline_runtime::Drain;
use towline_tunnel::{Opener, StreamError, message};

use super::enrol::LinkOffer;
use super::handshake::AcceptedLink;
use crate::certificates::Certificates;
use crate::error::BoxError;
use crate::fleet::{
    BufferBudget, Cluster, Link, LinkTable, MuxConnection, collect_stats, stream_head,
};
use crate::limits;
use crate::metrics::Metrics;
use crate::replicas::Leases;

/// Why an agent's link ended, or stopped taking requests.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkEnd {
    #[error(transparent)]
    Connection(BoxError),
    #[error("the hub ended the link")]
    Closed,
    #[error("the hub had asked for a new link")]
    Replaced,
    #[error("the agent was stopped")]
    AgentStopped,
    #[error("the agent did not open its control stream")]
    NoControlStream,
    #[error("the control stream failed: {0}")]
    ControlStream(std::io::Error),
    #[error("the cluster was removed")]
    ClusterRemoved,
    #[error("{cause}, and the agent did not resume it within {limit}")]
    NotResumed { cause: String, limit: Period },
}

/// Runs the links of agents.
pub(crate) struct LinkSupervisor {
    pub(crate) link_table: Arc<LinkTable>,
    /// The leases to keep up to date. Only a replica has leases.
    pub(crate) leases: Option<Arc<Leases>>,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) budget: BufferBudget,
    pub(crate) drain: Drain,
    pub(crate) resume_timeout: Period,
    /// After a cut of this length, watches and logs leave the link.
    pub(crate) watch_outage: Period,
    pub(crate) compression: Option<crate::CompressionPolicy>,
}

impl LinkSupervisor {
    /// Runs the link until it ends. The future that `alongside` returns runs for the same time.
    pub(crate) async fn run<F: Future<Output = Infallible>>(
        &self,
        AcceptedLink { stream, offer, resumer }: AcceptedLink,
        alongside: impl FnOnce(Arc<Cluster>, Arc<Link>) -> F,
    ) -> LinkEnd {
        let LinkOffer { cluster, record, process, authority, knows_compression, .. } = offer;
        let is_bound = stream.is_bound();
        let starting = Opener::start(stream.io, self.budget.for_link(), stream.pacer);
        let (opener, driver) = match timeout(limits::AGENT_HANDSHAKE, starting).await {
            Ok(Ok(started)) => started,
            Ok(Err(error)) => return LinkEnd::Connection(error.into()),
            Err(late) => return LinkEnd::Connection(late.into()),
        };
        let connection = MuxConnection::new(opener, self.compression.filter(|_| knows_compression));
        let link = Link::new(record, process, authority, connection, resumer);
        self.link_table.add_agent(link.clone());
        if authority != self.certificates.authority().certificate().digest() {
            link.connection.needs_replacement.cancel();
        }
        // The driver has a task of its own, so that a request's wake-up polls nothing else.
        let mut driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let running = RunningLink { supervisor: self, cluster: &cluster, link: &link, is_bound };
        let end = tokio::select! {
            biased;
            ended = &mut driver => LinkEnd::Connection(ended.map_or_else(BoxError::from, BoxError::from)),
            () = link.closed.cancelled() => LinkEnd::Closed,
            end = running.control() => end,
            end = running.supervise_cuts() => end,
            never = collect_stats(&cluster.stats, &link) => match never {},
            never = alongside(cluster.clone(), link.clone()) => match never {},
        };
        self.link_table.remove_agent(link.record.link);
        running.change(&end.to_string(), || link.retire());
        cluster.detach(&link);
        end
    }
}

struct RunningLink<'a> {
    supervisor: &'a LinkSupervisor,
    cluster: &'a Cluster,
    link: &'a Arc<Link>,
    is_bound: bool,
}

impl RunningLink<'_> {
    /// Changes whether the link serves requests, and updates the cluster's route and the link's lease.
    fn change(&self, reason: &str, change: impl FnOnce()) {
        self.change_as_of(Duration::ZERO, reason, change);
    }

    fn change_as_of(&self, ago: Duration, reason: &str, change: impl FnOnce()) {
        self.cluster.update(reason, ago, change);
        self.supervisor.leases.iter().for_each(|leases| leases.record(self.link));
    }

    /// Stops new requests on the link. Open requests may finish, but watches and logs move to another link.
    fn retire(&self, reason: &LinkEnd) {
        self.change(&reason.to_string(), || self.link.retire());
        self.link.connection.drain();
    }

    /// Puts the link to use once the agent answers. Returns only if the link should end.
    async fn control(&self) -> LinkEnd {
        let Self { supervisor, cluster, link, is_bound } = *self;
        let open = async {
            let head = stream_head(
                StreamType::Control,
                PathAndQuery::from_static("/"),
                http::HeaderMap::new(),
            );
            let (pending, sender) = link.connection.opener.open(head, true, None)?;
            Ok::<_, StreamError>((pending.wait().await?.into_body().into_reader(), sender))
        };
        let Ok(Ok((mut receiver, Some(mut sender)))) = timeout(limits::AGENT_HANDSHAKE, open).await
        else {
            return LinkEnd::NoControlStream;
        };
        if !cluster.attach(link.clone()) {
            return LinkEnd::ClusterRemoved;
        }
        self.change("", || {});
        supervisor.metrics.links_made.inc();
        tracing::info!(
            "cluster \"{}\" is linked, to an agent of version {}, with {} of TLS",
            cluster.record.name,
            link.record.version,
            if is_bound { "one layer" } else { "two layers" }
        );
        let listen = async {
            while message::read::<ControlMessage>(&mut receiver).await? != ControlMessage::Draining
            {
            }
            std::io::Result::Ok(())
        };
        let announce_drain = async {
            link.connection.needs_replacement.run_until_cancelled(supervisor.drain.started()).await;
            if let Ok(notice) = message::encode(&ControlMessage::Draining) {
                let _ = sender.send(notice, false).await;
            }
            link.connection.needs_replacement.cancelled().await;
            self.retire(&LinkEnd::Replaced);
            while link.connection.streams.count() > 0 {
                tokio::time::sleep(limits::CUT_GRACE).await;
            }
        };
        let received = tokio::select! {
            received = listen => received,
            () = announce_drain => return LinkEnd::Replaced,
        };
        if let Err(error) = received {
            return LinkEnd::ControlStream(error);
        }
        self.retire(&LinkEnd::AgentStopped);
        // The agent closes the link once no stream is left.
        drop((receiver, sender));
        std::future::pending().await
    }

    /// Follows the link's cuts, and returns when the agent has not resumed the link in time.
    async fn supervise_cuts(&self) -> LinkEnd {
        let Self { supervisor, cluster, link, .. } = *self;
        let resumer = &link.resumer;
        let max_wait = supervisor.resume_timeout;
        loop {
            let why = printable(&resumer.disconnected().await.to_string(), 300);
            let cut_at = Instant::now();
            supervisor.metrics.link_cuts.inc();
            let stall = async {
                tokio::time::sleep(limits::CUT_GRACE).await;
                tracing::info!("a link of cluster \"{}\" is cut: {why}", cluster.record.name);
                self.change_as_of(cut_at.elapsed(), &why, || link.set_stalled(true));
                tokio::time::sleep_until(cut_at + supervisor.watch_outage.duration()).await;
                link.connection.evacuate();
                std::future::pending().await
            };
            let resumed = tokio::select! {
                resumed = timeout_at(cut_at + max_wait.duration(), resumer.connected()) => resumed,
                never = stall => never,
            };
            if resumed.is_err() {
                return LinkEnd::NotResumed { cause: why, limit: max_wait };
            }
            self.change("", || {
                link.set_stalled(false);
                link.connection.recover();
            });
        }
    }
}
