//! Starting and stopping a replica.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Node;
use towline_api::{Namespace, ObjectName};
use towline_kube::{Api, Client, LeaderElection, Mirror, RetryingReader};
use towline_runtime::{Failure, ProbeServer};

use crate::allocate::Allocator;
use crate::announce::layer2::{Layer2Announcer, Layer2Options};
use crate::announce::targets::Targets;
use crate::class::ClassFilter;
use crate::cluster::{self, SliceSummaries};
use crate::context::Context;
use crate::events::{self, EventQueue};
use crate::metrics::Metrics;
use crate::pool::Pools;
use crate::service::Services;

const OUTAGE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The settings of one replica.
pub struct Options {
    /// The client for the cluster whose Services get addresses.
    pub client: Client,
    /// The namespace of the Lease and of the ledger.
    pub namespace: Namespace,
    /// The addresses that may be allocated.
    pub pools: Pools,
    /// The filter that selects the Services to serve.
    pub classes: ClassFilter,
    /// Where to announce addresses. With `None`, the replica only allocates them.
    pub announcing: Option<Layer2Options>,
    /// The address for probes and metrics. With `None`, neither is served.
    pub health_listen: Option<SocketAddr>,
}

async fn log_outages(reader: &RetryingReader) -> Infallible {
    let mut was_down = false;
    loop {
        tokio::time::sleep(OUTAGE_CHECK_INTERVAL).await;
        let outage =
            reader.outage().filter(|outage| outage.since.elapsed() >= OUTAGE_CHECK_INTERVAL);
        match (&outage, was_down) {
            (Some(outage), false) => {
                tracing::warn!("going on with the Services as last seen: {}", outage.cause)
            }
            (None, true) => tracing::info!("the API server answers again"),
            _ => {}
        }
        was_down = outage.is_some();
    }
}

async fn check_node(client: &Client, node: &ObjectName) {
    if matches!(Api::<Node>::all(client).exists(node.as_str()).await, Ok(false)) {
        tracing::warn!(
            "the cluster has no node {node}, so no Service with externalTrafficPolicy: Local has a pod here; check --node-name"
        );
    }
}

/// Runs a replica until `stop`, and then hands its addresses and its leadership to the other replicas.
pub fn run(
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Failure>> {
    Box::pin(async move {
        let Options { client, namespace, pools, classes, announcing, health_listen } = options;
        let probes = ProbeServer::bind(health_listen).await?;
        let (events, queued_events) = EventQueue::new();
        let context = Arc::new(Context {
            reader: RetryingReader::new(Arc::new(client)),
            namespace,
            pools,
            classes,
            services: Mirror::new(Services::new(), 1),
            endpoints: Mirror::new(SliceSummaries::new(), announcing.is_some().into()),
            events,
            metrics: Metrics::new(),
        });
        let reader = &context.reader;
        let client = reader.client();
        let mut announcer = announcing
            .as_ref()
            .map(|options| {
                Layer2Announcer::new(
                    options,
                    Targets::new(&context),
                    &context.pools,
                    &context.metrics,
                )
            })
            .transpose()?;
        let election =
            LeaderElection::new(client, context.namespace.as_str(), &context.classes.record_name());
        tracing::info!("the pools are {}", context.pools);

        let allocate = async {
            Allocator::new(&context).check().await?;
            Ok(election.lead(async || Allocator::new(&context).run().await).await)
        };
        let announce = async {
            let (Some(announcer), Some(Layer2Options { node, .. })) = (&mut announcer, &announcing)
            else {
                return std::future::pending().await;
            };
            let follow = async {
                check_node(client, node).await;
                cluster::follow_endpoints(reader, node, &context.endpoints).await
            };
            tokio::select! {
                ended = follow => ended,
                never = announcer.run() => Ok(never),
            }
        };
        let ended: Result<Option<Infallible>, Failure> = tokio::select! {
            () = stop => Ok(None),
            ended = allocate => ended.map(Some),
            ended = announce => ended.map(Some).map_err(Failure::from),
            ended = cluster::follow_services(reader, &context.services) => ended.map(Some).map_err(Failure::from),
            never = events::record_queued(client, queued_events) => Ok(Some(never)),
            never = log_outages(reader) => Ok(Some(never)),
            never = probes.serve(context.clone()) => Ok(Some(never)),
        };
        announcer.iter_mut().for_each(Layer2Announcer::release_all);
        election.resign().await;
        ended.map(drop)
    })
}
