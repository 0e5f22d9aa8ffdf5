//! Calls to the API server, tried again through an outage. Every write carries a precondition, so
//! sending one twice is safe.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use towline_api::{Status, printable};
use towline_kube::{Client, Collection, Direct, Error};
use towline_runtime::{Backoff, Failure, FailureKind};

use crate::manifest::{items, text};
use crate::{Addon, Note};

/// Requests at once.
pub(crate) const WIDTH: usize = 32;
const CALL_TIME: Duration = Duration::from_secs(65);
/// For a server that has never answered, and may be the wrong one.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
/// An API server that has just started refuses everyone, until it has read its RBAC rules.
const STARTING: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 256 << 20;
const MAX_RETRY_AFTER: u64 = 10;
const PAGE_ITEMS: &str = "1000";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub(crate) type Tell<'a> = &'a dyn Fn(Note);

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

#[derive(Clone)]
pub(crate) struct Api<'a> {
    pub(crate) way: Direct,
    pub(crate) deadline: Instant,
    pub(crate) tell: Tell<'a>,
    /// Whether objects are wanted with no more than their metadata.
    only_metadata: bool,
    /// Writes wait while this time is past: the lock may have been lost by then.
    pub(crate) fence: Rc<Cell<Option<Instant>>>,
    was_reached: Rc<Cell<bool>>,
    was_lost: Rc<Cell<Option<Instant>>>,
}

pub(crate) struct Reply {
    pub(crate) code: StatusCode,
    pub(crate) body: Value,
}

impl Reply {
    pub(crate) fn is_ok(&self) -> bool {
        self.code.is_success()
    }

    /// Whether it says that an object is not there. Any other 404 is about its path.
    pub(crate) fn is_absence(&self) -> bool {
        self.code == StatusCode::NOT_FOUND && !text(&self.body["details"]["name"]).is_empty()
    }

    /// The field and the problem of each cause of a 422.
    pub(crate) fn causes(&self) -> impl Iterator<Item = (&str, &str)> {
        items(&self.body["details"]["causes"])
            .iter()
            .map(|cause| (text(&cause["field"]), text(&cause["message"])))
    }

    pub(crate) fn message(&self) -> String {
        // A whole pod template may be quoted, with the values of its variables.
        let brief = |(field, problem): (&str, &str)| match problem
            .rfind("}: ")
            .filter(|_| problem.starts_with("Invalid value: "))
        {
            Some(end) => format!("{field}: {}", &problem[end + 3..]),
            None => format!("{field}: {}", problem.lines().next().unwrap_or_default()),
        };
        let causes: Vec<String> =
            self.causes().filter(|(field, _)| !field.is_empty()).map(brief).collect();
        match text(&self.body["message"]) {
            _ if self.code == StatusCode::UNPROCESSABLE_ENTITY && !causes.is_empty() => {
                printable(&causes.join("; "), 1000)
            }
            "" => format!("the server answered {}", self.code),
            message => printable(message, 1000),
        }
    }

    pub(crate) fn failure(&self) -> Failure {
        let is_denial = matches!(self.code.as_u16(), 401 | 403);
        Failure::new(
            if is_denial { FailureKind::Access } else { FailureKind::Failed },
            self.message(),
        )
    }

    pub(crate) fn ok(self) -> Result<Value, Failure> {
        if self.is_ok() { Ok(self.body) } else { Err(self.failure()) }
    }

    fn may_pass(&self) -> bool {
        matches!(self.code.as_u16(), 429 | 502..=504)
            || self.code.as_u16() == 500
                && text(&self.body["message"]).starts_with("etcdserver: ")
                && !text(&self.body["message"]).contains("too large")
    }
}

impl<'a> Api<'a> {
    pub(crate) fn new(client: &std::sync::Arc<Client>, time: Duration, tell: Tell<'a>) -> Self {
        let (fence, was_reached, was_lost) = Default::default();
        Self {
            way: Direct::new(client.clone()),
            deadline: Instant::now() + time,
            tell,
            only_metadata: false,
            fence,
            was_reached,
            was_lost,
        }
    }

    pub(crate) fn of(addon: &Addon, tell: Tell<'a>) -> Self {
        Self::new(&addon.client, addon.timeout.duration(), tell)
    }

    pub(crate) fn metadata(&self) -> Self {
        Self { only_metadata: true, ..self.clone() }
    }

    pub(crate) fn within(&self, time: Duration) -> Self {
        Self { deadline: Instant::now() + time, ..self.clone() }
    }

