//! Calls to the API server, retried through an outage. Every write carries a precondition, so
//! sending a write twice is safe.

pub(crate) mod response;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use towline_api::Status;
use towline_kube::{
    Attempts, Client, Collection, Page, Pager, RetryPolicy, RetryingReader, retry_after,
};
use towline_runtime::Failure;

use self::response::ApiResponse;
use crate::addon::Addon;
use crate::change::{ApplyEvent, EventSink};
use crate::error::Error;
use crate::reason::ApiError;

pub(crate) const MAX_CONCURRENT_REQUESTS: usize = 32;
const CALL_TIMEOUT: Duration = Duration::from_secs(65);
/// The time limit for reaching a server that has never answered, and so may be the wrong server.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 256 << 20;

const PAGE_ITEMS: u32 = 1000;
const FIRST_WAIT: Duration = Duration::from_millis(25);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Get,
    List,
    Create,
    Replace,
    Apply,
    Merge,
    Delete,
}

/// What becomes of the objects that a deleted object owns. The variants are spelt as in `propagationPolicy`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Propagation {
    Background,
    Orphan,
}

/// The requests of one operation, which share a deadline and an event sink.
#[derive(Clone)]
pub(crate) struct ApiSession<'a> {
    pub(crate) reader: RetryingReader,
    pub(crate) deadline: Instant,
    pub(crate) emit: EventSink<'a>,
    /// Whether requests ask for only the metadata of objects.
    only_metadata: bool,
    /// The time until which the addon's lock is known to be held. After it, writes wait for a renewal.
    pub(crate) fence: Rc<Cell<Option<Instant>>>,
    retry: RetryPolicy,
}

fn encode(body: &impl Serialize) -> Result<Bytes, Error> {
    Ok(serde_json::to_vec(body).map_err(Failure::failed)?.into())
}

impl<'a> ApiSession<'a> {
    pub(crate) fn new(client: &Arc<Client>, time: Duration, emit: EventSink<'a>) -> Self {
        let retry = RetryPolicy::new(FIRST_WAIT, LONGEST_WAIT);
        Self {
            reader: RetryingReader::new(client.clone()),
            deadline: Instant::now() + time,
            emit,
            only_metadata: false,
            fence: Rc::default(),
            retry: retry.first_contact_within(FIRST_CONTACT_TIMEOUT).outages_only(),
        }
    }

    pub(crate) fn of(addon: &Addon, emit: EventSink<'a>) -> Self {
        Self::new(&addon.client, addon.timeout.duration(), emit)
    }

    /// Returns a session that asks for only the metadata of objects.
    pub(crate) fn metadata(&self) -> Self {
        Self { only_metadata: true, ..self.clone() }
    }

    /// Returns a session whose deadline is `time` from now.
    pub(crate) fn within(&self, time: Duration) -> Self {
        Self { deadline: Instant::now() + time, ..self.clone() }
    }

    /// Returns a session for writes that check the lock themselves.
    pub(crate) fn unfenced(&self) -> Self {
        Self { fence: Rc::default(), ..self.clone() }
    }

    /// Begins a series of attempts that ends at the session's deadline.
    pub(crate) fn attempts(&self) -> Attempts {
        self.retry.clone().until(self.deadline).attempts()
    }

    /// Waits for the next attempt, and reports `cause` if the wait is long enough to notice.
    pub(crate) async fn wait_to_retry(
        &self,
        attempts: &mut Attempts,
        cause: &str,
    ) -> Result<(), Error> {
        let wait = attempts.next_wait().ok_or_else(|| Error::timed_out(cause))?;
        if wait >= Duration::from_millis(400) {
            (self.emit)(ApplyEvent::Waiting(cause.to_owned()));
        }
        sleep(wait).await;
        Ok(())
    }

