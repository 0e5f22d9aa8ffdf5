//! The driver that does the I/O for a [`ResumableResponse`], and retries while an outage is within its
//! limit.

use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use http::{Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};
use towline_api::Status;
use towline_runtime::Backoff;

use super::machine::{
    BreakCause, Interrupted, NextStep, PageOutcome, ResumableResponse, UpstreamRequest,
};
use crate::error::is_transient_status;

const MAX_PAGE_BYTES: usize = 64 << 20;
/// A stream that lasted this long worked, so its break begins a new outage.
const HEALTHY_STREAM_TIME: Duration = Duration::from_secs(1);

/// A request that the API server did not answer.
pub struct UpstreamError {
    /// Whether the API server or the path to it failed.
    pub cause: BreakCause,
    /// The status for a caller that has had no response yet.
    pub status: Status,
    /// Whether a retry would be useless.
    pub is_final: bool,
}

/// The path to an API server, through which a [`Follower`] sends its requests.
pub trait Upstream: Send + 'static {
    /// The body of the API server's responses.
    type Body: Body<Data = Bytes, Error: Send> + Send + Unpin;

    /// Makes one attempt, in an outage that began at `since`. It may wait for a path to the API server,
    /// until the outage has lasted `limit`.
    fn get(
        &mut self,
        request: UpstreamRequest,
        since: Instant,
        limit: Duration,
    ) -> impl Future<Output = Result<Response<Self::Body>, UpstreamError>> + Send;

    /// Classifies the error with which a body failed.
    fn cause(error: &<Self::Body as Body>::Error) -> BreakCause;

    /// Reserves memory for the `bytes` that are buffered in total. Returns false if there is no room for
    /// that many.
    fn reserve_buffer(&mut self, bytes: usize) -> bool;

    /// Is called when a stream is open again after an outage of this length.
    fn on_resumed(&mut self, outage: Duration);

    /// Is called with the reason when the response ends because it cannot be resumed.
    fn on_abandoned(&mut self, why: &str);
}

/// How long an outage may last.
#[derive(Debug, Clone, Copy)]
pub struct OutageLimits {
    /// The limit before the caller has received the response's head.
    pub before_response: Duration,
    /// The limit after the caller has received the response's head.
    pub after_response: Duration,
}

/// The next part of a response. Its `keepalive` and `closing_bytes` are valid until the next chunk.
#[derive(Debug, Default)]
pub struct Chunk {
    /// Whole events or lines for the caller. It may be empty.
    pub data: Bytes,
    /// The bytes to send while the response is idle. See [`ResumableResponse::keepalive`].
    pub keepalive: Bytes,
    /// The bytes to send if the response is ended here. See [`ResumableResponse::closing_bytes`].
    pub closing_bytes: Bytes,
}

/// The response that the caller's request gets.
pub enum FirstResponse<B> {
    /// The head and the first chunk of a stream. [`Follower::next`] returns the other chunks.
    Following(Parts, Chunk),
    /// A response that is not a stream to follow, such as a refusal.
    Plain(Response<B>),
}

enum Step<B> {
    Progressed,
    Opened(Parts),
    Plain(Response<B>),
    Failed(UpstreamError),
}

/// Drives a [`ResumableResponse`] against an [`Upstream`], and reopens its stream after each break.
pub struct Follower<U: Upstream> {
    machine: Box<dyn ResumableResponse>,
    upstream: U,
    limits: OutageLimits,
    began: Instant,
    has_answered: bool,
    /// The open stream, and when it was opened.
    stream: Option<(U::Body, Instant)>,
    outage: Option<Instant>,
    backoff: Backoff,
}

fn failure(cause: BreakCause, message: &str) -> UpstreamError {
    UpstreamError { cause, status: Status::bad_gateway(message), is_final: false }
}

impl<U: Upstream> Follower<U> {
    /// Creates a follower, which sends nothing until [`Self::start`] is called.
    pub fn new(machine: Box<dyn ResumableResponse>, upstream: U, limits: OutageLimits) -> Self {
        Self {
            machine,
            upstream,
            limits,
            began: Instant::now(),
            has_answered: false,
            stream: None,
            outage: None,
            backoff: Backoff::new(Duration::from_millis(50), Duration::from_secs(1)),
        }
    }

    /// Returns the upstream that the follower uses.
    pub fn upstream(&self) -> &U {
        &self.upstream
    }

    /// Sends requests until there is a response for the caller. It fails on a final error, or when an outage
    /// passes its limit.
    pub async fn start(&mut self) -> Result<FirstResponse<U::Body>, Status> {
        loop {
            match self.request(self.machine.next_step(self.began.elapsed())).await {
                Step::Progressed => {}
                Step::Opened(head) => {
                    self.has_answered = true;
                    self.outage = None;
                    return Ok(FirstResponse::Following(head, self.take_chunk()));
                }
                Step::Plain(response) => return Ok(FirstResponse::Plain(response)),
                Step::Failed(failure) if self.should_retry(&failure) => {}
                Step::Failed(failure) => return Err(failure.status),
            }
        }
    }

