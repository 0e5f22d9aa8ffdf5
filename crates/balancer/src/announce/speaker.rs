//! One node's part on one link: frames and a clock in, frames out. It does no I/O.
//!
//! The holder of an address claims it at every beat. When the claims stop, each other speaker waits
//! a moment by its rank for that address, and the first to speak has it. If two hold it, the lower
//! yields. A speaker that returns takes nothing back. None of this needs the API server.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::claim::Claim;
use super::frame::{self, Frame, Mac, Protocol};
use super::neighbour::{self, Message};
use crate::MAX_ADDRESSES;

/// How often [`Speaker::tick`] is to be called.
pub(super) const TICK: Duration = Duration::from_millis(25);
const BEAT: Duration = Duration::from_millis(400);
/// A holder that has not been heard for this long is gone.
pub(super) const SILENCE: Duration = Duration::from_secs(2);
/// The lowest rank waits this much longer than the highest.
pub(super) const SKEW: Duration = Duration::from_millis(250);
/// Between the first announcements, in milliseconds. One may be lost, and some hosts ignore a change for a second.
const PAUSES: [u64; 4] = [200, 1000, 1500, 2500];
/// And from then on, for a neighbour that believed a rival whom this speaker never heard.
pub(super) const REFRESH: Duration = Duration::from_secs(30);
/// Addresses announced at one tick, so that a takeover of thousands overruns no queue.
const MAX_PER_TICK: usize = 64;
/// How long a host that uses a held address has to show that it is a speaker.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(1);
const PEER_MEMORY: Duration = Duration::from_secs(10);
const MAX_PEERS: usize = 4096;
const MAX_HEARD: usize = 4 * MAX_ADDRESSES;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    Took(IpAddr),
    /// It still holds it a moment later, so no rival took it at the same time and won.
    Kept(IpAddr),
    Left(IpAddr),
    Yielded(IpAddr, Mac),
    Answered,
    /// A host that is no speaker uses it too.
    Conflict(IpAddr, Mac),
}

#[derive(Default)]
pub(super) struct Output {
    pub(super) frames: Vec<Frame>,
    pub(super) news: Vec<News>,
}

struct Hold {
    next_announcement: Instant,
    announced: usize,
    /// A host that has spoken for it, and when.
    suspect: Option<(Mac, Instant)>,
    /// Only the first is reported, so that no host can flood the log.
    has_conflict: bool,
}

struct Candidacy {
    since: Instant,
    wait: Duration,
}

pub(super) struct Speaker {
    own: Mac,
    wanted: BTreeMap<IpAddr, Candidacy>,
    held: BTreeMap<IpAddr, Hold>,
    /// Who last claimed an address, and when that lapses.
    heard: HashMap<IpAddr, (Mac, Instant)>,
    peers: HashMap<Mac, Instant>,
    /// Before this, it has not listened long enough to know that an address is free.
    informed: Instant,
    last_tick: Instant,
    next_beat: Instant,
    pub(super) output: Output,
}

/// The same on every node, and unrelated from one address to the next.
fn rank(speaker: Mac, address: IpAddr) -> [u8; 32] {
    towline_pki::digest(format!("{speaker} {address}").as_bytes()).0
}

impl Speaker {
    pub(super) fn new(own: Mac, now: Instant) -> Self {
        Self {
            own,
            wanted: BTreeMap::new(),
            held: BTreeMap::new(),
            heard: HashMap::new(),
            peers: HashMap::new(),
            informed: now + SILENCE,
            last_tick: now,
            next_beat: now,
            output: Output::default(),
        }
    }

    pub(super) fn held(&self) -> impl Iterator<Item = IpAddr> {
        self.held.keys().copied()
    }

    /// These are all the addresses that it may hold from now on.
    pub(super) fn want(&mut self, addresses: &BTreeSet<IpAddr>, now: Instant) {
        self.wanted.retain(|address, _| addresses.contains(address));
        for &address in addresses {
            self.wanted.entry(address).or_insert_with(|| Candidacy {
                since: now,
                wait: SKEW * u32::from(!rank(self.own, address)[0]) / 255,
            });
        }
        let left: Vec<_> = self.held().filter(|address| !addresses.contains(address)).collect();
        self.held.retain(|address, _| addresses.contains(address));
        self.output.frames.extend(Claim::Release.frames(self.own, &left));
        self.output.news.extend(left.into_iter().map(News::Left));
    }

