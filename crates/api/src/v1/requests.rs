//! Requests for Grants that hold only after approval.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AccessRequestId, ClusterName, Group, ObjectName, Period, User};

/// A request for a Grant that has `approval`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAccessRequest {
    /// The Grant's name.
    pub grant: ObjectName,
    /// Why the access is needed.
    pub reason: String,
    /// How long the access lasts from its approval. The default is an hour, or the Grant's limit if that is less.
    pub duration: Option<Period>,
    /// The clusters to ask for. An empty list means all that the Grant selects.
    #[serde(default)]
    pub clusters: Vec<ClusterName>,
    /// Whether the request approves itself, which the Grant must allow.
    #[serde(default)]
    pub emergency: bool,
}

/// A reviewer's decision on a request.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReview {
    /// True approves the request. False denies it, or ends its access early.
    pub approve: bool,
    /// A note for the requester and the audit log.
    pub comment: Option<String>,
}

/// Someone who has made or reviewed a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    /// The user, as clusters see it.
    pub user: User,
    /// The person's email address or login.
    pub alias: Option<String>,
    /// The person's email address, by which one person is recognised across Issuers and CI jobs.
    pub email: Option<String>,
}

impl Person {
    /// Returns whether the two are, or may be, the same person.
    pub fn is(&self, other: &Self) -> bool {
        let emails = self.email.as_ref().zip(other.email.as_ref());
        self.user == other.user
            || emails.is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
    }
}

impl fmt::Display for Person {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.alias.as_deref().unwrap_or(self.user.as_str()))
    }
}

/// One decision on a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AccessReview {
    /// Who decided.
    pub by: Person,
    /// When they decided.
    pub time: Timestamp,
    /// Their note.
    pub comment: Option<String>,
}

/// A request for a Grant, and the decisions on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequest {
    /// The request's id.
    pub id: AccessRequestId,
    /// The Grant's name.
    pub grant: ObjectName,
    /// Who has asked.
    pub by: Person,
    /// When they asked.
    pub created: Timestamp,
    /// Why the access is needed.
    pub reason: String,
    /// How long the access lasts from its approval.
    pub duration: Period,
    /// The clusters that were asked for. An empty list means all that the Grant selects.
    pub clusters: Vec<ClusterName>,
    /// Whether the request has approved itself.
    pub emergency: bool,
    /// The approvals so far.
    pub approvals: Vec<AccessReview>,
    /// The decision that has refused the request, or has ended its access early.
    pub denial: Option<AccessReview>,
    /// When the access ends. It is null until the request is approved.
    pub ends: Option<Timestamp>,
}

/// Where a request stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RequestState {
    /// The request waits for reviewers.
    Pending,
    /// The Grant holds.
    Active,
    /// The request was refused or withdrawn.
    Denied,
    /// Nobody decided within a day.
    Lapsed,
    /// The access is over.
    Ended,
}

impl fmt::Display for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl AccessRequest {
    /// How long a request waits for its reviewers.
    pub const PENDING_TIME: Period = Period::from_secs(86_400);

    /// Returns where the request stands at `now`.
    pub fn state(&self, now: Timestamp) -> RequestState {
        match (self.ends, &self.denial) {
            (Some(ends), None) if now < ends => RequestState::Active,
            (Some(_), _) => RequestState::Ended,
            (None, Some(_)) => RequestState::Denied,
            (None, None) if now < Self::PENDING_TIME.after(self.created) => RequestState::Pending,
            (None, None) => RequestState::Lapsed,
        }
    }
}

/// A request, as one caller sees it now.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestStatus {
    /// The request.
    #[serde(flatten)]
    pub request: AccessRequest,
    /// Where the request stands.
    pub state: RequestState,
    /// How many reviewers must approve.
    pub required_approvals: u8,
    /// The groups that the Grant gives.
    pub groups: Vec<Group>,
    /// What else the Grant gives, such as a role or an App, in words.
    pub other_rights: Vec<String>,
    /// The Grant's cluster selector, as text.
    pub selector: Option<String>,
    /// Whether the caller may approve the request now.
    pub may_approve: bool,
    /// Whether the caller may deny the request, or end its access, now.
    pub may_deny: bool,
}

/// A Grant that the caller may ask for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestableGrant {
    /// The Grant's name.
    pub name: ObjectName,
    /// The Grant's cluster selector, as text.
    pub selector: Option<String>,
    /// The groups that the Grant gives.
    pub groups: Vec<Group>,
    /// What else the Grant gives, such as a role or an App, in words.
    pub other_rights: Vec<String>,
    /// The longest time that a request may ask for.
    pub max_duration: Period,
    /// Whether a request may approve itself.
    pub emergency: bool,
}

/// What a caller may ask for, and the requests that it may see.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AccessOverview {
    /// The Grants that the caller may ask for.
    pub grants: Vec<RequestableGrant>,
    /// The caller's own requests and those that it reviews, or all for a viewer. The latest comes first.
    pub requests: Vec<AccessRequestStatus>,
}
