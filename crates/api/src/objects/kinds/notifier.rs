//! The kind Notifier: where the hub reports on rollouts, sources and access requests.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{
    Grant, Kind, Metadata, ObjectReference, Origin, Resource, Review, SecretText, Table,
    ValidationError, is_default, or_empty,
};
use crate::v1::AccessRequest;
use crate::{Fingerprint, ObjectName, RemoteUrl, RequestId, WebUrl};

/// Sends the hub's events to a webhook, or shows them on commits. Give either `webhook` or `commitStatus`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Notifier {
    /// Posts each event as JSON with a `text` field, which Slack and Mattermost show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Webhook>,
    /// Sets a status on the commit that each rollout comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_status: Option<CommitStatus>,
    /// The names of the Addons and Repositories to report on. The default is all of them.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub names: Vec<ObjectName>,
    /// The types of event to report. The default is all of them. A Grant that names this Notifier is reported
    /// on whatever `names` and `events` say.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub events: Vec<EventType>,
    /// CA certificates, in PEM, to trust in place of the system's. By default there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// A receiver of events.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// The receiver's URL. It is kept as a secret, since a chat's URL is its only credential.
    pub url: SecretText,
    /// The key with which each request is signed. By default requests are not signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretText>,
}

/// A forge that shows statuses on commits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitStatus {
    /// The kind of forge: `github`, `gitlab` or `gitea`.
    pub provider: Forge,
    /// The repositories at this URL or below it get statuses, such as `https://github.com/acme`. That includes
    /// those that are fetched by SSH.
    pub url: RemoteUrl,
    /// A token that may write commit statuses.
    pub token: SecretText,
    /// The URL of the forge's API. The default is the provider's usual one for `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<WebUrl>,
}

/// A kind of forge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    /// GitHub, or GitHub Enterprise Server.
    GitHub,
    /// GitLab.
    GitLab,
    /// Gitea or Forgejo.
    Gitea,
}

/// What has happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EventType {
    /// An Addon has a new revision.
    Started,
    /// A wave waits for an approval.
    AwaitsApproval,
    /// Every wave has finished.
    RolledOut,
    /// A rollout has stopped because a cluster failed.
    Failed,
    /// A revision was replaced before its rollout had ended.
    Replaced,
    /// An Addon has returned to an earlier revision.
    RolledBack,
    /// A source cannot be fetched, or its newest version is refused.
    SourceFailed,
    /// A source that had failed is accepted again.
    SourceRecovered,
    /// Someone has asked for a Grant.
    AccessRequested,
    /// A request has all the approvals that it needs.
    AccessApproved,
    /// A request was denied or withdrawn, or its access was ended early.
    AccessDenied,
    /// Someone has taken a Grant without approval, as an emergency.
    EmergencyAccess,
}

/// Something that Notifiers are told.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The event's id, which is the same each time that a delivery is tried.
    pub id: RequestId,
    /// When it happened.
    pub time: Timestamp,
    /// What has happened.
    #[serde(rename = "type")]
    pub event_type: EventType,
    /// The Addon, the Repository or the Grant.
    pub object: ObjectReference,
    /// The Addon's revision, for an event of a rollout.
    pub revision: Option<Fingerprint>,
    /// The version of the source that the event concerns, if it concerns one.
    pub origin: Option<Origin>,
    /// The access request, for an event of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<AccessRequest>>,
    /// What has happened, as a phrase that follows the object's name. For a request, it is a sentence.
    pub message: String,
}

/// How a Notifier's deliveries are going.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotifierStatus {
    /// How many events have yet to be delivered.
    pub waiting: usize,
    /// Why the last delivery failed, if it did.
    pub problem: Option<String>,
}

impl Notifier {
    /// Returns whether this Notifier is told of the event.
    pub fn wants(&self, event: &Event) -> bool {
        let commit = event.origin.as_ref().filter(|origin| origin.commit.is_some());
        // The commit that a rollback returns to keeps the status that it has.
        let has_commit = |forge: &CommitStatus| {
            event.event_type != EventType::RolledBack
                && commit.is_some_and(|origin| forge.url.covers_by_any_scheme(&origin.url))
        };
        (self.names.is_empty() || self.names.contains(&event.object.name))
            && (self.events.is_empty() || self.events.contains(&event.event_type))
            && self.commit_status.as_ref().is_none_or(has_commit)
    }
}

impl Resource for Notifier {
    type Status = NotifierStatus;

    const NAME: &str = "notifier";
    const PLURAL: &str = "notifiers";
    const MAX_OBJECTS: usize = 100;

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        let (field, is_valid) = match (&self.webhook, &self.commit_status) {
            (Some(Webhook { url, .. }), None) => {
                ("webhook", url.is_redacted() || url.expose().parse::<WebUrl>().is_ok())
            }
            (None, Some(forge)) => ("commitStatus", forge.url.scheme().starts_with("http")),
            _ => return Err(ValidationError::at(&["spec"], "give either webhook or commitStatus")),
        };
        let problem = "write it as https://HOST[:PORT][/PATH]";
        is_valid.then_some(()).ok_or_else(|| ValidationError::at(&["spec", field, "url"], problem))
    }

    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        let unheard = review.all::<Grant>().filter(|(grant_name, grant)| {
            !review.is_applied(Kind::Grant, grant_name) && grant.is_unheard_by(name, self)
        });
        let problem =
            |(grant, _)| format!("grant \"{grant}\" reports to it, so it needs a webhook");
        unheard.map(|found| ValidationError::at(&["spec"], problem(found))).collect()
    }

    fn redact(&mut self) {
        if let Some(Webhook { url, secret }) = &mut self.webhook {
            secret.iter_mut().chain([url]).for_each(SecretText::redact);
        }
        self.commit_status.iter_mut().for_each(|forge| forge.token.redact());
    }

    fn table(objects: &[Value]) -> Table {
        let columns = [
            ("NAME", "/metadata/name"),
            ("COMMITS OF", "/spec/commitStatus/url"),
            ("WAITING", "/status/waiting"),
            ("PROBLEM", "/status/problem"),
        ];
        Table::of_fields(objects, columns)
    }
}
