//! Speakers on a simulated link.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::claim::Claim;
use super::frame::{self, EtherType, Frame, Mac};
use super::neighbour::{self, Message};
use super::speaker::{Desired, HOLD_TIME, MAX_RANK_DELAY, REFRESH, Speaker, SpeakerEvent, TICK};

const ADDRESSES: u8 = 20;
const FAILOVER: Duration = HOLD_TIME.saturating_add(MAX_RANK_DELAY).saturating_add(TICK);

struct Lan {
    now: Instant,
    speakers: Vec<Speaker>,
    /// The speakers that neither tick nor receive frames.
    frozen: Vec<usize>,
    /// The speakers that tick, but whose frames pass in neither direction.
    unplugged: Vec<usize>,
    loss: f32,
    /// An address for which host 9 answers.
    stranger: Option<IpAddr>,
    random: fastrand::Rng,
    /// A neighbour's ARP cache.
    cache: HashMap<IpAddr, Mac>,
    events: Vec<SpeakerEvent>,
}

fn mac(index: usize) -> Mac {
    Mac([2, 0, 0, 0, 0, index.try_into().unwrap()])
}

enum Sent {
    Claim(Mac, Claim),
    Frame(Frame),
}

fn addresses(preference: u16) -> Desired {
    (1..=ADDRESSES).map(|n| ([10, 0, 0, n].into(), preference)).collect()
}

impl Lan {
    fn settled(speakers: usize, seed: u64) -> Self {
        let mut lan = Self {
            now: Instant::now(),
            speakers: Vec::new(),
            frozen: Vec::new(),
            unplugged: Vec::new(),
            loss: 0.0,
            stranger: None,
            random: fastrand::Rng::with_seed(seed),
            cache: HashMap::new(),
            events: Vec::new(),
        };
        (0..speakers).for_each(|_| lan.join());
        lan.run(Duration::from_secs(8));
        lan.events.clear();
        lan
    }

    fn join(&mut self) {
        let mut speaker = Speaker::new(mac(self.speakers.len()), self.now);
        speaker.set_desired(&addresses(0), self.now);
        self.speakers.push(speaker);
    }

    fn clear_faults(&mut self) {
        self.frozen.clear();
        self.unplugged.clear();
        self.loss = 0.0;
    }

    fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += TICK;
            let mut frames = Vec::new();
            for (index, speaker) in self.speakers.iter_mut().enumerate() {
                if !self.frozen.contains(&index) {
                    speaker.tick(self.now);
                }
                let output = std::mem::take(&mut speaker.output);
                self.events.extend(output.events);
                if !self.unplugged.contains(&index) {
                    frames.extend(
                        output.claims.into_iter().map(|claim| Sent::Claim(mac(index), claim)),
                    );
                    frames.extend(output.frames.into_iter().map(Sent::Frame));
                }
            }
            self.random.shuffle(&mut frames);
            for sent in frames {
                match sent {
                    Sent::Claim(from, claim) => {
                        self.hear(from, |speaker, now| speaker.receive_claim(from, &claim, now))
                    }
                    Sent::Frame(frame) => self.deliver(&frame),
                }
            }
        }
    }

    fn hear(&mut self, from: Mac, receive: impl Fn(&mut Speaker, Instant)) {
        for (index, speaker) in self.speakers.iter_mut().enumerate() {
            let is_deaf = self.frozen.contains(&index) || self.unplugged.contains(&index);
            if !is_deaf && mac(index) != from && self.random.f32() >= self.loss {
                receive(speaker, self.now);
            }
        }
    }

    fn deliver(&mut self, Frame(bytes): &Frame) {
        let Some((from, EtherType::Arp, packet)) = frame::parse_frame(bytes) else { return };
        let message = Message::from_arp(packet).unwrap();
        self.hear(from, |speaker, now| speaker.receive(from, message, now));
        match message {
            Message::Has(address) => _ = self.cache.insert(address, from),
            Message::WhoHas { address, .. } if self.stranger == Some(address) => {
                let asker = self.speakers.get_mut(usize::from(from.0[5])).unwrap();
                asker.receive(mac(9), Message::Has(address), self.now);
            }
            Message::WhoHas { .. } => {}
        }
    }

    /// Asserts that each address has one holder among `indices`, and that the neighbour knows that holder.
    #[track_caller]
    fn assert_shared_by(&self, indices: &[usize]) {
        let held = |&index: &usize| self.speakers[index].held().map(move |one| (one, mac(index)));
        let all: Vec<_> = indices.iter().flat_map(held).collect();
        assert_eq!(all.len(), usize::from(ADDRESSES));
        assert_eq!(HashMap::from_iter(all), self.cache);
    }
}

