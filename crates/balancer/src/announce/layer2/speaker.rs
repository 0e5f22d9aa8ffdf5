//! The protocol of one node on one link. It takes frames and a clock, returns frames, and does no I/O.
//!
//! The holder of an address claims it at every heartbeat. When the claims stop, each other speaker waits for
//! a time that depends on its rank for that address, and the first to claim the address has it. If two
//! speakers hold an address, the lower-ranked one yields. A speaker that returns takes nothing back. None of
//! this needs the API server.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::claim::Claim;
use super::frame::{self, EtherType, Frame, Mac};
use super::neighbour::{self, Message};
use crate::pool::MAX_ADDRESSES;

/// How often [`Speaker::tick`] is to be called.
pub(super) const TICK: Duration = Duration::from_millis(25);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(400);
/// A holder that has not been heard for this long is gone.
pub(super) const HOLD_TIME: Duration = Duration::from_secs(2);
/// The lowest rank waits this much longer than the highest.
pub(super) const MAX_RANK_DELAY: Duration = Duration::from_millis(250);
/// The intervals between the first announcements, in milliseconds. An announcement may be lost, and some
/// hosts ignore a change for a second.
const ANNOUNCEMENT_INTERVALS: [u64; 4] = [200, 1000, 1500, 2500];
/// The interval between later announcements. They correct a neighbour that believed a rival which this
/// speaker never heard.
pub(super) const REFRESH: Duration = Duration::from_secs(30);
/// The most addresses that are announced at one tick, so that a takeover of thousands overruns no queue.
const MAX_PER_TICK: usize = 64;
/// How long a host that uses a held address has to show that it is a speaker.
const CONFLICT_GRACE: Duration = Duration::from_secs(1);
const PEER_TTL: Duration = Duration::from_secs(10);
const MAX_PEERS: usize = 4096;
const MAX_PEER_CLAIMS: usize = 4 * MAX_ADDRESSES;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SpeakerEvent {
    Acquired(IpAddr),
    /// The speaker still holds the address a moment later, so no rival took it at the same time and won.
    Confirmed(IpAddr),
    Released(IpAddr),
    Yielded(IpAddr, Mac),
    Answered,
    /// A host that is not a speaker also uses the address.
    Conflict(IpAddr, Mac),
}

#[derive(Default)]
pub(super) struct Output {
    pub(super) frames: Vec<Frame>,
    pub(super) events: Vec<SpeakerEvent>,
}

struct Hold {
    next_announcement: Instant,
    announced: usize,
    /// Another host that has advertised the address, and when it did.
    suspect: Option<(Mac, Instant)>,
    /// Whether a conflict has been reported. Only the first is reported, so that no host can flood the log.
    has_conflict: bool,
}

struct Candidacy {
    since: Instant,
    wait: Duration,
}

pub(super) struct Speaker {
    own: Mac,
    desired: BTreeMap<IpAddr, Candidacy>,
    held: BTreeMap<IpAddr, Hold>,
    /// The peer that last claimed each address, and when that claim lapses.
    peer_claims: HashMap<IpAddr, (Mac, Instant)>,
    peers: HashMap<Mac, Instant>,
    /// Before this time, the speaker has not listened long enough to know that an address is free.
    listening_until: Instant,
    last_tick: Instant,
    next_heartbeat: Instant,
    pub(super) output: Output,
}

/// Returns a speaker's rank for an address. It is the same on every node, and unrelated from one address to
/// the next.
fn rank(speaker: Mac, address: IpAddr) -> [u8; 32] {
    towline_pki::digest(format!("{speaker} {address}").as_bytes()).0
}

impl Speaker {
    pub(super) fn new(own: Mac, now: Instant) -> Self {
        Self {
            own,
            desired: BTreeMap::new(),
            held: BTreeMap::new(),
            peer_claims: HashMap::new(),
            peers: HashMap::new(),
            listening_until: now + HOLD_TIME,
            last_tick: now,
            next_heartbeat: now,
            output: Output::default(),
        }
    }

    pub(super) fn held(&self) -> impl Iterator<Item = IpAddr> {
        self.held.keys().copied()
    }

    /// Sets the addresses that the speaker may hold, and releases any others that it holds.
    pub(super) fn set_desired(&mut self, addresses: &BTreeSet<IpAddr>, now: Instant) {
        self.desired.retain(|address, _| addresses.contains(address));
        for &address in addresses {
            self.desired.entry(address).or_insert_with(|| Candidacy {
                since: now,
                wait: MAX_RANK_DELAY * u32::from(!rank(self.own, address)[0]) / 255,
            });
        }
        let left: Vec<_> = self.held().filter(|address| !addresses.contains(address)).collect();
        self.held.retain(|address, _| addresses.contains(address));
        self.output.frames.extend(Claim::Release.frames(self.own, &left));
        self.output.events.extend(left.into_iter().map(SpeakerEvent::Released));
    }

