//! One agent's link, from the hub's end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use towline_api::link::{Control, StreamType};
use towline_api::{AgentId, Digest, InstanceId, printable};
use towline_store::{Claim, Revision};
use towline_tunnel::{Opener, Resumer, StreamError, message};

use crate::carrier::{Carrier, stream_head};
use crate::cluster::Cluster;
use crate::{Hub, limits};

const WORN_OUT: &str = "the hub had asked for a new link";

/// An agent that has shown a valid certificate and offered a link.
pub(crate) struct Offer {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) claim: Claim,
    pub(crate) process: Process,
    pub(crate) authority: Digest,
    pub(crate) resumes: bool,
    /// Of a worker.
    pub(crate) node: Option<towline_api::NodeName>,
}

/// The agent's process at the other end of a link.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    pub(crate) agent: AgentId,
    pub(crate) instance: InstanceId,
    /// No other runs with this agent's identity.
    pub(crate) is_sole: bool,
}

pub(crate) struct Link {
    pub(crate) claim: Claim,
    pub(crate) process: Process,
    /// Of the CA that gave its agent's certificate.
    pub(crate) authority: Digest,
    pub(crate) carrier: Arc<Carrier>,
    /// None for an agent that is too old to resume.
    pub(crate) resumer: Option<Arc<Resumer>>,
    /// The fence of its lease, while it has one.
    pub(crate) fence: Mutex<Option<Revision>>,
    /// Cancel it to end the link at once.
    pub(crate) closed: CancellationToken,
    /// Its agent is stopping, or it has ended.
    is_retired: AtomicBool,
    /// It has been cut for so long that any other link is better.
    is_stalled: AtomicBool,
}

impl Link {
    pub(crate) fn is_cut(&self) -> bool {
        self.resumer.as_ref().is_some_and(|resumer| resumer.is_cut())
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.is_stalled.load(Ordering::Relaxed)
    }

    pub(crate) fn is_serving(&self) -> bool {
        !self.is_retired.load(Ordering::Relaxed) && !self.is_stalled()
    }
}

/// Runs the link until it ends, and returns why it did.
pub(crate) async fn run(
    hub: &Hub,
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    offer: Offer,
    resumer: Option<Arc<Resumer>>,
) -> String {
    let Offer { cluster, claim, process, authority, .. } = offer;
    let starting = Opener::start(io, hub.budget.share(hub.options.link_buffer));
    let (opener, driver) = match timeout(limits::AGENT_HANDSHAKE, starting).await {
        Ok(Ok(started)) => started,
        Ok(Err(error)) => return error.to_string(),
        Err(late) => return late.to_string(),
    };
    let link = Arc::new(Link {
        claim,
        process,
        authority,
        carrier: Carrier::new(opener),
        resumer,
        fence: Mutex::default(),
        closed: CancellationToken::new(),
        is_retired: AtomicBool::new(false),
        is_stalled: AtomicBool::new(false),
    });
    hub.links.lock().insert(link.claim.link, link.clone());
    if authority != hub.certificates.authority().certificate().digest() {
        link.carrier.worn_out.cancel();
    }
    // A task of its own, so that a request's wake-up polls nothing else.
    let mut driver = AbortOnDropHandle::new(tokio::spawn(driver));
    let life = Life { hub, cluster: &cluster, link: &link };
    let reason = tokio::select! {
        biased;
        reason = &mut driver => reason.unwrap_or_default(),
        () = link.closed.cancelled() => "the hub ended the link".to_owned(),
        reason = life.control() => reason,
        reason = life.outlast_cuts() => reason,
        never = crate::vitals::take(&cluster, &link) => match never {},
        never = crate::addons::serve(hub, &cluster, &link) => match never {},
    };
    hub.links.lock().remove(&link.claim.link);
    life.change(&reason, || link.is_retired.store(true, Ordering::Relaxed));
    cluster.detach(&link);
    reason
}

