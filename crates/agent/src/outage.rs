//! Holding requests back while the API server is away, and while it starts.
//!
//! A starting API server answers before it has read its RBAC rules and custom kinds, with 403s and
//! 404s that clients take as final. So after an outage nothing is sent until it says that it is ready.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::StatusCode;
use tokio::sync::Mutex;
use tokio::time::Instant;
use towline_kube::{Client, Error};

/// However many requests wait, the API server is asked this often.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// A server that answers, and is not ready for this long, may stay so and still be of use.
const START_TIME: Duration = Duration::from_secs(20);
/// With no request for this long, nothing is known of the time between.
const STATE_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct OutageGate {
    is_active: AtomicBool,
    state: Mutex<Option<State>>,
}

struct State {
    began: Instant,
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
    /// For a request that could not reach the server.
    pub(crate) async fn begin(&self, error: &Error) -> Unavailable {
        let now = Instant::now();
        let cause = error.to_string();
        let mut state = self.state.lock().await;
        let state = state.get_or_insert_with(|| {
            tracing::warn!("{cause}; requests wait until it is ready");
            State { began: now, checked: now, answering_since: None, cause: cause.clone() }
        });
        self.is_active.store(true, Ordering::Relaxed);
        Unavailable { cause, lasted: state.began.elapsed() }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(Ordering::Relaxed)
    }

    /// None once requests may be sent again.
    pub(crate) async fn check(&self, cluster: &Client) -> Option<Unavailable> {
        let mut held = self.state.lock().await;
        let state = held.as_mut()?;
        if state.checked.elapsed() >= STATE_LIFETIME {
            state.began = Instant::now();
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
                *held = None;
                return None;
            };
            state.cause = cause;
            state.checked = Instant::now();
        }
        Some(Unavailable { cause: state.cause.clone(), lasted: state.began.elapsed() })
    }
}