    /// For writes that make the lock's own check.
    pub(crate) fn unfenced(&self) -> Self {
        Self { fence: Rc::default(), ..self.clone() }
    }

    pub(crate) fn late(cause: impl std::fmt::Display) -> Failure {
        Failure::new(FailureKind::TimedOut, format!("timed out: {cause}"))
    }

    /// For the next try at something that is not so yet.
    pub(crate) async fn pause(&self, backoff: &mut Backoff, cause: &str) -> Result<(), Failure> {
        let wait = backoff.next_wait();
        if Instant::now() + wait >= self.deadline {
            return Err(Self::late(cause));
        }
        if wait >= Duration::from_millis(400) {
            (self.tell)(Note::Waiting(cause.to_owned()));
        }
        sleep(wait).await;
        Ok(())
    }

    pub(crate) fn backoff() -> Backoff {
        Backoff::new(Duration::from_millis(25), Duration::from_secs(1))
    }

    fn request(&self, verb: Verb, path: &str, body: Bytes) -> Result<Request<Bytes>, Failure> {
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
        request.body(body).map_err(|error| Error::from(Status::bad_request(error)).into())
    }

    /// An answer that trying again would not change. At the deadline, the last answer of any kind.
    pub(crate) async fn call(
        &self,
        verb: Verb,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply, Failure> {
        let (body, began, mut backoff) = (
            Bytes::from(body.map(Value::to_string).unwrap_or_default()),
            Instant::now(),
            Self::backoff(),
        );
        loop {
            while !matches!(verb, Verb::Get | Verb::List)
                && self.fence.get().is_some_and(|until| Instant::now() >= until)
            {
                self.pause(&mut backoff, "the addon's lock cannot be renewed").await?;
            }
            let time = self
                .deadline
                .saturating_duration_since(Instant::now())
                .clamp(Duration::from_secs(1), CALL_TIME);
            let answer = match self
                .way
                .client()
                .fetch(self.request(verb, path, body.clone())?, time, MAX_BYTES)
                .await
            {
                Ok(answer) => answer,
                Err(error)
                    if error.may_pass()
                        && (self.was_reached.get() || began.elapsed() < FIRST_CONTACT) =>
                {
                    self.was_lost.set(Some(Instant::now()));
                    self.pause(&mut backoff, &error.to_string()).await?;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            self.was_reached.set(true);
            for warning in answer
                .headers()
                .get_all(header::WARNING)
                .iter()
                .filter_map(|value| value.to_str().ok())
            {
                let words =
                    warning.split_once('"').map_or(warning, |(_, rest)| rest.trim_end_matches('"'));
                (self.tell)(Note::Warning(words.replace("\\\"", "\"")));
            }
            let reply = Reply {
                code: answer.status(),
                body: serde_json::from_slice(answer.body()).unwrap_or_default(),
            };
            let is_starting = reply.code == StatusCode::FORBIDDEN
                && self.was_lost.get().is_some_and(|at| at.elapsed() < STARTING);
            if !(reply.may_pass() || is_starting)
                || self.pause(&mut backoff, &reply.message()).await.is_err()
            {
                return Ok(reply);
            }
            let asked = answer
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
            sleep(Duration::from_secs(asked.unwrap_or(0).min(MAX_RETRY_AFTER))).await;
        }
    }

    /// None if it does not exist.
    pub(crate) async fn get(&self, path: &str) -> Result<Option<Value>, Failure> {
        let reply = self.call(Verb::Get, path, None).await?;
        if reply.is_absence() { Ok(None) } else { reply.ok().map(Some) }
    }

    /// Shows `take` each object, perhaps twice. A refusal is the inner error.
    pub(crate) async fn list(
        &self,
        collection: &Collection,
        mut take: impl FnMut(Value),
    ) -> Result<Result<(), Reply>, Failure> {
        let mut next = String::new();
        loop {
            let mut page = self
                .call(
                    Verb::List,
                    &collection.path(&[("limit", PAGE_ITEMS), ("continue", &next)]),
                    None,
                )
                .await?;
            if page.code == StatusCode::GONE && !next.is_empty() {
                next.clear();
                continue;
            }
            if !page.is_ok() || !page.body["metadata"].is_object() {
                return Ok(Err(page));
            }
            if let Value::Array(objects) = page.body["items"].take() {
                objects.into_iter().for_each(&mut take);
            }
            next = text(&page.body["metadata"]["continue"]).to_owned();
            if next.is_empty() {
                return Ok(Ok(()));
            }
        }
    }
}
