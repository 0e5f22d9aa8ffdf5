//! Keeps a Service for each Gateway of an installed edge, and finds the Gateway's addresses in it.

mod live;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;
use towline_kube::{Error, Mirror, ObjectKey, ReconcileLoop, Reconciled};

use self::live::{Live, LiveKind, Writer, is_owned_by};
use super::manifests::{Manifests, class_owner, service_key, short_name, unique_name};
use super::ports::{self, PodPorts};
use crate::condition::ConditionReason::{
    AddressNotAssigned, AddressNotUsable, NoResources, Pending,
};
use crate::condition::Problem;
use crate::controller::{Controller, RESYNC_INTERVAL};
use crate::gateway::{Exposure, Exposures, ResolvedGateway, ServiceType};
use crate::objects::Address;
use crate::watches::Listing;

/// The limit on Gateways that have pods of their own, since those run in the edge's namespace.
const MAX_WITH_OWN_PODS: usize = 50;

fn addresses(service: &Value) -> Vec<Address> {
    if service["spec"]["type"] == "LoadBalancer" {
        return Vec::deserialize(&service["status"]["loadBalancer"]["ingress"]).unwrap_or_default();
    }
    let all = service["spec"]["clusterIPs"].as_array().into_iter().flatten();
    all.filter_map(|ip| ip.as_str()?.parse().ok()).collect()
}

fn address_problem(gateway: &ResolvedGateway, addresses: &[Address]) -> Option<Problem> {
    let service = service_key(gateway);
    let has = |wanted: &&std::net::IpAddr| {
        addresses.iter().any(|one| one.ip.as_ref().and_then(|ip| ip.parse().ok()) == Some(**wanted))
    };
    match gateway.provisioning.addresses.iter().find(|wanted| !has(wanted)) {
        Some(_) if gateway.provisioning.service_type != ServiceType::LoadBalancer => {
            Some(AddressNotUsable.because("spec.addresses needs a Service of the type LoadBalancer"))
        }
        Some(missing) => Some(AddressNotUsable.because(format!("the load balancer has not given {missing} to the Service {service}; see that Service's Events"))),
        None => addresses.is_empty().then(|| {
            AddressNotAssigned.because(format!("the Service {service} has no address yet; if no cloud gives one, see: towline install balancer --help"))
        }),
    }
}

/// One pass over all Gateways.
struct Pass<'a> {
    writer: Writer<'a>,
    own_pods: &'a ObjectKey,
    edge: &'a str,
    owner: Option<OwnerReference>,
    pod_ports: PodPorts,
    with_own_pods: usize,
}

impl Pass<'_> {
    /// Runs the Gateway's own pods if it asks for any, and returns the Service that lists them.
    async fn own_pods(&mut self, manifests: &Manifests<'_>) -> Result<Option<String>, Problem> {
        let Some(replicas) = manifests.gateway.provisioning.replicas else { return Ok(None) };
        self.with_own_pods += 1;
        if self.with_own_pods > MAX_WITH_OWN_PODS {
            return Err(NoResources.because(format!(
                "{MAX_WITH_OWN_PODS} older Gateways have pods of their own, which is the limit"
            )));
        }
        let own = self.writer.get(LiveKind::Deployment, self.own_pods);
        let own = own.ok_or_else(|| {
            NoResources
                .because(format!("the edge's own Deployment {} does not exist", self.own_pods))
        })?;
        let [deployment, service] = manifests.own_pods(&self.own_pods.namespace, &own, replicas);
        self.writer.ensure(LiveKind::Deployment, deployment).await?;
        self.writer.ensure(LiveKind::Service, service).await?;
        Ok(Some(unique_name(manifests.gateway)))
    }

    async fn provide(&mut self, gateway: &ResolvedGateway) -> Result<(), Problem> {
        let needed = gateway.ports();
        let ports = Vec::from_iter(
            needed.iter().filter_map(|port| Some((*port, self.pod_ports.get(gateway, *port)?))),
        );
        if ports.is_empty() {
            return Err(Pending.because("the Gateway has no port yet"));
        }
        let owner = self.owner.clone().ok_or_else(|| {
            NoResources.because("the edge's IngressClass does not exist; run: towline install edge")
        })?;
        let manifests = Manifests { gateway, ports: &ports, edge: self.edge, owner: &owner };
        let own = self.writer.get(LiveKind::Service, self.own_pods);
        let own = own.ok_or_else(|| {
            NoResources.because(format!("the edge's own Service {} does not exist", self.own_pods))
        })?;
        let service = self.writer.ensure(LiveKind::Service, manifests.service(&own)).await;
        // Endpoints must never be added to a Service that is somebody else's.
        if service.is_err()
            && !self
                .writer
                .get(LiveKind::Service, &service_key(gateway))
                .is_some_and(|live| is_owned_by(&live, &gateway.uid))
        {
            return service;
        }
        let own_pods = self.own_pods(&manifests).await;
        // The shared pods serve until one of the Gateway's own is ready.
        let dedicated = own_pods
            .iter()
            .flatten()
            .map(|name| self.writer.endpoints(&self.own_pods.namespace, name));
        let mut dedicated = dedicated.filter(|all| {
            all.values()
                .flatten()
                .any(|one| one.conditions.as_ref().is_some_and(|it| it.ready == Some(true)))
        });
        let endpoints = dedicated.next().unwrap_or_else(|| {
            self.writer.endpoints(&self.own_pods.namespace, &self.own_pods.name)
        });
        for (address_type, endpoints) in endpoints {
            self.writer.ensure(LiveKind::Slice, manifests.slice(&address_type, endpoints)).await?;
        }
        service.and(own_pods.map(drop))
    }

    async fn exposure(&mut self, gateway: &ResolvedGateway) -> Exposure {
        let outcome = self.provide(gateway).await;
        let service = self
            .writer
            .get(LiveKind::Service, &service_key(gateway))
            .filter(|live| is_owned_by(live, &gateway.uid));
        let addresses = service.as_deref().map(addresses).unwrap_or_default();
        let problem = outcome.err().or_else(|| address_problem(gateway, &addresses));
        Exposure { generation: gateway.generation, addresses, problem, ..Exposure::default() }
    }
}

