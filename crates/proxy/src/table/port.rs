//! A port that is divided by host name among listeners, each of which has its own routes.

use std::sync::Arc;

use super::{Backends, HostMap, RouteTable};
use crate::filter::ip_access::IpAccess;
use crate::host::Host;
use crate::route::Route;
use crate::termination::TlsTermination;

/// What the clients of a port speak first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PortProtocol {
    /// Plain HTTP. A request's host chooses the listener.
    Http,
    /// TLS. The name that the client sends by SNI chooses the listener.
    Tls,
    /// TCP or UDP that is not looked into. The one listener has the empty name.
    #[default]
    Opaque,
}

/// Where connections or datagrams are relayed to, without being read.
pub struct StreamRule {
    /// The rule's identity, counters and connect timeout.
    pub route: Arc<Route>,
    /// A client may connect if each of these admits it.
    pub access: Vec<IpAccess>,
    /// The backends. A share that has no backend is refused.
    pub backends: Backends,
}

/// The routes of one listener.
pub enum ListenerRoutes {
    /// The listener serves HTTP.
    Http(RouteTable),
    /// The listener relays streams, by the name that the client has sent by SNI.
    Stream(HostMap<Arc<StreamRule>>),
}

/// The part of a port that belongs to one host name or wildcard.
pub struct PortListener {
    /// How TLS is ended. Without it, a TLS port passes the handshake through to a stream's backend.
    pub tls: Option<Arc<TlsTermination>>,
    /// The listener's routes. No other listener is tried for a name that this one has.
    pub routes: ListenerRoutes,
}

/// Where the connections of one port carry a PROXY header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProxyProtocol {
    /// Whether every client sends one. Only that of a trusted proxy is believed.
    pub from_clients: bool,
    /// Whether the backend gets one.
    pub to_backends: bool,
}

/// All that is served on one port. The default serves nothing.
#[derive(Default)]
pub struct PortTable {
    /// The port that clients connect to, which a load balancer may map to another.
    pub number: u16,
    /// What the clients speak.
    pub protocol: PortProtocol,
    /// The listeners, by their host names.
    pub listeners: HostMap<PortListener>,
    /// The hosts for which the proxy answers ACME's HTTP challenges.
    pub challenges: Arc<foldhash::HashSet<Host>>,
    /// The thumbprint of the ACME account's key.
    pub acme_thumbprint: Option<String>,
    /// If set, this takes the place of [`ProxyOptions::proxy_protocol`](crate::ProxyOptions::proxy_protocol).
    pub proxy_protocol: Option<ProxyProtocol>,
}

impl PortTable {
    pub(crate) fn listener(&self, name: &str) -> Option<&PortListener> {
        self.listeners.best(name)
    }

    pub(crate) fn stream_rule(&self, name: &str) -> Option<&Arc<StreamRule>> {
        match &self.listener(name)?.routes {
            ListenerRoutes::Stream(rules) => rules.best(name),
            ListenerRoutes::Http(_) => None,
        }
    }
}

impl StreamRule {
    /// Returns whether the rule would relay a new connection of this client to any backend.
    pub(crate) fn serves(&self, client: std::net::IpAddr) -> bool {
        self.access.iter().all(|access| access.admits(client))
            && self.backends.weighted.iter().any(|weighted| weighted.backend.is_some())
    }
}
