//! Announcing addresses by ARP and NDP, with a [`Speaker`] and [`PacketSockets`] for each interface that leads to a pool.

pub(crate) mod claim;
pub(crate) mod frame;
mod interface;
pub(crate) mod neighbour;
mod sockets;
mod speaker;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval};
use towline_api::ObjectName;
use towline_runtime::Failure;

pub use self::interface::InterfaceName;
use self::interface::{Interface, Interfaces};
use self::sockets::PacketSockets;
use self::speaker::{Speaker, SpeakerEvent, TICK};
use super::targets::{AddressEvent, Targets};
use crate::events::Reason;
use crate::metrics::Metrics;
use crate::pool::Pools;

const INTERFACE_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest time between two warnings of a socket's failure.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Where a replica announces addresses on layer 2.
pub struct Layer2Options {
    /// The node that the replica runs on.
    pub node: ObjectName,
    /// The interfaces to announce on. If it is empty, an address is announced on the interfaces whose subnet
    /// holds it.
    pub interfaces: Vec<InterfaceName>,
}

/// An interface that leads to a pool.
struct Segment {
    interface: Interface,
    sockets: PacketSockets,
    speaker: Speaker,
}

pub(crate) struct Layer2Announcer<'a> {
    options: &'a Layer2Options,
    targets: Targets<'a>,
    pools: &'a Pools,
    metrics: &'a Metrics,
    interfaces: Interfaces,
    segments: Vec<Segment>,
    warned_at: Option<Instant>,
}

impl<'a> Layer2Announcer<'a> {
    pub(crate) fn new(
        options: &'a Layer2Options,
        targets: Targets<'a>,
        pools: &'a Pools,
        metrics: &'a Metrics,
    ) -> Result<Self, Failure> {
        sockets::packet_socket(None).map_err(|error| {
            Failure::access(format!(
                "cannot open a packet socket: {error}; run it with the capability NET_RAW, or give --no-announce"
            ))
        })?;
        let interfaces = Interfaces::read()
            .map_err(|error| Failure::failed(format!("cannot list the interfaces: {error}")))?;
        for name in &options.interfaces {
            if !interfaces.usable.iter().any(|(one, _)| one.name == name.as_str()) {
                tracing::warn!(
                    "{name} is not an Ethernet interface that is up; it is used once it is"
                );
            }
        }
        Ok(Self {
            options,
            targets,
            pools,
            metrics,
            interfaces,
            segments: Vec::new(),
            warned_at: None,
        })
    }

