//! The audit log, as it is read.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::serde_as_text;
use crate::{BatchId, ParseError, RequestId, TokenId, User};

/// Who made a request. All is null for one with no valid credential.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    pub user: Option<User>,
    /// A token's name, or a person's address or login.
    pub alias: Option<String>,
    /// The id of the hub token or session, for revoking it.
    pub token: Option<TokenId>,
    pub project: Option<String>,
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub job: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Outcome")]
pub enum AuditOutcome {
    /// Answered with a code under 400.
    Ok,
    /// Answered 401 or 403, by the hub or the cluster.
    Denied,
    /// Any other error, a response that was cut, or a caller who left before the answer.
    Failed,
    /// An exec, attach or port-forward has begun. Its end is another event with the same id.
    Open,
    /// Not a request: `detail` says how many events were lost.
    Lost,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    /// When the request came.
    pub time: Timestamp,
    /// As in the response's `Towline-Request-Id`.
    pub id: RequestId,
    #[serde(flatten)]
    pub actor: Actor,
    /// Whom `kubectl --as` asked for.
    #[serde(rename = "as")]
    pub acting_as: Option<String>,
    /// The address that connected.
    pub from: Option<String>,
    /// What that one said in `X-Forwarded-For`.
    pub forwarded_for: Option<String>,
    /// Null for the hub's own API.
    pub cluster: Option<String>,
    pub verb: String,
    pub path: String,
    /// Such as `deployments.apps` or `pods/exec`.
    pub resource: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// Null for a deletion whose options could not be read.
    pub dry_run: Option<bool>,
    /// Of an exec or an attach.
    pub container: Option<String>,
    /// What an exec runs, without its arguments.
    pub program: Option<String>,
    /// Of an exec's program, in the event of its end.
    pub exit_code: Option<i32>,
    /// Null if the caller left before the answer.
    pub code: Option<u16>,
    pub outcome: AuditOutcome,
    /// Until the response's end.
    pub duration_ms: f64,
    /// Why the hub refused or cut it, or what it changed in the hub.
    pub detail: Option<String>,
}

/// An event must pass all that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Part of the user or its alias, in any case, or a token's id.
    pub user: Option<String>,
    pub project: Option<String>,
    pub job: Option<String>,
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    /// Any of these.
    pub verbs: Vec<String>,
    /// Only requests to change something: no dry runs, and no reviews such as `auth can-i`.
    pub writes: bool,
    /// Singular or plural, and with or without its group or subresource.
    pub resource: Option<String>,
    pub name: Option<String>,
    pub outcome: Option<AuditOutcome>,
    pub id: Option<RequestId>,
    /// The `next` of the page before.
    pub cursor: Option<AuditCursor>,
}

impl AuditQuery {
    pub fn matches_actor(&self, actor: &Actor) -> bool {
        let is_user = |part: &String| {
            let part = part.to_lowercase();
            let has_part = |text: &str| text.to_lowercase().contains(&part);
            actor.user.as_ref().is_some_and(|user| has_part(user.as_str()))
                || actor.alias.as_deref().is_some_and(has_part)
                || actor.token.is_some_and(|id| id.to_string() == part)
        };
        self.user.as_ref().is_none_or(is_user)
            && is(&self.project, &actor.project)
            && is(&self.job, &actor.job)
    }

    /// A loss passes every filter but those of time and outcome, since it may hide a match.
    pub fn matches(&self, event: &AuditEvent) -> bool {
        let is_its_resource = |wanted: &String| {
            is_resource(&wanted.to_lowercase(), event.resource.as_deref().unwrap_or_default())
        };
        let is_in_time = self.since.is_none_or(|since| since <= event.time)
            && self.until.is_none_or(|until| event.time <= until);
        let is_request = || {
            self.matches_actor(&event.actor)
                && is(&self.cluster, &event.cluster)
                && is(&self.namespace, &event.namespace)
                && is(&self.name, &event.name)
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
        !matches!(&*self.verb, "get" | "list" | "watch" | "head" | "options")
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

fn is(wanted: &Option<String>, found: &Option<String>) -> bool {
    wanted.is_none() || wanted == found
}

/// Some events, in no order. Pages go from the latest to the earliest, and may be empty.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    pub events: Vec<AuditEvent>,
    /// Null on the last page.
    pub next: Option<AuditCursor>,
}

/// The latest events of a search, gathered page by page.
pub struct LatestEvents {
    /// The latest first.
    pub events: Vec<AuditEvent>,
    /// Whether there may be earlier ones.
    pub is_truncated: bool,
    limit: usize,
    has_dropped: bool,
}

impl LatestEvents {
    pub fn new(limit: usize) -> Self {
        Self { events: Vec::new(), is_truncated: false, limit, has_dropped: false }
    }

    /// Returns where to go on, if a later page could change the result.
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

/// A place in the log. No event on later pages is after `time`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AuditCursor {
    pub time: Timestamp,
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
