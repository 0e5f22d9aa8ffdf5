//! One BGP session, from the moment its connection is made. It takes bytes and a clock, returns bytes, and
//! does no I/O.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use netgauze_bgp_pkt::capabilities::BgpCapability;
use netgauze_iana::address_family::{AddressFamily, AddressType};

use super::error::{Code, SessionError};
use super::message::{self, Message, Open};
use super::writer::{Outbox, Path, address_type};
use crate::announce::plan::{Attributes, Routes};
use crate::config::{Peer, PeerAsn};
use crate::pool::Family;

/// How long the router has to send its OPEN and its first KEEPALIVE.
const OPEN_TIME: Duration = Duration::from_secs(30);

/// What the node is, on one connection.
#[derive(Debug, Clone)]
pub(super) struct Identity {
    pub(super) router_id: Ipv4Addr,
    /// The families that the node offers, each with the next hop of its routes.
    pub(super) next_hops: Vec<(Family, IpAddr)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    OpenSent,
    OpenConfirm,
    Established,
    Closed,
}

/// A family that both sides have.
struct Channel {
    family: Family,
    path: Path,
    /// Whether every route is to be sent, and not only those that changed.
    needs_all: bool,
    needs_end_of_rib: bool,
}

/// A session with one router.
pub struct Session {
    peer: Arc<Peer>,
    identity: Identity,
    state: State,
    channels: Vec<Channel>,
    /// The start of a message whose end has not arrived.
    inbox: Vec<u8>,
    outbox: Outbox,
    /// The hold time that both sides have agreed on. With zero, no timer runs.
    hold_time: Duration,
    expires: Option<Instant>,
    next_keepalive: Option<Instant>,
    desired: Arc<Routes>,
    advertised: Arc<Routes>,
}

fn has_family(open: &Open, family: Family) -> bool {
    let mut offered = (open.capabilities.iter())
        .filter_map(|capability| match capability {
            BgpCapability::MultiProtocolExtensions(one) => Some(one.address_type()),
            _ => None,
        })
        .peekable();
    // A router that names no family has only IPv4.
    if offered.peek().is_none() {
        family == Family::V4
    } else {
        offered.any(|one| one == address_type(family))
    }
}

fn takes_ipv6_next_hop_for_ipv4(open: &Open) -> bool {
    open.capabilities.iter().any(|capability| {
        let BgpCapability::ExtendedNextHopEncoding(all) = capability else { return false };
        let mut pairs = all.encodings().iter().map(|one| (one.address_type(), one.next_hop_afi()));
        pairs.any(|pair| pair == (AddressType::Ipv4Unicast, AddressFamily::IPv6))
    })
}

impl Session {
    /// Begins a session. `has_restarted` tells the router that the speaker has only just started.
    pub(super) fn new(
        peer: Arc<Peer>,
        identity: Identity,
        has_restarted: bool,
        now: Instant,
    ) -> Self {
        let mut outbox = Outbox::default();
        outbox.open(&peer, identity.router_id, &identity.next_hops, has_restarted);
        Self {
            peer,
            identity,
            state: State::OpenSent,
            channels: Vec::new(),
            inbox: Vec::new(),
            outbox,
            hold_time: Duration::ZERO,
            expires: Some(now + OPEN_TIME),
            next_keepalive: None,
            desired: Arc::default(),
            advertised: Arc::default(),
        }
    }

    /// Begins a session with the first peer of `config` for both families, for a test or the fuzzer.
    pub fn sample(config: &crate::config::Config, now: Instant) -> Self {
        let router_id = Ipv4Addr::new(10, 0, 0, 2);
        let next_hops = vec![
            (Family::V4, router_id.into()),
            (Family::V6, [0x2001, 0xdb8, 0, 0, 0, 0, 0, 2].into()),
        ];
        Self::new(config.peers[0].clone(), Identity { router_id, next_hops }, true, now)
    }

    /// Returns whether routes can be sent.
    pub fn is_established(&self) -> bool {
        self.state == State::Established
    }

    /// Returns the families whose routes the router takes.
    pub(super) fn families(&self) -> Vec<Family> {
        self.channels.iter().map(|channel| channel.family).collect()
    }

    pub(super) fn set_routes(&mut self, routes: Arc<Routes>) {
        self.desired = routes;
    }

    /// Takes bytes from the router. After an error, only the last output is left to send.
    pub fn receive(&mut self, bytes: &[u8], now: Instant) -> Result<(), SessionError> {
        let mut inbox = std::mem::take(&mut self.inbox);
        inbox.extend(bytes);
        let mut read = 0;
        while let Some((message, length)) =
            message::read(&inbox[read..]).map_err(|error| self.fail(error))?
        {
            read += length;
            self.handle(message, now).map_err(|error| self.fail(error))?;
        }
        inbox.drain(..read);
        self.inbox = inbox;
        Ok(())
    }

    fn handle(&mut self, message: Message, now: Instant) -> Result<(), SessionError> {
        let out_of_turn = |code| Err(SessionError::malformed("a message out of turn", code, &[]));
        match (self.state, message) {
            (_, Message::Notification(notification)) => {
                return Err(SessionError::Notified(notification));
            }
            (State::OpenSent, Message::Open(open)) => return self.accept(&open, now),
            (State::OpenSent, _) => return out_of_turn(Code::UNEXPECTED_IN_OPEN_SENT),
            (State::OpenConfirm, Message::Keepalive) => self.state = State::Established,
            (State::OpenConfirm, _) => return out_of_turn(Code::UNEXPECTED_IN_OPEN_CONFIRM),
            (_, Message::Open(_)) => return out_of_turn(Code::UNEXPECTED_IN_ESTABLISHED),
            (_, Message::RouteRefresh(family)) => {
                let asked =
                    self.channels.iter_mut().filter(|channel| Some(channel.family) == family);
                asked.for_each(|channel| channel.needs_all = true);
            }
            (_, Message::Keepalive | Message::Update) => {}
        }
        self.expires = (!self.hold_time.is_zero()).then(|| now + self.hold_time);
        Ok(())
    }

