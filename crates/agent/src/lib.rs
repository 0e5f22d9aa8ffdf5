//! The agent: it enrols with a hub, keeps a link to it, and forwards the hub's requests to one
//! API server, each as its caller. It also keeps the addons that the hub orders.
//!
//! [`run`] is all of it, set up by [`Options`]; [`worker`] is its twin for a plane's nodes. It does not know the hub's store.

mod addons;
mod binding;
mod dial;
mod egress;
mod enrol;
mod forward;
mod health;
mod identity;
mod link;
mod outage;
mod outbound;
mod policy;
mod review;
mod serve;
mod vault;
pub mod worker;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_api::link::{Hello, Remedy, Reply};
use towline_api::{
    ClusterIdentity, Domain, Group, HubUrl, InstanceId, JoinToken, ObjectName, Period, Version,
};
use towline_kube::{Client, Source};
use towline_runtime::{Backoff, Drain, Failure, files};

use crate::addons::Addons;
use crate::dial::{HubDialer, Setback};
use crate::egress::Egress;
use crate::enrol::Member;
use crate::forward::Forwarder;
use crate::health::Health;
use crate::link::Link;
use crate::outage::Outage;
use crate::policy::Policy;
use crate::serve::Duty;
pub use crate::vault::Membership;
use crate::vault::Vault;

/// A link that lasted this long worked, so the retry after it is again at once.
const STEADY_LINK: Duration = Duration::from_secs(1);

pub struct Options {
    pub cluster: Source,
    pub home: Home,
    pub join: Option<JoinToken>,
    /// Replaces the address from the join token and any that the hub has announced.
    pub hub: Option<HubUrl>,
    pub outer_ca: Option<PathBuf>,
    /// None allows every group that starts with `towline:`.
    pub allow_groups: Option<Vec<Group>>,
    pub admin_binding: bool,
    /// For addons. By default it is looked for.
    pub cluster_domain: Option<Domain>,
    pub health_listen: Option<SocketAddr>,
    pub drain_timeout: Period,
    pub plane: Option<PlaneOptions>,
}

/// For the agent that runs beside a plane's API server.
pub struct PlaneOptions {
    /// The socket through which the API server reaches workers. It is made once that server is ready.
    pub egress: PathBuf,
    /// The socket through which the API server reaches all else.
    pub outbound: PathBuf,
    /// `HOST:PORT`
    pub etcd: String,
    /// Whether [`Options::hub`] is where the hub listens on this machine.
    pub is_beside_hub: bool,
}

/// Where the agent keeps its key and certificate.
pub enum Home {
    Folder(PathBuf),
    /// By default in the namespace of the pod, or of the kubeconfig's context.
    Secret {
        namespace: Option<ObjectName>,
        name: ObjectName,
    },
    /// In the cluster that runs the pod, which is not the one that it serves.
    PodsSecret(ObjectName),
}

/// Runs until `stop`, or until nothing but a new join token would help.
pub async fn run(options: Options, stop: impl Future<Output = ()>) -> Result<(), Failure> {
    let (drain, health) = (Drain::default(), Health::default());
    let probes = towline_runtime::Probes::bind(options.health_listen).await?;
    let stopping = drain_on(stop, &drain, options.drain_timeout);
    tokio::select! {
        result = work(options, &drain, health.clone()) => result,
        never = probes.serve(Arc::new(health.clone())) => match never {},
        () = stopping => Ok(()),
    }
}

async fn drain_on(stop: impl Future<Output = ()>, drain: &Drain, deadline: Period) {
    stop.await;
    tracing::info!("stopping");
    if drain.run(deadline.duration()).await > 0 {
        tracing::warn!("requests were still open after {deadline}, and are cut");
    }
}

