//! What the hub knows of a connection or a request before it knows the caller.

mod accept;
mod bearer;
mod cookie;
mod throttle;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use towline_pki::DigestCache;

pub(crate) use self::accept::{accept_each, reachable};
pub(crate) use self::bearer::{Bearer, split_path};
pub(crate) use self::cookie::{COOKIE_PREFIX, Cookie, Sealed, cookies};
use self::throttle::FailedLogins;
pub(crate) use self::throttle::{Origin, PendingConnection, PendingConnections};
use crate::in_flight::InFlight;
use crate::limits;

/// The other end of one connection.
pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    /// The peer's IP address, as a value for `X-Forwarded-For`.
    pub(crate) ip: HeaderValue,
    /// The connection's TLS session. It is kept only for HTTP/1.1, which agents speak.
    pub(crate) binding: Option<towline_api::link::ChannelBinding>,
    pub(crate) streams: InFlight,
    pub(crate) id_token: Mutex<DigestCache>,
    pub(crate) pending: Arc<PendingConnection>,
    /// Whether a request has come since the last check for idleness.
    pub(crate) has_requested: AtomicBool,
}

impl Peer {
    /// Appends the peer to `X-Forwarded-For`, on one line, since the API server's audit log reads only the first
    /// line.
    pub(crate) fn add_forwarded_for(&self, headers: &mut HeaderMap) {
        const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
        let earlier = headers.get(FORWARDED_FOR).and_then(|earlier| {
            HeaderValue::from_bytes(&[earlier.as_bytes(), b", ", self.ip.as_bytes()].concat()).ok()
        });
        headers.insert(FORWARDED_FOR, earlier.unwrap_or_else(|| self.ip.clone()));
    }
}

/// Limits the work that needs no credential.
pub(crate) struct AnonymousLimits {
    pub(crate) agent_handshakes: Arc<Semaphore>,
    pub(crate) downloads: InFlight,
    pub(crate) path_tests: InFlight,
    /// Counts the page's logins that are waiting on an OIDC provider.
    pub(crate) page_logins: InFlight,
    pub(crate) failed_logins: FailedLogins,
}

impl Default for AnonymousLimits {
    fn default() -> Self {
        Self {
            agent_handshakes: Arc::new(Semaphore::new(limits::AGENT_HANDSHAKES)),
            downloads: InFlight::default(),
            path_tests: InFlight::default(),
            page_logins: InFlight::default(),
            failed_logins: FailedLogins::default(),
        }
    }
}
