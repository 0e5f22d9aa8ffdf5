//! Holds requests back while the API server is down, and while it starts.
//!
//! A starting API server answers before it has read its RBAC rules and custom kinds, with 403s and
//! 404s that clients take as final. So after an outage no request is sent until the server is ready.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::StatusCode;
use tokio::sync::Mutex;
use tokio::time::Instant;
use towline_kube::{Client, Error};

/// However many requests wait, the API server is asked this often.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How long a server may answer without being ready. Requests then pass, since such a server may never
/// become ready and still be useful.
const START_TIME: Duration = Duration::from_secs(20);
/// After this long with no request, the outage is timed afresh, since the server may have been up meanwhile.
const STATE_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct OutageGate {
    is_active: AtomicBool,
    state: Mutex<Option<State>>,
}

struct State {
    started: Instant,
    checked: Instant,
    answering_since: Option<Instant>,
    cause: String,
}

/// Why a request was not sent.
pub(crate) struct Unavailable {
    pub(crate) cause: String,
    pub(crate) lasted: Duration,
}

impl OutageGate {
    /// Records that a request could not reach the API server.
    pub(crate) async fn begin(&self, error: &Error) -> Unavailable {
        let now = Instant::now();
        let cause = error.to_string();
        let mut state = self.state.lock().await;
        let state = state.get_or_insert_with(|| {
            tracing::warn!("{cause}; requests wait until it is ready");
            State { started: now, checked: now, answering_since: None, cause: cause.clone() }
        });
        self.is_active.store(true, Ordering::Relaxed);
        Unavailable { cause, lasted: state.started.elapsed() }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(Ordering::Relaxed)
    }

    /// Returns the current outage, or `None` once requests may be sent again.
    pub(crate) async fn check(&self, cluster: &Client) -> Option<Unavailable> {
        let mut guard = self.state.lock().await;
        let state = guard.as_mut()?;
        if state.checked.elapsed() >= STATE_LIFETIME {
            state.started = Instant::now();
            state.answering_since = None;
        }
        if state.checked.elapsed() >= CHECK_INTERVAL {
            let cause = match cluster.get("/readyz").await {
                Err(error @ (Error::Unreachable { .. } | Error::Broken(_)))
                    if error.is_transient() =>
                {
                    state.answering_since = None;
                    Some(error.to_string())
                }
                Err(error) if !error.is_status(StatusCode::NOT_FOUND) => {
                    let since = *state.answering_since.get_or_insert_with(Instant::now);
                    (since.elapsed() < START_TIME).then(|| "the API server is starting".to_owned())
                }
                _ => None,
            };
            let Some(cause) = cause else {
                tracing::info!("the API server is back");
                self.is_active.store(false, Ordering::Relaxed);
                *guard = None;
                return None;
            };
            state.cause = cause;
            state.checked = Instant::now();
        }
        Some(Unavailable { cause: state.cause.clone(), lasted: state.started.elapsed() })
    }
}
