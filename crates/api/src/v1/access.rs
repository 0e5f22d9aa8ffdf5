//! Tokens, and who may do what.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::kinds::grant::{ClaimMismatch, Role};
use crate::objects::{Audience, IssuerProfile, IssuerUrl, LoginSettings};
use crate::{
    Claims, ClusterName, Group, HubToken, IdToken, Namespace, ObjectName, Period, TokenId,
    TokenName, User,
};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Option<TokenName>,
    /// With their prefix, `towline:`.
    #[serde(default)]
    pub groups: Vec<Group>,
    /// Left out: every cluster, also those added later.
    pub clusters: Option<Vec<ClusterName>>,
    pub role: Option<Role>,
    /// Left out: it never expires.
    pub ttl: Option<Period>,
}

/// A hub token for the holder of an ID token. It is the same user, with what the grants give at each request.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSession {
    /// Left out: every cluster that is granted.
    pub clusters: Option<Vec<ClusterName>>,
    /// Makes it end sooner than the Issuer would.
    pub ttl: Option<Period>,
    /// Whether it also has the role that the grants give.
    pub with_role: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub id: TokenId,
    pub name: Option<TokenName>,
    pub user: User,
    /// Set for a session, whose groups, clusters and role come from grants.
    pub issuer: Option<ObjectName>,
    pub groups: Vec<Group>,
    /// Null for all.
    pub clusters: Option<Vec<ClusterName>>,
    pub role: Option<Role>,
    pub created: Timestamp,
    /// Null for one that the hub made for admin.yaml.
    pub created_by: Option<User>,
    pub expires: Option<Timestamp>,
}

impl Token {
    /// When it expired, if it has by `now`.
    pub fn expired(&self, now: Timestamp) -> Option<Timestamp> {
        self.expires.filter(|at| *at <= now)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    pub token: HubToken,
    pub expires: Option<Timestamp>,
}

/// What anyone may know of an Issuer, so as to get a token from it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PublicIssuer {
    pub name: ObjectName,
    pub url: IssuerUrl,
    pub audience: Audience,
    pub profile: IssuerProfile,
    /// PEM. Only with `login`.
    pub ca: Option<String>,
    pub login: Option<LoginSettings>,
}

/// Whom the hub takes a caller for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    #[serde(flatten)]
    pub actor: super::Actor,
    /// Set for an ID token and for a session.
    pub issuer: Option<ObjectName>,
    pub role: Option<Role>,
    pub expires: Option<Timestamp>,
    pub clusters: Vec<ReachableCluster>,
}

/// A cluster that a caller reaches.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Reach")]
pub struct ReachableCluster {
    pub name: ClusterName,
    pub groups: Vec<Group>,
    /// From the first of its grants, by name, that has one.
    pub namespace: Option<Namespace>,
    pub grants: Vec<ObjectName>,
}

/// With neither `token` nor `claims` it is about the caller. Those need the viewer role.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Question")]
pub struct ExplainRequest {
    pub cluster: Option<ClusterName>,
    /// It may have expired.
    pub token: Option<IdToken>,
    /// With `claims`.
    pub issuer: Option<ObjectName>,
    pub claims: Option<Claims>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Whether it is let in: to the cluster, if one was asked about.
    pub allowed: bool,
    pub user: Option<User>,
    pub issuer: Option<ObjectName>,
    /// Why it is refused whatever the grants say.
    pub problem: Option<String>,
    pub claims: Claims,
    pub grants: Vec<GrantMatch>,
    /// The claims that fail in grants for other owners, which only a viewer is shown.
    pub failing_elsewhere: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Verdict")]
pub struct GrantMatch {
    pub grant: ObjectName,
    /// Empty if the claims match.
    pub mismatches: Vec<ClaimMismatch>,
    /// Its selector, as text.
    pub clusters: Option<String>,
    /// Null if no cluster was asked about.
    pub selects_cluster: Option<bool>,
    pub groups: Vec<Group>,
    pub role: Option<Role>,
}
