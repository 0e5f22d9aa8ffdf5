//! Answering for addresses: a [`Speaker`] and a [`Wire`] for each interface that leads to a pool.

pub(crate) mod claim;
pub(crate) mod frame;
mod interface;
pub(crate) mod neighbour;
mod speaker;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval};
use towline_kube::ObjectKey;
use towline_runtime::Failure;

pub use self::interface::InterfaceName;
use self::interface::{Interface, Interfaces};
use self::speaker::{News, Speaker, TICK};
use self::wire::Wire;
use crate::notices::{Notice, Reason, Standing};
use crate::run::{Announcing, Balancer};
use crate::view;

const INTERFACE_INTERVAL: Duration = Duration::from_secs(1);
/// Between two warnings of a socket's failure.
const COMPLAINT_SPACING: Duration = Duration::from_secs(60);

struct Link {
    interface: Interface,
    wire: Wire,
    speaker: Speaker,
}

pub(crate) struct Announcer<'a> {
    balancer: &'a Balancer,
    how: &'a Announcing,
    interfaces: Interfaces,
    links: Vec<Link>,
    servable: BTreeMap<IpAddr, ObjectKey>,
    warnings: Standing,
    complained: Option<Instant>,
}

impl<'a> Announcer<'a> {
    pub(crate) fn new(balancer: &'a Balancer, how: &'a Announcing) -> Result<Self, Failure> {
        wire::packet_socket(None).map_err(|error| {
            Failure::access(format!(
                "cannot open a packet socket: {error}; run it with the capability NET_RAW, or give --no-announce"
            ))
        })?;
        let interfaces = Interfaces::read()
            .map_err(|error| Failure::failed(format!("cannot list the interfaces: {error}")))?;
        for name in &how.interfaces {
            if !interfaces.usable.iter().any(|(one, _)| one.name == name.as_str()) {
                tracing::warn!(
                    "{name} is not an Ethernet interface that is up; it is used once it is"
                );
            }
        }
        let (links, servable, warnings) = Default::default();
        Ok(Self { balancer, how, interfaces, links, servable, warnings, complained: None })
    }

