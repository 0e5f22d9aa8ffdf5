//! The route table: built whole from what each Ingress claims, and swapped in memory. It does no I/O.

mod compile;
mod matcher;
mod nginx_host;
mod paths;
mod route;
mod share;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use http::HeaderValue;
use rustls::sign::CertifiedKey;
use towline_kube::ObjectKey;

pub(crate) use self::compile::{Claim, Compiled, Source, Surroundings, compile};
pub(crate) use self::route::{Route, Site};
pub(crate) use self::share::Namespaces;
use self::share::{Routing, Shared};
use crate::finding::Finding;
use crate::host::Host;
use crate::metrics::Tally;
use crate::settings::{Acme, Product};
use crate::vault::{Identity, Vault};

pub(crate) struct Entry {
    pub(crate) route: Arc<Route>,
    pub(crate) canary: Option<Arc<Route>>,
}

/// All that is served under one host.
pub(crate) struct Server {
    routing: Arc<Routing>,
    identity: Option<Identity>,
    /// Whether plain HTTP is sent on to HTTPS, where a route's settings agree.
    pub(crate) has_tls: bool,
    pub(crate) answers_challenges: bool,
}

fn first_match<'a>(entries: &'a [Entry], path: &[u8]) -> Option<&'a Entry> {
    entries.iter().find(|entry| entry.route.matcher.matches(path))
}

impl Server {
    fn is_for_nginx(&self) -> bool {
        self.routing.nginx.as_ref().is_some_and(|nginx| nginx.is_owners)
    }

    pub(crate) fn app_root(&self) -> Option<&HeaderValue> {
        self.routing.nginx.as_ref()?.app_root.as_ref()
    }

    pub(crate) fn is_folder(&self, path: &[u8]) -> bool {
        self.routing
            .nginx
            .as_ref()
            .is_some_and(|nginx| nginx.folders.iter().any(|its| **its == *path))
    }

    /// The route that ingress-nginx would have chosen, where towline may choose another.
    pub(crate) fn nginx_choice(&self, path: &[u8]) -> Option<&Entry> {
        first_match(&self.routing.nginx.as_ref()?.as_patterns, path)
    }
}

/// In ingress-nginx and BunkerWeb an alias serves all of a host, and not one Ingress's paths alone.
/// Without the others, a request for a guarded path would fall to an open one.
fn extend_aliases(by_host: &mut HashMap<&Host, Vec<&Claim>>) {
    let is_host_wide = |claim: &&&Claim| {
        matches!(claim.site.settings.written_for, Some(Product::Nginx | Product::BunkerWeb))
    };
    let aliases = by_host.values().flatten().filter(|claim| claim.alias_of.is_some());
    for alias in Vec::from_iter(aliases.filter(is_host_wide).copied()) {
        let original = alias.alias_of.as_ref().and_then(|host| by_host.get(host)).cloned();
        let Some(claims) = by_host.get_mut(&alias.site.host) else { continue };
        for claim in original.into_iter().flatten() {
            let ingress = &claim.site.ingress;
            if ingress.namespace == alias.site.ingress.namespace
                && !claims.iter().any(|known| known.site.ingress == *ingress)
            {
                claims.push(claim);
            }
        }
    }
}

/// A certificate that is to be kept fresh by ACME.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Order {
    pub(crate) ingress: ObjectKey,
    pub(crate) hosts: BTreeSet<Host>,
    pub(crate) acme: Acme,
}

#[derive(Default)]
pub(crate) struct Table {
    servers: foldhash::HashMap<Host, Server>,
    has_wildcards: bool,
    /// What `--default-certificate` names.
    pub(crate) default_identity: Option<Identity>,
    /// Of the ACME account's key, by which any replica answers a challenge.
    pub(crate) thumbprint: Option<String>,
    /// By their Secrets.
    pub(crate) orders: BTreeMap<ObjectKey, Order>,
    /// Those that come of two Ingresses meeting.
    pub(crate) findings: Vec<(ObjectKey, Finding)>,
    pub(crate) tallies: Vec<(ObjectKey, Arc<Tally>)>,
}

/// For hosts that several namespaces name.
pub(crate) type Contested = BTreeMap<Host, Namespaces>;