struct Life<'a> {
    hub: &'a Hub,
    cluster: &'a Cluster,
    link: &'a Arc<Link>,
}

impl Life<'_> {
    /// Changes whether the link serves, and tells those who route by that.
    fn change(&self, reason: &str, change: impl FnOnce()) {
        self.change_as_of(Duration::ZERO, reason, change);
    }

    fn change_as_of(&self, ago: Duration, reason: &str, change: impl FnOnce()) {
        self.cluster.update(reason, ago, change);
        self.hub.replicas.iter().for_each(|replicas| replicas.leases.note(self.link));
    }

    /// What is on it may finish, but for watches and logs, which move.
    fn retire(&self, reason: &str) {
        self.change(reason, || self.link.is_retired.store(true, Ordering::Relaxed));
        self.link.carrier.drain();
    }

    /// Puts the link to use once the agent answers. Returns only if the link should end.
    async fn control(&self) -> String {
        let Self { hub, cluster, link } = *self;
        let open = async {
            let head = stream_head(
                StreamType::Control,
                PathAndQuery::from_static("/"),
                http::HeaderMap::new(),
            );
            let (pending, outbox) = link.carrier.opener.open(head, true)?;
            Ok::<_, StreamError>((pending.wait().await?.into_body().into_reader(), outbox))
        };
        let Ok(Ok((mut inbox, Some(mut outbox)))) = timeout(limits::AGENT_HANDSHAKE, open).await
        else {
            return "the agent did not open its control stream".to_owned();
        };
        if !cluster.attach(link.clone()) {
            return "the cluster was removed".to_owned();
        }
        self.change("", || {});
        hub.metrics.links_made.inc();
        tracing::info!(
            "cluster \"{}\" is linked, to an agent of version {}",
            cluster.record.name,
            link.claim.version
        );
        let listen = async {
            while message::read::<Control>(&mut inbox).await? != Control::Draining {}
            std::io::Result::Ok(())
        };
        let tell = async {
            link.carrier.worn_out.run_until_cancelled(hub.drain.started()).await;
            if let Ok(notice) = message::encode(&Control::Draining) {
                let _ = outbox.send(notice, false).await;
            }
            link.carrier.worn_out.cancelled().await;
            self.retire(WORN_OUT);
            while link.carrier.streams.count() > 0 {
                tokio::time::sleep(limits::CUT_GRACE).await;
            }
        };
        let heard = tokio::select! {
            heard = listen => heard,
            () = tell => return WORN_OUT.to_owned(),
        };
        if let Err(error) = heard {
            return format!("the control stream failed: {error}");
        }
        self.retire("the agent was stopped");
        // The agent closes the link once no stream is left.
        drop((inbox, outbox));
        std::future::pending().await
    }

    /// Returns once a cut has not been mended in time.
    async fn outlast_cuts(&self) -> String {
        let Self { hub, cluster, link } = *self;
        let Some(resumer) = &link.resumer else { return std::future::pending().await };
        let patience = hub.options.resume_timeout;
        loop {
            let (why, cut_at) = (printable(&resumer.cut().await, 300), Instant::now());
            hub.metrics.link_cuts.inc();
            let stall = async {
                tokio::time::sleep(limits::CUT_GRACE).await;
                tracing::info!("a link of cluster \"{}\" is cut: {why}", cluster.record.name);
                self.change_as_of(cut_at.elapsed(), &why, || {
                    link.is_stalled.store(true, Ordering::Relaxed)
                });
                tokio::time::sleep_until(cut_at + hub.options.watch_outage.duration()).await;
                link.carrier.evacuate();
                std::future::pending().await
            };
            let mended = tokio::select! {
                mended = timeout_at(cut_at + patience.duration(), resumer.whole()) => mended,
                never = stall => never,
            };
            if mended.is_err() {
                return format!("{why}, and the agent did not resume it within {patience}");
            }
            self.change("", || {
                link.is_stalled.store(false, Ordering::Relaxed);
                link.carrier.recover();
            });
        }
    }
}
