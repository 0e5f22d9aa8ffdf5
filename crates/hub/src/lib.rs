//! The hub: it authenticates callers, finds the link to their cluster, and relays their requests.
//!
//! [`run`] is all of it, set up by [`Options`], and [`backup`] saves and restores what it keeps.
//! Requests to clusters read only memory, which `mirror` keeps in step with the store. It does not
//! know the terminal.

mod access;
mod addons;
mod address;
mod api;
mod audit;
pub mod backup;
mod carrier;
mod certificates;
mod cluster;
mod connect;
mod enrol;
mod fleet;
mod folder;
mod home;
mod limits;
mod link;
mod listener;
mod metrics;
mod mirror;
mod monitor;
mod open;
mod own_client;
mod page;
mod planes;
mod pod;
mod probe;
pub mod recovery;
mod relay;
mod replicas;
pub mod rotation;
mod routes;
mod sealed;
mod throttle;
mod vitals;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use towline_api::{HubUrl, LinkId, Period, ReplicaId, Status};
pub use towline_pki::Passphrase;
use towline_runtime::{Drain, Failure};
pub use towline_store::PostgresUrl;
use towline_store::Store;
use towline_tunnel::{Budget, Resumer};

use crate::access::Access;
use crate::addons::Addons;
pub use crate::addons::render_for_hub;
use crate::audit::Audit;
pub use crate::audit::AuditOptions;
use crate::carrier::Streams;
use crate::certificates::Certificates;
use crate::fleet::Fleet;
use crate::home::Home;
pub use crate::home::Storage;
use crate::link::Link;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::open::Open;
pub use crate::planes::PlaneOptions;
use crate::planes::{Keeper, Planes};
use crate::pod::Pod;
pub use crate::pod::PodOptions;
use crate::replicas::Replicas;

pub struct Options {
    pub storage: Storage,
    pub pod: PodOptions,
    pub planes: PlaneOptions,
    pub listen: SocketAddr,
    /// Whether anyone may fetch the hub's binary.
    pub offers_download: bool,
    /// By default, the one that the other replicas have, or else where it listens.
    pub url: Option<HubUrl>,
    pub given: Option<GivenCertificate>,
    pub outer_ca: Option<PathBuf>,
    pub metrics_listen: Option<SocketAddr>,
    /// Where it listens for other replicas, and the address that they dial. Both are chosen if unset.
    pub replica_listen: Option<SocketAddr>,
    pub replica_ip: Option<IpAddr>,
    pub agent_certificate_ttl: Period,
    pub drain_timeout: Period,
    /// How long a watch may be quiet before it gets a filler. Zero sends none.
    pub keepalive: Period,
    pub watch_max_time: Option<Period>,
    /// The longest outage that each outlasts: a new request, a link, a watch or log, and a caller's token.
    pub request_wait: Period,
    pub resume_timeout: Period,
    pub watch_outage: Period,
    pub database_outage: Period,
    pub streams_per_caller: u32,
    /// Bytes that stalled readers may leave unread, on one link and on all together.
    pub link_buffer: usize,
    pub hub_buffer: usize,
    /// With none, no request is recorded.
    pub audit: Option<AuditOptions>,
}

/// PEM files, read again whenever they change.
#[derive(Clone)]
pub struct GivenCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

struct Hub {
    options: Options,
    id: ReplicaId,
    url: HubUrl,
    listening: SocketAddr,
    store: Store,
    mirror: Mirror,
    certificates: Certificates,
    access: Access,
    addons: Addons,
    audit: Arc<Audit>,
    fleet: Fleet,
    /// Those that end here, whatever their state.
    links: Mutex<HashMap<LinkId, Arc<Link>>>,
    /// Those of planes' workers, which only pass through.
    worker_links: Mutex<HashMap<LinkId, Arc<Resumer>>>,
    planes: Planes,
    replicas: Option<Replicas>,
    metrics: Metrics,
    budget: Arc<Budget>,
    handshakes: Arc<Semaphore>,
    open: Open,
    /// Those of the page that wait for a provider.
    logins: Streams,
    failed_logins: throttle::FailedLogins,
    drain: Drain,
    /// Cancelled once the drain is over. Links last until then, to carry the last requests.
    stopped: CancellationToken,
}

