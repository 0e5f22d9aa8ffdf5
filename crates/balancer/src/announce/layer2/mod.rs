//! Announcing addresses by ARP and NDP, with a [`Segment`] for each interface that leads to a pool.

pub(crate) mod claim;
pub(crate) mod frame;
mod interface;
pub(crate) mod neighbour;
mod probing;
mod seal;
mod segment;
mod sockets;
mod speaker;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use tokio::time::{MissedTickBehavior, interval};
use towline_api::ObjectName;
use towline_kube::EventPacer;
use towline_runtime::Failure;

use self::interface::{Interface, Interfaces};
use self::segment::Segment;
use self::speaker::{Desired, SpeakerEvent, TICK};
use super::announcer::{Announcer, Plans};
use super::plan::Plan;
use crate::config::InterfaceChoice;
use crate::context::Context;
use crate::events::{Reason, ServiceEvent};

const INTERFACE_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest time between two warnings of a socket's failure.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Layer2Announcer<'a> {
    context: &'a Context,
    node: &'a ObjectName,
    plan: Arc<Plan>,
    /// The key of the claims. It is empty until the shared Secret has been read.
    key: Vec<u8>,
    interfaces: Interfaces,
    segments: Vec<Segment>,
    warnings: EventPacer<ServiceEvent>,
    warned_at: Option<Instant>,
}

impl<'a> Layer2Announcer<'a> {
    pub(super) fn new(context: &'a Context, node: &'a ObjectName) -> Result<Self, Failure> {
        let is_the_only_way = context.flags.peers.is_empty() && context.metallb_namespace.is_none();
        if let (Err(error), true) = (sockets::packet_socket(None), is_the_only_way) {
            return Err(Failure::access(format!(
                "cannot open a packet socket: {error}; run it with the capability NET_RAW, or give --no-announce"
            )));
        }
        let interfaces = Interfaces::read()
            .map_err(|error| Failure::failed(format!("cannot list the interfaces: {error}")))?;
        for advertisement in &context.flags.layer2 {
            let InterfaceChoice::Named(names) = &advertisement.interfaces else { continue };
            for name in names
                .iter()
                .filter(|name| interfaces.usable.iter().all(|(one, _)| one.name != name.as_str()))
            {
                tracing::warn!(
                    "{name} is not an Ethernet interface that is up; it is used once it is"
                );
            }
        }
        Ok(Self {
            context,
            node,
            plan: Arc::default(),
            key: Vec::new(),
            interfaces,
            segments: Vec::new(),
            warnings: EventPacer::default(),
            warned_at: None,
        })
    }