#[test]
fn addresses_are_spread_and_a_newcomer_moves_none() {
    let mut lan = Lan::settled(3, 0);
    assert!(lan.speakers.iter().all(|speaker| speaker.held().next().is_some()));
    lan.join();
    lan.run(Duration::from_secs(10));
    lan.assert_shared_by(&[0, 1, 2]);
    assert_eq!(lan.events, []);
}

#[test]
fn a_silent_holder_is_replaced_in_time() {
    let mut lan = Lan::settled(2, 0);
    lan.frozen.push(0);
    lan.run(FAILOVER);
    lan.assert_shared_by(&[1]);
}

#[test]
fn a_release_is_not_waited_out() {
    let mut lan = Lan::settled(2, 0);
    lan.speakers[0].set_desired(&Desired::new(), lan.now);
    lan.run(MAX_RANK_DELAY + TICK * 2);
    lan.assert_shared_by(&[1]);
}

#[test]
fn a_paused_speaker_listens_before_it_takes_an_address() {
    let mut lan = Lan::settled(1, 0);
    lan.join();
    for frozen in [vec![], vec![1], vec![]] {
        lan.frozen = frozen;
        lan.run(Duration::from_secs(5));
    }
    assert_eq!(lan.events, []);
}

#[test]
fn any_order_of_faults_ends_with_one_holder_whom_the_neighbours_know() {
    for seed in 0..30 {
        let mut lan = Lan::settled(3, seed);
        let is_lossy = seed % 3 == 0;
        for _ in 0..6 {
            let index = lan.random.usize(..3);
            lan.clear_faults();
            match lan.random.u8(..2 + u8::from(is_lossy)) {
                0 => lan.frozen.push(index),
                1 => lan.unplugged.push(index),
                _ => lan.loss = 0.6,
            }
            let time = Duration::from_millis(lan.random.u64(..4000));
            lan.run(time);
        }
        lan.clear_faults();
        lan.run(FAILOVER * 2 + if is_lossy { REFRESH } else { Duration::ZERO });
        lan.assert_shared_by(&[0, 1, 2]);
    }
}

#[test]
fn only_the_holder_answers_and_a_stranger_is_reported_once() {
    let mut lan = Lan::settled(3, 0);
    let address = [10, 0, 0, 1].into();
    lan.deliver(&neighbour::probe(mac(9), address));
    lan.deliver(&neighbour::probe(mac(9), [10, 0, 0, 99].into()));
    for _ in 0..3 {
        lan.deliver(&neighbour::announcement(mac(9), address, false));
        lan.run(HOLD_TIME);
    }
    assert_eq!(lan.events, [SpeakerEvent::Answered, SpeakerEvent::Conflict(address, mac(9))]);
}

#[test]
fn the_most_preferred_node_that_is_there_has_every_address() {
    for seed in 0..5 {
        let mut lan = Lan::settled(3, seed);
        lan.speakers[1].set_desired(&addresses(10), lan.now);
        lan.speakers[2].set_desired(&addresses(50), lan.now);
        for (frozen, holder) in [(vec![], 2), (vec![2], 1), (vec![], 2)] {
            lan.frozen = frozen;
            lan.run(FAILOVER * 2);
            lan.assert_shared_by(&[holder]);
            lan.events.clear();
            lan.run(FAILOVER);
            assert_eq!(lan.events, [], "seed {seed}");
        }
    }
}

#[test]
fn an_address_that_a_host_answers_for_is_reported_and_left_alone_until_it_stops() {
    let taken = [10, 0, 1, 1].into();
    let free = [10, 0, 1, 2].into();
    let mut lan = Lan::settled(3, 0);
    let holders = |lan: &Lan, address| {
        lan.speakers.iter().flat_map(Speaker::held).filter(|one| *one == address).count()
    };
    lan.stranger = Some(taken);
    for speaker in &mut lan.speakers {
        speaker.set_desired(&[(taken, 0), (free, 0)].into(), lan.now);
    }
    lan.run(HOLD_TIME / 3);
    assert_eq!(holders(&lan, free), 1);
    lan.run(Duration::from_secs(300));
    assert!(!lan.events.contains(&SpeakerEvent::Acquired(taken)));
    assert_eq!(
        lan.events.iter().filter(|one| **one == SpeakerEvent::GivingWay(taken, mac(9))).count(),
        3
    );
    lan.stranger = None;
    lan.run(FAILOVER);
    assert_eq!(holders(&lan, taken), 1);
}
