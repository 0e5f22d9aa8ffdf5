//! Starting a cluster's agent: its checks, its enrolment, and the parts that serve its links.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use towline_api::Group;
use towline_kube::Client;
use towline_runtime::{Drain, Failure, files};

use crate::addons::AddonService;
use crate::binding::bind_groups;
use crate::cluster_identity::cluster_identities;
use crate::dial::{HubDialer, dialer_for};
use crate::egress::Egress;
use crate::enrol::EnrolledAgent;
use crate::forward::Forwarder;
use crate::health::Health;
use crate::identity_store::IdentityStore;
use crate::link::serve::LinkRole;
use crate::link::{drain_after, stay_linked};
use crate::options::{IdentityLocation, Options};
use crate::outage::OutageGate;
use crate::policy::CallerPolicy;

/// Runs a cluster's agent until `stop` completes. Fails if the settings or credentials are unusable, or
/// if the agent needs a new join token.
pub fn run(
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Failure>> {
    Box::pin(async move {
        let drain = Drain::default();
        let health = Health::default();
        let probes = towline_runtime::ProbeServer::bind(options.health_listen).await?;
        let stopping = drain_after(stop, &drain, options.drain_timeout);
        tokio::select! {
            result = serve_cluster(options, &drain, health.clone()) => result,
            never = probes.serve(Arc::new(health.clone())) => match never {},
            () = stopping => Ok(()),
        }
    })
}

async fn serve_cluster(options: Options, drain: &Drain, health: Health) -> Result<(), Failure> {
    let outer_ca = options.outer_ca.as_deref().map(files::read_certificates).transpose()?;
    let dialer = HubDialer {
        url_override: options.hub,
        outer_ca: outer_ca.unwrap_or_default(),
        is_direct: options.plane.as_ref().is_some_and(|plane| plane.is_hub_local),
    };
    let source = options.cluster.to_string();
    let cluster = Arc::new(Client::new(options.cluster.clone()).await?);
    // The agent's requests would loop back to the agent, or reach another cluster under this cluster's name.
    if cluster.goes_through_a_hub().await? {
        return Err(Failure::input(format!(
            "{source} leads through a towline hub; give the agent the cluster's own, with --kubeconfig"
        )));
    }
    tracing::info!("serving the API server at {}, with {source}", cluster.server());
    let is_exclusive = matches!(options.identity_location, IdentityLocation::Folder(_));
    // A plane's agent sends no identity: the hub runs it, and a restore gives the namespaces new UIDs.
    let identities = match options.plane {
        Some(_) => Vec::new(),
        None => cluster_identities(&cluster).await?,
    };
    let egress = match options.plane {
        Some(plane) => Some(Egress::start(plane, &cluster).await?),
        None => None,
    };
    let store = IdentityStore::open(options.identity_location, cluster.clone()).await?;
    let mut agent =
        EnrolledAgent::load_or_enrol(store, dialer, options.join, Some(&cluster), &identities)
            .await?;
    // Fail early on a proxy setting that cannot be parsed, since no retry would help.
    dialer_for(agent.hub())?;
    if agent.is_new() {
        if options.admin_binding {
            bind_groups(&cluster, options.allow_groups.as_deref()).await?;
        }
        agent.mark_bootstrapped().await?;
    }

    let takes_addons =
        options.allow_groups.as_ref().is_none_or(|allowed| allowed.contains(&Group::addons()));
    let addons = takes_addons
        .then(|| AddonService::start(options.cluster, agent.fingerprint(), options.cluster_domain))
        .transpose()?;
    let policy = CallerPolicy::new(options.allow_groups);
    let forwarder =
        Forwarder { cluster, policy, outage: OutageGate::default(), addons, health, egress };
    stay_linked(agent, LinkRole::Cluster(Arc::new(forwarder)), is_exclusive, identities, drain)
        .await
}
