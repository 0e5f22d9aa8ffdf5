//! The leader's work: plan, enter the plan in the ledger, and then tell the Services.

mod ledger;
mod plan;
#[cfg(test)]
mod tests;
mod wishes;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use serde_json::json;
use tokio::time::{sleep, timeout};
use towline_api::Namespace;
use towline_kube::{Client, Error, ObjectKey, Resource};
use towline_runtime::{Backoff, Failure};

use self::ledger::{Ledger, Owner};
use self::plan::{list, plan};
use crate::Classes;
use crate::notices::{Notice, Reason, Standing};
use crate::run::Balancer;
use crate::service::{ResourceVersion, Service, Uid};

/// Between rounds, at the least and at the most.
const SPACING: Duration = Duration::from_millis(50);
const RESYNC: Duration = Duration::from_secs(60);

pub(crate) struct Assigner<'a> {
    balancer: &'a Balancer,
    /// The versions that a write has replaced, until the watch shows that too.
    outdated: HashMap<Uid, ResourceVersion>,
    warnings: Standing,
}

enum Round {
    Settled,
    /// It freed an address, had a write refused, or found that it had planned from old news.
    Again,
}

fn path_of(service: &ObjectKey) -> String {
    Resource::built_in("Service").path_of(Some(&service.namespace), &service.name)
}

/// The addresses that the balancer in `home` has given, each with its Service.
pub async fn given(
    client: &Client,
    home: &Namespace,
    classes: &Classes,
) -> Result<Vec<(IpAddr, ObjectKey)>, Error> {
    let ledger = Ledger::read(client, home, &classes.record_name()).await?;
    Ok(ledger.entries.into_iter().map(|(address, owner)| (address, owner.key)).collect())
}

impl<'a> Assigner<'a> {
    pub(crate) fn new(balancer: &'a Balancer) -> Self {
        Self { balancer, outdated: HashMap::new(), warnings: Standing::default() }
    }

    async fn ledger(&self) -> Result<Ledger, Error> {
        let Balancer { way, namespace, classes, .. } = self.balancer;
        Ledger::read(way.client(), namespace, &classes.record_name()).await
    }

    /// Waits for the Services, and fails if this replica could never lead.
    pub(crate) async fn check(&self) -> Result<(), Failure> {
        let Balancer { way, namespace, services, .. } = self.balancer;
        let _ = services.subscribe().wait_for(|seen| seen.is_synced).await;
        let home = way.client().get(&format!("/api/v1/namespaces/{namespace}")).await;
        if home.is_err_and(|error| error.is_status(StatusCode::NOT_FOUND)) {
            return Err(Failure::input(format!(
                "there is no namespace {namespace} to keep the ledger in; make it, or choose another with -n"
            )));
        }
        match self.ledger().await {
            Err(error) if error.is_status(StatusCode::FORBIDDEN) => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(crate) async fn run(mut self) -> Infallible {
        let metrics = &self.balancer.metrics;
        let mut services = self.balancer.services.subscribe();
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        metrics.leads.set(1);
        loop {
            services.mark_unchanged();
            match self.round().await {
                Ok(Round::Settled) => {
                    backoff.reset();
                    let _ = timeout(RESYNC, services.changed()).await;
                }
                Ok(Round::Again) => drop(timeout(backoff.next_wait(), services.changed()).await),
                Err(error) => {
                    if !error.is_status(StatusCode::CONFLICT) {
                        tracing::warn!("cannot assign addresses: {error}");
                        metrics.failed_rounds.inc();
                    }
                    backoff.wait().await;
                }
            }
            sleep(SPACING).await;
        }
    }

    async fn round(&mut self) -> Result<Round, Error> {
        let Balancer { way, pools, classes, notices, .. } = self.balancer;
        let ledger = self.ledger().await?;
        let (mut plan, grounds) = {
            let services = &self.balancer.services.borrow().all;
            let plan = plan(pools, classes, services, &ledger.entries);
            let version = |owner: &Owner| version_of(services.get(&owner.key), owner);
            let grounds: Vec<_> = plan.freed.iter().map(version).collect();
            (plan, grounds)
        };
        // The watch may lag behind the ledger, so only the API server's own word frees an address.
        for (owner, planned_from) in plan.freed.iter().zip(grounds) {
            if self.live_version(owner).await? != planned_from {
                return Ok(Round::Again);
            }
        }
        if plan.entries != ledger.entries {
            ledger.replace(way.client(), &plan.entries).await?;
        }
        let (outdated, mut is_refused) = (std::mem::take(&mut self.outdated), false);
        for (service, addresses) in &plan.changes {
            let version = &service.metadata.resource_version;
            if outdated.get(service.uid()) != Some(version) {
                match self.write(service, addresses).await {
                    Ok(()) => {}
                    Err(error) if !matches!(error, Error::Refused(_)) => return Err(error),
                    // A webhook that refuses one Service must not hold up the others.
                    Err(error) => {
                        let message = format!("cannot write its status: {error}");
                        plan.warnings.push(Notice::new(
                            service,
                            Reason::AddressNotAssigned,
                            message,
                        ));
                        is_refused = true;
                        continue;
                    }
                }
            }
            self.outdated.insert(service.uid().clone(), version.clone());
        }
        if plan.freed.is_empty() {
            notices.uphold(&mut self.warnings, plan.warnings);
        }
        Ok(if plan.freed.is_empty() && !is_refused { Round::Settled } else { Round::Again })
    }

    async fn live_version(&self, owner: &Owner) -> Result<Option<ResourceVersion>, Error> {
        let live: Service = match self.balancer.way.client().get(&path_of(&owner.key)).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => return Ok(None),
            found => serde_json::from_value(found?).map_err(|error| {
                Error::Config(format!("cannot read the Service {}: {error}", owner.key))
            })?,
        };
        Ok(version_of(Some(&live), owner))
    }

    /// A Service that has changed since it was seen is left to the next round.
    async fn write(&self, service: &Service, addresses: &[IpAddr]) -> Result<(), Error> {
        let Balancer { way, pools, notices, .. } = self.balancer;
        let ingress: Vec<_> = addresses.iter().map(|address| json!({"ip": address})).collect();
        let patch = json!({
            "metadata": {"resourceVersion": service.metadata.resource_version},
            "status": {"loadBalancer": {"ingress": (!ingress.is_empty()).then_some(ingress)}},
        });
        let path = format!("{}/status?fieldManager=towline-balancer", path_of(service.key()));
        match way.client().merge(&path, &patch).await {
            Err(error) if error.is_status(StatusCode::CONFLICT) => return Ok(()),
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => return Ok(()),
            written => written?,
        };
        for lost in service.addresses().filter(|address| !addresses.contains(address)) {
            let cause =
                pools.holding(lost).map_or("it is in no pool", |_| "it is no longer asked for");
            let message = format!("{lost} is taken back, since {cause}");
            notices.tell(Notice::new(service, Reason::AddressWithdrawn, message));
        }
        if !addresses.is_empty() {
            let message = format!("it is given {}", list(addresses));
            notices.tell(Notice::new(service, Reason::AddressAssigned, message));
        }
        Ok(())
    }
}

impl Drop for Assigner<'_> {
    fn drop(&mut self) {
        self.balancer.metrics.leads.set(0);
    }
}

/// None unless it is the owner itself, and could have an address.
fn version_of(service: Option<&Service>, owner: &Owner) -> Option<ResourceVersion> {
    let service = service.filter(|service| *service.uid() == owner.uid && service.matters())?;
    Some(service.metadata.resource_version.clone())
}
