//! Starting and stopping a replica.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::sync::mpsc;
use towline_api::Namespace;
use towline_kube::{Client, LeaderElection, Mirror, ObjectKey, RetryingReader};
use towline_runtime::{Failure, ProbeServer};

use crate::accept::{self, Acceptor};
use crate::allocate::Allocator;
use crate::announce::{Speaker, SpeakerOptions};
use crate::class::ClassFilter;
use crate::cluster;
use crate::config::Config;
use crate::context::Context;
use crate::events::{self, EventQueue};
use crate::metrics::Metrics;
use crate::shared_secret::SharedSecret;

const OUTAGE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The settings of one replica.
pub struct Options {
    /// The client for the cluster whose Services get addresses.
    pub client: Client,
    /// The namespace of the Leases, the ledger and the shared Secret.
    pub namespace: Namespace,
    /// The configuration that the flags give.
    pub flags: Config,
    /// The namespace of MetalLB's objects. With `None`, they are not used.
    pub metallb_namespace: Option<Namespace>,
    /// The filter that selects the Services to serve.
    pub classes: ClassFilter,
    /// Where to announce addresses. With `None`, the replica only allocates them.
    pub announcing: Option<SpeakerOptions>,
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

/// Follows MetalLB's objects, if they are used, and checks them whenever this replica wins `election`.
async fn follow_objects(
    context: &Context,
    election: &LeaderElection<'_>,
) -> Result<Infallible, Failure> {
    let Some(namespace) = &context.metallb_namespace else { return std::future::pending().await };
    let (fail, mut failure) = mpsc::channel(1);
    let check = async || {
        let Err(error) = Acceptor::new(context, namespace).run().await;
        let _ = fail.try_send(error);
        std::future::pending().await
    };
    let Context { reader, namespaces, services, .. } = context;
    tokio::select! {
        never = election.lead(check) => Ok(never),
        never = accept::follow_accepted(context) => Ok(never),
        ended = cluster::follow_namespaces(reader, namespaces, || services.notify()) => Ok(ended?),
        Some(error) = failure.recv() => Err(error.into()),
    }
}

/// Runs a replica until `stop`, and then hands its addresses and its leadership to the other replicas.
pub fn run(
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Failure>> {
    Box::pin(async move {
        let Options {
            client,
            namespace,
            flags,
            metallb_namespace,
            classes,
            announcing,
            health_listen,
        } = options;
        let probes = ProbeServer::bind(health_listen).await?;
        let (events, queued_events) = EventQueue::new();
        let record_name = classes.record_name();
        let announces = announcing.is_some();
        let has_objects = metallb_namespace.is_some();
        let context = Arc::new(Context {
            reader: RetryingReader::new(Arc::new(client)),
            secret: SharedSecret::new(
                ObjectKey::new(namespace.as_str(), &record_name),
                announces || has_objects,
            ),
            namespace,
            classes,
            flags,
            metallb_namespace,
            announces,
            config: Default::default(),
            services: Mirror::new(Default::default(), 1),
            namespaces: Mirror::new(Default::default(), has_objects.into()),
            endpoints: Mirror::new(Default::default(), announces.into()),
            node: Mirror::new(Default::default(), announces.into()),
            events,
            metrics: Metrics::new(),
            status: Default::default(),
        });
        if !has_objects {
            context.set_config(context.flags.clone());
        }
        let reader = &context.reader;
        let client = reader.client();
        let mut speaker =
            announcing.as_ref().map(|options| Speaker::new(&context, options)).transpose()?;
        let [allocating, checking] = [record_name.clone(), format!("{record_name}-config")]
            .map(|name| LeaderElection::new(client, context.namespace.as_str(), &name));

        let work = async {
            Allocator::new(&context).check().await?;
            tokio::select! {
                never = allocating.lead(async || Allocator::new(&context).run().await) => Ok(never),
                ended = follow_objects(&context, &checking) => ended,
                ended = context.secret.follow(reader) => Ok(ended?),
            }
        };
        let announce = async {
            match &mut speaker {
                Some(speaker) => speaker.run().await,
                None => std::future::pending().await,
            }
        };
        let ended: Result<Option<Infallible>, Failure> = tokio::select! {
            () = stop => Ok(None),
            ended = work => ended.map(Some),
            ended = announce => ended.map(Some).map_err(Failure::from),
            ended = cluster::follow_services(reader, &context.services) => ended.map(Some).map_err(Failure::from),
            never = events::record_queued(client, queued_events) => Ok(Some(never)),
            never = log_outages(reader) => Ok(Some(never)),
            never = probes.serve(context.clone()) => Ok(Some(never)),
        };
        let stop_announcing = async {
            if let Some(speaker) = &mut speaker {
                speaker.stop().await;
            }
        };
        let stop_checking = async {
            if has_objects {
                checking.resign().await;
            }
        };
        tokio::join!(stop_announcing, allocating.resign(), stop_checking);
        ended.map(drop)
    })
}
