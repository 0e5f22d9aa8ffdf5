//! Graceful shutdown: signal the stop, let work finish, and give up at a deadline.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Coordinates the graceful shutdown of a server. Clones share one drain.
#[derive(Debug, Clone, Default)]
pub struct Drain {
    started: CancellationToken,
    work: TaskTracker,
}

/// A unit of work in progress. The drain waits until this guard is dropped.
#[derive(Debug)]
pub struct DrainGuard {
    _token: TaskTrackerToken,
}

impl Drain {
    /// Registers work that the drain must wait for.
    pub fn guard(&self) -> DrainGuard {
        DrainGuard { _token: self.work.token() }
    }

    /// Returns whether [`Self::run`] has been called.
    pub fn has_started(&self) -> bool {
        self.started.is_cancelled()
    }

    /// Waits until [`Self::run`] is called.
    pub async fn started(&self) {
        self.started.cancelled().await;
    }

    /// Returns a token that is cancelled when the drain starts. Its holder may also cancel it sooner.
    pub fn signal(&self) -> CancellationToken {
        self.started.child_token()
    }

    /// Starts the drain and waits for it. Returns how many guards were still held at the deadline.
    pub async fn run(&self, deadline: Duration) -> usize {
        self.started.cancel();
        self.work.close();
        let _ = tokio::time::timeout(deadline, self.work.wait()).await;
        self.work.len()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_drain_ends_with_its_last_work() {
        let drain = Drain::default();
        let guard = drain.guard();
        let watcher = drain.clone();
        let start = Instant::now();
        tokio::spawn(async move {
            watcher.started().await;
            sleep(Duration::from_secs(3)).await;
            drop(guard);
        });
        assert_eq!(drain.run(Duration::from_secs(20)).await, 0);
        assert_eq!(start.elapsed().as_secs(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_drain_keeps_its_deadline() {
        let drain = Drain::default();
        let _guard = drain.guard();
        let start = Instant::now();
        assert_eq!(drain.run(Duration::from_secs(20)).await, 1);
        assert_eq!(start.elapsed().as_secs(), 20);
    }
}
