//! Doing what a [`ResumableResponse`] needs, again and again while the outage is short.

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
    pub cause: BreakCause,
    /// What to tell a caller who has had no answer yet.
    pub status: Status,
    /// Whether asking again is of no use.
    pub is_final: bool,
}

/// The way to an API server.
pub trait Upstream: Send + 'static {
    type Body: Body<Data = Bytes, Error: Send> + Send + Unpin;

    /// One attempt, in an outage that began at `since`. It may wait for a way to open, until the
    /// outage has lasted `limit`.
    fn get(
        &mut self,
        request: UpstreamRequest,
        since: Instant,
        limit: Duration,
    ) -> impl Future<Output = Result<Response<Self::Body>, UpstreamError>> + Send;

    fn cause(error: &<Self::Body as Body>::Error) -> BreakCause;

    /// Told how many bytes are held back. Returns false if there is no room for so many.
    fn reserve_buffer(&mut self, bytes: usize) -> bool;

    /// Told when a stream is open again after an outage of this length.
    fn on_resumed(&mut self, outage: Duration);

    /// Told why the response ends, if that is for want of a way to go on.
    fn on_abandoned(&mut self, why: &str);
}

/// How long an outage may last.
#[derive(Debug, Clone, Copy)]
pub struct OutageLimits {
    /// Before the caller has its answer.
    pub before_response: Duration,
    pub after_response: Duration,
}

/// The next of a response. See [`ResumableResponse::filler`] and [`ResumableResponse::farewell`], which hold until the next.
#[derive(Debug, Default)]
pub struct Chunk {
    pub data: Bytes,
    pub keepalive: Bytes,
    pub closing_bytes: Bytes,
}

pub enum FirstResponse<B> {
    Following(Parts, Chunk),
    /// An answer that is no stream to follow, such as a refusal.
    Plain(Response<B>),
}

enum Step<B> {
    Progressed,
    Opened(Parts),
    Plain(Response<B>),
    Failed(UpstreamError),
}

pub struct Follower<U: Upstream> {
    machine: Box<dyn ResumableResponse>,
    upstream: U,
    limits: OutageLimits,
    began: Instant,
    has_answered: bool,
    /// With when it was opened.
    stream: Option<(U::Body, Instant)>,
    outage: Option<Instant>,
    backoff: Backoff,
}

fn failure(cause: BreakCause, message: &str) -> UpstreamError {
    UpstreamError { cause, status: Status::bad_gateway(message), is_final: false }
}

impl<U: Upstream> Follower<U> {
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

    pub fn upstream(&self) -> &U {
        &self.upstream
    }

    /// Goes as far as the answer that the caller gets.
    pub async fn start(&mut self) -> Result<FirstResponse<U::Body>, Status> {
        loop {
            match self.request(self.machine.next_step(self.began.elapsed())).await {
                Step::Progressed => {}
                Step::Opened(head) => {
                    self.has_answered = true;
                    self.outage = None;
                    return Ok(FirstResponse::Following(head, self.piece()));
                }
                Step::Plain(response) => return Ok(FirstResponse::Plain(response)),
                Step::Failed(failure) if self.should_retry(&failure) => {}
                Step::Failed(failure) => return Err(failure.status),
            }
        }
    }

    /// None at a clean end.
    pub async fn next(&mut self) -> Option<Result<Chunk, Interrupted>> {
        let step = match self.machine.next_step(self.began.elapsed()) {
            NextStep::Finish(end) => return end.err().map(Err),
            NextStep::ReadStream => self.read().await,
            // Boxed, since a quiet watch spends its life in the arm above.
            need => Box::pin(self.request(need)).await,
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
        Some(Ok(self.piece()))
    }

    fn piece(&mut self) -> Chunk {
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

    /// Notes a failure, and returns whether to try again.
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

    async fn request(&mut self, need: NextStep) -> Step<U::Body> {
        if self.outage.is_some() {
            self.backoff.wait().await;
        }
        let since = self.outage.unwrap_or_else(Instant::now);
        if !self.has_answered {
            // How long the API server takes over its first answer is the caller's business.
            return self.exchange(need, since).await;
        }
        let late = |_| {
            Step::Failed(UpstreamError {
                is_final: true,
                ..failure(BreakCause::Server, "the outage is past its limit")
            })
        };
        timeout_at(since + self.limit(), self.exchange(need, since)).await.unwrap_or_else(late)
    }

    async fn exchange(&mut self, need: NextStep, since: Instant) -> Step<U::Body> {
        let (request, is_page) = match need {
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
