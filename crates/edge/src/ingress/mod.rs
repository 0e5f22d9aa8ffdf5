//! Translates Ingresses into the proxy's route table. It does no I/O.
//!
//! Each Ingress is compiled to claims on hosts, which are cached until it changes. The table is
//! then built whole from all claims.

mod blocks;
mod canary;
mod compile;
mod error_backend;
mod host_routing;
mod host_settings;
mod matcher;
mod nginx_host;
mod ownership;
mod paths;
mod references;
mod route;
mod rules;
mod scope;
mod snippets;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::HashMapExt;
use towline_kube::ObjectKey;
use towline_proxy::{Host, RouteStats, RouteTable, Rule, VirtualHost};

pub(crate) use self::compile::{CompiledIngress, HostClaim, compile};
use self::host_routing::{HostRouting, Namespaces};
pub(crate) use self::host_settings::CompileInput;
pub(crate) use self::matcher::literal_start;
use self::ownership::HostOwnership;
pub(crate) use self::references::{HeaderData, References};
use crate::finding::Finding;
use crate::order::{Order, Owner};
use crate::secret::ParsedSecret;
use crate::settings::Product;

/// Adds the other Ingresses of a host to its aliases. In ingress-nginx and BunkerWeb, an alias serves
/// the whole host and not only one Ingress's paths. Without the others, a request for a guarded path
/// would fall through to an open path.
fn extend_aliases(by_host: &mut foldhash::HashMap<&Host, Vec<&HostClaim>>) {
    let is_host_wide = |claim: &&&HostClaim| {
        matches!(claim.ingress_host.settings.written_for, Some(Product::Nginx | Product::BunkerWeb))
    };
    let aliases = by_host.values().flatten().filter(|claim| claim.alias_of.is_some());
    for alias in Vec::from_iter(aliases.filter(is_host_wide).copied()) {
        let original = alias.alias_of.as_ref().and_then(|host| by_host.get(host)).cloned();
        let Some(claims) = by_host.get_mut(&alias.ingress_host.host) else { continue };
        for claim in original.into_iter().flatten() {
            let ingress = &claim.ingress_host.ingress;
            if ingress.namespace == alias.ingress_host.ingress.namespace
                && !claims.iter().any(|known| known.ingress_host.ingress == *ingress)
            {
                claims.push(claim);
            }
        }
    }
}

/// The route table, with all that the controller has learnt in building it.
#[derive(Default)]
pub(crate) struct Translation {
    /// What the proxy serves.
    pub(crate) routes: Arc<RouteTable>,
    routings: foldhash::HashMap<Host, Arc<HostRouting>>,
    /// The certificates to order, by their Secrets.
    pub(crate) orders: BTreeMap<ObjectKey, Order>,
    /// The findings that depend on all Ingresses of a host, such as conflicts between them.
    pub(crate) findings: Vec<(ObjectKey, Finding)>,
    pub(crate) stats: Vec<(ObjectKey, Arc<RouteStats>)>,
}

/// The order of ownership for each host that several namespaces name.
pub(crate) type ContestedHosts = BTreeMap<Host, Namespaces>;

/// Returns the rule that relays a host's TLS connections, unless it would remove another Ingress's guard.
fn passthrough(
    claims: &[&HostClaim],
    findings: &mut Vec<(ObjectKey, Finding)>,
) -> Option<Arc<towline_proxy::StreamRule>> {
    let (passing, rule) = claims.iter().find_map(|claim| Some((claim, claim.passthrough()?)))?;
    let Some(exposed) = claims.iter().find(|claim| claim.is_exposed_by(passing)) else {
        return Some(rule);
    };
    let (host, other) = (&exposed.ingress_host.host, &exposed.ingress_host.ingress);
    let text = format!(
        "the TLS of {host} is not passed through, because the access controls of the Ingress {other} could then not apply"
    );
    findings.push((
        passing.ingress_host.ingress.clone(),
        Finding::new(crate::finding::Reason::ConflictingSettings, text),
    ));
    None
}

