//! Reading from an API server over a way that may break or fall silent.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep, timeout};
use towline_api::Status;
use towline_runtime::{Backoff, DialError, causes, web};

use crate::follow::{Ask, Cause, Miss, Upstream};
use crate::{Client, Error, RequestBody, ResponseBody};

/// A quiet watch says nothing for up to a minute, which is how a dead connection looks too. So each
/// is asked to end after this time, and is then resumed.
const WATCH_SECONDS: u64 = 10;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 3);
/// The API server's own limit for a request, which a slow list is given step by step.
const LONGEST_SILENCE: Duration = Duration::from_secs(65);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
/// An API server that has just started refuses everyone, until it has read its RBAC rules.
const STARTING: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 256 << 20;

/// Why the API server cannot be read just now.
#[derive(Debug, Clone)]
pub struct Trouble {
    pub since: Instant,
    pub cause: String,
    /// Whether no connection has ever been accepted.
    pub is_unreachable: bool,
}

#[derive(Default)]
struct Health {
    trouble: Option<Trouble>,
    last_failure: Option<Instant>,
    was_reached: bool,
}

/// Clones share what they know of the way.
#[derive(Clone)]
pub struct Direct {
    client: Arc<Client>,
    health: Arc<Mutex<Health>>,
}

/// A body that fails when it has been silent for too long.
pub(crate) struct Timed {
    body: ResponseBody,
    silence: Duration,
    timer: Pin<Box<Sleep>>,
    way: Direct,
}

impl Body for Timed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            ready!(self.timer.as_mut().poll(cx));
            return Poll::Ready(Some(Err(self.way.silent(self.silence))));
        };
        let deadline = Instant::now() + self.silence;
        self.timer.as_mut().reset(deadline);
        Poll::Ready(frame.map(|frame| frame.map_err(|error| Error::Broken(causes(&error)))))
    }
}

impl Direct {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, health: Arc::default() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A reader with the same client, whose failures this reader does not see.
    pub(crate) fn with_own_health(&self) -> Self {
        Self::new(self.client.clone())
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.health.lock().trouble.clone()
    }

    fn note(&self, error: &Error) {
        let (mut health, now) = (self.health.lock(), Instant::now());
        health.was_reached |= !matches!(
            error,
            Error::Unreachable { source: DialError::Connect(_) | DialError::Proxy { .. }, .. }
        );
        let cause = match error {
            Error::Broken(cause) => {
                format!("the connection to {} broke: {cause}", self.client.server())
            }
            other => other.to_string(),
        };
        let since = health.trouble.as_ref().map_or(now, |trouble| trouble.since);
        health.trouble = Some(Trouble { since, cause, is_unreachable: !health.was_reached });
    }

    /// Idle connections are likely to be as dead, and each would take as long to show it.
    fn silent(&self, time: Duration) -> Error {
        self.client.forget_idle();
        let error = Error::Broken(format!("nothing was heard for {time:?}"));
        self.note(&error);
        error
    }

    /// One try. Anything but 200 is an error.
    async fn open(
        &self,
        path: &str,
        accept: Option<&HeaderValue>,
        silence: Duration,
    ) -> Result<Response<Timed>, Error> {
        let request = Request::get(path)
            .header(
                header::ACCEPT,
                accept.cloned().unwrap_or(HeaderValue::from_static("application/json, */*")),
            )
            .header(header::USER_AGENT, web::USER_AGENT)
            .body(RequestBody::default())
            .map_err(Status::bad_request)?;
        let response = timeout(silence, self.client.send(request))
            .await
            .map_err(|_| self.silent(silence))??;
        let response = response.map(|body| Timed {
            body,
            silence,
            timer: Box::pin(sleep(silence)),
            way: self.clone(),
        });
        if response.status() == StatusCode::OK {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = Limited::new(body, 1 << 20)
            .collect()
            .await
            .map(|all| all.to_bytes())
            .unwrap_or_default();
        let error = Error::Refused(Status::from_response(head.status, &body));
        let seconds = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some(seconds) = seconds.filter(|_| error.may_pass()) {
            self.note(&error);
            sleep(Duration::from_secs(seconds).min(MAX_RETRY_AFTER)).await;
        }
        Err(error)
    }

    /// Notes what came of a try, and returns whether to make another.
    fn should_retry<T>(&self, result: &Result<T, Error>) -> bool {
        let is_starting = self.health.lock().last_failure.is_some_and(|at| at.elapsed() < STARTING);
        match result {
            Err(error) if error.may_pass() => {
                self.health.lock().last_failure = Some(Instant::now());
                self.note(error);
                true
            }
            Err(error) if is_starting && error.is_denial() => {
                self.note(error);
                true
            }
            _ => {
                let mut health = self.health.lock();
                (health.trouble, health.was_reached) = (None, true);
                false
            }
        }
    }

    async fn read(
        &self,
        path: &str,
        accept: Option<&HeaderValue>,
        silence: Duration,
    ) -> Result<Bytes, Error> {
        match Limited::new(self.open(path, accept, silence).await?.into_body(), MAX_BYTES)
            .collect()
            .await
        {
            Ok(all) => Ok(all.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => Err(Status::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the answer is over the limit of {} MiB", MAX_BYTES >> 20),
            )
            .into()),
            Err(error) => Err(error
                .downcast()
                .map_or_else(|other| Error::Broken(other.to_string()), |own| *own)),
        }
    }

    /// One try, for what can be done without.
    pub async fn get_once(&self, path: &str) -> Result<Bytes, Error> {
        self.read(path, None, SILENCE).await
    }

    /// Tries until it has an answer that trying again would not change.
    pub async fn get_surely(
        &self,
        path: &str,
        accept: Option<&HeaderValue>,
    ) -> Result<Bytes, Error> {
        let (mut backoff, mut silence) =
            (Backoff::new(Duration::from_millis(50), Duration::from_secs(1)), SILENCE);
        loop {
            let began = Instant::now();
            let result = self.read(path, accept, silence).await;
            if !self.should_retry(&result) {
                return result;
            }
            // A way that is dead fails sooner, when a new connection is not accepted.
            if began.elapsed() >= silence {
                silence = (silence * 2).min(LONGEST_SILENCE);
            }
            backoff.wait().await;
        }
    }
}

/// The way for one watch.
pub(crate) struct Watching {
    pub(crate) way: Direct,
    pub(crate) accept: Option<HeaderValue>,
}

impl Upstream for Watching {
    type Body = Timed;

    async fn get(&mut self, ask: Ask, _: Instant, _: Duration) -> Result<Response<Timed>, Miss> {
        let result = self
            .way
            .open(
                &format!("{}&timeoutSeconds={WATCH_SECONDS}", ask.path),
                self.accept.as_ref(),
                SILENCE,
            )
            .await;
        let is_final = !self.way.should_retry(&result);
        result.map_err(|error| Miss { cause: Cause::Path, status: error.into_status(), is_final })
    }

    fn cause(_: &Error) -> Cause {
        Cause::Path
    }

    fn hold(&mut self, _: usize) -> bool {
        true
    }

    fn resumed(&mut self, _: Duration) {}

    fn abandoned(&mut self, _: &str) {}
}
