//! Sends a request under deadlines, and sends it again after the failures that its route names.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http_body::Body;
use tokio::time::{Instant, sleep, timeout_at};

use super::forward::{Destination, UpstreamRequest, UpstreamResponse, forward};
use super::pool::Pool;
use super::request_body::RequestBody;
use crate::backend::Endpoint;
use crate::reply::LocalReply;

/// The deadlines and retries of a request. Each deadline covers the response's body too.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CallPolicy {
    /// The time limit for all attempts together.
    pub timeout: Option<Duration>,
    /// The time limit for one attempt.
    pub attempt_timeout: Option<Duration>,
    /// When a request is sent again.
    pub retry: Option<RetryPolicy>,
}

/// Sends a request again if no endpoint has answered it, or if the answer has one of some statuses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The statuses of a backend that cause a retry.
    pub statuses: Vec<StatusCode>,
    /// How many attempts may follow the first.
    pub retries: u32,
    /// The least time between two attempts. Up to half as much is added at random.
    pub backoff: Duration,
}

impl RetryPolicy {
    fn applies_to(&self, outcome: &Result<UpstreamResponse, LocalReply>) -> bool {
        match outcome {
            Ok(answer) => self.statuses.contains(&answer.response.status()),
            // The other replies are about the client's own body.
            Err(reply) => reply.status().is_server_error(),
        }
    }
}

pub(crate) async fn call(
    policy: &CallPolicy,
    pool: &Pool,
    to: Destination<'_>,
    request: &mut UpstreamRequest,
    used: &mut Option<Arc<Endpoint>>,
) -> Result<UpstreamResponse, LocalReply> {
    let after = |time: Option<Duration>| time.map(|time| Instant::now() + time);
    let overall = after(policy.timeout);
    let copy =
        policy.retry.as_ref().map(|retry| (retry, request.head.clone(), request.body.record()));
    let mut retries = 0;
    loop {
        let deadline = overall.into_iter().chain(after(policy.attempt_timeout)).min();
        let attempt = forward(pool, to, request, used);
        let outcome = match deadline {
            Some(deadline) => timeout_at(deadline, attempt).await.unwrap_or_else(|_| {
                Err(LocalReply::new(
                    StatusCode::GATEWAY_TIMEOUT,
                    "the backend did not answer in time",
                ))
            }),
            None => attempt.await,
        };
        if let Some((retry, head, recording)) = &copy
            && retries < retry.retries
            && retry.applies_to(&outcome)
            && let wait = retry.backoff.mul_f64(1.0 + fastrand::f64() / 2.0)
            && overall.is_none_or(|overall| Instant::now() + wait < overall)
            // A body that no endpoint has taken is still in the request.
            && let Some(body) = match request.body.is_end_stream() {
                true => recording.now().map(|recorded| RequestBody::replay(&recorded)),
                false => Some(std::mem::take(&mut request.body)),
            }
        {
            drop(outcome);
            *request = UpstreamRequest { head: head.clone(), body };
            retries += 1;
            pool.failed_tries.inc();
            sleep(wait).await;
            continue;
        }
        return outcome.map(|mut answer| {
            answer.timeouts.deadline = deadline;
            answer
        });
    }
}
