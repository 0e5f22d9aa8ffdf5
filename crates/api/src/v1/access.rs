//! The bodies of the routes for tokens, sessions and access checks.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::kinds::grant::{ClaimMismatch, Role};
use crate::objects::{Audience, IssuerProfile, IssuerUrl, LoginSettings};
use crate::{
    Claims, ClusterName, Group, HubToken, IdToken, Namespace, ObjectName, Period, TokenId,
    TokenName, User,
};

/// A request for a hub token.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// A name that says what the token is for.
    pub name: Option<TokenName>,
    /// The token's groups, each with the prefix `towline:`.
    #[serde(default)]
    pub groups: Vec<Group>,
    /// The clusters that the token reaches. If this is left out, the token reaches every cluster, including
    /// those that are added later.
    pub clusters: Option<Vec<ClusterName>>,
    /// The token's role in the hub. If this is left out, the token has no role.
    pub role: Option<Role>,
    /// The token's lifetime. If this is left out, the token never expires.
    pub ttl: Option<Period>,
}

/// A request for a session: a hub token for the holder of an ID token. The session is the same user, and has
/// whatever the Grants give at the time of each request.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSession {
    /// The clusters that the session reaches. If this is left out, the session reaches every cluster that is
    /// granted.
    pub clusters: Option<Vec<ClusterName>>,
    /// A lifetime that is shorter than the Issuer's `sessionTtl`.
    pub ttl: Option<Period>,
    /// Whether the session also has the role that the Grants give.
    pub with_role: bool,
}

/// A hub token or a session, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// The token's id, by which it is revoked.
    pub id: TokenId,
    /// The name that says what the token is for.
    pub name: Option<TokenName>,
    /// The user as whom clusters see the token's holder.
    pub user: User,
    /// The Issuer of a session. A session's groups, clusters and role come from Grants.
    pub issuer: Option<ObjectName>,
    /// The token's groups.
    pub groups: Vec<Group>,
    /// The clusters that the token reaches. Null means all clusters.
    pub clusters: Option<Vec<ClusterName>>,
    /// The token's role in the hub.
    pub role: Option<Role>,
    /// When the token was created.
    pub created: Timestamp,
    /// The user who created the token. It is null for a token that the hub made for `admin.yaml`.
    pub created_by: Option<User>,
    /// When the token expires. Null means never.
    pub expires: Option<Timestamp>,
}

impl Token {
    /// Returns the time at which the token expired, if it has expired by `now`.
    pub fn expired(&self, now: Timestamp) -> Option<Timestamp> {
        self.expires.filter(|at| *at <= now)
    }
}

/// A new hub token or session.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    /// The whole token, including its secret.
    pub token: HubToken,
    /// When the token expires. Null means never.
    pub expires: Option<Timestamp>,
}

/// The part of an Issuer that anyone may read, in order to get a token from it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PublicIssuer {
    /// The Issuer's name.
    pub name: ObjectName,
    /// The `iss` claim of the Issuer's tokens.
    pub url: IssuerUrl,
    /// The audience to request a token for.
    pub audience: Audience,
    /// The type of the issuer.
    pub profile: IssuerProfile,
    /// The issuer's private CA, as PEM. It is given only for an Issuer that has `login`.
    pub ca: Option<String>,
    /// The settings for `towline login`. It is null if the Issuer is not offered for logins.
    pub login: Option<LoginSettings>,
}

/// The caller, as the hub has authenticated it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    /// Who the caller is.
    #[serde(flatten)]
    pub actor: super::Actor,
    /// The Issuer, if the caller presented an ID token or a session.
    pub issuer: Option<ObjectName>,
    /// The caller's role in the hub.
    pub role: Option<Role>,
    /// When the caller's credential expires. Null means never.
    pub expires: Option<Timestamp>,
    /// The clusters that the caller reaches.
    pub clusters: Vec<ReachableCluster>,
}

/// A cluster that a caller reaches.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Reach")]
pub struct ReachableCluster {
    /// The cluster's name.
    pub name: ClusterName,
    /// The caller's groups in this cluster.
    pub groups: Vec<Group>,
    /// The default namespace. It comes from the first Grant, in order of name, that has a namespace.
    pub namespace: Option<Namespace>,
    /// The Grants that give the caller access to this cluster.
    pub grants: Vec<ObjectName>,
    /// Whether `namespace` is that of the caller's CI environment, which exists once it has been asked for.
    #[serde(default, rename = "environment")]
    pub is_environment: bool,
}

/// A request to explain why a token is admitted or rejected. Without `token` and `claims`, the request is
/// about the caller. Using either of those fields needs the viewer role.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Question")]
pub struct ExplainRequest {
    /// The cluster to check access to.
    pub cluster: Option<ClusterName>,
    /// The ID token to explain. It may have expired.
    pub token: Option<IdToken>,
    /// The Issuer that `claims` are assumed to come from.
    pub issuer: Option<ObjectName>,
    /// The claims to explain, in place of a token.
    pub claims: Option<Claims>,
}

/// Why a token is admitted or rejected.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Whether the token is admitted. If the request named a cluster, this is about that cluster.
    pub allowed: bool,
    /// The user as whom clusters would see the token's holder.
    pub user: Option<User>,
    /// The token's Issuer.
    pub issuer: Option<ObjectName>,
    /// Why the token is rejected, whatever the Grants say.
    pub problem: Option<String>,
    /// The token's claims.
    pub claims: Claims,
    /// How the token fares against each Grant that the caller may see.
    pub grants: Vec<GrantMatch>,
    /// The claims that fail in Grants for other owners. Only a viewer is shown those Grants.
    pub failing_elsewhere: Vec<String>,
}

/// How a token fares against one Grant.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Verdict")]
pub struct GrantMatch {
    /// The Grant's name.
    pub grant: ObjectName,
    /// The claims that fail. The list is empty if the claims match.
    pub mismatches: Vec<ClaimMismatch>,
    /// The Grant's cluster selector, as text.
    pub clusters: Option<String>,
    /// Whether the Grant selects the cluster. It is null if the request named no cluster.
    pub selects_cluster: Option<bool>,
    /// The groups that the Grant gives.
    pub groups: Vec<Group>,
    /// The role that the Grant gives.
    pub role: Option<Role>,
    /// Whether the Grant holds only after approval, and the caller has none for this cluster now.
    #[serde(default)]
    pub needs_approval: bool,
}
