//! Exponential backoff between retries.

use std::time::Duration;

/// The waits between retries: none before the first retry, and then doubling waits with jitter.
#[derive(Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
    random: fastrand::Rng,
}

impl Backoff {
    /// Creates a backoff whose first real wait is at most `first`, and whose waits never exceed `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0, random: fastrand::Rng::new() }
    }

    /// Counts a failure, and returns how long to wait. Jitter takes up to half off each wait.
    pub fn next_wait(&mut self) -> Duration {
        let earlier = self.failures;
        self.failures = earlier.saturating_add(1);
        let Some(doublings) = earlier.checked_sub(1) else {
            return Duration::ZERO;
        };
        let ceiling = self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.longest);
        ceiling.mul_f64(0.5 + self.random.f64() / 2.0)
    }

    /// Counts a failure, and sleeps for [`Self::next_wait`].
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_wait()).await;
    }

    /// Forgets the failures, so that the next retry is immediate.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeded(seed: u64) -> Backoff {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
        Backoff { random: fastrand::Rng::with_seed(seed), ..backoff }
    }

    #[test]
    fn the_first_retry_is_at_once_and_later_ones_double_to_the_cap() {
        for seed in 0..100 {
            let mut backoff = seeded(seed);
            assert_eq!(backoff.next_wait(), Duration::ZERO);
            for ceiling in [1.0, 2.0, 4.0].into_iter().chain([8.0; 100]) {
                let wait = backoff.next_wait().as_secs_f64();
                assert!((ceiling / 2.0..=ceiling).contains(&wait), "{wait} for {ceiling}");
            }
            backoff.reset();
            assert_eq!(backoff.next_wait(), Duration::ZERO);
        }
    }

    #[test]
    fn peers_that_failed_together_come_back_apart() {
        let second_wait = |seed| {
            let mut backoff = seeded(seed);
            backoff.next_wait() + backoff.next_wait()
        };
        assert_ne!(second_wait(1), second_wait(2));
    }
}