/// Serves until `stop`, and then drains.
pub async fn run(mut options: Options, stop: impl Future<Output = ()>) -> Result<(), Failure> {
    let mut stop = std::pin::pin!(stop);
    let (listener, address) = listener::bind(options.listen, "--listen")?;
    let monitor = options
        .metrics_listen
        .map(|address| listener::bind(address, "--metrics-listen"))
        .transpose()?;
    let (pod, mut aliases) = (Pod::open(std::mem::take(&mut options.pod)).await?, Vec::new());
    if let Some(pod) = &pod {
        let settle = async {
            if options.storage.secret.is_none() {
                options.storage.secret = pod.seal().await?;
            }
            pod.addresses(options.url.clone()).await
        };
        let settled = tokio::select! {
            settled = settle => settled?,
            () = &mut stop => return Ok(()),
        };
        (options.url, aliases) = settled;
    }
    let (home, store, authority) = Home::open(&options.storage).await?;
    let (replicas, replica_listener) = Replicas::bind(&options, address).await?.unzip();
    let url = home.url(&store, options.url.as_ref()).await?.unwrap_or_else(|| {
        if !address.ip().is_unspecified() {
            return address.into();
        }
        tracing::info!(
            "join tokens and kubeconfigs will name localhost; for other machines, set --url"
        );
        HubUrl::localhost(address.port())
    });
    let id = towline_pki::random();
    let addons = Addons::new(towline_pki::Locker::of(&authority));
    let certificates = Certificates::new(authority, (&url, aliases), id, &options)?;
    let hub = Arc::new(Hub {
        addons,
        planes: Planes::new(&options, address, certificates.about().outer_ca)?,
        certificates,
        worker_links: Mutex::default(),
        id,
        url,
        listening: address,
        store,
        mirror: Mirror::new(),
        access: Access::default(),
        audit: Audit::new(options.audit),
        fleet: Fleet::default(),
        links: Mutex::default(),
        replicas,
        metrics: Metrics::new(),
        budget: Budget::new(options.hub_buffer),
        handshakes: Arc::new(Semaphore::new(limits::AGENT_HANDSHAKES)),
        open: Open::default(),
        logins: Streams::default(),
        failed_logins: throttle::FailedLogins::default(),
        drain: Drain::default(),
        stopped: CancellationToken::new(),
        options,
    });
    let _stop_tasks = hub.stopped.clone().drop_guard();
    let unreadable =
        |cause| Failure::failed(format!("cannot use {}: {cause}", hub.store.location()));
    hub.read_news(true).await.map_err(unreadable)?;
    home.write_admin_config(&hub).await?;
    let publishing = async {
        let Some(pod) = &pod else { return std::future::pending().await };
        pod.keep_published(&home).await
    };
    // Before it is ready, so that whoever waits for that finds this start's config.
    if let Some(pod) = &pod {
        let _ = pod.publish(&home).await;
    }

    // These go on through the drain.
    hub.spawn_with(async |hub| hub.follow_store().await);
    hub.spawn_with(async |hub| hub.audit.keep_writing(&hub.store).await);
    if let Some(listener) = replica_listener {
        replicas::join(&hub).await?;
        hub.spawn_with(async |hub| replicas::run(&hub, listener).await);
    }
    if let Some((listener, address)) = monitor {
        tracing::info!("metrics are at http://{address}/metrics");
        hub.spawn_with(async |hub| monitor::serve(&hub, listener).await);
    }
    tracing::info!("listening on {address} as {}", hub.url);
    let accepting = hub.spawn_with(async |hub| listener::accept(&hub, listener).await);
    let mut keeper = Keeper::start(&hub)?;
    tokio::select! {
        _ = &mut keeper.ended => return Err(Failure::failed("the thread that runs planes has ended")),
        never = hub.certificates.keep_current() => match never {},
        never = rotation::follow(&hub, &home) => match never {},
        never = publishing => match never {},
        never = hub.keep_rollouts() => match never {},
        never = hub.keep_house() => match never {},
        never = hub.access.keep_house() => match never {},
        never = hub.failed_logins.keep_forgetting() => match never {},
        never = hub.audit.keep_pruning(&hub.store) => match never {},
        () = stop => accepting.abort(),
    }
    let _ = accepting.await;
    keeper.stop().await;
    hub.stop().await;
    if let Ok(local) = &hub.planes.yard.local {
        local.end_all().await;
    }
    Ok(())
}

