//! The ingress controller.
//!
//! Annotations become settings, and Ingresses a route table, with no I/O. [`run`] keeps that table
//! true and serves it; [`check_files`] and [`check_cluster`] give its warnings without serving.
//! This crate does not know the hub.

mod access_log;
mod acme;
mod backend;
mod check;
mod clock;
mod control;
mod finding;
mod firewall;
mod host;
mod limits;
mod metrics;
mod nginx_defaults;
mod objects;
mod passwords;
mod path;
mod report;
mod serve;
mod settings;
mod snapshot;
mod table;
mod vault;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use towline_api::{Namespace, Period};
use towline_kube::{Client, Election, ObjectKey};
use towline_runtime::{Drain, Failure, Probed, Probes};

use crate::access_log::AccessLog;
pub use crate::acme::AcmeOptions;
pub use crate::check::{Checked, check_cluster, check_files};
pub use crate::control::Publish;
use crate::control::{Control, Mirror};
pub use crate::finding::{Finding, Reason};
pub use crate::firewall::{InstalledRules, refused};
pub use crate::limits::RedisUrl;
use crate::metrics::Metrics;
pub use crate::nginx_defaults::{NginxChoice, nginx_configmap_queries, undecided_nginx_configmap};
pub use crate::objects::Address;
pub use crate::path::resolved_target;
use crate::serve::{Inspectors, Listeners, Shared, Workers};
pub use crate::settings::{Networks, email};
pub use crate::snapshot::{CONTROLLER, DEFAULT_CLASS_MARK, Selection};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);
const LAST_FLUSH_TIME: Duration = Duration::from_secs(2);

/// How connections are taken, whichever route they are for.
pub struct Traffic {
    pub threads: NonZeroU16,
    pub max_connections: u32,
    pub connections_per_address: Option<NonZeroU32>,
    /// For each address, in a second.
    pub connection_rate: Option<NonZeroU32>,
    pub trusted_proxies: Networks,
    /// Whether trusted proxies start each connection with a PROXY header.
    pub proxy_protocol: bool,
    pub redis: Option<RedisUrl>,
    /// Whether logs hold the values that the firewall's rules have matched.
    pub logs_matched_values: bool,
}

pub struct Options {
    pub selection: Selection,
    /// For its Lease and its Secret.
    pub namespace: Namespace,
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub health_listen: Option<SocketAddr>,
    /// With none, the address at which it listens.
    pub publish: Option<Publish>,
    pub default_certificate: Option<ObjectKey>,
    pub traffic: Traffic,
    pub acme: AcmeOptions,
    pub rules: Option<InstalledRules>,
    pub access_log: Option<PathBuf>,
    /// After it is asked to stop, it takes connections for this long, while load balancers learn of it.
    pub drain_delay: Period,
    pub drain_timeout: Period,
}

/// Of the Lease and the Secret that the replicas of one class share.
pub fn record_name(class: &str) -> String {
    format!("towline-edge-{class}")
}

struct Health {
    control: Arc<Control>,
    is_stopping: AtomicBool,
}

impl Probed for Health {
    fn hindrance(&self) -> Option<String> {
        if self.is_stopping.load(Relaxed) {
            return Some("it is stopping".to_owned());
        }
        let cause = || {
            self.control
                .mirror
                .way
                .trouble()
                .map_or("it has not yet read the cluster".to_owned(), |trouble| trouble.cause)
        };
        (!*self.control.settled.borrow()).then(cause)
    }

    fn metrics(&self) -> Option<String> {
        Some(self.control.metrics.text(&self.control.table))
    }
}

/// Where it listens on every address, the one from which it reaches the API server.
async fn own_address(listening: SocketAddr, client: &Client) -> Option<Address> {
    if !listening.ip().is_unspecified() {
        return listening.ip().to_string().parse().ok();
    }
    let server: towline_api::WebUrl = client.server().parse().ok()?;
    let server = tokio::net::lookup_host((server.host(), server.port())).await.ok()?.next()?;
    // Connecting a UDP socket sends nothing.
    let socket =
        std::net::UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(server).and_then(|()| socket.local_addr()).ok()?.ip().to_string().parse().ok()
}