    /// Returns the next chunk, or `None` at a clean end.
    pub async fn next(&mut self) -> Option<Result<Chunk, Interrupted>> {
        let step = match self.machine.next_step(self.began.elapsed()) {
            NextStep::Finish(end) => return end.err().map(Err),
            NextStep::ReadStream => self.read().await,
            // This is boxed, since a quiet watch spends its life in the arm above.
            next_step => Box::pin(self.request(next_step)).await,
        };
        let mut why = None;
        match step {
            Step::Progressed => {}
            Step::Opened(_) => self.upstream.on_resumed(self.outage_so_far()),
            Step::Plain(response) => {
                self.machine.on_refused(response.status());
                why = Some(format!("it broke, and was then refused with {}", response.status()));
            }
            Step::Failed(failure) if self.should_retry(&failure) => {}
            Step::Failed(failure) => {
                self.machine.give_up();
                why = Some(format!("it could not be resumed: {}", failure.status));
            }
        }
        if self.stream.is_none()
            && let NextStep::Finish(end) = self.machine.next_step(self.began.elapsed())
            && let Some(why) = end.err().map(|cause| cause.to_string()).or(why)
        {
            self.upstream.on_abandoned(&why);
        }
        if !self.upstream.reserve_buffer(self.machine.buffered_bytes()) {
            self.machine.shed_buffer();
            self.upstream.reserve_buffer(self.machine.buffered_bytes());
        }
        Some(Ok(self.take_chunk()))
    }

    fn take_chunk(&mut self) -> Chunk {
        let machine = &mut self.machine;
        Chunk {
            data: machine.take_output(),
            keepalive: machine.keepalive(),
            closing_bytes: machine.closing_bytes(),
        }
    }

    fn limit(&self) -> Duration {
        if self.has_answered { self.limits.after_response } else { self.limits.before_response }
    }

    fn outage_so_far(&self) -> Duration {
        self.outage.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Records a failure, and returns whether to try again.
    fn should_retry(&mut self, failure: &UpstreamError) -> bool {
        let was_steady =
            self.stream.take().is_some_and(|(_, opened)| opened.elapsed() >= HEALTHY_STREAM_TIME);
        if was_steady {
            self.outage = None;
        }
        self.machine.on_break(failure.cause, was_steady);
        if self.outage.is_none() {
            self.outage = Some(Instant::now());
            self.backoff.reset();
        }
        let is_over = matches!(self.machine.next_step(self.began.elapsed()), NextStep::Finish(_));
        is_over || !failure.is_final && self.outage_so_far() < self.limit()
    }

    async fn read(&mut self) -> Step<U::Body> {
        let Some((body, _)) = &mut self.stream else {
            return Step::Failed(failure(BreakCause::Network, "it has no stream"));
        };
        match body.frame().await {
            Some(Ok(frame)) => self.machine.on_data(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => {
                return Step::Failed(failure(U::cause(&error), "its stream keeps breaking"));
            }
            None => return Step::Failed(failure(BreakCause::Ended, "its stream keeps ending")),
        }
        Step::Progressed
    }

    async fn request(&mut self, next_step: NextStep) -> Step<U::Body> {
        if self.outage.is_some() {
            self.backoff.wait().await;
        }
        let since = self.outage.unwrap_or_else(Instant::now);
        if !self.has_answered {
            // The caller decides how long to wait for the API server's first response.
            return self.exchange(next_step, since).await;
        }
        let late = |_| {
            Step::Failed(UpstreamError {
                is_final: true,
                ..failure(BreakCause::Server, "the outage is past its limit")
            })
        };
        timeout_at(since + self.limit(), self.exchange(next_step, since)).await.unwrap_or_else(late)
    }

    async fn exchange(&mut self, next_step: NextStep, since: Instant) -> Step<U::Body> {
        let (request, is_page) = match next_step {
            NextStep::OpenStream(request) => {
                self.stream = None;
                (request, false)
            }
            NextStep::FetchPage(request) => (request, true),
            _ => {
                return Step::Failed(UpstreamError {
                    is_final: true,
                    ..failure(BreakCause::Network, "the request was given up")
                });
            }
        };
        let limit = self.limit();
        let response = match self.upstream.get(request, since, limit).await {
            Ok(response) => response,
            Err(failure) => return Step::Failed(failure),
        };
        match response.status() {
            status if is_transient_status(status) && self.has_answered => Step::Failed(failure(
                BreakCause::Server,
                &format!("the API server answers {status}"),
            )),
            StatusCode::OK if is_page => self.collect(response).await,
            status if is_page && !is_transient_status(status) => {
                self.machine.on_page(PageOutcome::Refused);
                Step::Progressed
            }
            StatusCode::OK if self.machine.on_opened(response.headers()) => {
                let (head, body) = response.into_parts();
                self.stream = Some((body, Instant::now()));
                Step::Opened(head)
            }
            _ => Step::Plain(response),
        }
    }

    async fn collect(&mut self, response: Response<U::Body>) -> Step<U::Body> {
        let (head, mut body) = response.into_parts();
        let mut bytes = Vec::new();
        let page = loop {
            match body.frame().await {
                Some(Ok(frame)) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => {
                    return Step::Failed(failure(U::cause(&error), "the list broke off"));
                }
                None => break PageOutcome::Complete(&head.headers, bytes.into()),
            }
            if bytes.len() > MAX_PAGE_BYTES
                || !self.upstream.reserve_buffer(self.machine.buffered_bytes() + bytes.len())
            {
                break PageOutcome::TooLarge;
            }
        };
        self.machine.on_page(page);
        self.upstream.reserve_buffer(self.machine.buffered_bytes());
        self.outage = self.outage.map(|_| Instant::now());
        self.backoff.reset();
        Step::Progressed
    }
}
