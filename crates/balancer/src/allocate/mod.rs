//! The leader's work: plan the allocations, record them in the ledger, and then write each Service's status.

mod allocations;
mod error;
mod occupancy;
mod plan;
mod request;
mod sharing;
mod status;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use k8s_openapi::api::core::v1;
use towline_api::Namespace;
use towline_kube::{Api, Client, Error, EventPacer, Mirror, ObjectKey, ReconcileLoop, Reconciled};
use towline_runtime::Failure;

pub use self::allocations::AllocationsError;
use self::allocations::{Allocations, Owner};
use self::plan::{Snapshot, list, plan};
use self::status::StatusPatch;
use crate::class::ClassFilter;
use crate::context::Context;
use crate::events::{Reason, ServiceEvent};
use crate::node::{self, NodeAddresses};
use crate::pool::Pools;
use crate::service::{ResourceVersion, Service, Uid};

/// The shortest time between two passes. `RESYNC` is the longest.
const DEBOUNCE: Duration = Duration::from_millis(5);
const RESYNC: Duration = Duration::from_secs(60);
/// The most requests that a pass has in flight.
const MAX_CONCURRENT_REQUESTS: usize = 16;

pub(crate) struct Allocator<'a> {
    context: &'a Context,
    /// The version of each Service that a write has replaced. It is kept until the watch shows that write.
    outdated: HashMap<Uid, ResourceVersion>,
    warnings: EventPacer<ServiceEvent>,
}

/// Returns the addresses that the balancer in `namespace` has allocated, each with its Service.
pub fn allocated_addresses<'a>(
    client: &'a Client,
    namespace: &'a Namespace,
    classes: &'a ClassFilter,
) -> BoxFuture<'a, Result<Vec<(IpAddr, ObjectKey)>, AllocationsError>> {
    Box::pin(async move {
        let allocations = Allocations::read(client, namespace, classes.record_name()).await?;
        let each = allocations.entries.into_iter().flat_map(|(address, owners)| {
            owners.into_iter().map(move |owner| (address, owner.key))
        });
        Ok(each.collect())
    })
}