    pub(crate) async fn run(&mut self) -> Infallible {
        let mut ticks = interval(TICK);
        let mut interfaces_read_at = None::<Instant>;
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_tick = tokio::select! {
                biased;
                _ = ticks.tick() => true,
                () = listen(&mut self.segments) => false,
            };
            if is_tick {
                let now = Instant::now();
                let has_changed = self.targets.refresh();
                let is_time = interfaces_read_at.is_none_or(|at| now >= at + INTERFACE_INTERVAL);
                if is_time {
                    interfaces_read_at = Some(now);
                    match Interfaces::read() {
                        Ok(interfaces) => self.interfaces = interfaces,
                        Err(error) => {
                            self.warn_throttled(format!("cannot list the interfaces: {error}"))
                        }
                    }
                }
                if has_changed || is_time {
                    self.distribute(now);
                }
                self.segments.iter_mut().for_each(|segment| segment.speaker.tick(now));
                let held =
                    self.segments.iter().map(|segment| segment.speaker.held().count() as u64);
                self.metrics.announced.set(held.sum());
            }
            self.flush();
            // A busy link must not starve the watches, which share this task.
            tokio::task::consume_budget().await;
        }
    }

    /// Releases every address, so that another node takes it at once.
    pub(crate) fn release_all(&mut self) {
        for segment in &mut self.segments {
            segment.speaker.set_desired(&BTreeSet::new(), Instant::now());
        }
        self.flush();
    }

    /// Gives each link the addresses that belong on it.
    fn distribute(&mut self, now: Instant) {
        let Layer2Options { node, interfaces: named } = self.options;
        let mut desired = BTreeMap::<String, BTreeSet<IpAddr>>::new();
        let mut warnings = Vec::new();
        for address in self.targets.addresses() {
            let mut reaching = self.interfaces.reaching(address, named).peekable();
            let (reason, message) = match (self.interfaces.owning(address), reaching.peek()) {
                (Some(Interface { name, .. }), _) => (
                    Reason::AddressConflict,
                    format!(
                        "{address} is the node {node}'s own, on {name}; take it out of the pool"
                    ),
                ),
                // The message names no node, so that all nodes that report it share one Event.
                (None, None) => (
                    Reason::NoInterface,
                    format!(
                        "a node has no interface for {address}, and so does not announce it; if none has, check the pool and --interface"
                    ),
                ),
                (None, Some(_)) => {
                    for interface in reaching {
                        desired.entry(interface.name.clone()).or_default().insert(address);
                    }
                    continue;
                }
            };
            warnings.push(AddressEvent { address, reason, message });
        }
        self.targets.set_warnings(warnings);
        self.segments.retain(|segment| {
            let is_there = self.interfaces.usable.iter().any(|(one, _)| *one == segment.interface);
            if !is_there {
                tracing::warn!("{} is down, or has changed", segment.interface.name);
            }
            is_there
        });
        self.open_links(now);
        for segment in &mut self.segments {
            segment
                .speaker
                .set_desired(&desired.remove(&segment.interface.name).unwrap_or_default(), now);
        }
    }

    /// Opens a link on each interface that leads to a pool. A speaker listens before it has any address, so
    /// that its first address need not wait.
    fn open_links(&mut self, now: Instant) {
        let mut failures = Vec::new();
        for interface in self.interfaces.leading_to(self.pools, &self.options.interfaces) {
            if self.segments.iter().any(|segment| segment.interface == *interface) {
                continue;
            }
            let Interface { name, mac, .. } = interface;
            match PacketSockets::open(interface) {
                Ok(sockets) => {
                    tracing::info!(
                        "listening on {name} ({mac}), as the node {}",
                        self.options.node
                    );
                    let speaker = Speaker::new(*mac, now);
                    self.segments.push(Segment { interface: interface.clone(), sockets, speaker });
                }
                Err(error) => failures.push(format!("cannot listen on {name}: {error}")),
            }
        }
        failures.into_iter().for_each(|failure| self.warn_throttled(failure));
    }

    fn flush(&mut self) {
        for index in 0..self.segments.len() {
            let Segment { interface, sockets, speaker } = &mut self.segments[index];
            let output = std::mem::take(&mut speaker.output);
            let mut result = Ok(());
            for frame in &output.frames {
                result = result.and(sockets.send(frame));
            }
            for event in &output.events {
                match *event {
                    SpeakerEvent::Acquired(IpAddr::V6(address)) => {
                        result = result.and(sockets.join(address))
                    }
                    SpeakerEvent::Released(IpAddr::V6(address))
                    | SpeakerEvent::Yielded(IpAddr::V6(address), _) => sockets.leave(address),
                    _ => {}
                }
            }
            if let Err(error) = result {
                let failure = format!("cannot announce on {}: {error}", interface.name);
                self.warn_throttled(failure);
            }
            output
                .events
                .into_iter()
                .for_each(|event| self.report(&self.segments[index].interface, event));
        }
    }

    fn report(&self, Interface { name, mac, .. }: &Interface, event: SpeakerEvent) {
        let node = &self.options.node;
        match event {
            SpeakerEvent::Answered => _ = self.metrics.answers.inc(),
            SpeakerEvent::Released(address) => tracing::info!("released {address} on {name}"),
            SpeakerEvent::Yielded(address, to) => {
                tracing::info!("yielded {address} on {name} to {to}")
            }
            SpeakerEvent::Acquired(_) => _ = self.metrics.takeovers.inc(),
            SpeakerEvent::Confirmed(address) => {
                let message = format!("the node {node} announces {address} on {name} ({mac})");
                self.targets.record(AddressEvent { address, reason: Reason::Announcing, message });
            }
            SpeakerEvent::Conflict(address, host) => {
                self.metrics.conflicts.inc();
                let message = format!(
                    "the host {host} answers for {address} too; take it out of the pool or, if that is a node, let EtherType 0x88b5 pass between the nodes"
                );
                self.targets.record(AddressEvent {
                    address,
                    reason: Reason::AddressConflict,
                    message,
                });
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

/// Waits until some speaker has received a frame.
async fn listen(segments: &mut [Segment]) {
    poll_fn(|cx| {
        let heard = segments.iter_mut().map(|Segment { sockets, speaker, .. }| {
            sockets.poll_frames(cx, |frame| speaker.receive(frame, Instant::now()))
        });
        if heard.filter(Poll::is_ready).count() > 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}
