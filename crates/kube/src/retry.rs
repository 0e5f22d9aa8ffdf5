//! Which failed requests are sent again, and when.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use towline_api::Status;
use towline_runtime::Backoff;

use crate::error::Error;

/// An API server that has just started refuses everyone, until it has read its RBAC rules.
const STARTUP_TIME: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

/// Decides which requests to one API server are repeated. Clones share what they know of the server.
///
/// A transient error is retried. So is a denial shortly after one, since the server may be starting.
#[derive(Debug, Clone)]
pub struct RetryPolicy {
    first_wait: Duration,
    longest_wait: Duration,
    deadline: Option<Instant>,
    first_contact: Option<Duration>,
    is_for_outages_only: bool,
    history: Arc<Mutex<History>>,
}

#[derive(Debug, Default)]
struct History {
    has_answered: bool,
    last_failure: Option<Instant>,
}

/// The attempts at one request.
#[derive(Debug)]
pub struct Attempts {
    policy: RetryPolicy,
    backoff: Backoff,
    began: Instant,
}

impl RetryPolicy {
    /// Retries without end: at once, and then with waits that double from `first_wait` to `longest_wait`.
    pub fn new(first_wait: Duration, longest_wait: Duration) -> Self {
        Self {
            first_wait,
            longest_wait,
            deadline: None,
            first_contact: None,
            is_for_outages_only: false,
            history: Arc::default(),
        }
    }

    /// Starts no wait that would last until `deadline`.
    #[must_use]
    pub fn until(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Gives up after `time` on a server that has never answered, since it may be the wrong one.
    #[must_use]
    pub fn first_contact_within(self, time: Duration) -> Self {
        Self { first_contact: Some(time), ..self }
    }

    /// Retries a server error only if it comes from an outage, for callers that write objects
    /// which a webhook or etcd may refuse with a 500.
    #[must_use]
    pub fn outages_only(self) -> Self {
        Self { is_for_outages_only: true, ..self }
    }

    /// Begins one request, for a caller that has a loop of its own.
    pub fn attempts(&self) -> Attempts {
        let backoff = Backoff::new(self.first_wait, self.longest_wait);
        Attempts { policy: self.clone(), backoff, began: Instant::now() }
    }

    /// Calls `request` until its result is final. At the deadline it returns the last error.
    pub async fn run<T, F>(&self, mut request: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut attempts = self.attempts();
        loop {
            let result = request().await;
            if !(attempts.should_retry(result.as_ref().err()) && attempts.wait().await) {
                return result;
            }
        }
    }
}

impl Attempts {
    /// Records how an attempt ended, and returns whether to make another. `None` is a success.
    pub fn should_retry(&self, error: Option<&Error>) -> bool {
        let policy = &self.policy;
        let mut history = policy.history.lock();
        history.has_answered |= matches!(error, None | Some(Error::Refused(_)));
        let Some(error) = error else { return false };
        let is_starting = history.last_failure.is_some_and(|at| at.elapsed() < STARTUP_TIME);
        match error {
            Error::Refused(status) if policy.is_for_outages_only => {
                is_outage(status) || is_starting && status.code == StatusCode::FORBIDDEN
            }
            _ if error.is_transient() => {
                history.last_failure = Some(Instant::now());
                history.has_answered
                    || policy.first_contact.is_none_or(|time| self.began.elapsed() < time)
            }
            _ => is_starting && error.is_denial() && !policy.is_for_outages_only,
        }
    }

    /// Returns how long to wait before the next attempt, or `None` if that would reach the deadline.
    pub fn next_wait(&mut self) -> Option<Duration> {
        let wait = self.backoff.next_wait();
        self.policy.deadline.is_none_or(|end| Instant::now() + wait < end).then_some(wait)
    }

    /// Waits until the next attempt is due. Returns false at once if that would reach the deadline.
    pub async fn wait(&mut self) -> bool {
        let Some(wait) = self.next_wait() else { return false };
        sleep(wait).await;
        true
    }
}

/// Returns the wait that a response asks for in `Retry-After`, up to 10 seconds.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

/// Returns whether `status` comes from an outage. The API server passes on etcd's errors as a 500, and only
/// their text identifies them.
fn is_outage(status: &Status) -> bool {
    match status.code.as_u16() {
        429 | 502..=504 => true,
        500 => status.message.starts_with("etcdserver: ") && !status.message.contains("too large"),
        _ => false,
    }
}