    pub(super) fn tick(&mut self, now: Instant) {
        // A late tick means that this process was paused. The silence during that pause proves nothing.
        if now - std::mem::replace(&mut self.last_tick, now) > HOLD_TIME / 2 {
            self.listening_until = now + HOLD_TIME;
        }
        let is_due = |(address, candidacy): &(&IpAddr, &Candidacy)| {
            let lapses =
                self.peer_claims.get(address).map_or(self.listening_until, |(_, lapses)| *lapses);
            now >= lapses.max(self.listening_until).max(candidacy.since) + candidacy.wait
        };
        let free = self.desired.iter().filter(|(address, _)| !self.held.contains_key(address));
        let mut claimed: Vec<_> = free.filter(is_due).map(|(address, _)| *address).collect();
        for &address in &claimed {
            let hold =
                Hold { next_announcement: now, announced: 0, suspect: None, has_conflict: false };
            self.held.insert(address, hold);
            self.output.events.push(SpeakerEvent::Acquired(address));
        }
        if now >= self.next_heartbeat {
            claimed = self.held().collect();
            self.next_heartbeat = now + HEARTBEAT_INTERVAL;
            self.peer_claims.retain(|_, (_, lapses)| now < *lapses + HOLD_TIME);
            self.peers.retain(|_, last| now < *last + PEER_TTL);
            self.report_conflicts(now);
        }
        self.output.frames.extend(Claim::Hold.frames(self.own, &claimed));
        self.announce(now);
    }

    fn announce(&mut self, now: Instant) {
        let is_due = |(_, hold): &(&IpAddr, &mut Hold)| now >= hold.next_announcement;
        let mut due: Vec<_> = self.held.iter_mut().filter(is_due).collect();
        due.sort_by_key(|(_, hold)| hold.announced);
        for (&address, hold) in due.into_iter().take(MAX_PER_TICK) {
            let frames = &mut self.output.frames;
            frames.push(neighbour::announcement(self.own, address, hold.announced % 2 == 1));
            if hold.announced == 1 {
                frames.push(neighbour::probe(self.own, address));
                self.output.events.push(SpeakerEvent::Confirmed(address));
            }
            let pause = ANNOUNCEMENT_INTERVALS
                .get(hold.announced)
                .copied()
                .map_or(REFRESH, Duration::from_millis);
            hold.next_announcement = now + pause;
            hold.announced += 1;
        }
    }

    fn report_conflicts(&mut self, now: Instant) {
        for (&address, hold) in &mut self.held {
            if let Some((host, _)) = hold.suspect.take_if(|(_, at)| now >= *at + CONFLICT_GRACE)
                && !self.peers.contains_key(&host)
                && !std::mem::replace(&mut hold.has_conflict, true)
            {
                self.output.events.push(SpeakerEvent::Conflict(address, host));
            }
        }
    }

    pub(super) fn receive(&mut self, bytes: &[u8], now: Instant) {
        let Some((from, protocol, payload)) = frame::parse_frame(bytes) else { return };
        let message = match protocol {
            // A bridge may hand a broadcast back to its sender.
            _ if from == self.own => None,
            EtherType::Claims => return self.receive_claim(from, payload, now),
            EtherType::Arp => Message::from_arp(payload),
            EtherType::Ipv6 => Message::from_ipv6(payload),
        };
        match message {
            Some(Message::WhoHas { address, asker }) if self.held.contains_key(&address) => {
                self.output.frames.push(neighbour::answer(self.own, address, from, asker));
                self.output.events.push(SpeakerEvent::Answered);
            }
            Some(Message::Has(address)) => {
                if let Some(hold) = self.held.get_mut(&address) {
                    hold.suspect.get_or_insert((from, now));
                }
            }
            _ => {}
        }
    }

    fn receive_claim(&mut self, from: Mac, payload: &[u8], now: Instant) {
        let Some((claim, addresses)) = Claim::read(payload) else { return };
        if self.peers.len() < MAX_PEERS {
            self.peers.insert(from, now);
        }
        let mut yielded = Vec::new();
        for address in addresses {
            match (claim, self.held.get_mut(&address)) {
                (Claim::Hold, Some(_)) if rank(from, address) > rank(self.own, address) => {
                    self.held.remove(&address);
                    self.peer_claims.insert(address, (from, now + HOLD_TIME));
                    self.output.events.push(SpeakerEvent::Yielded(address, from));
                    yielded.push(address);
                }
                // Some neighbours may have believed the other speaker, so the announcements start again.
                (_, Some(hold)) => {
                    hold.next_announcement = now;
                    hold.announced = 0;
                }
                (Claim::Hold, None) => {
                    if self.peer_claims.len() < MAX_PEER_CLAIMS
                        || self.desired.contains_key(&address)
                    {
                        self.peer_claims.insert(address, (from, now + HOLD_TIME));
                    }
                }
                (Claim::Release, None) => {
                    let last =
                        self.peer_claims.get_mut(&address).filter(|(holder, _)| *holder == from);
                    last.into_iter().for_each(|(_, lapses)| *lapses = now);
                }
            }
        }
        // The winner may never have heard this speaker. A last claim makes the winner announce again.
        self.output.frames.extend(Claim::Hold.frames(self.own, &yielded));
    }
}
