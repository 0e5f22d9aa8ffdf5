//! The messages that the hub and an agent exchange inside the link's own TLS.
//!
//! The agent sends one [`Hello`] and gets one [`HelloReply`]. After [`HelloReply::Linked`], the connection
//! carries HTTP/2, with the hub as the client. Readers ignore fields that they do not know.

pub mod addon;
pub mod path_test;
pub mod screen;

use http::HeaderName;
use serde::{Deserialize, Serialize};

use crate::{
    ClusterIdentity, ClusterName, Digest, HubUrl, InstanceId, JoinToken, LinkId, Period, ReplicaId,
    Version,
};

/// The path at which the agent opens its WebSocket.
pub const CONNECT_PATH: &str = "/towline/connect";

/// The WebSocket subprotocol, which versions everything that runs above the WebSocket.
pub const PROTOCOL: &str = "link.v1.towline.dev";

/// Carries the [`StreamType`] of every stream.
pub const STREAM_HEADER: HeaderName = HeaderName::from_static("towline-stream");
/// Carries the caller's [`Identity`](crate::Identity), on every Kubernetes request.
pub const IDENTITY_HEADER: HeaderName = HeaderName::from_static("towline-identity");
/// Carries the [`Impersonation`](crate::Impersonation) that `kubectl --as` asks for.
pub const IMPERSONATION_HEADER: HeaderName = HeaderName::from_static("towline-as");
/// Carries the caller's original method, on an extended CONNECT.
pub const METHOD_HEADER: HeaderName = HeaderName::from_static("towline-method");
/// Marks the response to an extended CONNECT if the API server answered 101, which HTTP/2 cannot carry.
pub const SWITCHED_HEADER: HeaderName = HeaderName::from_static("towline-switched");
/// Carries the [`Delivery`], on an error that comes from the agent or a replica and not from the API server.
pub const DELIVERY_HEADER: HeaderName = HeaderName::from_static("towline-delivery");
/// Accompanies [`Delivery::NotSent`], and says how long the API server has been unreachable, as a [`Period`].
pub const OUTAGE_HEADER: HeaderName = HeaderName::from_static("towline-outage");
/// Carries the [`RequestId`](crate::RequestId), on every Kubernetes request and every response.
pub const REQUEST_ID_HEADER: HeaderName = HeaderName::from_static("towline-request-id");

/// What became of a request that got no answer from the API server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The agent did not send the request.
    NotSent,
    /// The agent sent the request, and then the connection broke.
    Unknown,
    /// The replica did not forward the request.
    NotForwarded,
    /// The replica forwarded the request, and then lost the link.
    LostOnLink,
}

impl Delivery {
    /// Returns the value for [`DELIVERY_HEADER`].
    pub fn name(self) -> &'static str {
        match self {
            Self::NotSent => "not-sent",
            Self::Unknown => "unknown",
            Self::NotForwarded => "not-forwarded",
            Self::LostOnLink => "lost-on-link",
        }
    }

    /// Reads [`DELIVERY_HEADER`], if it is present. An unrecognised value counts as [`Self::Unknown`].
    pub fn of(headers: &http::HeaderMap) -> Option<Self> {
        let name = headers.get(DELIVERY_HEADER)?;
        let known = [Self::NotSent, Self::NotForwarded, Self::LostOnLink];
        Some(known.into_iter().find(|known| name == known.name()).unwrap_or(Self::Unknown))
    }
}

/// Locates a link among the hub's replicas. The address is no secret, because an agent that resumes the link
/// authenticates itself on the socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkAddress {
    /// The replica that holds the link.
    pub replica: ReplicaId,
    /// The link's id.
    pub link: LinkId,
}

impl LinkAddress {
    /// Returns the path of the WebSocket that resumes the link. The hub answers 410 there once the link is
    /// gone.
    pub fn resume_path(self) -> String {
        format!("{CONNECT_PATH}?resume={}.{}", self.replica, self.link)
    }

    /// Reads the address from the query of [`Self::resume_path`].
    pub fn from_query(query: &str) -> Option<Self> {
        let value = query.split('&').find_map(|pair| pair.strip_prefix("resume="))?;
        let (replica, link) = value.split_once('.')?;
        Some(Self { replica: replica.parse().ok()?, link: link.parse().ok()? })
    }
}

/// Identifies one TLS 1.3 session (RFC 9266). Two parties get the same value only if nothing between them ends
/// the TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelBinding(pub Digest);

/// The terms on which a link outlives its socket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Resumption {
    /// Where the agent resumes the link.
    pub address: LinkAddress,
    /// How long the hub keeps a link whose socket was cut.
    pub timeout: Period,
}

/// What an HTTP/2 stream on the link carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamType {
    /// [`ControlMessage`]s, for as long as the link lasts.
    Control,
    /// One request to the agent's API server.
    Kubernetes,
    /// The messages of [`addon`].
    Addons,
    /// A worker's whole link, relayed to a plane's agent, which is the HTTP/2 client on that link. The path is
    /// the name of the worker's node.
    Worker,
    /// A connection through a plane's agent to the plane's etcd. The path is the member's number, or is empty
    /// for the first member.
    Etcd,
    /// A connection through a worker to the `HOST:PORT` in the path.
    Dial,
    /// A connection to the [`ServicePort`](crate::objects::ServicePort) in the path, for an App.
    Service,
}