impl Translation {
    pub(crate) fn build<'a>(
        claims: impl Iterator<Item = &'a HostClaim>,
        secrets: &HashMap<ObjectKey, ParsedSecret>,
        stored_owners: &ContestedHosts,
        last: &Self,
    ) -> Self {
        let mut by_host: foldhash::HashMap<&Host, Vec<&HostClaim>> =
            HashMapExt::with_capacity(last.routings.len());
        claims.for_each(|claim| by_host.entry(&claim.ingress_host.host).or_default().push(claim));
        extend_aliases(&mut by_host);
        let mut table = Self::default();
        table.routings.reserve(by_host.len());
        let mut routes = RouteTable::with_capacity(by_host.len());
        for (host, mut claims) in by_host {
            if claims.iter().any(|claim| claim.has_paths() && !claim.is_www_redirect) {
                claims.retain(|claim| !claim.is_www_redirect);
            }
            let HostOwnership { routing, mut trusted } = match claims[..] {
                [only] => HostOwnership {
                    routing: ownership::alone(only, &mut table.findings),
                    trusted: claims,
                },
                _ => {
                    let last = last.routings.get(host).map(|routing| &routing.namespaces);
                    ownership::assign_paths(
                        claims,
                        [stored_owners.get(host), last],
                        &mut table.findings,
                    )
                }
            };
            trusted.retain(|claim| claim.ingress_host.host == *host);
            let certificate = trusted
                .iter()
                .find_map(|claim| secrets.get(claim.secret.as_ref()?)?.last_good())
                .cloned();
            let ordering = trusted
                .iter()
                .find(|claim| !claim.ingress_host.settings.resolved.certificate_names.is_empty());
            if let Some(HostClaim { ingress_host, secret: Some(secret), .. }) = ordering {
                let own = || Order {
                    owner: Owner::Ingress(ingress_host.ingress.clone()),
                    hosts: BTreeSet::new(),
                    acme: ingress_host.settings.acme.clone(),
                };
                let order = table.orders.entry(secret.clone()).or_insert_with(own);
                if ingress_host.ingress < *order.owner.key() {
                    *order = Order { hosts: std::mem::take(&mut order.hosts), ..own() };
                }
                order
                    .hosts
                    .extend(ingress_host.settings.resolved.certificate_names.iter().cloned());
            }
            let has_tls = certificate.is_some()
                || trusted.iter().any(|claim| {
                    claim.has_tls || claim.ingress_host.settings.proxying.passes_tls_through
                });
            let rules = routing.rules.clone();
            let answers_challenges = ordering.is_some() && host.is_exact();
            let client_cas =
                trusted.iter().find_map(|claim| claim.ingress_host.directives().client_cas.clone());
            let passthrough = passthrough(&trusted, &mut table.findings);
            routes.insert(
                host.clone(),
                VirtualHost {
                    rules,
                    certificate,
                    has_tls,
                    answers_challenges,
                    client_cas,
                    passthrough,
                },
            );
            table.routings.insert(host.clone(), routing);
        }
        table.routes = Arc::new(routes);
        table
    }

    pub(crate) fn contested(&self) -> ContestedHosts {
        let contested = self.routings.iter().filter(|(_, routing)| routing.namespaces.len() > 1);
        contested.map(|(host, routing)| (host.clone(), routing.namespaces.clone())).collect()
    }

    pub(crate) fn closed_routes(&self) -> usize {
        self.routings.values().map(|routing| routing.closed_paths).sum()
    }

    pub(crate) fn expiries(&self) -> impl Iterator<Item = (&Host, jiff::Timestamp)> {
        let hosts = self.routes.hosts();
        hosts.filter_map(|(name, host)| Some((name, host.certificate.as_ref()?.leaf.not_after())))
    }

    /// Returns the rule that serves a GET of `path`. `name` is in lower case, and `path` is decoded.
    pub(crate) fn find(&self, name: &str, path: &[u8]) -> Option<&Rule> {
        let (head, ()) = http::Request::new(()).into_parts();
        self.routes.find(name, path, &head).map(|(_, rule)| &**rule)
    }
}
