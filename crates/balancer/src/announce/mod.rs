//! Drawing the traffic for an address to this node.
//!
//! [`plan`] decides what this node announces. Each [`Announcer`] carries out its part of that plan: [`layer2`]
//! by ARP and NDP, and [`bgp`] to routers, with [`bfd`] beside it.

mod announcer;
pub(crate) mod bfd;
pub(crate) mod bgp;
mod host;
pub(crate) mod layer2;
mod plan;
mod publisher;
mod report;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::sync::watch;
use towline_api::ObjectName;
use towline_kube::{Error, ReconcileLoop, Reconciled};
use towline_runtime::Failure;

use self::announcer::{Announcer, Plans};
use self::bfd::BfdRuntime;
use self::bgp::BgpAnnouncer;
use self::layer2::Layer2Announcer;
use self::plan::Plan;
use self::publisher::Publisher;
use crate::context::Context;
use crate::{endpoints, node};

/// A burst of changes, such as a new Service and its slice, leads to one plan.
const DEBOUNCE: Duration = Duration::from_millis(2);

/// The node for which a replica announces addresses.
pub struct SpeakerOptions {
    /// The node that the replica runs on.
    pub node: ObjectName,
    /// Whether the node announces in spite of the label `node.kubernetes.io/exclude-from-external-load-balancers`.
    pub ignores_exclude_label: bool,
}

/// The half of a replica that announces.
pub(crate) struct Speaker<'a> {
    context: &'a Context,
    options: &'a SpeakerOptions,
    announcers: [Box<dyn Announcer + 'a>; 2],
    publisher: Publisher<'a>,
}

impl<'a> Speaker<'a> {
    pub(crate) fn new(context: &'a Context, options: &'a SpeakerOptions) -> Result<Self, Failure> {
        let node = &options.node;
        let bfd = BfdRuntime::new()
            .map_err(|error| Failure::failed(format!("cannot start a thread: {error}")))?;
        let announcers: [Box<dyn Announcer>; 2] = [
            Box::new(Layer2Announcer::new(context, node)?),
            Box::new(BgpAnnouncer::new(node, &context.status, bfd)),
        ];
        Ok(Self { context, options, announcers, publisher: Publisher::new(context, node) })
    }

    pub(crate) async fn run(&mut self) -> Result<Infallible, Error> {
        let Self { context, options, announcers, publisher } = self;
        let (sender, receiver) = watch::channel(None);
        let plans = Plans(receiver);
        let announcing =
            select_all(announcers.iter_mut().map(|announcer| announcer.run(plans.clone())));
        let node = &options.node;
        tokio::select! {
            (never, ..) = announcing => Ok(never),
            never = keep_planning(context, sender) => Ok(never),
            never = publisher.run(plans.clone()) => Ok(never),
            ended = endpoints::follow(&context.reader, node, &context.endpoints) => ended,
            ended = node::follow(&context.reader, node, options.ignores_exclude_label, &context.node) => ended,
        }
    }

    pub(crate) async fn stop(&mut self) {
        for announcer in &mut self.announcers {
            announcer.stop().await;
        }
        self.publisher.retract().await;
    }
}

/// Makes a new plan whenever the cluster or the configuration changes.
async fn keep_planning(context: &Context, plans: watch::Sender<Option<Arc<Plan>>>) -> Infallible {
    let Context { classes, services, endpoints, node, .. } = context;
    let (changed, changes) = watch::channel(());
    let forward = async {
        let mut sources = [services.subscribe(), endpoints.subscribe(), node.subscribe()];
        loop {
            let _ = select_all(sources.iter_mut().map(|source| Box::pin(source.changed()))).await;
            changed.send_replace(());
        }
    };
    let replan = async {
        let mut passes = ReconcileLoop::new(changes).debounce(DEBOUNCE).throttled();
        loop {
            let is_synced = services.is_synced() && endpoints.is_synced() && node.is_synced();
            if let Some(config) = context.config().filter(|_| is_synced) {
                let plan =
                    plan::plan(&config, classes, &node.lock(), &services.lock(), &endpoints.lock());
                plans.send_replace(Some(Arc::new(plan)));
            }
            passes.wait(Reconciled::Done).await;
        }
    };
    tokio::select! {
        never = forward => never,
        never = replan => never,
    }
}