    fn request(&self, verb: Verb, path: &str, body: Bytes) -> Result<Request<Bytes>, Error> {
        let (method, media) = match verb {
            Verb::Get | Verb::List => (Method::GET, "application/json"),
            Verb::Create => (Method::POST, "application/json"),
            Verb::Replace => (Method::PUT, "application/json"),
            Verb::Apply => (Method::PATCH, "application/apply-patch+yaml"),
            Verb::Merge => (Method::PATCH, "application/merge-patch+json"),
            Verb::Delete => (Method::DELETE, "application/json"),
        };
        let accept = match verb {
            _ if !self.only_metadata || verb == Verb::Delete => "application/json",
            Verb::List => METADATA_LIST,
            _ => METADATA,
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, media)
            .header(header::ACCEPT, accept);
        request
            .body(body)
            .map_err(|error| towline_kube::Error::from(Status::bad_request(error)).into())
    }

    fn emit_warnings(&self, headers: &HeaderMap) {
        for warning in
            headers.get_all(header::WARNING).iter().filter_map(|value| value.to_str().ok())
        {
            let words =
                warning.split_once('"').map_or(warning, |(_, rest)| rest.trim_end_matches('"'));
            (self.emit)(ApplyEvent::Warning(words.replace("\\\"", "\"")));
        }
    }

    /// Returns an answer that a retry would not change or, at the deadline, the last answer of any kind.
    async fn send(&self, verb: Verb, path: &str, body: Bytes) -> Result<ApiResponse, Error> {
        let mut attempts = self.attempts();
        let is_write = !matches!(verb, Verb::Get | Verb::List);
        loop {
            while is_write && self.fence.get().is_some_and(|until| Instant::now() >= until) {
                self.wait_to_retry(&mut attempts, "the addon's lock cannot be renewed").await?;
            }
            let time_left = self.deadline.saturating_duration_since(Instant::now());
            let time = time_left.clamp(Duration::from_secs(1), CALL_TIMEOUT);
            let request = self.request(verb, path, body.clone())?;
            let (head, body) = match self.reader.client().fetch(request, time, MAX_BYTES).await {
                Ok(answer) => answer.into_parts(),
                Err(error) if attempts.should_retry(Some(&error)) => {
                    self.wait_to_retry(&mut attempts, &error.to_string()).await?;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            self.emit_warnings(&head.headers);
            let response = ApiResponse::new(head.status, body);
            let refusal =
                response.check().err().map(|error| Status::new(error.code, error.message).into());
            if !attempts.should_retry(refusal.as_ref())
                || self.wait_to_retry(&mut attempts, &response.message()).await.is_err()
            {
                return Ok(response);
            }
            sleep(retry_after(&head.headers).unwrap_or_default()).await;
        }
    }

    pub(crate) async fn read(&self, path: &str) -> Result<ApiResponse, Error> {
        self.send(Verb::Get, path, Bytes::new()).await
    }

    pub(crate) async fn write(
        &self,
        verb: Verb,
        path: &str,
        body: &impl Serialize,
    ) -> Result<ApiResponse, Error> {
        self.send(verb, path, encode(body)?).await
    }

    /// Deletes an object only if it still has this UID and this resource version, where they are given.
    pub(crate) async fn delete(
        &self,
        path: &str,
        preconditions: Preconditions,
        propagation: Option<Propagation>,
    ) -> Result<ApiResponse, Error> {
        let options = DeleteOptions {
            preconditions: Some(preconditions),
            propagation_policy: propagation.map(|policy| format!("{policy:?}")),
            ..DeleteOptions::default()
        };
        self.write(Verb::Delete, path, &options).await
    }

    /// Returns None if the object does not exist.
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        let response = self.read(path).await?;
        if response.is_absence() { Ok(None) } else { Ok(Some(response.decode()?)) }
    }

    /// Passes each object to `visit`, twice if the list has to restart. The inner error is the API
    /// server's refusal.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        mut visit: impl FnMut(T),
    ) -> Result<Result<(), ApiError>, Error> {
        let mut pager = Pager::new(PAGE_ITEMS);
        loop {
            let response = self.send(Verb::List, &pager.path(collection), Bytes::new()).await?;
            if pager.restart_if_expired(response.code) {
                continue;
            }
            let page: Page<T> = match response.decode() {
                Ok(page) => page,
                Err(refusal) => return Ok(Err(refusal)),
            };
            page.items.into_iter().for_each(&mut visit);
            if !pager.advance(&page.metadata.continue_token) {
                return Ok(Ok(()));
            }
        }
    }
}
