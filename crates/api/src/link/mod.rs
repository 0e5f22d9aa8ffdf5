//! What hub and agent say to each other inside the link's own TLS.
//!
//! The agent sends one [`Hello`] and gets one [`HelloReply`]. After [`HelloReply::Linked`] the connection
//! carries HTTP/2, with the hub as client. Readers ignore fields that they do not know.

pub mod addon;
pub mod path_test;

use http::HeaderName;
use serde::{Deserialize, Serialize};

use crate::{
    ClusterIdentity, ClusterName, HubUrl, InstanceId, JoinToken, LinkId, Period, ReplicaId, Version,
};

/// Where the agent opens its WebSocket.
pub const CONNECT_PATH: &str = "/towline/connect";

/// The version of all that is above the WebSocket, agreed as its subprotocol.
pub const PROTOCOL: &str = "link.v1.towline.dev";

/// On every stream: its [`StreamType`].
pub const STREAM_HEADER: HeaderName = HeaderName::from_static("towline-stream");
/// On every Kubernetes request: the caller's [`Identity`](crate::Identity).
pub const IDENTITY_HEADER: HeaderName = HeaderName::from_static("towline-identity");
/// The [`Target`](crate::Target) of `kubectl --as`.
pub const TARGET_HEADER: HeaderName = HeaderName::from_static("towline-as");
/// On an extended CONNECT: the method that the caller used.
pub const METHOD_HEADER: HeaderName = HeaderName::from_static("towline-method");
/// On the answer to an extended CONNECT: the API server said 101, which HTTP/2 cannot carry.
pub const SWITCHED_HEADER: HeaderName = HeaderName::from_static("towline-switched");
/// On an error that is the agent's or a replica's own, and not the API server's: its [`Delivery`].
pub const DELIVERY_HEADER: HeaderName = HeaderName::from_static("towline-delivery");
/// With [`Delivery::NotSent`]: for how long the API server has been away, as a [`Period`].
pub const OUTAGE_HEADER: HeaderName = HeaderName::from_static("towline-outage");
/// On every Kubernetes request and every response: its [`RequestId`](crate::RequestId).
pub const REQUEST_ID_HEADER: HeaderName = HeaderName::from_static("towline-request-id");

/// What became of a request that got no answer from the API server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The agent did not send it.
    NotSent,
    /// The agent sent it, and the connection broke.
    Unknown,
    /// The replica did not send it.
    NotForwarded,
    /// The replica sent it, and lost the link.
    LostOnLink,
}

impl Delivery {
    pub fn name(self) -> &'static str {
        match self {
            Self::NotSent => "not-sent",
            Self::Unknown => "unknown",
            Self::NotForwarded => "not-forwarded",
            Self::LostOnLink => "lost-on-link",
        }
    }

    pub fn of(headers: &http::HeaderMap) -> Option<Self> {
        let name = headers.get(DELIVERY_HEADER)?;
        let known = [Self::NotSent, Self::NotForwarded, Self::LostOnLink];
        Some(known.into_iter().find(|known| name == known.name()).unwrap_or(Self::Unknown))
    }
}

/// Where a link is held. It is no secret: a resume proves itself on the socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkAddress {
    pub replica: ReplicaId,
    pub link: LinkId,
}

impl LinkAddress {
    /// What to open a WebSocket at to resume the link. It is answered 410 once the link is gone.
    pub fn resume_path(self) -> String {
        format!("{CONNECT_PATH}?resume={}.{}", self.replica, self.link)
    }

    pub fn from_query(query: &str) -> Option<Self> {
        let value = query.split('&').find_map(|pair| pair.strip_prefix("resume="))?;
        let (replica, link) = value.split_once('.')?;
        Some(Self { replica: replica.parse().ok()?, link: link.parse().ok()? })
    }
}

/// The terms on which a link outlives its socket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Resumption {
    pub address: LinkAddress,
    /// How long the hub keeps a link that is cut.
    pub timeout: Period,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamType {
    /// [`ControlMessage`] messages, for as long as the link lasts.
    Control,
    /// One request to the agent's API server.
    Kubernetes,
    /// The messages of [`addon`].
    Addons,
    /// To a plane's agent: a worker's whole link, on which that agent is the client. The path is its node's name.
    Worker,
    /// To a plane's agent: a connection to its etcd.
    Etcd,
    /// To a worker: a connection to the `HOST:PORT` in the path.
    Dial,
}

impl StreamType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Kubernetes => "kubernetes",
            Self::Addons => "addons",
            Self::Worker => "worker",
            Self::Etcd => "etcd",
            Self::Dial => "dial",
        }
    }

    pub fn of(headers: &http::HeaderMap) -> Option<Self> {
        let name = headers.get(STREAM_HEADER)?;
        [Self::Control, Self::Kubernetes, Self::Addons, Self::Worker, Self::Etcd, Self::Dial]
            .into_iter()
            .find(|known| name == known.name())
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Hello {
    /// Asks for a first certificate. The agent shows none.
    Enrol {
        token: JoinToken,
        csr: String,
        /// As for a link.
        #[serde(default)]
        identities: Vec<ClusterIdentity>,
    },
    /// Asks for the next certificate. The one shown may have expired.
    Renew { csr: String },
    /// Offers to serve requests.
    Link {
        instance: InstanceId,
        version: Version,
        /// Whether no other process can be using its identity, so that any earlier one is dead.
        #[serde(default)]
        #[serde(rename = "sole")]
        is_exclusive: bool,
        /// Whether it serves a node's connections, and no API server.
        #[serde(default)]
        worker: bool,
        /// What the agent's Kubernetes cluster is known by, the most telling first. Workers and
        /// planes' agents give none.
        #[serde(default)]
        identities: Vec<ClusterIdentity>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum HelloReply {
    Issued {
        cluster: ClusterName,
        certificate: String,
        ca: String,
        /// The hub's first CA, if that has been replaced. It stands for the hub.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first_ca: Option<String>,
        renew_after: Period,
    },
    /// `url` is where the hub now says it is.
    Linked {
        url: HubUrl,
        resumption: Resumption,
    },
    Refused(Rejection),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    #[serde(rename = "remedy")]
    pub action: RequiredAction,
    pub message: String,
}

/// What a refused agent should do, so that it never matches on a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RequiredAction {
    Renew,
    /// Nothing but a new join token will help.
    Enrol,
    #[serde(other)]
    Retry,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ControlMessage {
    /// The sender is done with this link. An agent wants nothing new; a hub wants another link.
    Draining,
    /// From a newer peer.
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greeting_of_a_released_agent_is_understood() {
        let hello = r#"{"type":"link","instance":"0101010101010101","version":"0.1.0","resumes":true,"sole":true,"worker":false}"#;
        let Hello::Link { is_exclusive: sole, identities, .. } =
            serde_json::from_str(hello).unwrap()
        else {
            panic!()
        };
        assert!(sole && identities.is_empty());
    }

    #[test]
    fn messages_from_a_newer_peer_are_understood() {
        let control: ControlMessage =
            serde_json::from_str(r#"{"type":"dance","steps":3}"#).unwrap();
        assert_eq!(control, ControlMessage::Unknown);
        let reply = r#"{"type":"refused","remedy":"elsewhere","message":"m","more":1}"#;
        let HelloReply::Refused(refusal) = serde_json::from_str(reply).unwrap() else { panic!() };
        assert_eq!(refusal.action, RequiredAction::Retry);
    }
}