    async fn follow(&mut self, mut plans: Plans) -> Infallible {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut interfaces_read_at = Instant::now();
        let mut has_changed = false;
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    let now = Instant::now();
                    if now >= interfaces_read_at + INTERFACE_INTERVAL {
                        interfaces_read_at = now;
                        has_changed = true;
                        self.read_interfaces();
                    }
                    self.tick(now, std::mem::take(&mut has_changed));
                }
                plan = plans.next() => {
                    self.plan = plan;
                    has_changed = true;
                }
                () = self.listen() => {}
            }
            self.flush();
            // A busy link must not starve the watches, which share this task.
            tokio::task::consume_budget().await;
        }
    }

    fn read_interfaces(&mut self) {
        match Interfaces::read() {
            Ok(interfaces) => self.interfaces = interfaces,
            Err(error) => self.warn_throttled(format!("cannot list the interfaces: {error}")),
        }
    }

    fn tick(&mut self, now: Instant, has_changed: bool) {
        if (has_changed || self.key.is_empty())
            && let Some(key) = self.context.secret.claim_key()
        {
            self.key = key;
            self.distribute(now);
        }
        self.segments.iter_mut().for_each(|segment| segment.speaker.tick(now));
    }

    /// Waits until some speaker has received a frame.
    async fn listen(&mut self) {
        let rejected = &self.context.metrics.rejected_claims;
        poll_fn(|cx| {
            let heard = self
                .segments
                .iter_mut()
                .map(|segment| segment.poll_frames(cx, &self.key, rejected));
            if heard.filter(Poll::is_ready).count() > 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    /// Gives each link the addresses that belong on it.
    fn distribute(&mut self, now: Instant) {
        let mut desired = BTreeMap::<String, Desired>::new();
        let mut warnings = Vec::new();
        for (&address, target) in &self.plan.layer2 {
            if let Some(Interface { name, .. }) = self.interfaces.owning(address) {
                let message = format!(
                    "{address} is the node {}'s own, on {name}; take it out of the pool",
                    self.node
                );
                warnings.extend(self.events(address, Reason::AddressConflict, &message));
                continue;
            }
            let reaching = |choice: &Arc<_>| {
                self.interfaces.reaching(address, choice, &self.plan.node.addresses)
            };
            let reaching: Vec<_> = target.interfaces.iter().flat_map(reaching).collect();
            if reaching.is_empty() && !target.is_routed {
                // The message names no node, so that all nodes that report it share one Event.
                let message = format!(
                    "a node has no interface for {address}, and so does not announce it; if none has, check the pool, and --interface or the L2Advertisement's interfaces"
                );
                warnings.extend(self.events(address, Reason::NoInterface, &message));
            }
            for interface in reaching {
                desired
                    .entry(interface.name.clone())
                    .or_default()
                    .insert(address, target.preference);
            }
        }
        self.context.events.push_due(&mut self.warnings, warnings);
        let count = self.segments.len();
        self.segments.retain(|segment| {
            let is_there = self.interfaces.usable.iter().any(|(one, _)| *one == segment.interface);
            if !is_there {
                tracing::warn!("{} is down, or has changed", segment.interface.name);
            }
            is_there
        });
        if self.segments.len() < count {
            self.note_held();
        }
        self.open_links(now);
        for Segment { interface, speaker, .. } in &mut self.segments {
            speaker.link_local = self.interfaces.link_local(interface);
            speaker.set_desired(&desired.remove(&interface.name).unwrap_or_default(), now);
        }
    }

    /// Opens a link on each interface that leads to a pool. A speaker listens before it has any address, so
    /// that its first address need not wait.
    fn open_links(&mut self, now: Instant) {
        let mut failures = Vec::new();
        for interface in self.interfaces.needed_by(&self.plan) {
            if self.segments.iter().any(|segment| segment.interface == *interface) {
                continue;
            }
            let Interface { name, mac, .. } = interface;
            match Segment::open(interface, now) {
                Ok(segment) => {
                    tracing::info!("listening on {name} ({mac}), as the node {}", self.node);
                    self.segments.push(segment);
                }
                Err(error) => failures.push(format!("cannot listen on {name}: {error}")),
            }
        }
        failures.into_iter().for_each(|failure| self.warn_throttled(failure));
    }

    fn flush(&mut self) {
        let mut has_moved = false;
        for index in 0..self.segments.len() {
            let (events, result) = self.segments[index].flush(&self.key);
            if let Err(error) = result {
                self.warn_throttled(format!(
                    "cannot announce on {}: {error}",
                    self.segments[index].interface.name
                ));
            }
            for event in events {
                has_moved |= matches!(
                    event,
                    SpeakerEvent::Acquired(_)
                        | SpeakerEvent::Released(_)
                        | SpeakerEvent::Yielded(..)
                );
                self.report(&self.segments[index].interface, event);
            }
        }
        if has_moved {
            self.note_held();
        }
    }

    fn note_held(&self) {
        let held = &mut self.context.status.lock().held;
        *held = self.segments.iter().flat_map(|segment| segment.speaker.held()).collect();
        self.context.metrics.announced.set(held.len() as u64);
    }

    /// Returns an Event for each Service that has `address`.
    fn events(&self, address: IpAddr, reason: Reason, message: &str) -> Vec<ServiceEvent> {
        let all = self.context.services.lock();
        let services =
            self.plan.services.get(&address).into_iter().flatten().filter_map(|key| all.get(key));
        services.map(|service| ServiceEvent::new(service, reason, message.to_owned())).collect()
    }

    fn report(&self, Interface { name, mac, .. }: &Interface, event: SpeakerEvent) {
        let Context { metrics, events, .. } = self.context;
        let record = |address, reason, message: String| {
            self.events(address, reason, &message)
                .into_iter()
                .for_each(|event| _ = events.push(event));
        };
        match event {
            SpeakerEvent::Answered => _ = metrics.answers.inc(),
            SpeakerEvent::Released(address) => tracing::info!("released {address} on {name}"),
            SpeakerEvent::Yielded(address, to) => {
                tracing::info!("yielded {address} on {name} to {to}")
            }
            SpeakerEvent::Acquired(_) => _ = metrics.takeovers.inc(),
            SpeakerEvent::Confirmed(address) => {
                record(
                    address,
                    Reason::Announcing,
                    format!("the node {} announces {address} on {name} ({mac})", self.node),
                );
            }
            SpeakerEvent::GivingWay(address, host) => {
                metrics.conflicts.inc();
                let message = format!(
                    "the host {host} answers for {address} too, so no node announces it until that host stops"
                );
                record(address, Reason::AddressConflict, message);
            }
            SpeakerEvent::Conflict(address, host) => {
                metrics.conflicts.inc();
                let message = format!(
                    "the host {host} answers for {address} too; take it out of the pool or, if that is a node, let EtherType 0x88b5 pass between the nodes"
                );
                record(address, Reason::AddressConflict, message);
            }
        }
    }

    fn warn_throttled(&mut self, failure: String) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            tracing::warn!("{failure}");
            self.warned_at = Some(Instant::now());
        }
    }
}

impl Announcer for Layer2Announcer<'_> {
    fn run(&mut self, plans: Plans) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(self.follow(plans))
    }

    fn stop(&mut self) -> LocalBoxFuture<'_, ()> {
        for segment in &mut self.segments {
            segment.speaker.set_desired(&Desired::new(), Instant::now());
        }
        self.flush();
        Box::pin(std::future::ready(()))
    }
}
