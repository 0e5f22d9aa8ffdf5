//! The window that fills a line and keeps its queue short, as the echoes of probes show it.
//!
//! The window first doubles until the rate stops growing. Delay is no guide then, because the TCP below is
//! starting too. From there on, each round trip corrects the window by the queue that it has met.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const FIRST_WINDOW: u64 = 256 << 10;
const MIN_WINDOW: u64 = 32 << 10;
/// On a near line the round trip is mostly the time that tasks wait for a core, which says nothing of a queue.
const MIN_NEAR_WINDOW: u64 = 4 << 20;
const NEAR: Duration = Duration::from_millis(2);
/// The queue that is aimed at is this long, or a sixth of the round trip if that is more.
const MIN_QUEUE: Duration = Duration::from_millis(10);
/// A line of this many bytes a second is about as fast as the compressor.
const FAST_RATE: f64 = 100e6;
/// How long the shortest round trip is believed. The path may change, or others may fill its queue for good.
const ROUND_TRIP_LIFETIME: Duration = Duration::from_secs(10);
const RATE_LIFETIME: Duration = Duration::from_secs(3);
/// A search ends after this many rounds without growth, and begins after as many without a queue.
const PATIENCE_ROUNDS: u8 = 3;
const GROWTH: f64 = 1.2;
/// Two stalls within this many round trips mean that the line loses packets.
const STALL_ROUNDS: u32 = 8;
/// Each lost packet stalls all later bytes for a round trip or two, so a line that loses them needs this many
/// times the window.
const LOSSY_GAIN: u64 = 4;

/// One probe that has been echoed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub(super) sent: Instant,
    pub(super) took: Duration,
    /// The bytes that were on their way when the probe was sent.
    pub(super) in_flight: u64,
}

#[derive(Debug)]
pub(super) struct Estimate {
    /// The shortest round trip ever.
    least: Duration,
    /// The shortest recent round trip, and its time.
    round_trip: (Duration, Instant),
    /// The best recent rate in bytes a second, and its time.
    rate: (f64, Instant),
    window: u64,
    /// While the window searches for the line's rate, this is the rate to beat.
    search: Option<f64>,
    /// How many rounds have spoken for beginning or ending a search.
    patience: u8,
    /// The start of the current round, its shortest round trip, and its most bytes in flight.
    round: Sample,
    /// The window is halved until this time, so that the round trip is seen without our own queue.
    draining_until: Instant,
    last: Sample,
    /// The times of the last two stalls. A queue grows by steps, and a stall makes the round trip jump.
    stalls: [Option<Instant>; 2],
}

#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "sizes are positive, and the cast saturates"
)]
fn whole(bytes: f64) -> u64 {
    bytes as u64
}

impl Estimate {
    pub(super) fn new(first: Sample) -> Self {
        Self {
            least: first.took,
            round_trip: (first.took, first.sent),
            rate: (0.0, first.sent),
            window: FIRST_WINDOW,
            search: Some(0.0),
            patience: 0,
            round: first,
            draining_until: first.sent,
            last: first,
            stalls: [None; 2],
        }
    }

    /// Returns the bytes that the line holds with no queue.
    pub(super) fn capacity(&self) -> u64 {
        whole(self.rate.0 * self.round_trip.0.as_secs_f64())
    }

    /// Returns whether compression would only cost time.
    pub(super) fn is_fast(&self) -> bool {
        self.least < NEAR || self.rate.0 >= FAST_RATE
    }

    /// Returns the bytes that may be in flight.
    pub(super) fn window(&self) -> u64 {
        let now = self.last.sent + self.last.took;
        if self.is_stale(now) || now < self.draining_until && self.last.in_flight >= MIN_WINDOW / 2
        {
            self.window / 2
        } else if self.is_lossy(now) {
            self.window.max(self.capacity().saturating_mul(LOSSY_GAIN))
        } else {
            self.window
        }
    }

    fn is_stale(&self, now: Instant) -> bool {
        now > self.round_trip.1 + ROUND_TRIP_LIFETIME
    }

    fn is_lossy(&self, now: Instant) -> bool {
        self.stalls[0].is_some_and(|stall| now < stall + self.round_trip.0 * STALL_ROUNDS)
    }

    /// A sender that has little to send learns nothing against the line.
    fn has_filled_window(&self, sample: &Sample) -> bool {
        sample.in_flight > self.window / 4 * 3
    }

    pub(super) fn add(&mut self, sample: Sample) {
        let Sample { sent, took, in_flight } = sample;
        let now = sent + took;
        self.least = self.least.min(took);
        if took
            > std::mem::replace(&mut self.last, sample).took + MIN_QUEUE.max(self.round_trip.0 / 2)
        {
            self.stalls = [self.stalls[1], Some(now)];
        }
        if self.is_stale(now) && in_flight <= self.window / 8 * 5 {
            // A longer round trip is no reason for a larger window, until the rate has been seen with it.
            self.rate.0 *= self.round_trip.0.div_duration_f64(took).min(1.0);
            // One echo may have waited for a lost packet, so the next ones can still lower it.
            (self.round_trip, self.draining_until) = ((took, now), now + took);
        } else if took < self.round_trip.0 {
            self.round_trip = (took, now);
        }
        let rate = in_flight as f64 / took.as_secs_f64();
        if rate >= self.rate.0 {
            self.rate = (rate, now);
        }

        (self.round.took, self.round.in_flight) =
            (self.round.took.min(took), self.round.in_flight.max(in_flight));
        if sent >= self.round.sent {
            let round = std::mem::replace(
                &mut self.round,
                Sample { sent: now, took: Duration::MAX, in_flight: 0 },
            );
            let has_drained =
                self.is_stale(now) || round.sent < self.draining_until + self.round_trip.0 * 2;
            if !has_drained && self.has_filled_window(&round) {
                self.end_round(round, now);
            }
        }
        let searched = self.search.map_or(0, |_| self.capacity().saturating_mul(2));
        self.window = self.window.max(searched).max(if self.least < NEAR {
            MIN_NEAR_WINDOW
        } else {
            MIN_WINDOW
        });
    }

    fn end_round(&mut self, Sample { took, in_flight, .. }: Sample, now: Instant) {
        let queue = MIN_QUEUE.max(self.round_trip.0 / 6);
        let aim = self.round_trip.0 + queue;
        // A TCP that paces, as BBR does, follows a smaller window down and keeps its short queue. So only a long
        // queue shows that the line has become slower.
        let is_outdated = now > self.rate.1 + RATE_LIFETIME.max(self.round_trip.0 * 4);
        if is_outdated && took > aim + queue * 2 {
            self.rate = (in_flight as f64 / took.as_secs_f64(), now);
        }
        let is_for_change = match self.search {
            Some(beaten) if self.rate.0 > beaten * GROWTH => {
                self.search = Some(self.rate.0);
                false
            }
            Some(_) => true,
            None => took < self.round_trip.0 + queue / 4,
        };
        self.patience = if is_for_change { self.patience + 1 } else { 0 };
        if self.patience == PATIENCE_ROUNDS {
            (self.patience, self.search) = (0, self.search.xor(Some(self.rate.0)));
            self.window = whole(self.rate.0 * aim.as_secs_f64());
        } else if self.search.is_none() && self.is_lossy(now) {
            self.window = whole(self.rate.0 * aim.as_secs_f64());
        } else if self.search.is_none() {
            // The round trips that are seen lag behind the window, so only half of the correction is made.
            let factor = aim.div_duration_f64(took).sqrt().clamp(0.75, 1.25);
            self.window = whole(self.window as f64 * factor).max(self.capacity() / 8 * 7);
        }
    }
}
