//! Measuring the line under a pipe, with no I/O and no clock.
//!
//! Probes travel among the data, and the peer echoes each at once. So they meet every queue on the way, in kernels,
//! routers and proxies.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::control::PipeControl;
use super::estimate::{Estimate, FIRST_WINDOW, Sample};

const PROBES_PER_WINDOW: u64 = 16;
/// A peer of the first release never echoes.
const MAX_UNANSWERED: usize = 128;
/// How many probes follow each other on a new socket, whose first echoes wait for a handshake.
const FIRST_PROBES: u8 = 8;
/// An idle line is probed at every this many heartbeats.
const IDLE_TICKS: u8 = 15;

#[derive(Debug)]
struct Probe {
    offset: u64,
    sent: Instant,
    /// The bytes that were on their way when the probe was sent.
    in_flight: u64,
}

/// One end's probes of its line, and its echoes of the peer's.
#[derive(Debug)]
pub(super) struct Line {
    probes: VecDeque<Probe>,
    /// The offset of the last probe, and that of the last echo.
    probed: u64,
    echoed: u64,
    /// How many more probes are sent although no data needs them.
    extra_probes: u8,
    idle_ticks: u8,
    estimate: Option<Estimate>,
    window: u64,
    echo_due: Option<u64>,
}

impl Line {
    /// Starts on a new socket, whose first byte has this offset.
    pub(super) fn new(offset: u64) -> Self {
        Self {
            probes: VecDeque::new(),
            probed: offset,
            echoed: offset,
            extra_probes: FIRST_PROBES,
            idle_ticks: 0,
            estimate: None,
            window: FIRST_WINDOW,
            echo_due: None,
        }
    }

    /// Returns the offset up to which bulk data may be written, or `None` before the first echo.
    pub(super) fn limit(&self) -> Option<u64> {
        self.estimate.as_ref().map(|_| self.echoed.saturating_add(self.window))
    }

    /// Returns the bytes between two probes.
    pub(super) fn step(&self) -> u64 {
        (self.window / PROBES_PER_WINDOW).max(4096)
    }

    /// Returns the bytes that the line holds with no queue.
    pub(super) fn capacity(&self) -> u64 {
        self.estimate.as_ref().map_or(0, Estimate::capacity)
    }

    /// Returns whether compression would only cost time.
    pub(super) fn is_fast(&self) -> bool {
        self.estimate.as_ref().is_some_and(Estimate::is_fast)
    }

    pub(super) fn tick(&mut self) {
        self.idle_ticks = (self.idle_ticks + 1) % IDLE_TICKS;
        // The first tick gives a second look, once the handshake's work is over.
        self.extra_probes = self.extra_probes.max(u8::from(self.idle_ticks == 1));
    }

    /// Returns whether a message is due, now that the data up to `sent` has been sent.
    pub(super) fn has_outgoing(&self, sent: u64) -> bool {
        self.echo_due.is_some()
            || self.extra_probes > 0 && self.probes.is_empty()
            || sent >= self.probed + self.step() && self.probes.len() < MAX_UNANSWERED
    }

    /// Returns the message that [`Self::has_outgoing`] has announced.
    pub(super) fn next_outgoing(&mut self, sent: u64, now: Instant) -> PipeControl {
        if let Some(offset) = self.echo_due.take() {
            return PipeControl::Echo(offset);
        }
        self.probed = sent;
        self.extra_probes = self.extra_probes.saturating_sub(1);
        self.probes.push_back(Probe { offset: sent, sent: now, in_flight: sent - self.echoed });
        PipeControl::Probe { offset: sent, capacity: self.capacity() }
    }

    /// Notes the peer's probe. If several wait, only the last is echoed.
    pub(super) fn probed(&mut self, offset: u64) {
        self.echo_due = Some(offset);
    }

    /// Learns from an echo. One for no probe is ignored.
    pub(super) fn echoed(&mut self, offset: u64, now: Instant) {
        let Some(index) = self.probes.iter().position(|probe| probe.offset == offset) else {
            return;
        };
        let Some(probe) = self.probes.drain(..=index).next_back() else { return };
        self.echoed = offset;
        let sample = Sample {
            sent: probe.sent,
            took: (now - probe.sent).max(Duration::from_micros(1)),
            in_flight: probe.in_flight,
        };
        let estimate = self.estimate.get_or_insert_with(|| Estimate::new(sample));
        estimate.add(sample);
        self.window = estimate.window();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends as much as the window allows into a line with a boundless queue. `line_at` gives its bytes a
    /// millisecond and its round trip. Returns the share of the line that was used, and the median queue in
    /// milliseconds, over the last 20 of 60 seconds.
    fn simulate(loss: f64, line_at: impl Fn(u64) -> (u64, u64)) -> (f64, u64) {
        let start = Instant::now();
        let mut line = Line::new(0);
        let (mut sent, mut passed, mut counted) = (0, 0, 0);
        let (mut queued, mut returning) = (VecDeque::new(), VecDeque::new());
        let (mut queues, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
        let mut stalled_until = 0;
        for time in 0..60_000 {
            let now = start + Duration::from_millis(time);
            let (rate, round_trip) = line_at(time);
            while let Some((_, offset)) = returning.pop_front_if(|(due, _)| *due <= time) {
                line.echoed(offset, now);
            }
            loop {
                if line.has_outgoing(sent) {
                    line.next_outgoing(sent, now);
                    queued.push_back(sent);
                }
                if sent >= line.limit().unwrap_or(0) {
                    break;
                }
                sent += line.step();
            }
            let packets = rate.min(sent - passed) as f64 / 1500.0;
            if random.f64() < loss * packets {
                stalled_until = time + 2 * round_trip;
            }
            passed = sent.min(passed + rate);
            while let Some(offset) = queued.pop_front_if(|offset| *offset <= passed) {
                returning.push_back((stalled_until.max(time + round_trip), offset));
            }
            match time {
                ..40_000 => counted = passed,
                _ => queues.push((sent - passed) / rate),
            }
        }
        queues.sort_unstable();
        ((passed - counted) as f64 / (20_000 * line_at(60_000).0) as f64, queues[queues.len() / 2])
    }

    #[test]
    fn the_window_fills_the_line_with_a_short_queue_also_after_the_line_changes() {
        let lines = [(1250, 100), (12_500, 20), (60_000, 200), (250, 600)];
        for (before, after) in
            lines.into_iter().flat_map(|before| lines.map(|after| (before, after)))
        {
            // Our own queue hides a shorter path, and each drain only halves it. A far smaller line needs longer.
            if before.0 * before.1 > after.0 * 900 {
                continue;
            }
            let (used, queue) = simulate(0.0, |time| if time < 5000 { before } else { after });
            assert!(
                used > 0.85 && queue <= 30.max(after.1 * 4 / 10),
                "{before:?} {after:?}: {used} {queue}"
            );
        }
    }

    #[test]
    fn lost_packets_do_not_starve_the_line() {
        for line in [(1250, 100), (12_500, 20), (10_000, 200)] {
            for loss in [0.001, 0.01] {
                let (used, _) = simulate(loss, |_| line);
                assert!(used > 0.7, "{line:?} {loss}: {used}");
            }
        }
    }

    #[test]
    fn a_peer_that_never_echoes_is_not_limited_and_is_soon_not_probed() {
        let mut line = Line::new(0);
        for sent in (0..1000).map(|count| count << 20) {
            if line.has_outgoing(sent) {
                line.next_outgoing(sent, Instant::now());
            }
        }
        line.echoed(7, Instant::now());
        assert_eq!((line.limit(), line.probes.len()), (None, MAX_UNANSWERED));
    }
}
