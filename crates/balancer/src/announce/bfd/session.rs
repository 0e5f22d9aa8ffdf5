//! One BFD session in asynchronous mode (RFC 5880, section 6.8). It takes packets and a clock, returns
//! packets, and does no I/O.

use std::time::{Duration, Instant};

use super::packet::{Packet, State};
use crate::config::BfdProfile;

/// A session that is not up sends no faster than this.
const SLOW_INTERVAL: Duration = Duration::from_secs(1);
const DETECTION_TIME_EXPIRED: u8 = 1;
const NEIGHBOUR_SIGNALLED_DOWN: u8 = 3;
const ADMINISTRATIVELY_DOWN: u8 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Intervals {
    transmit: Duration,
    receive: Duration,
}

pub(super) struct Session {
    profile: BfdProfile,
    state: State,
    diagnostic: u8,
    discriminator: u32,
    /// The router's last packet, and when it came. It is forgotten after the detection time.
    remote: Option<(Packet, Instant)>,
    /// The intervals that the router is told.
    offered: Intervals,
    /// The intervals that the router has confirmed. While they differ from those offered, the node polls.
    confirmed: Intervals,
    owes_final: bool,
    /// Whether the state has changed since the last packet, so that the next need not wait.
    has_news: bool,
    last_sent: Instant,
    /// The part of the interval that passes before the next packet. It keeps sessions from falling in step.
    jitter: f32,
    random: fastrand::Rng,
    /// How often the session has gone from up to down, other than by an administrator's hand.
    pub(super) failures: u64,
}