impl StreamType {
    /// Returns the value for [`STREAM_HEADER`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Kubernetes => "kubernetes",
            Self::Addons => "addons",
            Self::Worker => "worker",
            Self::Etcd => "etcd",
            Self::Dial => "dial",
            Self::Service => "service",
        }
    }

    /// Reads [`STREAM_HEADER`]. Returns `None` if the header is missing or its value is unknown.
    pub fn of(headers: &http::HeaderMap) -> Option<Self> {
        let name = headers.get(STREAM_HEADER)?;
        [
            Self::Control,
            Self::Kubernetes,
            Self::Addons,
            Self::Worker,
            Self::Etcd,
            Self::Dial,
            Self::Service,
        ]
        .into_iter()
        .find(|known| name == known.name())
    }
}

/// The first message on a connection, in which the agent says what it wants.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Hello {
    /// Asks for a first certificate. The agent presents no client certificate.
    Enrol {
        /// The join token that authorises the enrolment.
        token: JoinToken,
        /// The certificate signing request, as PEM.
        csr: String,
        /// The identities of the agent's Kubernetes cluster, as in [`Hello::Link`].
        #[serde(default)]
        identities: Vec<ClusterIdentity>,
    },
    /// Asks for the next certificate. The certificate that the agent presents may have expired.
    Renew {
        /// The certificate signing request, as PEM.
        csr: String,
    },
    /// Offers to serve requests.
    Link {
        /// The id of this run of the agent's process.
        instance: InstanceId,
        /// The agent's release.
        version: Version,
        /// Whether no other process can be using the agent's certificate, so that any earlier instance is
        /// dead.
        #[serde(default)]
        #[serde(rename = "sole")]
        is_exclusive: bool,
        /// Whether the sender is a worker, which serves a node's connections and has no API server.
        #[serde(default)]
        worker: bool,
        /// Whether the sender can read and write compressed streams.
        #[serde(default)]
        compression: bool,
        /// The outer TLS session, as the sender sees it.
        #[serde(default)]
        binding: Option<ChannelBinding>,
        /// The identities of the agent's Kubernetes cluster, with the most reliable first. Workers and the
        /// agents of planes send none.
        #[serde(default)]
        identities: Vec<ClusterIdentity>,
    },
}

/// The hub's answer to a [`Hello`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum HelloReply {
    /// The hub has issued a certificate.
    Issued {
        /// The name of the agent's cluster.
        cluster: ClusterName,
        /// The new certificate, as PEM.
        certificate: String,
        /// The hub's CA, as PEM.
        ca: String,
        /// The hub's first CA, if that CA has been replaced. It identifies the hub across rotations.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first_ca: Option<String>,
        /// How long the agent should wait before it renews the certificate.
        renew_after: Period,
    },
    /// The hub has accepted the link, and HTTP/2 follows.
    Linked {
        /// The hub's current URL, which may differ from the URL that the agent dialled.
        url: HubUrl,
        /// How to resume the link after a cut.
        resumption: Resumption,
        /// Whether the hub sees the same outer TLS session. The inner TLS then ends with this reply.
        #[serde(default)]
        is_bound: bool,
    },
    /// The hub has rejected the request.
    Refused(Rejection),
}

/// Why the hub rejected a [`Hello`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    /// What the agent should do next.
    #[serde(rename = "remedy")]
    pub action: RequiredAction,
    /// The reason, for a person to read.
    pub message: String,
}

/// What a rejected agent should do. The agent decides by this value, and never by the message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RequiredAction {
    /// The agent must renew its certificate.
    Renew,
    /// The agent must enrol again, with a new join token.
    Enrol,
    /// The agent should try again later. An action that this release does not know is read as this variant.
    #[serde(other)]
    Retry,
}

/// A message on the link's control stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ControlMessage {
    /// The sender is shutting this link down. An agent sends it to get no new requests, and a hub sends it to
    /// make the agent open another link.
    Draining,
    /// A newer peer sent a message that this release does not know.
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hello_of_a_released_agent_is_understood() {
        let hello = r#"{"type":"link","instance":"0101010101010101","version":"0.1.0","resumes":true,"sole":true,"worker":false}"#;
        let Hello::Link { is_exclusive, identities, .. } = serde_json::from_str(hello).unwrap()
        else {
            panic!()
        };
        assert!(is_exclusive && identities.is_empty());
    }

    #[test]
    fn messages_from_a_newer_peer_are_understood() {
        let control: ControlMessage =
            serde_json::from_str(r#"{"type":"dance","steps":3}"#).unwrap();
        assert_eq!(control, ControlMessage::Unknown);
        let reply = r#"{"type":"refused","remedy":"elsewhere","message":"m","more":1}"#;
        let HelloReply::Refused(rejection) = serde_json::from_str(reply).unwrap() else { panic!() };
        assert_eq!(rejection.action, RequiredAction::Retry);
    }
}
