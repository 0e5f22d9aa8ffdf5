//! Reading from an API server over a network that may break or fall silent.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, Sleep, sleep, timeout};
use towline_api::Status;
use towline_runtime::{DialError, web};

use crate::client::{Client, RequestBody, ResponseBody};
use crate::error::{ConnectionError, Error};
use crate::retry::{RetryPolicy, retry_after};

/// The duration of each watch request. A quiet watch sends nothing for up to a minute, which is also how a
/// dead connection looks. So each watch is asked to end after this time, and is then resumed.
const WATCH_SECONDS: u64 = 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS + 3);
/// The API server's own time limit for a request. A slow list's timeout doubles up to this limit.
const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(65);
const MAX_BYTES: usize = 256 << 20;

/// Why the API server cannot be read just now.
#[derive(Debug, Clone)]
pub struct Outage {
    /// When the first failure of this outage happened.
    pub since: Instant,
    /// The message of the latest failure.
    pub cause: String,
    /// Whether the server has never accepted a connection from this reader.
    pub is_unreachable: bool,
}

#[derive(Default)]
struct Health {
    outage: Option<Outage>,
    was_reached: bool,
}

/// Reads from an API server, and retries through outages. Clones share what they know of the server.
#[derive(Clone)]
pub struct RetryingReader {
    client: Arc<Client>,
    retry: RetryPolicy,
    health: Arc<Mutex<Health>>,
}

/// A body that fails when it has been silent for too long.
pub(crate) struct IdleTimeoutBody {
    body: ResponseBody,
    idle_timeout: Duration,
    timer: Pin<Box<Sleep>>,
    reader: RetryingReader,
}

impl Body for IdleTimeoutBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            ready!(self.timer.as_mut().poll(cx));
            return Poll::Ready(Some(Err(self.reader.idle_error(self.idle_timeout))));
        };
        let deadline = Instant::now() + self.idle_timeout;
        self.timer.as_mut().reset(deadline);
        Poll::Ready(frame.map(|frame| frame.map_err(Error::broken)))
    }
}

impl RetryingReader {
    /// Creates a reader that retries without a deadline, with waits of up to a second.
    pub fn new(client: Arc<Client>) -> Self {
        let retry = RetryPolicy::new(Duration::from_millis(50), Duration::from_secs(1));
        Self { client, retry, health: Arc::default() }
    }

    /// Returns the client, whose own requests are not retried.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Returns a reader with the same client, whose failures this reader does not see.
    pub fn with_own_health(&self) -> Self {
        Self::new(self.client.clone())
    }

    /// Returns the current outage, or `None` if the last request needed no retry.
    pub fn outage(&self) -> Option<Outage> {
        self.health.lock().outage.clone()
    }

    fn record_failure(&self, error: &Error) {
        let mut health = self.health.lock();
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
        let since = health.outage.as_ref().map_or_else(Instant::now, |outage| outage.since);
        health.outage = Some(Outage { since, cause, is_unreachable: !health.was_reached });
    }

    /// Records an idle timeout, and closes the idle connections. They are likely to be dead too, and each
    /// would take as long to show it.
    fn idle_error(&self, time: Duration) -> Error {
        self.client.close_idle_connections();
        let error = Error::Broken(ConnectionError::Silent(time));
        self.record_failure(&error);
        error
    }

    /// Makes one attempt. Any status but 200 is an error.
    async fn open(
        &self,
        path: &str,
        accept: Option<&HeaderValue>,
        idle_timeout: Duration,
    ) -> Result<Response<IdleTimeoutBody>, Error> {
        let request = Request::get(path)
            .header(
                header::ACCEPT,
                accept.cloned().unwrap_or(HeaderValue::from_static("application/json, */*")),
            )
            .header(header::USER_AGENT, web::USER_AGENT)
            .body(RequestBody::default())
            .map_err(Status::bad_request)?;
        let response = timeout(idle_timeout, self.client.send(request))
            .await
            .map_err(|_| self.idle_error(idle_timeout))??;
        let response = response.map(|body| IdleTimeoutBody {
            body,
            idle_timeout,
            timer: Box::pin(sleep(idle_timeout)),
            reader: self.clone(),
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
        if let Some(wait) = retry_after(&head.headers).filter(|_| error.is_transient()) {
            self.record_failure(&error);
            sleep(wait).await;
        }
        Err(error)
    }

    /// Records the outcome of an attempt, and returns whether to make another.
    pub(crate) fn should_retry(&self, error: Option<&Error>) -> bool {
        let should_retry = self.retry.attempts().should_retry(error);
        match error.filter(|_| should_retry) {
            Some(error) => self.record_failure(error),
            None => *self.health.lock() = Health { outage: None, was_reached: true },
        }
        should_retry
    }

    async fn read(
        &self,
        path: &str,
        accept: Option<&HeaderValue>,
        idle_timeout: Duration,
    ) -> Result<Bytes, Error> {
        match Limited::new(self.open(path, accept, idle_timeout).await?.into_body(), MAX_BYTES)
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
                .map_or_else(|other| Error::Broken(ConnectionError::Body(other)), |own| *own)),
        }
    }

    /// Reads `path` in one attempt, for data that the caller can do without.
    pub fn get_once<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Bytes, Error>> {
        Box::pin(async move { self.read(path, None, IDLE_TIMEOUT).await })
    }

    /// Reads `path`, and retries until it has a result that another attempt would not change.
    pub fn get_with_retries<'a>(
        &'a self,
        path: &'a str,
        accept: Option<&'a HeaderValue>,
    ) -> BoxFuture<'a, Result<Bytes, Error>> {
        Box::pin(async move {
            let mut attempts = self.retry.attempts();
            let mut idle_timeout = IDLE_TIMEOUT;
            loop {
                let began = Instant::now();
                let result = self.read(path, accept, idle_timeout).await;
                if !self.should_retry(result.as_ref().err()) {
                    return result;
                }
                // Only a slow response gets more time. A dead network fails sooner, when a new connection is not
                // accepted.
                if began.elapsed() >= idle_timeout {
                    idle_timeout = (idle_timeout * 2).min(MAX_IDLE_TIMEOUT);
                }
                attempts.wait().await;
            }
        })
    }

    /// Reads a document that every API server serves, so that any other answer means a wrong address.
    pub(crate) async fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        accept: Option<&HeaderValue>,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.get_with_retries(path, accept).await?)
            .map_err(|_| Error::not_an_api_server(&self.client.server()))
    }

    /// Fails unless the server lists its API versions.
    pub(crate) async fn check_is_api_server(&self) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct ApiVersions {
            #[serde(rename = "versions")]
            _versions: Vec<String>,
        }
        self.get_json::<ApiVersions>("/api", None).await.map(drop)
    }

    /// Makes one attempt to open a watch. The server is asked to end the watch before the idle timeout.
    pub(crate) async fn open_watch(
        &self,
        path: &str,
        accept: Option<&HeaderValue>,
    ) -> Result<Response<IdleTimeoutBody>, Error> {
        self.open(&format!("{path}&timeoutSeconds={WATCH_SECONDS}"), accept, IDLE_TIMEOUT).await
    }
}