impl Session {
    pub(super) fn new(profile: BfdProfile, seed: u64, now: Instant) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let slow = Intervals { transmit: SLOW_INTERVAL, receive: profile.receive_interval };
        let mut session = Self {
            profile,
            state: State::Down,
            diagnostic: 0,
            discriminator: random.u32(1..),
            remote: None,
            offered: slow,
            confirmed: slow,
            owes_final: false,
            has_news: true,
            last_sent: now,
            jitter: 1.0,
            random,
            failures: 0,
        };
        session.offer();
        session
    }

    pub(super) fn is_up(&self) -> bool {
        self.state == State::Up
    }

    pub(super) fn has_heard_router(&self) -> bool {
        self.remote.is_some()
    }

    pub(super) fn set_profile(&mut self, profile: BfdProfile) {
        self.profile = profile;
        self.offer();
    }

    /// Offers the intervals that the profile and the state call for. Only one poll runs at a time.
    fn offer(&mut self) {
        let BfdProfile { transmit_interval: transmit, receive_interval: receive, .. } =
            self.profile;
        if !self.is_up() {
            self.offered = Intervals { transmit: transmit.max(SLOW_INTERVAL), receive };
            self.confirmed = self.offered;
        } else if self.offered == self.confirmed {
            self.offered = Intervals { transmit, receive };
        }
    }

    fn enter(&mut self, state: State, diagnostic: u8) {
        self.state = state;
        self.diagnostic = diagnostic;
        self.has_news = true;
        self.offer();
    }

    /// Tells the router that the session ends on purpose, so that it takes nothing for dead.
    pub(super) fn shut_down(&mut self) -> Packet {
        self.enter(State::AdminDown, ADMINISTRATIVELY_DOWN);
        self.packet(false)
    }

    pub(super) fn receive(&mut self, packet: Packet, now: Instant) {
        if ![0, self.discriminator].contains(&packet.your_discriminator) {
            return;
        }
        self.remote = Some((packet, now));
        self.owes_final |= packet.is_poll;
        if packet.is_final {
            self.confirmed = self.offered;
            self.offer();
        }
        match (self.state, packet.state) {
            (State::Init | State::Up, State::AdminDown) => {
                self.enter(State::Down, NEIGHBOUR_SIGNALLED_DOWN)
            }
            (State::Down, State::Down) => self.enter(State::Init, self.diagnostic),
            (State::Down, State::Init) | (State::Init, State::Init | State::Up) => {
                self.enter(State::Up, 0)
            }
            (State::Up, State::Down) => {
                self.failures += 1;
                self.enter(State::Down, NEIGHBOUR_SIGNALLED_DOWN);
            }
            _ => {}
        }
    }

    /// Returns when the router counts as dead. During a poll, the more patient interval holds.
    fn expiry(&self) -> Option<Instant> {
        let (packet, heard) = self.remote?;
        let interval =
            self.offered.receive.max(self.confirmed.receive).max(packet.desired_transmit);
        Some(heard + interval * packet.detect_multiplier.into())
    }

    /// Returns when the next periodic packet is due. During a poll, the faster interval holds.
    fn next_transmission(&self) -> Option<Instant> {
        let own = self.offered.transmit.min(self.confirmed.transmit);
        let interval = match self.remote {
            None if self.profile.is_passive => return None,
            _ if self.has_news => return Some(self.last_sent),
            None => own,
            Some((packet, _)) if packet.required_receive.is_zero() => return None,
            Some((packet, _))
                if packet.is_demand && self.is_up() && self.offered == self.confirmed =>
            {
                return None;
            }
            Some((packet, _)) => own.max(packet.required_receive),
        };
        Some(self.last_sent + interval.mul_f32(self.jitter))
    }

    /// Returns when [`Self::poll`] is next due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.expiry().into_iter().chain(self.next_transmission()).min()
    }

    /// Runs the timers, and returns a packet if one is due. Call it until it returns `None`.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Packet> {
        if self.expiry().is_some_and(|expiry| now >= expiry) {
            self.remote = None;
            self.failures += u64::from(self.is_up());
            if self.state != State::Down {
                self.enter(State::Down, DETECTION_TIME_EXPIRED);
            }
        }
        if std::mem::take(&mut self.owes_final) {
            return Some(self.packet(true));
        }
        self.next_transmission().filter(|due| now >= *due)?;
        self.has_news = false;
        self.last_sent = now;
        self.jitter = 0.75 + 0.15 * self.random.f32();
        Some(self.packet(false))
    }

    fn packet(&self, is_final: bool) -> Packet {
        Packet {
            diagnostic: self.diagnostic,
            state: self.state,
            is_poll: !is_final && self.offered != self.confirmed,
            is_final,
            is_demand: false,
            detect_multiplier: self.profile.detect_multiplier,
            my_discriminator: self.discriminator,
            your_discriminator: self.remote.map_or(0, |(packet, _)| packet.my_discriminator),
            desired_transmit: self.offered.transmit,
            required_receive: self.offered.receive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Link {
        now: Instant,
        ends: [Session; 2],
    }

    fn profile(millis: u64) -> BfdProfile {
        let interval = Duration::from_millis(millis);
        BfdProfile {
            receive_interval: interval,
            transmit_interval: interval,
            ..BfdProfile::default()
        }
    }

    impl Link {
        fn up(first: BfdProfile) -> Self {
            let now = Instant::now();
            let mut link = Self {
                now,
                ends: [Session::new(first, 1, now), Session::new(profile(50), 2, now)],
            };
            link.run(3000, true);
            assert_eq!(link.summary(), [(true, 0); 2]);
            link
        }

        fn run(&mut self, millis: u32, is_intact: bool) {
            for _ in 0..millis {
                self.now += Duration::from_millis(1);
                for from in 0..2 {
                    if let Some(packet) = self.ends[from].poll(self.now).filter(|_| is_intact) {
                        self.ends[1 - from]
                            .receive(Packet::read(&packet.to_bytes()).unwrap(), self.now);
                    }
                }
            }
        }

        fn summary(&self) -> [(bool, u64); 2] {
            self.ends.each_ref().map(|end| (end.is_up(), end.failures))
        }
    }

    #[test]
    fn a_cut_is_found_after_three_of_the_slower_intervals_and_the_session_recovers() {
        for is_passive in [false, true] {
            let mut link = Link::up(BfdProfile { is_passive, ..profile(300) });
            link.run(600, false);
            assert_eq!(link.summary(), [(true, 0); 2]);
            link.run(301, false);
            assert_eq!(link.summary(), [(false, 1); 2]);
            link.run(3000, true);
            assert_eq!(link.summary(), [(true, 1); 2]);
        }
    }

    #[test]
    fn no_change_of_the_intervals_takes_the_session_down() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut link = Link::up(profile(50));
        for _ in 0..100 {
            link.ends[random.usize(..2)]
                .set_profile(profile([10, 50, 300, 2000][random.usize(..4)]));
            link.run(random.u32(..1500), true);
            assert_eq!(link.summary(), [(true, 0); 2]);
        }
    }

    #[test]
    fn a_shutdown_is_no_failure() {
        let mut link = Link::up(profile(50));
        let last = link.ends[0].shut_down();
        link.ends[1].receive(last, link.now);
        link.run(5000, false);
        assert_eq!(link.summary(), [(false, 0); 2]);
    }
}
