//! Doing what a [`Machine`] needs, again and again while the outage is short.

use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use http::{Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};
use towline_api::Status;
use towline_runtime::Backoff;

use super::{Ask, Cause, Machine, Need, Paged};

const MAX_PAGE_BYTES: usize = 64 << 20;
/// A stream that lasted this long worked, so its break begins a new outage.
const STEADY: Duration = Duration::from_secs(1);

/// A request that the API server did not answer.
pub struct Miss {
    pub cause: Cause,
    /// What to tell a caller who has had no answer yet.
    pub status: Status,
    /// Whether asking again is of no use.
    pub is_final: bool,
}

/// The way to an API server.
pub trait Upstream: Send + 'static {
    type Body: Body<Data = Bytes, Error: Send> + Send + Unpin;

    /// One attempt, in an outage that began at `since`. It may wait for a way to open, until the
    /// outage has lasted `patience`.
    fn get(
        &mut self,
        ask: Ask,
        since: Instant,
        patience: Duration,
    ) -> impl Future<Output = Result<Response<Self::Body>, Miss>> + Send;

    fn cause(error: &<Self::Body as Body>::Error) -> Cause;

    /// Told how many bytes are held back. Returns false if there is no room for so many.
    fn hold(&mut self, bytes: usize) -> bool;

    /// Told when a stream is open again after an outage of this length.
    fn resumed(&mut self, outage: Duration);

    /// Told why the response ends, if that is for want of a way to go on.
    fn abandoned(&mut self, why: &str);
}

/// How long an outage may last.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// Before the caller has its answer.
    pub at_first: Duration,
    pub later: Duration,
}

/// The next of a response. See [`Machine::filler`] and [`Machine::farewell`], which hold until the next.
#[derive(Debug, Default)]
pub struct Piece {
    pub data: Bytes,
    pub filler: Bytes,
    pub farewell: Bytes,
}

pub enum Start<B> {
    Following(Parts, Piece),
    /// An answer that is no stream to follow, such as a refusal.
    Plain(Response<B>),
}

enum Step<B> {
    Went,
    Opened(Parts),
    Plain(Response<B>),
    Missed(Miss),
}

