//! Statistics of a cluster's links: round trip, resumes and traffic. The replica that holds a link collects
//! them.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::link::Link;

pub(crate) const SAMPLE_SECONDS: u32 = 5;
pub(crate) const SAMPLES: usize = 60;
const PING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LinkStats {
    pub(crate) round_trip: Option<Duration>,
    pub(crate) resumes: u64,
    /// The bytes in both directions, for each time slot. Slots follow the wall clock, so that replicas'
    /// samples line up.
    traffic: VecDeque<(i64, u64)>,
}

fn slot(time: Timestamp) -> i64 {
    time.as_second() / i64::from(SAMPLE_SECONDS)
}

impl LinkStats {
    fn add(&mut self, time: Timestamp, bytes: u64) {
        match self.traffic.back_mut() {
            Some((last, sum)) if *last == slot(time) => *sum += bytes,
            _ => {
                if self.traffic.len() == SAMPLES {
                    self.traffic.pop_front();
                }
                self.traffic.push_back((slot(time), bytes));
            }
        }
    }

    /// Returns the bytes per second in each slot, the earliest first. The slot of `now` is incomplete, and is
    /// left out.
    pub(crate) fn rates(&self, now: Timestamp) -> [u64; SAMPLES] {
        let mut rates = [0; SAMPLES];
        for (at, bytes) in &self.traffic {
            if let Ok(age @ 1..=SAMPLES) = usize::try_from(slot(now) - at) {
                rates[SAMPLES - age] += bytes / u64::from(SAMPLE_SECONDS);
            }
        }
        rates
    }
}

/// Measures the round trip and the traffic for as long as the link lasts.
pub(crate) async fn collect_stats(stats: &Mutex<LinkStats>, link: &Link) -> Infallible {
    let ping = async {
        loop {
            let began = Instant::now();
            let resumes = stats.lock().resumes;
            let is_answered = link.connection.opener.ping().await;
            {
                let mut stats = stats.lock();
                // A ping that waited out a cut does not measure the network.
                if is_answered && stats.resumes == resumes {
                    stats.round_trip = Some(began.elapsed());
                }
            }
            tokio::time::sleep(PING_INTERVAL).await;
        }
    };
    let sample = async {
        let interval = Duration::from_secs(SAMPLE_SECONDS.into());
        let mut counted = 0;
        // Samples are taken in the middle of each slot, so that no slot is missed or sampled twice.
        let millis = i64::from(SAMPLE_SECONDS) * 1000;
        let until_middle = (millis * 3 / 2 - Timestamp::now().as_millisecond() % millis) % millis;
        let first = Instant::now() + Duration::from_millis(until_middle.unsigned_abs());
        let mut clock = tokio::time::interval_at(first, interval);
        loop {
            clock.tick().await;
            let carried = link.resumer.bytes_transferred();
            stats.lock().add(Timestamp::now(), carried.saturating_sub(counted));
            counted = carried;
        }
    };
    tokio::select! {
        never = ping => never,
        never = sample => never,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_leave_gaps_empty_and_forget_what_is_old() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let mut stats = LinkStats::default();
        for (seconds, bytes) in [(0, 999), (701, 50), (990, 100), (994, 100), (1000, 999)] {
            stats.add(at(seconds), bytes);
        }
        let rates = stats.rates(at(1004));
        assert_eq!((rates[0], rates[58], rates.iter().sum::<u64>()), (10, 40, 50));
    }
}