impl Table {
    pub(crate) fn build<'a>(
        claims: impl Iterator<Item = &'a Claim>,
        secrets: &HashMap<ObjectKey, Vault>,
        (remembered, last): (&Contested, &Self),
    ) -> Self {
        let mut by_host: HashMap<&Host, Vec<&Claim>> = HashMap::with_capacity(last.servers.len());
        claims.for_each(|claim| by_host.entry(&claim.site.host).or_default().push(claim));
        extend_aliases(&mut by_host);
        let mut table = Self::default();
        table.servers.reserve(by_host.len());
        for (host, claims) in by_host {
            let Shared { routing, mut trusted } = match claims[..] {
                [only] => {
                    Shared { routing: share::alone(only, &mut table.findings), trusted: claims }
                }
                _ => {
                    let last = last.servers.get(host).map(|server| &server.routing.namespaces);
                    share::share(claims, [remembered.get(host), last], &mut table.findings)
                }
            };
            trusted.retain(|claim| claim.site.host == *host);
            let identity = trusted
                .iter()
                .find_map(|claim| secrets.get(claim.secret.as_ref()?)?.last_good())
                .cloned();
            let ordering =
                trusted.iter().find(|claim| claim.site.settings.acme.is_on && host.is_exact());
            if let Some(Claim { site, secret: Some(secret), .. }) = ordering {
                let own = || Order {
                    ingress: site.ingress.clone(),
                    hosts: BTreeSet::new(),
                    acme: site.settings.acme.clone(),
                };
                let order = table.orders.entry(secret.clone()).or_insert_with(own);
                if site.ingress < order.ingress {
                    *order = Order { hosts: std::mem::take(&mut order.hosts), ..own() };
                }
                order.hosts.insert(host.clone());
            }
            let has_tls = identity.is_some() || trusted.iter().any(|claim| claim.has_tls);
            table.has_wildcards |= host.as_str().starts_with('*');
            table.servers.insert(
                host.clone(),
                Server { routing, identity, has_tls, answers_challenges: ordering.is_some() },
            );
        }
        table
    }

    pub(crate) fn contested(&self) -> Contested {
        let contested =
            self.servers.iter().filter(|(_, server)| server.routing.namespaces.len() > 1);
        contested.map(|(host, server)| (host.clone(), server.routing.namespaces.clone())).collect()
    }

    pub(crate) fn closed_routes(&self) -> usize {
        self.servers
            .values()
            .flat_map(|server| &server.routing.entries)
            .filter(|entry| !entry.route.is_not_found())
            .filter(|entry| entry.route.site.is_closed || entry.route.is_closed)
            .count()
    }

    pub(crate) fn expiries(&self) -> impl Iterator<Item = (&Host, jiff::Timestamp)> {
        self.servers
            .iter()
            .filter_map(|(host, server)| Some((host, server.identity.as_ref()?.leaf.not_after())))
    }

    pub(crate) fn server(&self, name: &str) -> Option<&Server> {
        self.servers.get(name)
    }

    fn wildcard(&self, name: &str) -> Option<&Server> {
        self.has_wildcards.then(|| self.servers.get(&*Host::wildcard_for(name)?))?
    }

    /// `name` is in lower case, and `path` is decoded.
    pub(crate) fn find(&self, name: &str, path: &[u8]) -> Option<(&Server, &Entry)> {
        for server in self.servers_for(name) {
            let entry = first_match(&server.routing.entries, path);
            // nginx looks no further than the first server that has the name.
            if entry.is_some() || server.is_for_nginx() {
                return entry.map(|entry| (server, entry));
            }
        }
        None
    }

    /// The host's own server, its wildcard's, and that of the rules with no host.
    pub(crate) fn servers_for<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Server> {
        (0..3).filter_map(move |step| match step {
            0 => self.server(name),
            1 => self.wildcard(name),
            _ => self.server(""),
        })
    }

    /// Whether `//` and `%2F` in a path stand for one slash, as in nginx.
    pub(crate) fn merges_slashes(&self, name: &str) -> bool {
        self.servers_for(name).next().is_some_and(Server::is_for_nginx)
    }

    /// For a client that asks for `name`.
    pub(crate) fn certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        let (default, hostless) = (self.default_identity.as_ref(), self.server(""));
        let own = self.server(name).filter(|_| !name.is_empty());
        // The operator's comes before a wildcard, which may be another namespace's.
        let found = own.and_then(|own| {
            own.identity.as_ref().or(default.filter(|default| default.leaf.covers(name)))
        });
        let found = found.or_else(|| self.wildcard(name)?.identity.as_ref()).or(default);
        found.or_else(|| hostless?.identity.as_ref()).map(|identity| identity.key.clone())
    }
}
