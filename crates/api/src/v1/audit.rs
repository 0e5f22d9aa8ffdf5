//! The events of the audit log, and the queries that search them.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::serde_as_text;
use crate::{BatchId, ParseError, RequestId, TokenId, User};

/// Who made a request. Every field is null for a request that had no valid credential.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    /// The user, as clusters see it.
    pub user: Option<User>,
    /// A token's name, or a person's email address or login.
    pub alias: Option<String>,
    /// The id of the hub token or session, for revoking it.
    pub token: Option<TokenId>,
    /// The project or repository of a CI job.
    pub project: Option<String>,
    /// The branch or tag of a CI job.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    /// The id of a CI job.
    pub job: Option<String>,
}

impl Actor {
    /// Whether `part` is in the user or its alias, in any case, or is the token's whole id.
    pub fn is_named_by(&self, part: &str) -> bool {
        let part = part.to_lowercase();
        let has_part = |text: &str| text.to_lowercase().contains(&part);
        self.user.as_ref().is_some_and(|user| has_part(user.as_str()))
            || self.alias.as_deref().is_some_and(has_part)
            || self.token.is_some_and(|id| id.to_string() == part)
    }
}

/// How a request ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Outcome")]
pub enum AuditOutcome {
    /// The request was answered with a code under 400.
    Ok,
    /// The hub or the cluster answered 401 or 403.
    Denied,
    /// The request got any other error, its response was cut, or the caller left before the answer.
    Failed,
    /// An exec, attach or port-forward has begun. Its end is another event with the same id.
    Open,
    /// The event is not a request, but a gap in the log. `detail` says how many events were lost.
    Lost,
}

/// One request in the audit log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    /// When the request arrived.
    pub time: Timestamp,
    /// The request's id, as in the response's `Towline-Request-Id` header.
    pub id: RequestId,
    /// Who made the request.
    #[serde(flatten)]
    pub actor: Actor,
    /// The user that `kubectl --as` asked for.
    #[serde(rename = "as")]
    pub acting_as: Option<String>,
    /// The address of the peer that connected to the hub.
    pub from: Option<String>,
    /// The `X-Forwarded-For` header that the peer sent.
    pub forwarded_for: Option<String>,
    /// The cluster that the request was for. It is null for the hub's own API.
    pub cluster: Option<String>,
    /// The request's verb, such as `list` or `create`.
    pub verb: String,
    /// The request's path.
    pub path: String,
    /// The resource, such as `deployments.apps` or `pods/exec`.
    pub resource: Option<String>,
    /// The namespace that the request was for.
    pub namespace: Option<String>,
    /// The name of the object that the request was for.
    pub name: Option<String>,
    /// Whether the request was a dry run. It is null for a deletion whose options could not be read.
    pub dry_run: Option<bool>,
    /// The container of an exec or an attach.
    pub container: Option<String>,
    /// The program that an exec runs, without its arguments.
    pub program: Option<String>,
    /// The exit code of an exec's program. It is in the event that records the end of the exec.
    pub exit_code: Option<i32>,
    /// The response's HTTP status code. It is null if the caller left before the answer.
    pub code: Option<u16>,
    /// How the request ended.
    pub outcome: AuditOutcome,
    /// The time until the end of the response, in milliseconds.
    pub duration_ms: f64,
    /// Why the hub rejected or cut the request, or what the request changed in the hub.
    pub detail: Option<String>,
}

/// A search of the audit log. An event must satisfy every field that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    /// Matches events at or after this time.
    pub since: Option<Timestamp>,
    /// Matches events at or before this time.
    pub until: Option<Timestamp>,
    /// Matches part of the user or of its alias, in any case, or a token's whole id.
    pub user: Option<String>,
    /// Matches the project of a CI job.
    pub project: Option<String>,
    /// Matches the id of a CI job.
    pub job: Option<String>,
    /// Matches the cluster's name.
    pub cluster: Option<String>,
    /// Matches the namespace.
    pub namespace: Option<String>,
    /// Matches any of these verbs. An empty list matches every verb.
    pub verbs: Vec<String>,
    /// Matches only requests to change something, which excludes dry runs and reviews such as `auth can-i`.
    pub writes: bool,
    /// Matches the resource, in the singular or the plural, and with or without its group or subresource.
    pub resource: Option<String>,
    /// Matches the object's name.
    pub name: Option<String>,
    /// Matches how the request ended.
    pub outcome: Option<AuditOutcome>,
    /// Matches the request's id.
    pub id: Option<RequestId>,
    /// Continues a search. It is the `next` of the previous page.
    pub cursor: Option<AuditCursor>,
}

impl AuditQuery {
    /// Whether `actor` satisfies the filters for the user, the project and the job.
    pub fn matches_actor(&self, actor: &Actor) -> bool {
        self.user.as_ref().is_none_or(|part| actor.is_named_by(part))
            && matches_filter(&self.project, &actor.project)
            && matches_filter(&self.job, &actor.job)
    }