async fn work(options: Options, drain: &Drain, health: Health) -> Result<(), Failure> {
    let outer_ca = options.outer_ca.as_deref().map(files::read_certificates).transpose()?;
    let dialer = HubDialer {
        fixed: options.hub,
        outer_ca: outer_ca.unwrap_or_default(),
        is_direct: options.plane.as_ref().is_some_and(|plane| plane.is_beside_hub),
    };
    let source = options.cluster.to_string();
    let cluster = Arc::new(Client::new(options.cluster.clone()).await?);
    // Its requests would come back to it, or reach another cluster under this one's name.
    if cluster.goes_through_a_hub().await? {
        return Err(Failure::input(format!(
            "{source} leads through a towline hub; give the agent the cluster's own, with --kubeconfig"
        )));
    }
    tracing::info!("serving the API server at {}, with {source}", cluster.server());
    let sole = matches!(options.home, Home::Folder(_));
    // A plane's agent is the hub's own, and a restore gives its namespaces other UIDs.
    let identities = match options.plane {
        Some(_) => Vec::new(),
        None => identity::of_cluster(&cluster).await?,
    };
    let egress = match options.plane {
        Some(plane) => Some(Egress::start(plane, &cluster).await?),
        None => None,
    };
    let vault = Vault::open(options.home, cluster.clone()).await?;
    let mut member =
        Member::establish(vault, dialer, options.join, Some(&cluster), &identities).await?;
    // A proxy setting that cannot be read would never come right.
    dial::route_to(member.hub())?;
    if member.is_new() {
        if options.admin_binding {
            binding::bind_groups(&cluster, options.allow_groups.as_deref()).await?;
        }
        member.settle_in().await?;
    }

    let takes_addons =
        options.allow_groups.as_ref().is_none_or(|allowed| allowed.contains(&Group::addons()));
    let addons = takes_addons
        .then(|| Addons::start(options.cluster, member.fingerprint(), options.cluster_domain))
        .transpose()?;
    let policy = Policy::new(options.allow_groups);
    let forwarder =
        Forwarder { cluster, policy, outage: Outage::default(), addons, health, egress };
    keep_linked(member, Duty::Cluster(Arc::new(forwarder)), sole, identities, drain).await
}

async fn keep_linked(
    mut member: Member,
    duty: Duty,
    sole: bool,
    identities: Vec<ClusterIdentity>,
    drain: &Drain,
) -> Result<(), Failure> {
    let (instance, worker): (InstanceId, _) =
        (towline_pki::random(), matches!(duty, Duty::Worker(_)));
    let hello = Hello::Link {
        instance,
        version: Version::current(),
        resumes: true,
        sole,
        worker,
        identities,
    };
    let (mut retry, mut links) = (Retry::default(), JoinSet::new());
    while !drain.has_started() {
        let setback = match member.greet(&hello).await {
            Ok((Reply::Linked { url, resumption }, stream, way)) => {
                tracing::info!("linked to {} as cluster \"{}\"", member.hub(), member.cluster());
                let (start, work, (outworn, mut why)) =
                    (Instant::now(), drain.guard(), mpsc::channel(1));
                let link =
                    Link { stream, way, resumption }.run(duty.clone(), drain.clone(), outworn);
                while links.try_join_next().is_some() {}
                links.spawn(async move { (link.await, drop(work)) });
                let why = tokio::select! {
                    why = why.recv() => why.unwrap_or_default(),
                    never = member.keep_current(url) => match never {},
                };
                if drain.has_started() {
                    break;
                }
                if start.elapsed() >= STEADY_LINK {
                    retry = Retry::default();
                }
                Setback::Passing(why)
            }
            Ok(_) => Setback::unexpected_reply(),
            Err(Setback::Refused(refusal)) if refusal.remedy == Remedy::Renew => {
                // Another pod may have renewed it just now.
                let renewed =
                    if member.adopt_newer().await { Ok(()) } else { member.renew().await };
                match renewed {
                    Ok(()) => Setback::Passing(format!("{refusal}, and is now renewed")),
                    Err(setback) => setback,
                }
            }
            Err(setback) => setback,
        };
        if setback.needs_enrolment() && !member.adopt_newer().await {
            return Err(setback.into_failure());
        }
        retry.after(&setback).await;
    }
    links.join_all().await;
    Ok(())
}

/// Tries a call to the cluster for as long as its failure may pass.
async fn persist<T>(
    call: impl AsyncFn() -> Result<T, towline_kube::Error>,
) -> Result<T, towline_kube::Error> {
    let mut retry = Retry::default();
    loop {
        match call().await {
            Err(error) if error.may_pass() => retry.after(&error).await,
            result => return result,
        }
    }
}

/// A backoff that logs why it waits: each new cause, and a lasting one once a minute.
struct Retry {
    backoff: Backoff,
    logged: Option<(String, Instant)>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(10)),
            logged: None,
        }
    }
}

impl Retry {
    async fn after(&mut self, cause: &impl ToString) {
        let cause = cause.to_string();
        if !self
            .logged
            .as_ref()
            .is_some_and(|(last, at)| *last == cause && at.elapsed().as_secs() < 60)
        {
            tracing::warn!("{cause}; trying again");
            self.logged = Some((cause, Instant::now()));
        }
        self.backoff.wait().await;
    }
}