pub struct Follower<U: Upstream> {
    machine: Box<dyn Machine>,
    upstream: U,
    patience: Patience,
    began: Instant,
    has_answered: bool,
    /// With when it was opened.
    stream: Option<(U::Body, Instant)>,
    outage: Option<Instant>,
    backoff: Backoff,
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

fn miss(cause: Cause, message: &str) -> Miss {
    Miss { cause, status: Status::bad_gateway(message), is_final: false }
}

impl<U: Upstream> Follower<U> {
    pub fn new(machine: Box<dyn Machine>, upstream: U, patience: Patience) -> Self {
        Self {
            machine,
            upstream,
            patience,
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
    pub async fn start(&mut self) -> Result<Start<U::Body>, Status> {
        loop {
            match self.request(self.machine.need(self.began.elapsed())).await {
                Step::Went => {}
                Step::Opened(head) => {
                    (self.has_answered, self.outage) = (true, None);
                    return Ok(Start::Following(head, self.piece()));
                }
                Step::Plain(response) => return Ok(Start::Plain(response)),
                Step::Missed(miss) if self.outlast(&miss) => {}
                Step::Missed(miss) => return Err(miss.status),
            }
        }
    }

    /// None at a clean end.
    pub async fn next(&mut self) -> Option<Result<Piece, String>> {
        let step = match self.machine.need(self.began.elapsed()) {
            Need::Nothing(end) => return end.err().map(Err),
            Need::More => self.read().await,
            // Boxed, since a quiet watch spends its life in the arm above.
            need => Box::pin(self.request(need)).await,
        };
        let mut why = None;
        match step {
            Step::Went => {}
            Step::Opened(_) => self.upstream.resumed(self.outage_so_far()),
            Step::Plain(response) => {
                self.machine.refused(response.status());
                why = Some(format!("it broke, and was then refused with {}", response.status()));
            }
            Step::Missed(miss) if self.outlast(&miss) => {}
            Step::Missed(miss) => {
                self.machine.give_up();
                why = Some(format!("it could not be resumed: {}", miss.status));
            }
        }
        if self.stream.is_none()
            && let Need::Nothing(end) = self.machine.need(self.began.elapsed())
            && let Some(why) = end.err().or(why)
        {
            self.upstream.abandoned(&why);
        }
        if !self.upstream.hold(self.machine.held()) {
            self.machine.shed();
            self.upstream.hold(self.machine.held());
        }
        Some(Ok(self.piece()))
    }

    fn piece(&mut self) -> Piece {
        let machine = &mut self.machine;
        Piece { data: machine.take(), filler: machine.filler(), farewell: machine.farewell() }
    }

    fn limit(&self) -> Duration {
        if self.has_answered { self.patience.later } else { self.patience.at_first }
    }

    fn outage_so_far(&self) -> Duration {
        self.outage.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Notes a failure, and returns whether to try again.
    fn outlast(&mut self, miss: &Miss) -> bool {
        let was_steady = self.stream.take().is_some_and(|(_, opened)| opened.elapsed() >= STEADY);
        if was_steady {
            self.outage = None;
        }
        self.machine.broke(miss.cause, was_steady);
        if self.outage.is_none() {
            self.outage = Some(Instant::now());
            self.backoff.reset();
        }
        let is_over = matches!(self.machine.need(self.began.elapsed()), Need::Nothing(_));
        is_over || !miss.is_final && self.outage_so_far() < self.limit()
    }

    async fn read(&mut self) -> Step<U::Body> {
        let Some((body, _)) = &mut self.stream else {
            return Step::Missed(miss(Cause::Path, "it has no stream"));
        };
        match body.frame().await {
            Some(Ok(frame)) => self.machine.received(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => {
                return Step::Missed(miss(U::cause(&error), "its stream keeps breaking"));
            }
            None => return Step::Missed(miss(Cause::Ended, "its stream keeps ending")),
        }
        Step::Went
    }

    async fn request(&mut self, need: Need) -> Step<U::Body> {
        if self.outage.is_some() {
            self.backoff.wait().await;
        }
        let since = self.outage.unwrap_or_else(Instant::now);
        if !self.has_answered {
            // How long the API server takes over its first answer is the caller's business.
            return self.exchange(need, since).await;
        }
        let late = |_| {
            Step::Missed(Miss {
                is_final: true,
                ..miss(Cause::Server, "the outage is past its limit")
            })
        };
        timeout_at(since + self.limit(), self.exchange(need, since)).await.unwrap_or_else(late)
    }

    async fn exchange(&mut self, need: Need, since: Instant) -> Step<U::Body> {
        let (ask, is_page) = match need {
            Need::Stream(ask) => {
                self.stream = None;
                (ask, false)
            }
            Need::Page(ask) => (ask, true),
            _ => {
                return Step::Missed(Miss {
                    is_final: true,
                    ..miss(Cause::Path, "the request was given up")
                });
            }
        };
        let limit = self.limit();
        let response = match self.upstream.get(ask, since, limit).await {
            Ok(response) => response,
            Err(miss) => return Step::Missed(miss),
        };
        match response.status() {
            status if may_pass(status) && self.has_answered => {
                Step::Missed(miss(Cause::Server, &format!("the API server answers {status}")))
            }
            StatusCode::OK if is_page => self.collect(response).await,
            status if is_page && !may_pass(status) => {
                self.machine.paged(Paged::Refused);
                Step::Went
            }
            StatusCode::OK if self.machine.opened(response.headers()) => {
                let (head, body) = response.into_parts();
                self.stream = Some((body, Instant::now()));
                Step::Opened(head)
            }
            _ => Step::Plain(response),
        }
    }

    async fn collect(&mut self, response: Response<U::Body>) -> Step<U::Body> {
        let ((head, mut body), mut bytes) = (response.into_parts(), Vec::new());
        let page = loop {
            match body.frame().await {
                Some(Ok(frame)) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => {
                    return Step::Missed(miss(U::cause(&error), "the list broke off"));
                }
                None => break Paged::Whole(&head.headers, bytes.into()),
            }
            if bytes.len() > MAX_PAGE_BYTES
                || !self.upstream.hold(self.machine.held() + bytes.len())
            {
                break Paged::TooLarge;
            }
        };
        self.machine.paged(page);
        self.upstream.hold(self.machine.held());
        self.outage = self.outage.map(|_| Instant::now());
        self.backoff.reset();
        Step::Went
    }
}