    /// Whether `event` satisfies the query. A record of lost events is tested only by time and outcome,
    /// because the lost events might have matched.
    pub fn matches(&self, event: &AuditEvent) -> bool {
        let is_its_resource = |wanted: &String| {
            is_resource(&wanted.to_lowercase(), event.resource.as_deref().unwrap_or_default())
        };
        let is_in_time = self.since.is_none_or(|since| since <= event.time)
            && self.until.is_none_or(|until| event.time <= until);
        let is_request = || {
            self.matches_actor(&event.actor)
                && matches_filter(&self.cluster, &event.cluster)
                && matches_filter(&self.namespace, &event.namespace)
                && matches_filter(&self.name, &event.name)
                && (self.verbs.is_empty() || self.verbs.contains(&event.verb))
                && self.resource.as_ref().is_none_or(is_its_resource)
                && (!self.writes || event.is_write())
                && self.id.is_none_or(|id| id == event.id)
        };
        is_in_time
            && self.outcome.is_none_or(|outcome| outcome == event.outcome)
            && (event.outcome == AuditOutcome::Lost || is_request())
    }
}

impl AuditEvent {
    fn is_write(&self) -> bool {
        let is_review = self.resource.as_ref().is_some_and(|resource| {
            ["reviews.authentication.k8s.io", "reviews.authorization.k8s.io"]
                .iter()
                .any(|end| resource.ends_with(end))
        });
        !matches!(&*self.verb, "get" | "list" | "watch" | "head" | "options" | "replay")
            && self.dry_run != Some(true)
            && !is_review
    }
}

fn is_resource(wanted: &str, found: &str) -> bool {
    fn parts(text: &str) -> [&str; 3] {
        let (grouped, subresource) = text.split_once('/').unwrap_or((text, ""));
        let (name, group) = grouped.split_once('.').unwrap_or((grouped, ""));
        [name, group, subresource]
    }
    let [name, group, subresource] = parts(wanted);
    let [plural, its_group, its_subresource] = parts(found);
    let is_named = matches!(plural.strip_prefix(name), Some("" | "s" | "es"))
        || name.strip_suffix('y').is_some_and(|stem| plural.strip_suffix("ies") == Some(stem));
    is_named && ["", its_group].contains(&group) && ["", its_subresource].contains(&subresource)
}

fn matches_filter(wanted: &Option<String>, found: &Option<String>) -> bool {
    wanted.is_none() || wanted == found
}

/// One page of a search. Pages go from the latest events to the earliest, and a page may be empty.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    /// The matching events, in no particular order.
    pub events: Vec<AuditEvent>,
    /// The cursor of the next page. It is null on the last page.
    pub next: Option<AuditCursor>,
}

/// A request for the events that are stored after a position in the log. It waits up to 10 s for one.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FollowAudit {
    /// The filters that events must pass.
    pub query: AuditQuery,
    /// The `position` of the previous answer. Without it, the answer has only the log's current position.
    pub after: Option<i64>,
}

/// The events that were stored after a position in the log.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditTail {
    /// The matching events, in the order in which they were stored.
    pub events: Vec<AuditEvent>,
    /// The position from which to go on.
    pub position: i64,
}

/// The latest events of a search, gathered page by page.
pub struct LatestEvents {
    /// The events so far, with the latest first.
    pub events: Vec<AuditEvent>,
    /// Whether there may be earlier events that match.
    pub is_truncated: bool,
    limit: usize,
    has_dropped: bool,
}

impl LatestEvents {
    /// Starts a search that keeps at most `limit` events.
    pub fn new(limit: usize) -> Self {
        Self { events: Vec::new(), is_truncated: false, limit, has_dropped: false }
    }

    /// Adds a page. Returns the cursor of the next page, if that page could change the result.
    pub fn add_page(&mut self, page: AuditPage) -> Option<AuditCursor> {
        let events = &mut self.events;
        events.extend(page.events);
        events.sort_by_key(|event| std::cmp::Reverse((event.time, event.duration_ms.to_bits())));
        self.has_dropped |= events.len() > self.limit;
        self.is_truncated = self.has_dropped || page.next.is_some();
        events.truncate(self.limit);
        // Batches overlap in time, so a later page can hold a newer event.
        page.next.filter(|next| {
            events.len() < self.limit || events.last().is_some_and(|last| last.time <= next.time)
        })
    }
}

/// A position in the audit log, from which a search continues.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AuditCursor {
    /// No event on later pages is after this time.
    pub time: Timestamp,
    /// The batch at this position, which orders batches that have the same time.
    pub batch: BatchId,
}

impl fmt::Display for AuditCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.time, self.batch)
    }
}

impl FromStr for AuditCursor {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parts = text.split_once('/').and_then(|(time, batch)| {
            Some(Self { time: time.parse().ok()?, batch: batch.parse().ok()? })
        });
        parts.ok_or_else(|| ParseError::value("cursor", text, "take it from the page before"))
    }
}

serde_as_text!(AuditCursor);
