//! Why the agent has no link to its hub.

use std::io;
use std::time::Duration;

use towline_api::link::{CONNECT_PATH, Rejection, RequiredAction};
use towline_api::{HubUrl, Status};
use towline_pki::UntrustedCertificate;
use towline_runtime::{DialError, Failure, causes};
use towline_tunnel::websocket::HandshakeError;
use towline_tunnel::{LinkError, ResumeError, StreamError};

/// The time limit for the WebSocket handshake. The inner TLS and the `Hello` together get as long again.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for one try at resuming, which may run into the same black hole as the socket before it.
pub(crate) const RESUME_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum HubError {
    #[error("cannot reach the hub at {url}: {cause}")]
    Unreachable { url: HubUrl, cause: Box<ConnectError> },
    #[error("the certificate of {url} {why}{}", match why {
        UntrustedCertificate::UnknownCa => ": either this is not the hub that made the join token, or its CA was replaced for good \
            while this agent was away, or a load balancer ends TLS there and --outer-ca must name its CA",
        _ => "",
    })]
    OuterCertificate { url: HubUrl, why: UntrustedCertificate },
    #[error(
        "the hub at {url} is not the one that made the join token (or has retired that CA): its certificate {}",
        UntrustedCertificate::UnknownCa
    )]
    WrongHub { url: HubUrl },
    #[error("the certificate of the hub at {url} {why}")]
    InnerCertificate { url: HubUrl, why: UntrustedCertificate },
    /// The agent's own keys, identity store or proxy settings cannot be used.
    #[error(transparent)]
    Local(#[from] Failure),
    /// Neither the address that last worked nor the announced one could be used.
    #[error("{0}; {1}")]
    BothAddresses(Box<HubError>, Box<HubError>),
    #[error("the hub refused: {0}")]
    Refused(Rejection),
    #[error("{0}, and is now renewed")]
    Renewed(Rejection),
    #[error("the hub's reply did not fit the request")]
    UnexpectedReply,
    #[error(transparent)]
    Reconnect(ReconnectReason),
    #[error(transparent)]
    Resume(ResumeError),
    #[error("no answer within {RESUME_TIMEOUT:?}")]
    ResumeTimeout,
    /// The link that the agent asked to resume has ended at the hub.
    #[error("the hub no longer holds it")]
    Gone,
}

/// Why a connection to the hub could not be made.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no answer within {HANDSHAKE_TIMEOUT:?}")]
    Timeout,
    #[error("{} (a proxy in front of the hub must speak HTTPS to it)", causes(.0))]
    NoWebSocket(HandshakeError),
    #[error(transparent)]
    Refused(Status),
    /// No hub sends this status, so another server is at the hub's address.
    #[error("{0} to a WebSocket request for {CONNECT_PATH}")]
    UnexpectedStatus(Status),
}

/// Why the agent needs a new link.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReconnectReason {
    #[error("the hub asks for a new link, as it does when it stops")]
    HubDraining,
    #[error("the link ended: {0}")]
    Ended(LinkError),
    /// The link's HTTP/2 handshake failed.
    #[error("the link ended: {0}")]
    NotStarted(StreamError),
    /// The link failed between the hub's reply and the start of HTTP/2.
    #[error("the link ended: {0}")]
    NotSecured(io::Error),
    /// The link's task ended without giving a reason, as it does if it panics.
    #[error("the link ended: ")]
    Unknown,
    #[error("the link ended: {cut}, and it could not be resumed: {source}")]
    NotResumed { cut: LinkError, source: Box<HubError> },
}

impl HubError {
    pub(crate) fn unreachable(url: &HubUrl, cause: impl Into<ConnectError>) -> Self {
        Self::Unreachable { url: url.clone(), cause: Box::new(cause.into()) }
    }

    /// Whether a person must correct a setting. That ends an enrolment, which the person is watching.
    /// An enrolled agent keeps trying until the setting is corrected.
    pub(crate) fn is_misconfiguration(&self) -> bool {
        matches!(
            self,
            Self::OuterCertificate { .. }
                | Self::WrongHub { .. }
                | Self::InnerCertificate { .. }
                | Self::Local(_)
        )
    }

    /// Whether the hub itself has answered, so that another of its addresses would answer the same.
    pub(crate) fn is_from_hub(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Gone)
    }

    pub(crate) fn needs_enrolment(&self) -> bool {
        matches!(self, Self::Refused(rejection) if rejection.action == RequiredAction::Enrol)
    }

    pub(crate) fn into_failure(self) -> Failure {
        match self {
            Self::Local(failure) => failure,
            other => Failure::access(other),
        }
    }
}
