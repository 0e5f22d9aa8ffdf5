//! The bodies of the hub's own API, under `/towline/v1/`.
//!
//! Requests refuse unknown fields. Responses allow them, so an older CLI reads a newer hub.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    ClusterId, ClusterName, Group, HubToken, HubUrl, JoinToken, Labels, Period, TokenId, User,
    Version,
};

/// `GET /hub`. Certificates are PEM.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hub {
    pub url: HubUrl,
    pub version: Version,
    pub ca: String,
    /// What `--outer-ca` names.
    pub outer_ca: Option<String>,
    /// The last certificate of the chain in `--tls-cert`.
    pub given_chain_end: Option<String>,
}

/// `POST /clusters`
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewCluster {
    pub name: ClusterName,
    #[serde(default)]
    pub labels: Labels,
    /// How long the join token lasts.
    pub ttl: Period,
}

/// `POST /clusters/NAME/join-tokens`
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewJoinToken {
    pub ttl: Period,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IssuedJoinToken {
    pub token: JoinToken,
    pub expires: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: ClusterName,
    pub id: ClusterId,
    pub labels: Labels,
    pub created: Timestamp,
    pub connected: bool,
    /// How many of its agents could take a request, on all replicas.
    #[serde(default)]
    pub agents: usize,
    /// When `connected` last changed. None if no agent has ever connected.
    pub since: Option<Timestamp>,
    pub agent_version: Option<Version>,
    /// Why the last link ended or the last agent was refused, while there is no link.
    pub last_error: Option<String>,
}

/// `POST /clusters/NAME/probe`: succeeds once a request has passed through the tunnel.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// How long to wait for an agent. At most [`Probe::MAX_WAIT`].
    pub wait: Period,
}

impl Probe {
    pub const MAX_WAIT: Period = Period::from_secs(10);
}

/// `POST /tokens`: a token for clusters' APIs, not for the hub's own.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub groups: Vec<Group>,
    /// None for every cluster, also those added later.
    pub clusters: Option<Vec<ClusterName>>,
    /// None for a token that never expires.
    pub ttl: Option<Period>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub user: User,
    pub groups: Vec<Group>,
    pub clusters: Option<Vec<ClusterName>>,
    /// What it may do with the hub's own API.
    pub role: Option<Role>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
}

impl Token {
    /// When it expired, if it has by `now`.
    pub fn expired(&self, now: Timestamp) -> Option<Timestamp> {
        self.expires.filter(|at| *at <= now)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Administrator,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: HubToken,
    pub expires: Option<Timestamp>,
}
