//! Translates the Gateways after each change, and keeps a socket open for each of their ports.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{MissedTickBehavior, interval};
use towline_kube::ObjectKey;
use towline_proxy::Proxy;

use super::ports::PodPorts;
use crate::condition::ConditionReason::{
    AddressNotAssigned, AddressNotUsable, Pending, PortUnavailable,
};
use crate::condition::Problem;
use crate::controller::Controller;
use crate::controller::open_sockets::{OpenSockets, RETRY_INTERVAL, SocketKey};
use crate::gateway::{Exposure, Exposures, PortKey, ResolvedGateway};
use crate::objects::Address;
use crate::snapshot::Snapshot;
use crate::watches::Listing;

struct Sockets<'a> {
    controller: &'a Controller,
    open: OpenSockets<'a>,
    pod_ports: PodPorts,
    /// The pods' ports as they are stored, by which a change is noticed without parsing them.
    stored_ports: Option<String>,
    resolutions: u64,
    has_failures: bool,
}

fn bind_problem(key: SocketKey, error: &io::Error) -> Problem {
    let address = key.address;
    match error.kind() {
        io::ErrorKind::AddrNotAvailable => AddressNotUsable
            .because(format!("the edge's machine does not have the address {}", address.ip())),
        io::ErrorKind::AddrInUse => PortUnavailable.because(format!(
            "{address} is in use by another program, or by the edge's own --http or --https"
        )),
        _ => PortUnavailable.because(format!("cannot listen on {address}: {error}")),
    }
}

impl Sockets<'_> {
    fn addresses(
        &self,
        gateway: &ResolvedGateway,
        port: PortKey,
    ) -> Result<Vec<SocketAddr>, Problem> {
        if self.controller.gateways.own_pods.is_none() {
            return Ok(gateway
                .provisioning
                .addresses
                .iter()
                .map(|ip| SocketAddr::new(*ip, port.number))
                .collect());
        }
        let own =
            self.pod_ports.get(gateway, port).map(|own| vec![(Ipv6Addr::UNSPECIFIED, own).into()]);
        own.ok_or_else(|| {
            Pending.because(format!("the edge has not yet given the port {port} one of its own"))
        })
    }

    /// Opens and closes sockets until they match the translation. An older Gateway gets a contested socket.
    fn apply(&mut self, snapshot: &Snapshot) -> Exposures {
        let mut holders: HashMap<SocketKey, &ObjectKey> = HashMap::new();
        let mut exposures = Exposures::new();
        self.has_failures = false;
        for served in &snapshot.gateways.served {
            let gateway = &*served.gateway;
            let mut exposure = Exposure { generation: gateway.generation, ..Exposure::default() };
            for (port, table) in &served.ports {
                let addresses = self
                    .addresses(gateway, *port)
                    .map_err(|problem| exposure.closed_ports.insert(*port, problem));
                for address in addresses.unwrap_or_default() {
                    let key = SocketKey { address, is_udp: port.is_udp };
                    let holder = *holders.entry(key).or_insert(&gateway.key);
                    let outcome = match *holder == gateway.key {
                        true => self
                            .open
                            .serve(key, table)
                            .inspect_err(|_| self.has_failures = true)
                            .map_err(|error| bind_problem(key, &error)),
                        false => Err(PortUnavailable
                            .because(format!("the older Gateway {holder} listens on {address}"))),
                    };
                    match outcome {
                        Err(problem) if problem.reason == AddressNotUsable => {
                            exposure.problem = Some(problem)
                        }
                        Err(problem) => _ = exposure.closed_ports.insert(*port, problem),
                        Ok(()) => {
                            let shown =
                                Address { ip: Some(address.ip().to_string()), hostname: None };
                            exposure.addresses.extend(
                                Some(shown).filter(|shown| !exposure.addresses.contains(shown)),
                            );
                        }
                    }
                }
            }
            if gateway.provisioning.addresses.is_empty() {
                let text = "an edge that is run by hand listens at a Gateway's own addresses; give one in spec.addresses";
                exposure.problem = Some(AddressNotAssigned.because(text));
            }
            exposures.insert(gateway.uid.clone(), exposure);
        }
        self.open.retain(|key| holders.contains_key(key));
        exposures
    }

    /// Takes up the ports in the edge's Secret, and returns whether they have changed.
    fn read_pod_ports(&mut self, snapshot: &Snapshot) -> bool {
        let secret = &self.controller.own_secret;
        let stored = snapshot
            .cluster
            .secrets
            .get(secret)
            .and_then(|parsed| parsed.secret.data.ports.as_ref());
        let is_changed = stored != self.stored_ports.as_ref();
        if is_changed {
            self.stored_ports = stored.cloned();
            self.pod_ports = PodPorts::stored(snapshot, secret);
        }
        is_changed
    }

    fn pass(&mut self, retries: bool) {
        let Controller { watches, gateways, table, .. } = self.controller;
        let listing = watches.gateways.borrow().listing();
        if listing == Listing::Complete {
            let mut snapshot = watches.snapshot.lock();
            let thumbprint = &table.load().routes.acme_thumbprint;
            if snapshot.gateways.acme_thumbprint != *thumbprint {
                snapshot.gateways.acme_thumbprint.clone_from(thumbprint);
                snapshot.gateway_objects.note_everything();
            }
            let is_translated = snapshot.translate_gateways();
            let has_new_ports = self.read_pod_ports(&snapshot);
            let is_due = is_translated || has_new_ports || retries;
            if is_due {
                *gateways.by_sockets.lock() = self.apply(&snapshot);
            }
            if std::mem::replace(&mut self.resolutions, snapshot.gateways.resolutions)
                != self.resolutions
                || has_new_ports
            {
                gateways.resolved.send_replace(());
            }
            if std::mem::take(&mut snapshot.gateway_objects.is_touched) || is_due {
                gateways.status_due.send_replace(());
            }
        }
        gateways.is_served.fetch_or(listing != Listing::Pending, Relaxed);
    }
}

impl Controller {
    /// Serves the Gateways' ports until the future is dropped. The first route table must have been built.
    pub(crate) async fn serve_gateways(&self, proxy: &Proxy) -> Infallible {
        let mut sockets = Sockets {
            controller: self,
            open: OpenSockets::new(proxy),
            pod_ports: PodPorts::default(),
            stored_ports: None,
            resolutions: 0,
            has_failures: false,
        };
        let mut changes = self.settled.subscribe();
        let mut listings = self.watches.gateways.subscribe();
        let mut retries = interval(RETRY_INTERVAL);
        retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
        sockets.pass(false);
        loop {
            tokio::select! {
                _ = changes.changed() => sockets.pass(false),
                _ = listings.changed() => sockets.pass(false),
                _ = retries.tick(), if sockets.has_failures => sockets.pass(true),
                never = sockets.open.accept() => match never {},
            }
        }
    }
}
