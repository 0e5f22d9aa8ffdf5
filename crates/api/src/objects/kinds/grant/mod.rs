//! The kind Grant: which holders of ID tokens may reach which clusters, and in which groups.

mod approval;
mod environments;
mod matching;
mod pattern;
mod plane_quota;
mod specificity;
mod warnings;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::approval::{ApprovalPolicy, Reviewers};
pub use self::environments::EnvironmentTemplate;
pub use self::matching::{ClaimMismatch, WITHHELD_CLAIM_ADVICE};
pub use self::pattern::{Pattern, Patterns};
pub use self::plane_quota::{PlaneQuota, TemplateViolation};
use crate::objects::table::selector_cell;
use crate::objects::validation::require_unit;
use crate::objects::{
    Dependency, Issuer, Kind, Metadata, Notifier, Resource, Review, Selector, Table,
    ValidationError, cell, is_default, or_empty,
};
use crate::text::checked_text;
use crate::{Group, Namespace, ObjectName};

const MAX_CLAIMS: usize = 32;
const MAX_GROUPS: usize = 32;

/// Admits the holders of an Issuer's tokens that have certain claims. Grants are additive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Grant {
    /// The name of the Issuer whose tokens this Grant matches.
    pub issuer: ObjectName,
    /// Patterns for the token's claims, all of which must match. If a claim is a list, such as `groups`, one
    /// matching item is enough. Unless the Issuer is `private`, at least one claim must identify an owner.
    #[serde(default)]
    pub claims: BTreeMap<String, Patterns>,
    /// The clusters that callers may reach. `{}` selects every cluster. By default they reach none, which is
    /// allowed only for a Grant that has `apps`, or that has `role`, `allow` or `planes` and no `groups`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Selector>,
    /// The callers' groups. The selected clusters see each group as `towline:GROUP`. By default there are
    /// none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Vec<GroupName>>")]
    groups: Vec<GroupName>,
    /// The default namespace in the callers' kubeconfigs. It restricts nothing, since the cluster's RBAC
    /// decides what is allowed. By default there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// The callers' role in the hub itself: `viewer` or `administrator`. By default they have no role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// What callers may ask of the hub without a role: `diff` and `replay`, for the Grant's clusters, and
    /// `sync`. By default they may ask for none of them.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Vec<GrantedAction>>")]
    pub allow: Vec<GrantedAction>,
    /// The names of the Apps that callers may open. In a name, `*` stands for any text. By default there are
    /// none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Vec<Pattern>>")]
    pub apps: Vec<Pattern>,
    /// Whether each exec and attach in the Grant's clusters must be recorded. Port-forwards and proxies are then
    /// refused there. The default is `false`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<bool>")]
    pub require_recording: bool,
    /// Makes the Grant hold only for a limited time, after a request has been approved. By default it always
    /// holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<ApprovalPolicy>>,
    /// The template of a namespace for each CI environment. By default no namespace is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environments: Option<Box<EnvironmentTemplate>>,
    /// The planes that callers may create and administer. By default they may create none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planes: Option<Box<PlaneQuota>>,
    /// Must be `true` for the Grant to give the group `admins` or the role `administrator`. The default is
    /// `false`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<bool>")]
    allow_admin: bool,
}

/// A request that otherwise only an administrator may make.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum GrantedAction {
    /// `towline diff`. It changes nothing, but can show any object of the clusters except a Secret's values.
    Diff,
    /// `towline sync`, which makes the hub check its sources now.
    Sync,
    /// `towline session`, which lists and replays the recorded sessions of the clusters.
    Replay,
}

/// What a caller may do with the hub itself. It is unrelated to Kubernetes RBAC.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// A viewer can read everything in the hub, and change nothing.
    Viewer,
    /// An administrator can change everything in the hub, and reach every cluster.
    Administrator,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Viewer => "viewer",
            Self::Administrator => "administrator",
        })
    }
}

checked_text!(
    /// A group as it was typed, with or without its prefix.
    GroupName,
    "group",
    "use up to 128 letters, digits and '-._:/@', with a letter or digit at each end",
    |text| Group::from_short(text).is_ok()
);

impl Grant {
    /// Returns the Grant's groups as clusters see them, with the prefix `towline:`.
    pub fn groups(&self) -> impl Iterator<Item = Group> {
        self.groups.iter().filter_map(|name| Group::from_short(name.as_str()).ok())
    }

    /// Returns whether the Grant lets its callers open this App.
    pub fn gives_app(&self, app: &ObjectName) -> bool {
        self.apps.iter().any(|pattern| pattern.matches(app.as_str()))
    }

    /// Says whether the grant would admit strangers who hold a token of this issuer.
    fn is_too_broad(&self, issuer: &Issuer) -> bool {
        !issuer.private && self.narrowing_claims(issuer).next().is_none()
    }

    /// Says whether strangers who hold a token of the Issuer `name` would be holders or reviewers of the grant.
    pub(super) fn admits_strangers_of(&self, name: &ObjectName, issuer: &Issuer) -> bool {
        let is_open = |grant: &Self| grant.issuer == *name && grant.is_too_broad(issuer);
        is_open(self) || self.reviewers().as_ref().is_some_and(is_open)
    }