    pub(super) fn tick(&mut self, now: Instant) {
        // While this process stood still, it heard nothing because it did not listen.
        if now - std::mem::replace(&mut self.last_tick, now) > SILENCE / 2 {
            self.informed = now + SILENCE;
        }
        let is_due = |(address, candidacy): &(&IpAddr, &Candidacy)| {
            let lapses = self.heard.get(address).map_or(self.informed, |(_, lapses)| *lapses);
            now >= lapses.max(self.informed).max(candidacy.since) + candidacy.wait
        };
        let free = self.wanted.iter().filter(|(address, _)| !self.held.contains_key(address));
        let mut claimed: Vec<_> = free.filter(is_due).map(|(address, _)| *address).collect();
        for &address in &claimed {
            let hold =
                Hold { next_announcement: now, announced: 0, suspect: None, has_conflict: false };
            self.held.insert(address, hold);
            self.output.news.push(News::Took(address));
        }
        if now >= self.next_beat {
            (claimed, self.next_beat) = (self.held().collect(), now + BEAT);
            self.heard.retain(|_, (_, lapses)| now < *lapses + SILENCE);
            self.peers.retain(|_, last| now < *last + PEER_MEMORY);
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
                self.output.news.push(News::Kept(address));
            }
            let pause = PAUSES.get(hold.announced).copied().map_or(REFRESH, Duration::from_millis);
            (hold.next_announcement, hold.announced) = (now + pause, hold.announced + 1);
        }
    }

    fn report_conflicts(&mut self, now: Instant) {
        for (&address, hold) in &mut self.held {
            if let Some((host, _)) = hold.suspect.take_if(|(_, at)| now >= *at + BENEFIT_OF_DOUBT)
                && !self.peers.contains_key(&host)
                && !std::mem::replace(&mut hold.has_conflict, true)
            {
                self.output.news.push(News::Conflict(address, host));
            }
        }
    }

    pub(super) fn hear(&mut self, bytes: &[u8], now: Instant) {
        let Some((from, protocol, payload)) = frame::open(bytes) else { return };
        let message = match protocol {
            // A bridge may hand a broadcast back to its sender.
            _ if from == self.own => None,
            Protocol::Claims => return self.hear_claim(from, payload, now),
            Protocol::Arp => Message::from_arp(payload),
            Protocol::Ipv6 => Message::from_ipv6(payload),
        };
        match message {
            Some(Message::WhoHas { address, asker }) if self.held.contains_key(&address) => {
                self.output.frames.push(neighbour::answer(self.own, address, (from, asker)));
                self.output.news.push(News::Answered);
            }
            Some(Message::Has(address)) => {
                if let Some(hold) = self.held.get_mut(&address) {
                    hold.suspect.get_or_insert((from, now));
                }
            }
            _ => {}
        }
    }

    fn hear_claim(&mut self, from: Mac, payload: &[u8], now: Instant) {
        let Some((claim, addresses)) = Claim::read(payload) else { return };
        if self.peers.len() < MAX_PEERS {
            self.peers.insert(from, now);
        }
        let mut yielded = Vec::new();
        for address in addresses {
            match (claim, self.held.get_mut(&address)) {
                (Claim::Hold, Some(_)) if rank(from, address) > rank(self.own, address) => {
                    self.held.remove(&address);
                    self.heard.insert(address, (from, now + SILENCE));
                    self.output.news.push(News::Yielded(address, from));
                    yielded.push(address);
                }
                // Some neighbours have believed the other.
                (_, Some(hold)) => (hold.next_announcement, hold.announced) = (now, 0),
                (Claim::Hold, None) => {
                    if self.heard.len() < MAX_HEARD || self.wanted.contains_key(&address) {
                        self.heard.insert(address, (from, now + SILENCE));
                    }
                }
                (Claim::Release, None) => {
                    let last = self.heard.get_mut(&address).filter(|(holder, _)| *holder == from);
                    last.into_iter().for_each(|(_, lapses)| *lapses = now);
                }
            }
        }
        // The winner may never have heard this one, and must tell the neighbours again.
        self.output.frames.extend(Claim::Hold.frames(self.own, &yielded));
    }
}