impl Hub {
    /// Runs `task` until it ends or the hub has stopped.
    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task))
    }

    fn spawn_with<F: Future<Output = Infallible> + Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(Arc<Self>) -> F,
    ) -> tokio::task::JoinHandle<Option<Infallible>> {
        self.spawn(task(self.clone()))
    }

    async fn keep_house(&self) -> Infallible {
        loop {
            // Expired tokens stay a while, so that their holders are told what happened.
            let now = Timestamp::now();
            let _ = stored(
                self.store
                    .forget_expired(now - limits::EXPIRED_TOKEN_MEMORY, now - limits::PAST_EXPIRY),
            )
            .await;
            let _ = stored(self.store.forget_old_changes()).await;
            for _ in 0..720 {
                tokio::time::sleep(Duration::from_secs(5)).await;
                if self.mirror.outage().is_none() {
                    self.fleet.store_sightings(&self.store, limits::SIGHTING_SLACK).await;
                }
            }
        }
    }

    async fn stop(&self) {
        let deadline = self.options.drain_timeout;
        tracing::info!("draining, for up to {deadline}");
        let cut = self.drain.run(deadline.duration()).await;
        let ended_by = Instant::now() + Duration::from_secs(1);
        let last_words = async {
            self.fleet.store_sightings(&self.store, Duration::ZERO).await;
            self.stopped.cancel();
            // The requests that this cuts are recorded as their tasks end.
            while self.metrics.open_requests.count() > 0 && Instant::now() < ended_by {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            let _ = self.audit.flush(&self.store).await;
            if self.replicas.is_some() {
                let _ = stored(self.store.evict(self.id, i64::MAX)).await;
            }
            self.store.close().await;
        };
        if self.mirror.outage().is_none() {
            let _ = tokio::time::timeout(limits::DATABASE_TIME, last_words).await;
        }
        if let (waiting @ 1.., _) = self.audit.backlog() {
            tracing::error!("{waiting} bytes of the audit log could not be written, and are lost");
        }
        match cut {
            0 => tracing::info!("stopped"),
            cut => tracing::warn!("stopped, cutting {cut} connections that were still busy"),
        }
    }
}

/// A call to the store, with a deadline. The cause of a failure goes to the log.
async fn stored<T>(
    call: impl Future<Output = Result<T, towline_store::Error>>,
) -> Result<T, Status> {
    let cause = match tokio::time::timeout(limits::DATABASE_TIME, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) if !error.may_pass() => return Err(internal(error)),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {:?}", limits::DATABASE_TIME),
    };
    tracing::warn!("a call to the database failed: {cause}");
    Err(Status::unavailable(
        "the hub's database did not answer, so a change may or may not have been made",
    ))
}

/// The cause goes to the log and not to the caller.
fn internal(error: impl std::fmt::Display) -> Status {
    tracing::error!("a request failed inside the hub: {error}");
    Status::new(StatusCode::INTERNAL_SERVER_ERROR, "the hub failed; its log has the cause")
}
