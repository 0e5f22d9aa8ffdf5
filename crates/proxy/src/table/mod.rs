//! The route table: virtual hosts and their rules. It is built whole and swapped in, and does no I/O.

mod backends;
mod host_map;
mod port;
mod rule;

use std::sync::Arc;

use http::request::Parts;
use rustls::sign::CertifiedKey;
use towline_pki::{Certificate, ClientCas};

pub use self::backends::{BackendOptions, Backends, CanarySelector, WeightedBackend};
pub use self::host_map::HostMap;
pub use self::port::{
    ListenerRoutes, PortListener, PortProtocol, PortTable, ProxyProtocol, StreamRule,
};
pub use self::rule::{Rule, RuleKind};
use crate::filter::redirect::RootRedirect;
use crate::host::Host;

/// A certificate chain with its key.
#[derive(Clone)]
pub struct ServerCertificate {
    /// The chain's first certificate, which has the names and the expiry.
    pub leaf: Arc<Certificate>,
    /// The whole chain and the private key, as rustls needs them.
    pub key: Arc<CertifiedKey>,
}

/// How one host's requests find their rule. A translator may keep it from one table to the next.
#[derive(Default)]
pub struct HostRules {
    /// The first rule that matches is used.
    pub rules: Box<[Arc<Rule>]>,
    /// Whether a request that matches no rule ends here, and is not tried on a less specific host.
    pub is_exclusive: bool,
    /// Whether `//` and `%2F` in a path stand for one slash.
    pub merges_slashes: bool,
    /// Redirects `/` before any rule is looked at.
    pub root_redirect: Option<Box<RootRedirect>>,
    /// These paths are redirected to themselves with a final slash, before any rule is looked at.
    pub slash_redirects: Box<[Box<[u8]>]>,
    /// These rules serve nothing. A request is refused if the first of them that matches is
    /// protected differently from the rule that would serve it.
    pub shadow_rules: Box<[Arc<Rule>]>,
}

fn first_match<'a>(rules: &'a [Arc<Rule>], path: &[u8], head: &Parts) -> Option<&'a Arc<Rule>> {
    rules.iter().find(|rule| rule.matches.matches(path, head))
}

impl HostRules {
    /// Returns the first of the shadow rules that matches.
    pub fn shadow_match(&self, path: &[u8], head: &Parts) -> Option<&Arc<Rule>> {
        first_match(&self.shadow_rules, path, head)
    }
}

/// All that is served under one host name.
#[derive(Clone, Default)]
pub struct VirtualHost {
    /// The host's rules.
    pub rules: Arc<HostRules>,
    /// The certificate that is presented for the host, if it has its own.
    pub certificate: Option<ServerCertificate>,
    /// Whether the host is meant to be served over TLS, even if its certificate is missing.
    pub has_tls: bool,
    /// Whether the proxy answers ACME's HTTP challenges for the host.
    pub answers_challenges: bool,
    /// If set, the handshake asks the client for a certificate from these CAs.
    pub client_cas: Option<Arc<ClientCas>>,
    /// If set, TLS connections that name the host are relayed as they are.
    pub passthrough: Option<Arc<StreamRule>>,
}

/// The virtual hosts of a listener.
#[derive(Clone, Default)]
pub struct RouteTable {
    hosts: HostMap<VirtualHost>,
    /// Whether the table is a [`PortListener`]'s, in which a wildcard stands for any number of labels.
    pub(crate) is_listeners: bool,
    /// Whether any host has client CAs or is passed through, so that a handshake depends on its name.
    pub(crate) reads_hellos: bool,
    /// The certificate for hosts that have none.
    pub default_certificate: Option<ServerCertificate>,
    /// The thumbprint of the ACME account's key, by which any replica answers a challenge.
    pub acme_thumbprint: Option<String>,
}

impl RouteTable {
    /// Creates an empty table with capacity for this many hosts.
    pub fn with_capacity(hosts: usize) -> Self {
        Self { hosts: HostMap::with_capacity(hosts), ..Self::default() }
    }

    /// Creates the table of a [`PortListener`].
    pub fn of_listener(hosts: HostMap<VirtualHost>) -> Self {
        Self { hosts, is_listeners: true, ..Self::default() }
    }

    /// Adds a virtual host. The empty name stands for every host.
    pub fn insert(&mut self, name: Host, host: VirtualHost) {
        self.reads_hellos |= host.client_cas.is_some() || host.passthrough.is_some();
        self.hosts.insert(name, host);
    }

    /// Returns all virtual hosts, in no particular order.
    pub fn hosts(&self) -> impl Iterator<Item = (&Host, &VirtualHost)> {
        self.hosts.iter()
    }

    /// Returns the virtual host that has exactly this name.
    pub fn host(&self, name: &str) -> Option<&VirtualHost> {
        self.hosts.get(name)
    }

    fn wildcard(&self, name: &str) -> Option<&VirtualHost> {
        self.hosts.wildcards_for(name, 1).next()
    }

    /// Returns the virtual hosts to try for `name`: its own, its wildcard's, and the one for every host.
    pub(crate) fn hosts_for<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a VirtualHost> {
        self.hosts.matches(name, if self.is_listeners { usize::MAX } else { 1 })
    }

    /// Finds the rule for a request. `name` is in lower case, and `path` is decoded.
    pub fn find(
        &self,
        name: &str,
        path: &[u8],
        head: &Parts,
    ) -> Option<(&VirtualHost, &Arc<Rule>)> {
        for host in self.hosts_for(name) {
            let rule = first_match(&host.rules.rules, path, head);
            if rule.is_some() || host.rules.is_exclusive {
                return rule.map(|rule| (host, rule));
            }
        }
        None
    }

    /// Returns the certificate for a client that asks for `name`.
    pub(crate) fn certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        let default = self.default_certificate.as_ref();
        let own = self.host(name).filter(|_| !name.is_empty());
        // The operator's certificate comes before a wildcard, which may be another tenant's.
        let found = own.and_then(|own| {
            own.certificate.as_ref().or(default.filter(|default| default.leaf.covers(name)))
        });
        let found = found.or_else(|| self.wildcard(name)?.certificate.as_ref()).or(default);
        found.or_else(|| self.host("")?.certificate.as_ref()).map(|found| found.key.clone())
    }
}
