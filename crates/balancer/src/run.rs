//! Starting and stopping a replica.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::watch;
use towline_api::{Namespace, ObjectName};
use towline_kube::{Client, Direct, Election, Resource};
use towline_runtime::{Failure, Probed, Probes};

use crate::announce::Announcer;
use crate::assign::Assigner;
use crate::metrics::Metrics;
use crate::notices::{self, Notices};
use crate::view::{self, Presences, Seen, Services};
use crate::{Classes, InterfaceName, Pools};

const TROUBLE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Options {
    pub client: Client,
    /// Of the Lease and the ledger.
    pub namespace: Namespace,
    pub pools: Pools,
    pub classes: Classes,
    /// With none, it only assigns.
    pub announcing: Option<Announcing>,
    pub health_listen: Option<SocketAddr>,
}

pub struct Announcing {
    pub node: ObjectName,
    /// With none, an address is announced on those whose subnet holds it.
    pub interfaces: Vec<InterfaceName>,
}

/// What the parts of a replica share.
pub(crate) struct Balancer {
    pub(crate) way: Direct,
    pub(crate) namespace: Namespace,
    pub(crate) pools: Pools,
    pub(crate) classes: Classes,
    pub(crate) services: watch::Sender<Seen<Services>>,
    pub(crate) presences: watch::Sender<Seen<Presences>>,
    pub(crate) notices: Notices,
    pub(crate) metrics: Metrics,
}

impl Probed for Balancer {
    fn hindrance(&self) -> Option<String> {
        let is_synced = self.services.borrow().is_synced && self.presences.borrow().is_synced;
        let cause = self.way.trouble().map(|trouble| format!(": {}", trouble.cause));
        (!is_synced)
            .then(|| format!("it has not read the Services yet{}", cause.unwrap_or_default()))
    }

    fn metrics(&self) -> Option<String> {
        let services = &self.services.borrow().all;
        let ours = services.values().filter(|service| self.classes.serves(service));
        let waiting =
            ours.filter(|one| one.addresses().next().is_none() && one.hostname().is_none());
        self.metrics.waiting.set(waiting.count() as u64);
        self.metrics.api_server_up.set(self.way.trouble().is_none().into());
        self.metrics.text(&self.pools, services)
    }
}

async fn log_outages(way: &Direct) -> Infallible {
    let mut was_away = false;
    loop {
        tokio::time::sleep(TROUBLE_INTERVAL).await;
        let trouble = way.trouble().filter(|trouble| trouble.since.elapsed() >= TROUBLE_INTERVAL);
        match (&trouble, was_away) {
            (Some(trouble), false) => {
                tracing::warn!("going on with the Services as last seen: {}", trouble.cause)
            }
            (None, true) => tracing::info!("the API server answers again"),
            _ => {}
        }
        was_away = trouble.is_some();
    }
}

async fn check_node(client: &Client, node: &ObjectName) {
    let found = client.get(&Resource::built_in("Node").path_of(None, node.as_str())).await;
    if found.is_err_and(|error| error.is_status(StatusCode::NOT_FOUND)) {
        tracing::warn!(
            "the cluster has no node {node}, so no Service with externalTrafficPolicy: Local has a pod here; check --node-name"
        );
    }
}

/// Runs until `stop`, and then hands its addresses and its lead to the other replicas.
pub async fn run(options: Options, stop: impl Future<Output = ()>) -> Result<(), Failure> {
    let Options { client, namespace, pools, classes, announcing, health_listen } = options;
    let (probes, (notices, waiting)) = (Probes::bind(health_listen).await?, Notices::new());
    let balancer = Arc::new(Balancer {
        way: Direct::new(Arc::new(client)),
        namespace,
        pools,
        classes,
        services: watch::Sender::default(),
        presences: watch::Sender::new(Seen { is_synced: announcing.is_none(), ..Seen::default() }),
        notices,
        metrics: Metrics::new(),
    });
    let (way, client) = (&balancer.way, balancer.way.client());
    let mut announcer =
        announcing.as_ref().map(|how| Announcer::new(&balancer, how)).transpose()?;
    let election =
        Election::new(client, balancer.namespace.as_str(), &balancer.classes.record_name());
    tracing::info!("the pools are {}", balancer.pools);

    let assign = async {
        Assigner::new(&balancer).check().await?;
        Ok(election.lead(async || Assigner::new(&balancer).run().await).await)
    };
    let announce = async {
        let (Some(announcer), Some(Announcing { node, .. })) = (&mut announcer, &announcing) else {
            return std::future::pending().await;
        };
        let follow = async {
            check_node(client, node).await;
            view::follow_endpoints(way, node, &balancer.presences).await
        };
        tokio::select! {
            ended = follow => ended,
            never = announcer.run() => Ok(never),
        }
    };
    let ended: Result<Option<Infallible>, Failure> = tokio::select! {
        () = stop => Ok(None),
        ended = assign => ended.map(Some),
        ended = announce => ended.map(Some).map_err(Failure::from),
        ended = view::follow_services(way, &balancer.services) => ended.map(Some).map_err(Failure::from),
        never = notices::send(client, waiting) => Ok(Some(never)),
        never = log_outages(way) => Ok(Some(never)),
        never = probes.serve(balancer.clone()) => Ok(Some(never)),
    };
    announcer.iter_mut().for_each(Announcer::hand_over);
    election.resign().await;
    ended.map(drop)
}
