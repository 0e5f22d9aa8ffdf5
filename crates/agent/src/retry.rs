//! Retries that log their cause. Each new cause is logged at once, and a lasting cause once a minute.

use std::time::{Duration, Instant};

use towline_kube::RetryPolicy;
use towline_runtime::Backoff;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct RetryLog {
    last: Option<(String, Instant)>,
}

impl RetryLog {
    pub(crate) fn record(&mut self, cause: String) {
        let is_repeat = self
            .last
            .as_ref()
            .is_some_and(|(last, at)| *last == cause && at.elapsed() < LOG_INTERVAL);
        if !is_repeat {
            tracing::warn!("{cause}; trying again");
            self.last = Some((cause, Instant::now()));
        }
    }
}

/// Repeats a request to the cluster for as long as its error is transient.
pub(crate) async fn retry_transient<T>(
    request: impl AsyncFn() -> Result<T, towline_kube::Error>,
) -> Result<T, towline_kube::Error> {
    let mut attempts = RetryPolicy::new(FIRST_WAIT, LONGEST_WAIT).attempts();
    let mut log = RetryLog::default();
    loop {
        match request().await {
            Err(error) if attempts.should_retry(Some(&error)) => log.record(error.to_string()),
            result => return result,
        }
        attempts.wait().await;
    }
}

/// A backoff for loops that decide for themselves what to retry, such as those that call the hub.
pub(crate) struct LoggedBackoff {
    backoff: Backoff,
    log: RetryLog,
}

impl Default for LoggedBackoff {
    fn default() -> Self {
        Self { backoff: Backoff::new(FIRST_WAIT, LONGEST_WAIT), log: RetryLog::default() }
    }
}

impl LoggedBackoff {
    pub(crate) async fn after(&mut self, cause: &impl ToString) {
        self.log.record(cause.to_string());
        self.backoff.wait().await;
    }
}