impl<'a> Allocator<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        Self { context, outdated: HashMap::new(), warnings: EventPacer::default() }
    }

    async fn allocations(&self) -> Result<Allocations<'a>, AllocationsError> {
        let Context { reader, namespace, classes, .. } = self.context;
        Allocations::read(reader.client(), namespace, classes.record_name()).await
    }

    /// Waits until the Services are listed, and fails if this replica could never lead.
    pub(crate) async fn check(&self) -> Result<(), Failure> {
        let Context { reader, namespace, services, .. } = self.context;
        services.synced().await;
        let namespaces = Api::<v1::Namespace>::all(reader.client());
        if matches!(namespaces.exists(namespace.as_str()).await, Ok(false)) {
            return Err(Failure::input(format!(
                "there is no namespace {namespace} to keep the ledger in; make it, or choose another with -n"
            )));
        }
        match self.allocations().await {
            Err(AllocationsError::Api(error)) if error.is_status(StatusCode::FORBIDDEN) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn run(mut self) -> Infallible {
        let Context { reader, services, announces, .. } = self.context;
        // Announcing a node's own address would cut that node off. With `--no-announce`, it may be meant.
        let nodes = Mirror::new(NodeAddresses::new(), (*announces).into());
        let follow_nodes = async {
            while *announces
                && let Err(error) =
                    node::follow_addresses(reader, &nodes, || services.notify()).await
            {
                tracing::warn!("cannot assign addresses: {error}");
            }
            std::future::pending().await
        };
        tokio::select! {
            never = follow_nodes => never,
            never = self.keep_reconciling(&nodes) => never,
        }
    }

    async fn keep_reconciling(&mut self, nodes: &Mirror<NodeAddresses>) -> Infallible {
        let Context { metrics, services, .. } = self.context;
        nodes.synced().await;
        let mut passes =
            ReconcileLoop::new(services.subscribe()).resync_every(RESYNC).debounce(DEBOUNCE);
        metrics.is_leader.set(1);
        loop {
            let outcome = match self.reconcile(nodes).await {
                Ok(outcome) => outcome,
                Err(AllocationsError::Api(error)) if error.is_status(StatusCode::CONFLICT) => {
                    Reconciled::Failed
                }
                Err(error) => {
                    tracing::warn!("cannot assign addresses: {error}");
                    metrics.failed_passes.inc();
                    Reconciled::Failed
                }
            };
            passes.wait(outcome).await;
        }
    }

    /// Runs one pass. It asks for another pass if it freed an address, had a write refused, or planned from
    /// stale Services.
    async fn reconcile(
        &mut self,
        nodes: &Mirror<NodeAddresses>,
    ) -> Result<Reconciled, AllocationsError> {
        let Context { classes, events, namespaces, .. } = self.context;
        let allocations = self.allocations().await?;
        let Some(config) = self.context.config().filter(|_| namespaces.is_synced()) else {
            return Ok(Reconciled::Requeue);
        };
        let pools = &config.pools;
        let (mut plan, planned_versions) = {
            let services = &self.context.services.lock();
            let snapshot =
                Snapshot { services, namespaces: &namespaces.lock(), nodes: &nodes.lock() };
            let plan = plan(pools, classes, &snapshot, &allocations.entries);
            let version = |owner: &Owner| version_of(services.get(&owner.key), owner);
            let planned_versions: Vec<_> = plan.freed.iter().map(version).collect();
            (plan, planned_versions)
        };
        // The watch may lag behind the ledger, so an address is freed only after a fresh read of its
        // Service.
        for (owner, planned_from) in plan.freed.iter().zip(planned_versions) {
            if self.live_version(owner).await? != planned_from {
                return Ok(Reconciled::Requeue);
            }
        }
        if plan.entries != allocations.entries {
            allocations.replace(&plan.entries).await?;
        }
        let outdated = std::mem::take(&mut self.outdated);
        let this = &*self;
        let writes = stream::iter(&plan.changes).map(async |(service, addresses)| {
            let is_written =
                outdated.get(service.uid()) == Some(&service.metadata.resource_version);
            (service, if is_written { Ok(()) } else { this.write(pools, service, addresses).await })
        });
        let mut writes = Box::pin(writes.buffer_unordered(MAX_CONCURRENT_REQUESTS));
        let mut replaced = HashMap::new();
        let mut is_refused = false;
        while let Some((service, written)) = writes.next().await {
            match written {
                Ok(()) => {
                    replaced
                        .insert(service.uid().clone(), service.metadata.resource_version.clone());
                }
                Err(error) if !matches!(error, Error::Refused(_)) => return Err(error.into()),
                // A webhook that refuses one Service must not hold up the others.
                Err(error) => {
                    let message = format!("cannot write its status: {error}");
                    plan.warnings.push(ServiceEvent::new(
                        service,
                        Reason::AddressNotAssigned,
                        message,
                    ));
                    is_refused = true;
                }
            }
        }
        drop(writes);
        self.outdated = replaced;
        if plan.freed.is_empty() {
            events.push_due(&mut self.warnings, plan.warnings);
        }
        Ok(if plan.freed.is_empty() && !is_refused {
            Reconciled::Done
        } else {
            Reconciled::Requeue
        })
    }

    fn services(&self, namespace: &str) -> Api<'a, Service> {
        Api::<v1::Service>::namespaced(self.context.reader.client(), namespace).view()
    }

    async fn live_version(
        &self,
        owner: &Owner,
    ) -> Result<Option<ResourceVersion>, AllocationsError> {
        match self.services(&owner.key.namespace).get_optional(&owner.key.name).await {
            Err(Error::Undecodable { cause: Some(cause), .. }) => {
                Err(AllocationsError::UnreadableService { service: owner.key.clone(), cause })
            }
            live => Ok(version_of(live?.as_ref(), owner)),
        }
    }

    /// Writes `addresses` to the Service's status. A Service that has changed since it was seen is left to
    /// the next pass.
    async fn write(
        &self,
        pools: &Pools,
        service: &Service,
        addresses: &[IpAddr],
    ) -> Result<(), Error> {
        let events = &self.context.events;
        let ObjectKey { namespace, name } = service.key();
        let status = self
            .services(namespace)
            .subresource("status")
            .with_parameter("fieldManager", "towline-balancer");
        match status.patch(name, &StatusPatch::new(service, addresses)).await {
            Err(error) if error.is_status(StatusCode::CONFLICT) => return Ok(()),
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => return Ok(()),
            written => written?,
        };
        for lost in service.addresses().filter(|address| !addresses.contains(address)) {
            let cause = pools.holding(lost).map_or(
                "it is in no pool",
                |_| "it is no longer asked for, can no longer be shared, or is a node's own",
            );
            let message = format!("{lost} is taken back, since {cause}");
            events.push(ServiceEvent::new(service, Reason::AddressWithdrawn, message));
        }
        if !addresses.is_empty() {
            let message = format!("it is given {}", list(addresses));
            events.push(ServiceEvent::new(service, Reason::AddressAssigned, message));
        }
        Ok(())
    }
}

impl Drop for Allocator<'_> {
    fn drop(&mut self) {
        self.context.metrics.is_leader.set(0);
    }
}

/// Returns the Service's version, or `None` unless the Service is the owner itself and could have an
/// address.
fn version_of(service: Option<&Service>, owner: &Owner) -> Option<ResourceVersion> {
    let service = service.filter(|service| *service.uid() == owner.uid && service.is_relevant())?;
    Some(service.metadata.resource_version.clone())
}
