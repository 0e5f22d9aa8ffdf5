//! Stopping in order: say so, let work finish, give up at a deadline.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

#[derive(Debug, Clone, Default)]
pub struct Drain {
    started: CancellationToken,
    work: TaskTracker,
}

/// Work that a drain waits for, until this is dropped.
#[derive(Debug)]
pub struct DrainGuard {
    _token: TaskTrackerToken,
}

impl Drain {
    pub fn guard(&self) -> DrainGuard {
        DrainGuard { _token: self.work.token() }
    }

    pub fn has_started(&self) -> bool {
        self.started.is_cancelled()
    }

    pub async fn started(&self) {
        self.started.cancelled().await;
    }

    /// A token that is cancelled when the drain starts, and that can be cancelled sooner.
    pub fn signal(&self) -> CancellationToken {
        self.started.child_token()
    }

    /// Starts the drain and waits for it. Returns how much work the deadline cut short.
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