    pub(crate) async fn run(&mut self) -> Infallible {
        let mut services = self.balancer.services.subscribe();
        let mut presences = self.balancer.presences.subscribe();
        let (mut ticks, mut looked) = (interval(TICK), None::<Instant>);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_tick = tokio::select! {
                biased;
                _ = ticks.tick() => true,
                () = listen(&mut self.links) => false,
            };
            if is_tick {
                let now = Instant::now();
                let has_news = [services.has_changed(), presences.has_changed()]
                    .into_iter()
                    .flatten()
                    .any(|is| is);
                if has_news {
                    let (services, presences) =
                        (services.borrow_and_update(), presences.borrow_and_update());
                    let settings = (&self.balancer.pools, &self.balancer.classes);
                    self.servable = view::servable(settings, &services.all, &presences.all);
                }
                let is_time = looked.is_none_or(|at| now >= at + INTERFACE_INTERVAL);
                if is_time {
                    looked = Some(now);
                    match Interfaces::read() {
                        Ok(interfaces) => self.interfaces = interfaces,
                        Err(error) => self.complain(format!("cannot list the interfaces: {error}")),
                    }
                }
                if has_news || is_time {
                    self.arrange(now);
                }
                self.links.iter_mut().for_each(|link| link.speaker.tick(now));
                let held = self.links.iter().map(|link| link.speaker.held().count() as u64);
                self.balancer.metrics.announced.set(held.sum());
            }
            self.flush();
            // A busy link must not starve the watches, which share this task.
            tokio::task::consume_budget().await;
        }
    }

    /// Releases every address, so that another node takes it at once.
    pub(crate) fn hand_over(&mut self) {
        for link in &mut self.links {
            link.speaker.want(&BTreeSet::new(), Instant::now());
        }
        self.flush();
    }

    /// Gives each link the addresses that belong on it.
    fn arrange(&mut self, now: Instant) {
        let (named, node) = (&self.how.interfaces, &self.how.node);
        let (mut wanted, mut warnings) = (BTreeMap::<String, BTreeSet<IpAddr>>::new(), Vec::new());
        for &address in self.servable.keys() {
            let mut reaching = self.interfaces.reaching(address, named).peekable();
            let warning = match (self.interfaces.owning(address), reaching.peek()) {
                (Some(Interface { name, .. }), _) => (
                    Reason::AddressConflict,
                    format!(
                        "{address} is the node {node}'s own, on {name}; take it out of the pool"
                    ),
                ),
                // It names no node, so that all who say it make one event.
                (None, None) => (
                    Reason::NoInterface,
                    format!(
                        "a node has no interface for {address}, and so does not announce it; if none has, check the pool and --interface"
                    ),
                ),
                (None, Some(_)) => {
                    for interface in reaching {
                        wanted.entry(interface.name.clone()).or_default().insert(address);
                    }
                    continue;
                }
            };
            warnings.extend(self.notice(address, warning.0, warning.1));
        }
        self.balancer.notices.uphold(&mut self.warnings, warnings);
        self.links.retain(|link| {
            let is_there = self.interfaces.usable.iter().any(|(one, _)| *one == link.interface);
            if !is_there {
                tracing::warn!("{} is down, or has changed", link.interface.name);
            }
            is_there
        });
        self.open_links(now);
        for link in &mut self.links {
            link.speaker.want(&wanted.remove(&link.interface.name).unwrap_or_default(), now);
        }
    }

    /// A link is listened to before it has any address, so that the first need not wait.
    fn open_links(&mut self, now: Instant) {
        let mut failures = Vec::new();
        for interface in self.interfaces.leading_to(&self.balancer.pools, &self.how.interfaces) {
            if self.links.iter().any(|link| link.interface == *interface) {
                continue;
            }
            let Interface { name, mac, .. } = interface;
            match Wire::open(interface) {
                Ok(wire) => {
                    tracing::info!("listening on {name} ({mac}), as the node {}", self.how.node);
                    let speaker = Speaker::new(*mac, now);
                    self.links.push(Link { interface: interface.clone(), wire, speaker });
                }
                Err(error) => failures.push(format!("cannot listen on {name}: {error}")),
            }
        }
        failures.into_iter().for_each(|failure| self.complain(failure));
    }

    fn flush(&mut self) {
        for index in 0..self.links.len() {
            let Link { interface, wire, speaker } = &mut self.links[index];
            let (output, mut result) = (std::mem::take(&mut speaker.output), Ok(()));
            for frame in &output.frames {
                result = result.and(wire.send(frame));
            }
            for news in &output.news {
                match *news {
                    News::Took(IpAddr::V6(address)) => result = result.and(wire.join(address)),
                    News::Left(IpAddr::V6(address)) | News::Yielded(IpAddr::V6(address), _) => {
                        wire.leave(address)
                    }
                    _ => {}
                }
            }
            if let Err(error) = result {
                let failure = format!("cannot announce on {}: {error}", interface.name);
                self.complain(failure);
            }
            output
                .news
                .into_iter()
                .for_each(|news| self.report(&self.links[index].interface, news));
        }
    }

    fn report(&self, Interface { name, mac, .. }: &Interface, news: News) {
        let (metrics, node) = (&self.balancer.metrics, &self.how.node);
        let notice = match news {
            News::Answered => {
                metrics.answers.inc();
                None
            }
            News::Left(address) => return tracing::info!("released {address} on {name}"),
            News::Yielded(address, to) => {
                return tracing::info!("yielded {address} on {name} to {to}");
            }
            News::Took(_) => {
                metrics.takeovers.inc();
                None
            }
            News::Kept(address) => {
                let message = format!("the node {node} announces {address} on {name} ({mac})");
                self.notice(address, Reason::Announcing, message)
            }
            News::Conflict(address, host) => {
                metrics.conflicts.inc();
                let message = format!(
                    "the host {host} answers for {address} too; take it out of the pool or, if that is a node, let EtherType 0x88b5 pass between the nodes"
                );
                self.notice(address, Reason::AddressConflict, message)
            }
        };
        notice.map(|notice| self.balancer.notices.tell(notice));
    }

    fn notice(&self, address: IpAddr, reason: Reason, message: String) -> Option<Notice> {
        let services = self.balancer.services.borrow();
        Some(Notice::new(services.all.get(self.servable.get(&address)?)?, reason, message))
    }

    fn complain(&mut self, failure: String) {
        if self.complained.is_none_or(|at| at.elapsed() >= COMPLAINT_SPACING) {
            tracing::warn!("{failure}");
            self.complained = Some(Instant::now());
        }
    }
}

/// Until some speaker has heard a frame.
async fn listen(links: &mut [Link]) {
    poll_fn(|cx| {
        let heard = links.iter_mut().map(|Link { wire, speaker, .. }| {
            wire.poll_frames(cx, |frame| speaker.hear(frame, Instant::now()))
        });
        if heard.filter(Poll::is_ready).count() > 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}