/// Stores the ports that the Gateways need, if the Secret has others.
async fn store_ports(
    controller: &Controller,
    gateways: &[Arc<ResolvedGateway>],
    known: &PodPorts,
) -> Result<(), Error> {
    let needs = || {
        gateways
            .iter()
            .flat_map(|gateway| gateway.ports().into_iter().map(|port| (&*gateway.uid, port)))
    };
    if known.for_needs(needs()) == *known {
        return Ok(());
    }
    // The Secret is read again, so that two leaders in turn never give out one port twice.
    let secret = controller.own_secret_api();
    let seen = secret.read().await?;
    let next = PodPorts::parse(seen.text(ports::SECRET_KEY).as_deref()).for_needs(needs());
    secret
        .write(
            "towline-edge-ports",
            ports::SECRET_KEY,
            &serde_json::json!(next).to_string(),
            Some(&seen),
        )
        .await
}

async fn pass(
    controller: &Controller,
    mirror: &Mirror<Live>,
    own_pods: &ObjectKey,
    edge: &str,
) -> Reconciled {
    let (gateways, pod_ports, owner, moved) = {
        let snapshot = controller.watches.snapshot.lock();
        let gateways =
            Vec::from_iter(snapshot.gateways.served.iter().map(|served| served.gateway.clone()));
        (
            gateways,
            PodPorts::stored(&snapshot, &controller.own_secret),
            class_owner(&snapshot),
            snapshot.gateways.of_other_classes(&snapshot.gateway_objects),
        )
    };
    let stored = store_ports(controller, &gateways, &pod_ports).await;
    let stored = stored.map_err(|error| {
        NoResources.because(format!(
            "cannot store the Gateway's ports in the Secret {}: {error}",
            controller.own_secret
        ))
    });
    let writer = Writer::new(controller.client(), mirror);
    let mut pass = Pass { writer, own_pods, edge, owner, pod_ports, with_own_pods: 0 };
    let mut exposures = Exposures::new();
    for gateway in &gateways {
        let mut exposure = pass.exposure(gateway).await;
        if let Err(problem) = &stored
            && gateway.ports().iter().any(|port| pass.pod_ports.get(gateway, *port).is_none())
        {
            exposure.problem = Some(problem.clone());
        }
        exposures.insert(gateway.uid.clone(), exposure);
    }
    // A Gateway's Service holds its address. It stays unless the Gateway is deleted, or moves to another class.
    let mut owners: HashSet<Box<str>> = moved;
    owners.extend(pass.owner.as_ref().map(|owner| owner.uid.as_str().into()));
    // After a failure, an object that was not reached may still be needed.
    let troubled = gateways.iter().filter(|gateway| {
        exposures[&gateway.uid]
            .problem
            .as_ref()
            .is_some_and(|problem| problem.reason == NoResources)
    });
    let spared = Vec::from_iter(troubled.map(|gateway| unique_name(gateway)));
    pass.writer.delete_unused(edge, &owners, &spared).await;
    if std::mem::replace(&mut *controller.gateways.by_services.lock(), exposures.clone())
        != exposures
    {
        controller.gateways.status_due.send_replace(());
    }
    if pass.writer.has_failed || stored.is_err() { Reconciled::Requeue } else { Reconciled::Done }
}

pub(super) async fn provide_services(controller: &Controller, own_pods: &ObjectKey) -> Infallible {
    let mut resolutions = controller.gateways.resolved.subscribe();
    // Until the first translation, every Service would look unused.
    let is_translated = |_: &()| {
        controller.watches.gateways.borrow().listing() == Listing::Complete
            && controller.watches.snapshot.lock().gateways.resolutions > 0
    };
    let _ = resolutions.wait_for(is_translated).await;
    let edge = short_name(
        controller
            .watches
            .snapshot
            .lock()
            .selection
            .class
            .as_ref()
            .map_or("", |class| class.as_str()),
    );
    loop {
        let mirror = Live::mirror();
        let reconcile = async {
            mirror.synced().await;
            let mut passes = ReconcileLoop::new(mirror.subscribe()).resync_every(RESYNC_INTERVAL);
            loop {
                let outcome = pass(controller, &mirror, own_pods, &edge).await;
                passes.wait(outcome).await;
            }
        };
        let wake = async {
            while resolutions.changed().await.is_ok() {
                mirror.notify();
            }
        };
        tokio::select! {
            () = reconcile => {}
            () = wake => {}
            Err(error) = Live::follow(&mirror, &controller.watches.reader, &own_pods.namespace, &edge) => {
                tracing::warn!("cannot give Gateways their Services: {error}");
            }
        }
        tokio::time::sleep(RESYNC_INTERVAL).await;
    }
}