    /// Returns the mistake in claims that would admit strangers. `path` leads to the claims.
    fn breadth_error(&self, path: &[&str], review: &Review<'_>) -> Option<ValidationError> {
        let issuer = review.get::<Issuer>(self.issuer.as_str());
        let issuer = issuer.filter(|issuer| self.is_too_broad(issuer))?;
        let otherwise = match issuer.url.public_profile() {
            Some(_) => "",
            None => ", or set private: true in the Issuer if only your own people can",
        };
        let problem = format!(
            "it would admit anyone who can get a token from {}; {}{otherwise}",
            issuer.url,
            specificity::advice(issuer.profile)
        );
        Some(ValidationError::at(path, problem))
    }

    fn notifier(&self) -> Option<&ObjectName> {
        self.approval.as_ref()?.notifier.as_ref()
    }

    /// Says whether the grant names the Notifier `name`, and that would drop what it must be told.
    pub(super) fn is_unheard_by(&self, name: &ObjectName, notifier: &Notifier) -> bool {
        self.notifier() == Some(name) && notifier.webhook.is_none()
    }
}

impl Resource for Grant {
    type Status = ();

    const NAME: &str = "grant";
    const PLURAL: &str = "grants";
    const MAX_OBJECTS: usize = 10_000;
    const IN_USE_ADVICE: &str = "delete its grants first, or with it";

    fn validate_json(object: &Value) -> Result<(), ValidationError> {
        // A forgotten indentation must not turn access on request into standing access.
        if object["spec"].get("approval").is_some_and(Value::is_null) {
            let problem = "it has no value; indent reviewers and maxDuration under it";
            return Err(ValidationError::at(&["spec", "approval"], problem));
        }
        require_unit(object, &["spec", "approval", "maxDuration"])?;
        require_unit(object, &["spec", "environments", "lifetime"])
    }

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        let invalid = |field, message: &str| Err(ValidationError::at(&["spec", field], message));
        if self.claims.len() > MAX_CLAIMS {
            return invalid("claims", &format!("a grant has at most {MAX_CLAIMS} claims"));
        }
        if self.groups.len() > MAX_GROUPS {
            return invalid("groups", &format!("a grant has at most {MAX_GROUPS} groups"));
        }
        if !self.allow_admin && self.groups().any(|group| group == Group::admins()) {
            return invalid(
                "groups",
                "towline:admins is cluster-admin wherever an agent has bound it; if you mean that, add allowAdmin: true",
            );
        }
        if !self.allow_admin && self.role == Some(Role::Administrator) {
            return invalid(
                "role",
                "an administrator can reach every cluster and change every grant; if you mean that, add allowAdmin: true",
            );
        }
        if self.require_recording && self.role == Some(Role::Administrator) {
            return invalid(
                "requireRecording",
                "an administrator can make a token that is not recorded; leave out the role",
            );
        }
        self.planes.iter().try_for_each(|planes| planes.check())?;
        self.approval.iter().try_for_each(|approval| approval.check())?;
        self.environments.iter().try_for_each(|template| template.check())?;
        let is_for_hub = self.role.is_some()
            || self.planes.is_some()
            || !self.apps.is_empty()
            || self.allow == [GrantedAction::Sync];
        let needs_clusters = self.require_recording
            || self.environments.is_some()
            || self.allow.contains(&GrantedAction::Replay)
            // An App is told its users' groups.
            || !self.groups.is_empty() && self.apps.is_empty();
        match &self.clusters {
            Some(selector) => selector.check(&["clusters"]),
            None if is_for_hub && !needs_clusters => Ok(()),
            None => invalid(
                "clusters",
                "say which clusters it is for, by names or matchLabels, or write {} for all",
            ),
        }
    }

    fn dependencies(&self) -> Vec<Dependency<'_>> {
        let reviewers = self.approval.as_ref().and_then(|it| it.reviewers.issuer.as_ref());
        let named = [
            (Kind::Issuer, Some(&self.issuer), "issuer"),
            (Kind::Issuer, reviewers, "approval"),
            (Kind::Notifier, self.notifier(), "approval"),
        ];
        let required = named.into_iter().filter_map(|(kind, name, field)| {
            Some(Dependency { kind, name: name?.as_str(), field, is_required: true })
        });
        required.collect()
    }

    fn review(&self, _: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        let mut errors = Vec::from_iter(self.breadth_error(&["spec", "claims"], review));
        errors.extend(self.reviewers().and_then(|reviewers| {
            reviewers.breadth_error(&["spec", "approval", "reviewers", "claims"], review)
        }));
        if review.all().any(|(name, notifier)| self.is_unheard_by(name, notifier)) {
            let problem = "that Notifier has no webhook";
            errors.push(ValidationError::at(&["spec", "approval", "notifier"], problem));
        }
        if let (Some(template), Some(issuer)) =
            (&self.environments, review.get::<Issuer>(self.issuer.as_str()))
            && template.claims(issuer.profile).is_empty()
        {
            let problem = "the Issuer is neither GitLab nor GitHub, so name the claims that identify an environment";
            errors.push(ValidationError::at(&["spec", "environments", "claims"], problem));
        }
        errors
    }

    fn cluster_selector(&self) -> Option<&Selector> {
        self.clusters.as_ref()
    }

    fn table(objects: &[Value]) -> Table {
        let row = |grant: &Value| {
            [
                cell(grant, "/metadata/name"),
                cell(grant, "/spec/issuer"),
                selector_cell(grant),
                cell(grant, "/spec/groups"),
                cell(grant, "/spec/namespace"),
                cell(grant, "/spec/role"),
                cell(grant, "/spec/claims"),
            ]
        };
        let titles = ["NAME", "ISSUER", "CLUSTERS", "GROUPS", "NAMESPACE", "HUB ROLE", "CLAIMS"];
        Table::new(titles, objects.iter().map(row))
    }
}
