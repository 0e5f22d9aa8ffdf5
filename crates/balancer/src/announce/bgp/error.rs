//! Why a BGP session ended or never began, in words that tell an operator what to check.

use std::fmt;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use towline_api::printable;

use crate::config::Asn;

/// The error code and subcode of a NOTIFICATION, with its data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notification {
    pub(super) code: Code,
    pub(super) data: Vec<u8>,
}

/// An error code with its subcode, as IANA lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Code(pub(super) u8, pub(super) u8);

impl Code {
    pub(super) const NOT_SYNCHRONIZED: Self = Self(1, 1);
    pub(super) const BAD_LENGTH: Self = Self(1, 2);
    pub(super) const BAD_TYPE: Self = Self(1, 3);
    pub(super) const BAD_OPEN: Self = Self(2, 0);
    pub(super) const BAD_VERSION: Self = Self(2, 1);
    pub(super) const BAD_PEER_AS: Self = Self(2, 2);
    pub(super) const BAD_IDENTIFIER: Self = Self(2, 3);
    pub(super) const BAD_PARAMETER: Self = Self(2, 4);
    pub(super) const BAD_HOLD_TIME: Self = Self(2, 6);
    pub(super) const MISSING_CAPABILITY: Self = Self(2, 7);
    pub(super) const BAD_ATTRIBUTE_LIST: Self = Self(3, 1);
    pub(super) const BAD_NETWORK: Self = Self(3, 10);
    pub(super) const HOLD_TIMER_EXPIRED: Self = Self(4, 0);
    pub(super) const UNEXPECTED_IN_OPEN_SENT: Self = Self(5, 1);
    pub(super) const UNEXPECTED_IN_OPEN_CONFIRM: Self = Self(5, 2);
    pub(super) const UNEXPECTED_IN_ESTABLISHED: Self = Self(5, 3);
    pub(super) const TOO_MANY_PREFIXES: Self = Self(6, 1);
    pub(super) const SHUTDOWN: Self = Self(6, 2);
    pub(super) const DECONFIGURED: Self = Self(6, 3);
    pub(super) const RESET: Self = Self(6, 4);
    pub(super) const REJECTED: Self = Self(6, 5);
    pub(super) const RECONFIGURED: Self = Self(6, 6);
    pub(super) const COLLISION: Self = Self(6, 7);
    pub(super) const BFD_DOWN: Self = Self(6, 10);
    pub(super) const BAD_REFRESH_LENGTH: Self = Self(7, 1);

    pub(super) fn with(self, data: &[u8]) -> Notification {
        Notification { code: self, data: data.to_vec() }
    }
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.code {
            Code::BAD_PEER_AS => "it expects another ASN of this node",
            Code::BAD_IDENTIFIER => "it refuses this node's router id",
            Code::BAD_HOLD_TIME => "it refuses this node's hold time",
            Code::MISSING_CAPABILITY => {
                "it needs an address family or a capability that this node lacks"
            }
            Code::HOLD_TIMER_EXPIRED => "it heard nothing from this node for the hold time",
            Code::TOO_MANY_PREFIXES => "this node is past its limit on prefixes",
            Code::SHUTDOWN => "it is shutting the session down",
            Code::DECONFIGURED => "this node is no longer its neighbour",
            Code::RESET => "the session was reset",
            Code::REJECTED => "it rejects the connection",
            Code::RECONFIGURED => "its configuration changed",
            Code::COLLISION => "it has another session with this node's address",
            Code::BFD_DOWN => "its BFD session went down",
            Code(1 | 5 | 7, _) => "it could not read a message",
            Code(2, _) => "it refuses this node's OPEN message",
            Code(3, _) => "it refuses a route",
            _ => "it gave no known cause",
        };
        write!(f, "{meaning} (notification {}/{})", self.code.0, self.code.1)?;
        // These two may carry a message from the router's operator, after its length (RFC 9003).
        match self.data.get(1..).filter(|text| !text.is_empty()) {
            Some(text) if matches!(self.code, Code::SHUTDOWN | Code::RESET) => {
                write!(f, ": \"{}\"", printable(&String::from_utf8_lossy(text), 255))
            }
            _ => Ok(()),
        }
    }
}

/// Why the protocol ended a session.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    /// The router sent a NOTIFICATION.
    #[error("the router ended the session: {0}")]
    Notified(Notification),
    /// The router's ASN is not the one that is configured.
    #[error("wrong ASN: the router has {found}, and {expected} is expected")]
    WrongAsn {
        /// The ASN that is configured.
        expected: Asn,
        /// The ASN in the router's OPEN.
        found: u32,
    },
    /// The router should be in another AS.
    #[error("wrong ASN: the router has {0}, as this node does, and an external one is expected")]
    NotExternal(u32),
    /// The router is in the node's AS and has the node's router id.
    #[error("the router and this node have the same router id, {0}")]
    SameRouterId(Ipv4Addr),
    /// The router takes none of the families that the node offers.
    #[error(
        "the router has no address family in common with this node; turn on IPv4 or IPv6 unicast for it"
    )]
    NoCommonFamily,
    /// The router fell silent.
    #[error("the router sent nothing for the hold time")]
    HoldTimerExpired,
    /// The router sent a message that is malformed or out of turn.
    #[error("the router sent {what}")]
    Malformed {
        /// A description of the message.
        what: &'static str,
        /// The notification that it is answered with.
        answer: Notification,
    },
}

impl SessionError {
    pub(super) fn malformed(what: &'static str, code: Code, data: &[u8]) -> Self {
        Self::Malformed { what, answer: code.with(data) }
    }

    /// Returns the notification that tells the router of this error.
    pub(super) fn answer(&self) -> Option<Notification> {
        let code = match self {
            Self::Notified(_) => return None,
            Self::Malformed { answer, .. } => return Some(answer.clone()),
            Self::WrongAsn { .. } | Self::NotExternal(_) => Code::BAD_PEER_AS,
            Self::SameRouterId(_) => Code::BAD_IDENTIFIER,
            Self::NoCommonFamily => Code::MISSING_CAPABILITY,
            Self::HoldTimerExpired => Code::HOLD_TIMER_EXPIRED,
        };
        Some(code.with(&[]))
    }
}

/// Why a connection to a router ended, or could not be made.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectionError {
    #[error("no route to the router: {0}")]
    NoRoute(io::Error),
    #[error(
        "the router is beyond this node's subnets, or there is no route to it; such a router needs multihop"
    )]
    TooFar,
    #[error("the router's port is closed; check that BGP runs there, and the port")]
    Refused,
    /// A segment with a wrong signature is dropped in silence, as one is by a firewall.
    #[error("the router did not answer within {}s: {}, or a firewall drops the connection{}",
        .waited.as_secs(),
        if *.has_password { "the password is wrong" } else { "it expects a password" },
        hop_hint(*.needs_multihop))]
    NoAnswer { waited: Duration, has_password: bool, needs_multihop: bool },
    #[error("cannot connect: {0}")]
    CannotConnect(io::Error),
    #[error(
        "the router closed the connection before the session began; check that it has {0} as a neighbour, and no other session with it"
    )]
    Unwelcome(std::net::IpAddr),
    #[error("the connection was lost: {0}")]
    Lost(io::Error),
    #[error("BFD found the router unreachable")]
    BfdDown,
    #[error(transparent)]
    Session(#[from] SessionError),
}

fn hop_hint(needs_multihop: bool) -> &'static str {
    if needs_multihop { "; a router beyond this node's subnets needs multihop" } else { "" }
}
