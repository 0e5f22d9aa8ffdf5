//! The protocol of one node on one link. It takes frames and a clock, returns frames, and does no I/O.
//!
//! The holder of an address claims it at every heartbeat. When the claims stop, each other speaker waits for
//! a time that depends on its rank for that address, and the first to claim the address has it. If two
//! speakers hold an address, the less preferred one yields, or else the lower-ranked one. A speaker that
//! returns takes nothing back, unless its node is preferred. None of this needs the API server.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use super::claim::{Claim, ClaimKind};
use super::frame::{Frame, Mac};
use super::neighbour::{self, Message};
use super::probing::Probes;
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
    /// Such a host had the address first, and the speaker waits for it to stop.
    GivingWay(IpAddr, Mac),
}

#[derive(Default)]
pub(super) struct Output {
    /// The claims, which are to be sent before the frames.
    pub(super) claims: Vec<Claim>,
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
    preference: u16,
}

/// The last claim of another speaker for one address.
#[derive(Clone, Copy)]
struct PeerClaim {
    holder: Mac,
    preference: u16,
    lapses: Instant,
}

/// The addresses that a speaker may hold, each with its node's preference.
pub(super) type Desired = BTreeMap<IpAddr, u16>;

pub(super) struct Speaker {
    own: Mac,
    desired: BTreeMap<IpAddr, Candidacy>,
    held: BTreeMap<IpAddr, Hold>,
    peer_claims: HashMap<IpAddr, PeerClaim>,
    probes: Probes,
    pub(super) link_local: Option<Ipv6Addr>,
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
            probes: Probes::default(),
            link_local: None,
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
    pub(super) fn set_desired(&mut self, addresses: &Desired, now: Instant) {
        for (address, _) in
            self.desired.extract_if(.., |address, _| !addresses.contains_key(address))
        {
            self.probes.end(address);
        }
        for (&address, &preference) in addresses {
            let candidacy = self.desired.entry(address).or_insert_with(|| {
                let wait = MAX_RANK_DELAY * u32::from(!rank(self.own, address)[0]) / 255;
                if !self.peer_claims.contains_key(&address) {
                    self.probes.begin(address, now + wait);
                }
                Candidacy { since: now, wait, preference }
            });
            candidacy.preference = preference;
        }
        let left: Vec<_> = self.held().filter(|address| !addresses.contains_key(address)).collect();
        self.held.retain(|address, _| addresses.contains_key(address));
        self.output.claims.extend(Claim::split(ClaimKind::Release, 0, &left));
        self.output.events.extend(left.into_iter().map(SpeakerEvent::Released));
    }

    fn preference(&self, address: IpAddr) -> u16 {
        self.desired.get(&address).map_or(0, |candidacy| candidacy.preference)
    }

    fn claim(&mut self, addresses: Vec<IpAddr>) {
        let mut by_preference = BTreeMap::<u16, Vec<IpAddr>>::new();
        for address in addresses {
            by_preference.entry(self.preference(address)).or_default().push(address);
        }
        for (preference, addresses) in by_preference {
            self.output.claims.extend(Claim::split(ClaimKind::Hold, preference, &addresses));
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        // A late tick means that this process was paused. The silence during that pause proves nothing.
        if now - std::mem::replace(&mut self.last_tick, now) > HOLD_TIME / 2 {
            self.listening_until = now + HOLD_TIME;
        }
        // The other speakers have been heard after one heartbeat, and their addresses need no question.
        if now + HOLD_TIME >= self.listening_until + HEARTBEAT_INTERVAL {
            let asked = self.probes.questions(now, MAX_PER_TICK).into_iter();
            self.output.frames.extend(
                asked.map(|address| neighbour::question(self.own, self.link_local, address)),
            );
        }
        let is_due = |(address, candidacy): &(&IpAddr, &Candidacy)| {
            let binding = self
                .peer_claims
                .get(address)
                .filter(|claim| claim.preference >= candidacy.preference);
            let lapses = binding.map_or(self.listening_until, |claim| claim.lapses);
            now >= lapses.max(self.listening_until).max(candidacy.since) + candidacy.wait
                && !self.probes.is_open(**address)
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
            self.peer_claims.retain(|_, claim| now < claim.lapses + HOLD_TIME);
            self.peers.retain(|_, last| now < *last + PEER_TTL);
            self.report_conflicts(now);
        }
        self.claim(claimed);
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

    /// Takes an ARP or NDP message from another host.
    pub(super) fn receive(&mut self, from: Mac, message: Message, now: Instant) {
        match message {
            Message::WhoHas { address, asker } if self.held.contains_key(&address) => {
                self.output.frames.push(neighbour::answer(self.own, address, from, asker));
                self.output.events.push(SpeakerEvent::Answered);
            }
            Message::WhoHas { address, .. } => self.probes.note_question(address),
            Message::Has(address) => {
                if self.probes.note_answer(address, now) {
                    self.output.events.push(SpeakerEvent::GivingWay(address, from));
                }
                if let Some(hold) = self.held.get_mut(&address) {
                    hold.suspect.get_or_insert((from, now));
                }
            }
        }
    }

    /// Takes a claim from another speaker, whose seal has been checked.
    pub(super) fn receive_claim(&mut self, from: Mac, claim: &Claim, now: Instant) {
        if self.peers.len() < MAX_PEERS {
            self.peers.insert(from, now);
        }
        let theirs =
            PeerClaim { holder: from, preference: claim.preference, lapses: now + HOLD_TIME };
        let mut yielded = Vec::new();
        for &address in &claim.addresses {
            self.probes.end(address);
            let preference = self.preference(address);
            let is_outranked =
                || (claim.preference, rank(from, address)) > (preference, rank(self.own, address));
            match (claim.kind, self.held.get_mut(&address)) {
                (ClaimKind::Hold, Some(_)) if is_outranked() => {
                    self.held.remove(&address);
                    self.peer_claims.insert(address, theirs);
                    self.output.events.push(SpeakerEvent::Yielded(address, from));
                    yielded.push(address);
                }
                // Some neighbours may have believed the other speaker, so the announcements start again.
                (_, Some(hold)) => {
                    hold.next_announcement = now;
                    hold.announced = 0;
                }
                (ClaimKind::Hold, None) => {
                    // The last claim of a speaker that yields must not hide the claim of the one that won.
                    let is_hidden = |last: &PeerClaim| {
                        last.holder != from
                            && last.preference > claim.preference
                            && now < last.lapses
                    };
                    let has_room = self.peer_claims.len() < MAX_PEER_CLAIMS
                        || self.desired.contains_key(&address);
                    if has_room && !self.peer_claims.get(&address).is_some_and(is_hidden) {
                        self.peer_claims.insert(address, theirs);
                    }
                }
                (ClaimKind::Release, None) => {
                    let last =
                        self.peer_claims.get_mut(&address).filter(|last| last.holder == from);
                    last.into_iter().for_each(|last| last.lapses = now);
                }
            }
        }
        // The winner may never have heard this speaker. A last claim makes the winner announce again.
        self.claim(yielded);
    }
}