    fn accept(&mut self, open: &Open, now: Instant) -> Result<(), SessionError> {
        let own_asn = self.peer.own_asn.0.get();
        let long_asn = open.capabilities.iter().find_map(|capability| match capability {
            BgpCapability::FourOctetAs(long) => Some(long.asn4()),
            _ => None,
        });
        let found = long_asn.unwrap_or(open.short_asn.into());
        let is_internal = found == own_asn;
        match self.peer.asn {
            PeerAsn::Is(expected) if expected.0.get() != found => {
                return Err(SessionError::WrongAsn { expected, found });
            }
            PeerAsn::External if is_internal => return Err(SessionError::NotExternal(found)),
            _ if found == 0 => {
                return Err(SessionError::malformed("the ASN 0", Code::BAD_PEER_AS, &[]));
            }
            _ if is_internal && open.router_id == self.identity.router_id => {
                return Err(SessionError::SameRouterId(open.router_id));
            }
            _ => {}
        }
        for &(family, next_hop) in &self.identity.next_hops {
            let is_next_hop_taken =
                family == Family::of(next_hop) || takes_ipv6_next_hop_for_ipv4(open);
            if has_family(open, family) && is_next_hop_taken {
                let path =
                    Path { own_asn, is_internal, has_long_asns: long_asn.is_some(), next_hop };
                self.channels.push(Channel {
                    family,
                    path,
                    needs_all: true,
                    needs_end_of_rib: true,
                });
            }
        }
        if self.channels.is_empty() {
            return Err(SessionError::NoCommonFamily);
        }
        self.state = State::OpenConfirm;
        self.hold_time = Duration::from_secs(open.hold_seconds.min(self.peer.hold_seconds).into());
        self.outbox.keepalive();
        self.schedule_keepalive(now);
        Ok(())
    }

    fn schedule_keepalive(&mut self, now: Instant) {
        let third = self.hold_time / 3;
        let interval = self.peer.keepalive_interval.map_or(third, |interval| interval.min(third));
        self.next_keepalive =
            (!interval.is_zero()).then(|| now + interval.max(Duration::from_secs(1)));
    }

    /// Returns when [`Self::tick`] is next due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.expires.into_iter().chain(self.next_keepalive).min()
    }

    pub(super) fn tick(&mut self, now: Instant) -> Result<(), SessionError> {
        if self.expires.is_some_and(|expires| now >= expires) {
            return Err(self.fail(SessionError::HoldTimerExpired));
        }
        if self.next_keepalive.is_some_and(|due| now >= due) {
            // Behind other messages a keepalive would say nothing, and the queue would grow without limit.
            if self.outbox.0.is_empty() {
                self.outbox.keepalive();
            }
            self.schedule_keepalive(now);
        }
        Ok(())
    }

    fn fail(&mut self, error: SessionError) -> SessionError {
        error.answer().iter().for_each(|notification| self.outbox.notify(notification));
        self.state = State::Closed;
        error
    }

    /// Ends the session with a notification, on which the router drops the node's routes.
    pub(super) fn cease(&mut self, code: Code) {
        self.outbox.notify(&code.with(&[]));
        self.state = State::Closed;
    }

    /// Returns the bytes to send next. Changes of routes are only written when all earlier bytes have gone,
    /// so a slow router gets fewer and larger changes, and the queue never holds more than one table.
    pub fn output(&mut self) -> &[u8] {
        if self.is_established() && self.outbox.0.is_empty() {
            self.write_changes();
        }
        &self.outbox.0
    }

    /// Notes that `count` bytes of the output have been sent.
    pub fn sent(&mut self, count: usize) {
        self.outbox.0.drain(..count);
    }

    fn write_changes(&mut self) {
        let Self { channels, outbox, desired, advertised, .. } = self;
        for channel in
            channels.iter_mut().filter(|one| one.needs_all || !Arc::ptr_eq(desired, advertised))
        {
            let is_ours = |prefix: &IpNet| Family::of(prefix.addr()) == channel.family;
            let mut changed = BTreeMap::<&Attributes, Vec<IpNet>>::new();
            for (prefix, attributes) in desired.iter().filter(|(prefix, _)| is_ours(prefix)) {
                if channel.needs_all || advertised.get(prefix) != Some(attributes) {
                    changed.entry(attributes).or_default().push(*prefix);
                }
            }
            // New routes go first, so that an address whose aggregate changes is never without a route.
            for (attributes, prefixes) in changed {
                outbox.advertise(channel.family, channel.path, attributes, &prefixes);
            }
            let gone =
                advertised.keys().filter(|prefix| is_ours(prefix) && !desired.contains_key(prefix));
            outbox.withdraw(channel.family, &gone.copied().collect::<Vec<_>>());
            if channel.needs_end_of_rib {
                outbox.end_of_rib(channel.family);
            }
            channel.needs_all = false;
            channel.needs_end_of_rib = false;
        }
        *advertised = desired.clone();
    }
}
