//! Writes the Gateway, and a ListenerSet for each host that has TLS, beside that host's Secret.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towline_kube::ObjectKey;

use super::Source;
use super::hosts::{SourceHost, name_of};
use super::output::Output;
use crate::gateway::{GROUP, Kind};
use crate::ingress::HostClaim;

/// The limit of the CRD on a route's parentRefs.
const MAX_PARENTS: usize = 32;

/// Admits only the namespaces that have Ingresses, since any that is admitted can add paths to any host.
fn only<'a>(namespaces: impl Iterator<Item = &'a str>) -> Value {
    let names = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": BTreeSet::from_iter(namespaces)});
    json!({"namespaces": {"from": "Selector", "selector": {"matchExpressions": [names]}}})
}

/// Returns whether requests for `host` that match none of its rules go on to the rules of `other`.
fn falls_to(host: &SourceHost<'_>, other: &SourceHost<'_>) -> bool {
    !host.is_exclusive && would_fall_to(host, other)
}

/// Like [`falls_to`], for two hosts that share a listener.
fn would_fall_to(host: &SourceHost<'_>, other: &SourceHost<'_>) -> bool {
    host.name != other.name
        && !host.has_catch_all
        && host.name.intersection(other.name) == Some(host.name)
}

fn listener_set(
    source: &Source<'_>,
    host: &SourceHost<'_>,
    hosts: &[SourceHost<'_>],
    output: &mut Output,
) -> Option<ObjectKey> {
    let claims = || host.rules.iter().map(|(claim, _)| *claim);
    let own = claims().find_map(|claim| Some((claim, claim.secret.as_ref()?)));
    // A host with no certificate of its own has been served with that of a wildcard.
    let covers = |claim: &&&HostClaim| {
        let wildcard = claim.ingress_host.host.as_str().strip_prefix("*.");
        wildcard.is_some() && wildcard == host.name.as_str().split_once('.').map(|(_, rest)| rest)
    };
    let of_wildcards = source
        .claims
        .values()
        .filter(covers)
        .filter_map(|claim| Some((*claim, claim.secret.as_ref()?)));
    let Some((claim, secret)) =
        own.or_else(|| of_wildcards.min_by_key(|(claim, secret)| (claim.created, *secret)))
    else {
        let needs_https =
            |claim: &&HostClaim| host.has_tls || claim.ingress_host.settings.redirects.force_https;
        if let Some(claim) = claims().find(needs_https) {
            let text = format!(
                "{} needs HTTPS and names no Secret, so it gets no HTTPS listener; add one with a certificate",
                host.name
            );
            output.omit(&claim.ingress_host.ingress, text);
        }
        return None;
    };
    let attached = hosts.iter().filter(|other| other.name == host.name || falls_to(host, other));
    let mut listener = json!({
        "name": "https", "protocol": "HTTPS", "port": 443, "tls": {"certificateRefs": [{"name": secret.name}]},
        "allowedRoutes": only(attached.flat_map(SourceHost::namespaces)),
    });
    if !host.name.as_str().is_empty() {
        listener["hostname"] = json!(host.name);
    }
    let spec = json!({"parentRef": source.options.gateway, "listeners": [listener]});
    let name = output.add(Kind::ListenerSet, &secret.namespace, &name_of(host.name), spec);
    let acme = &claim.ingress_host.settings.acme;
    if acme.is_on && !host.name.as_str().is_empty() && own.is_some() {
        let mut spec = json!({"targetRefs": [{"group": GROUP, "kind": Kind::ListenerSet.name(), "name": name}], "acme": true});
        for (field, value) in [
            ("acmeEmail", json!(acme.email)),
            ("acmeChallenge", json!(acme.uses_dns.then_some("dns"))),
            ("acmeWildcard", json!(acme.prefers_wildcard.then_some(true))),
            ("acmeStaging", json!(acme.is_staging.then_some(true))),
        ] {
            if !value.is_null() {
                spec[field] = value;
            }
        }
        output.add(Kind::EdgePolicy, &secret.namespace, &format!("{name}-acme"), spec);
    }
    Some(ObjectKey::new(&secret.namespace, &name))
}

/// Gives a host a plain listener of its own, if its other requests must not go on to a wider host's rules.
fn isolating_set(
    source: &Source<'_>,
    host: &SourceHost<'_>,
    wide: &[&SourceHost<'_>],
    output: &mut Output,
) -> Option<ObjectKey> {
    let namespace = host
        .namespaces()
        .next()
        .filter(|_| host.is_exclusive && wide.iter().any(|other| would_fall_to(host, other)))?;
    let listener = json!({"name": "http", "protocol": "HTTP", "port": 80, "hostname": host.name, "allowedRoutes": only(host.namespaces())});
    let spec = json!({"parentRef": source.options.gateway, "listeners": [listener]});
    let name =
        output.add(Kind::ListenerSet, namespace, &format!("{}-http", name_of(host.name)), spec);
    Some(ObjectKey::new(namespace, &name))
}

/// Adds the Gateway and the ListenerSets, and returns the parentRefs of each host's routes.
pub(super) fn convert(
    source: &Source<'_>,
    hosts: &[SourceHost<'_>],
    output: &mut Output,
) -> Vec<Vec<Value>> {
    let gateway = &source.options.gateway;
    let sets = Vec::from_iter(hosts.iter().map(|host| listener_set(source, host, hosts, output)));
    let wide = Vec::from_iter(hosts.iter().filter(|host| !host.name.is_exact()));
    // A wildcard's listener would also take the requests of narrower hosts, so only an exact host gets one.
    let isolating =
        Vec::from_iter(hosts.iter().map(|host| {
            host.name.is_exact().then(|| isolating_set(source, host, &wide, output))?
        }));
    if !hosts.is_empty() {
        let listener = json!({"name": "http", "protocol": "HTTP", "port": 80, "allowedRoutes": only(hosts.iter().flat_map(SourceHost::namespaces))});
        let mut spec =
            json!({"gatewayClassName": source.options.gateway_class, "listeners": [listener]});
        let owners =
            Vec::from_iter(sets.iter().chain(&isolating).flatten().map(|set| &*set.namespace));
        if !owners.is_empty() {
            spec["allowedListeners"] = only(owners.into_iter());
        }
        output.add(Kind::Gateway, &gateway.namespace, &gateway.name, spec);
    }
    let mut parents_of = |position: usize| {
        let (host, own, plain) = (&hosts[position], &sets[position], &isolating[position]);
        let ingress = &host.rules[0].0.ingress_host.ingress;
        let narrower = hosts
            .iter()
            .zip(&sets)
            .filter(|(other, _)| !host.name.is_exact() && falls_to(other, host));
        let all = plain.iter().chain(own).chain(narrower.filter_map(|(_, set)| set.as_ref()));
        let all = all.map(|set| json!({"kind": Kind::ListenerSet.name(), "namespace": set.namespace, "name": set.name}));
        let mut parents =
            Vec::from_iter(plain.is_none().then(|| json!(gateway)).into_iter().chain(all));
        if parents.len() > MAX_PARENTS {
            parents.truncate(MAX_PARENTS);
            output.omit(
                ingress,
                format!(
                    "over HTTPS, the rules for {} reach only the first {} other hosts",
                    host.name,
                    MAX_PARENTS - 1
                ),
            );
        }
        if let Some(other) = wide
            .iter()
            .find(|other| host.is_exclusive && plain.is_none() && would_fall_to(host, other))
        {
            output.omit(ingress, format!("a request for {} that matches none of its paths now goes on to the rules for {}", host.name, other.name));
        }
        parents
    };
    (0..hosts.len()).map(&mut parents_of).collect()
}