async fn upkeep(control: &Control, shared: &Shared) -> Infallible {
    for round in 0_u64.. {
        sleep(UPKEEP_INTERVAL).await;
        let trouble = control
            .mirror
            .way
            .trouble()
            .filter(|trouble| trouble.since.elapsed() >= UPKEEP_INTERVAL);
        match (control.metrics.is_cut_off.set(trouble.is_some().into()), trouble) {
            (0, Some(trouble)) => tracing::warn!(
                "the routes stay as they are until the API server is back: {}",
                trouble.cause
            ),
            (1, None) => tracing::info!("the API server is back"),
            _ => {}
        }
        if round % 15 == 0 {
            shared.counts.sweep(clock::micros());
        }
    }
    std::future::pending().await
}

/// Serves until `stop`, and then drains. Requests are served on threads of its own.
pub async fn run(
    client: Client,
    options: Options,
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let Options { selection, namespace, publish, default_certificate, traffic, acme, .. } = options;
    let (listeners, probes) =
        (Listeners::bind(options.http, options.https)?, Probes::bind(options.health_listen).await?);
    let [http, https] = listeners.addresses()?;
    let publish = match publish {
        Some(publish) => publish,
        None => Publish::Addresses(own_address(http, &client).await.into_iter().collect()),
    };
    let name = record_name(selection.class.as_ref().map_or("", |class| class.as_str()));
    let control = Arc::new(Control {
        mirror: Mirror::new(Arc::new(client), selection),
        table: Arc::default(),
        metrics: Arc::new(Metrics::new()),
        home: ObjectKey::new(namespace.as_str(), &name),
        default_certificate,
        settled: tokio::sync::watch::Sender::new(false),
    });
    if let Some(installed) = &options.rules {
        installed.announce();
        control.mirror.snapshot.lock().set_rules(installed.rules.clone());
    }
    let log = options.access_log.as_deref().map(AccessLog::open).transpose()?;
    let (table, metrics) = (control.table.clone(), control.metrics.clone());
    let shared = Arc::new(Shared {
        table,
        metrics,
        inspectors: Inspectors::new(traffic.threads),
        traffic,
        counts: Arc::default(),
        log,
        drain: Drain::default(),
    });
    let (workers, election) =
        (Workers::start(&shared)?, Election::new(control.client(), namespace.as_str(), &name));
    let health = Arc::new(Health { control: control.clone(), is_stopping: false.into() });

    // Until then it takes no connection: with half a table, a guarded path could fall to an open route.
    let settled =
        async || drop(control.settled.subscribe().wait_for(|is_settled| *is_settled).await);
    let lead = async {
        let lead = async {
            settled().await;
            election.lead(async || control.lead(&publish, &acme).await).await
        };
        tokio::select! {
            never = lead => match never {},
            () = stop => health.is_stopping.store(true, Relaxed),
        }
        tracing::info!("stopping, with {} connections open", shared.metrics.connections.get());
        tokio::join!(election.resign(), sleep(options.drain_delay.duration()));
    };
    let accept = async {
        settled().await;
        tracing::info!(
            "serving {} Ingresses on {http} and {https}",
            control.table.load().tallies.len()
        );
        workers.accept(listeners).await
    };
    let serve = pin!(async {
        tokio::select! {
            Err(failure) = accept => return Err(failure),
            () = lead => {}
        }
        match shared.drain.run(options.drain_timeout.duration()).await {
            0 => tracing::info!("all connections have ended"),
            count => tracing::warn!(
                "{count} connections were still open after {}, and are cut",
                options.drain_timeout
            ),
        }
        if let Some(log) = &shared.log {
            let _ = timeout(LAST_FLUSH_TIME, log.flush()).await;
        }
        Ok(())
    });
    tokio::select! {
        ended = serve => ended,
        Err(failure) = control.mirror.follow() => Err(failure),
        never = control.keep_table() => match never {},
        never = control.keep_rules(options.rules) => match never {},
        never = probes.serve(health.clone()) => match never {},
        never = upkeep(&control, &shared) => match never {},
        never = AccessLog::keep_flushing(shared.log.as_ref()) => match never {},
    }
}
