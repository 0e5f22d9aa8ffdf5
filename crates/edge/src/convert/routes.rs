//! Writes the rules of each host as HTTPRoutes, one for each Ingress that has paths there.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use towline_kube::ObjectKey;
use towline_proxy::filter::basic_auth::BasicAuth;
use towline_proxy::filter::external_auth::ExternalAuth;
use towline_proxy::filter::rewrite::Rewrite;
use towline_proxy::{
    CanarySelector, Host, HostRules, PathMatch, Rule, RuleKind, ValueMatch, WeightedBackend, path,
};

use super::hosts::{SourceHost, name_of};
use super::output::Output;
use super::paths::{ConvertedPath, overlap};
use super::{Source, policy};
use crate::endpoints::port_of;
use crate::filters::depend_on_path;
use crate::gateway::Kind;
use crate::ingress::HostClaim;

/// The limit of the CRD on the rules of one HTTPRoute.
const MAX_RULES: usize = 16;

/// Returns the header matches by which a request asks for the canary, or for the main backend instead.
fn canary_matches(selector: &CanarySelector) -> Vec<(Value, bool)> {
    let words = [("always", true), ("never", false)];
    let pattern = |name: &str, value: String| json!({"type": "RegularExpression", "name": name, "value": value});
    let mut all = match (&selector.header, &selector.header_value) {
        (None, _) => Vec::new(),
        (Some(name), None) => words
            .map(|(word, is_canary)| (json!({"name": name.as_str(), "value": word}), is_canary))
            .into(),
        (Some(name), Some(ValueMatch::Exact(value))) => {
            vec![(json!({"name": name.as_str(), "value": String::from_utf8_lossy(value)}), true)]
        }
        (Some(name), Some(ValueMatch::Regex(regex))) => {
            vec![(
                pattern(
                    name.as_str(),
                    format!(".*(?:{}).*", regex.as_str().trim_start_matches("(?-i)")),
                ),
                true,
            )]
        }
    };
    if let Some(cookie) = selector.cookie.as_deref().map(regex::escape) {
        all.extend(words.map(|(word, is_canary)| {
            (pattern("cookie", format!("(.*[;,] *)?{cookie}={word}([;,].*)?")), is_canary)
        }));
    }
    all
}

/// Adds a test of the host to a wildcard's match. In a route, `*` alone stands for any number of labels.
fn limit_to_one_label(host: &Host, test: &mut Value) {
    let Some(rest) = host.as_str().strip_prefix('*') else { return };
    let value = format!(r"(?i)[^.]+{}\.?(:[0-9]*)?", regex::escape(rest));
    let others = test["headers"].as_array().cloned().unwrap_or_default();
    test["headers"] = others
        .into_iter()
        .chain([json!({"type": "RegularExpression", "name": "host", "value": value})])
        .collect();
}

fn redirect(from: &ConvertedPath, to: &str) -> Value {
    let change =
        json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": to}, "statusCode": 301});
    json!({"matches": [{"path": from.to_json()}], "filters": [{"type": "RequestRedirect", "requestRedirect": change}]})
}

fn policy_reference(name: &str) -> Value {
    let reference =
        json!({"group": Kind::EdgePolicy.group(), "kind": Kind::EdgePolicy.name(), "name": name});
    json!({"type": "ExtensionRef", "extensionRef": reference})
}

/// Converts the rules that one Ingress has on one host.
struct RouteBuilder<'a> {
    source: &'a Source<'a>,
    ingress: &'a ObjectKey,
    name: String,
    policy: Map<String, Value>,
    output: &'a mut Output,
}

impl RouteBuilder<'_> {
    fn backend(&mut self, weighted: &WeightedBackend) -> Option<Value> {
        let (service, port) =
            *self.source.backends.get(&Arc::as_ptr(weighted.backend.as_ref()?))?;
        let known = self
            .source
            .snapshot
            .cluster
            .services
            .get(service)
            .and_then(|service| port_of(service, port));
        let number = known.map(|known| known.port).or(port.name.is_empty().then_some(port.number));
        if number.is_none() {
            let text = format!(
                "a route needs the number of the port {port} of the Service {}; add that Service to the input, since its paths answer 500 without it",
                service.name
            );
            self.output.omit(self.ingress, text);
        }
        Some(json!({"name": service.name, "port": number?}))
    }

    /// Returns the filter that names the policy. The rule stays closed for as long as that policy is missing.
    fn policy_filter(&mut self, rule: &Rule) -> Option<Value> {
        let mut spec = self.policy.clone();
        spec.retain(|field, _| field != "rewrite" || rule.filter::<Rewrite>().is_some());
        // The Ingress has exempted this path. A route's exemptions would not cover a pattern.
        if rule.filter::<BasicAuth>().is_none() && rule.filter::<ExternalAuth>().is_none() {
            spec.retain(|field, _| {
                !["basicAuth", "basicAuthSecret", "authUrl"].contains(&&**field)
            });
        }
        let spec = Some(spec).filter(|spec| !spec.is_empty())?;
        let name =
            self.output.add(Kind::EdgePolicy, &self.ingress.namespace, &self.name, spec.into());
        Some(policy_reference(&name))
    }

    /// Returns the rules for one path, which must stay together in one route.
    fn rules(&mut self, claim: &HostClaim, rule: &Rule, path: &ConvertedPath) -> Vec<Value> {
        if claim.ingress_host.is_closed
            || rule.kind == RuleKind::Placeholder
            || policy::lost_guard(claim).is_some()
        {
            let missing =
                format!("{}-missing-guard", &self.name[..self.name.floor_char_boundary(200)]);
            let text = format!(
                "its closed paths stay closed: they have no backend, and name the EdgePolicy {missing}, which does not exist"
            );
            self.output.omit(self.ingress, text);
            return vec![
                json!({"matches": [{"path": path.to_json()}], "filters": [policy_reference(&missing)]}),
            ];
        }
        if path.is_pattern()
            && depend_on_path(&claim.ingress_host.settings)
            && !matches!(rule.matches.path, PathMatch::Regex { .. })
        {
            let text = format!(
                "the path {} is now a pattern, and so is no longer its sticky cookie's Path or BunkerWeb's X-Forwarded-Prefix",
                path.value
            );
            self.output.omit(self.ingress, text);
        }
        let filter = self.policy_filter(rule);
        let build = |header: Option<Value>, backends: Vec<Value>| {
            let mut rule = json!({"matches": [{"path": path.to_json()}], "backendRefs": backends});
            if let Some(header) = header {
                rule["matches"][0]["headers"] = json!([header]);
            }
            if let Some(filter) = &filter {
                rule["filters"] = json!([filter]);
            }
            rule
        };
        let weighted = &rule.backends.weighted;
        let backends = Vec::from_iter(weighted.iter().map(|one| self.backend(one)));
        let Some(selector) = weighted.get(1).and_then(|canary| canary.canary.as_ref()) else {
            return vec![build(None, backends.into_iter().flatten().collect())];
        };
        self.output.omit(self.ingress, "while its canary has no endpoint, the canary's share gets 503 and no longer the main backend");
        let chosen = canary_matches(selector).into_iter();
        let chosen = chosen.map(|(header, is_canary)| {
            build(Some(header), Vec::from_iter(backends[usize::from(is_canary)].clone()))
        });
        let shares = backends.iter().zip(weighted).filter_map(|(backend, one)| {
            let mut backend = backend.clone()?;
            backend["weight"] = one.weight.into();
            Some(backend)
        });
        chosen.chain([build(None, shares.collect())]).collect()
    }

    /// Returns the redirects that ingress-nginx makes for a whole host.
    fn host_redirects(&mut self, host: &HostRules) -> Vec<Vec<Value>> {
        let exact = |text: &[u8]| ConvertedPath::new(&PathMatch::Exact(text.into()));
        let root = host.root_redirect.as_ref().and_then(|root| root.0.to_str().ok());
        let root = root.zip(exact(b"/")).map(|(root, from)| {
            let name = format!("{}-root", self.name);
            let name = self.output.add(
                Kind::EdgePolicy,
                &self.ingress.namespace,
                &name,
                json!({"appRoot": root}),
            );
            json!({"matches": [{"path": from.to_json()}], "filters": [policy_reference(&name)]})
        });
        let folders = host.slash_redirects.iter().filter_map(|folder| {
            Some(redirect(&exact(folder)?, &format!("{}/", path::encode(folder, false))))
        });
        root.into_iter().chain(folders).map(|rule| vec![rule]).collect()
    }
}

/// Names the paths that a route would try in another order than the Ingresses did.
fn check_order(host: &SourceHost<'_>, paths: &[Option<ConvertedPath>], output: &mut Output) {
    let all = Vec::from_iter(host.rules.iter().zip(paths).filter_map(|((claim, rule), path)| {
        Some((&claim.ingress_host.ingress, *rule, path.as_ref()?))
    }));
    for (position, (ingress, rule, path)) in all.iter().enumerate() {
        let overtakes = all[position + 1..].iter().find(|(other_ingress, other, other_path)| {
            (other_path.rank < path.rank
                || other_path.rank == path.rank && other_ingress != ingress)
                && overlap(&rule.matches.path, &other.matches.path)
        });
        if let Some((.., other)) = overtakes {
            output.omit(
                ingress,
                format!(
                    "on {}, the path {} may now be tried before {}",
                    host.name, other.value, path.value
                ),
            );
        }
    }
}

pub(super) fn convert(
    source: &Source<'_>,
    host: &SourceHost<'_>,
    parents: &[Value],
    output: &mut Output,
) {
    let paths =
        Vec::from_iter(host.rules.iter().map(|(_, rule)| ConvertedPath::new(&rule.matches.path)));
    check_order(host, &paths, output);
    let mut by_ingress: BTreeMap<&ObjectKey, Vec<_>> = BTreeMap::new();
    for ((claim, rule), path) in host.rules.iter().zip(&paths) {
        let ingress = &claim.ingress_host.ingress;
        match path {
            Some(path) => by_ingress.entry(ingress).or_default().push((*claim, *rule, path)),
            None => output.omit(
                ingress,
                format!("a path of {} is too long for an HTTPRoute, and is left out", host.name),
            ),
        }
    }
    let owner = &host.rules[0].0.ingress_host.ingress;
    for (ingress, rules) in by_ingress {
        let claims = source
            .snapshot
            .ingresses
            .get(ingress)
            .and_then(|known| known.compiled.as_ref())
            .map_or(&[][..], |compiled| &compiled.claims);
        let has_one_host =
            claims.iter().all(|claim| claim.ingress_host.host == *host.name || !claim.has_paths());
        let name = if has_one_host {
            ingress.name.to_string()
        } else {
            format!("{}-{}", ingress.name, name_of(host.name))
        };
        let policy = policy::spec(source, rules[0].0, host.has_tls, output);
        let mut builder = RouteBuilder { source, ingress, name, policy, output };
        let mut groups =
            if ingress == owner { builder.host_redirects(host.whole) } else { Vec::new() };
        groups
            .extend(rules.into_iter().map(|(claim, rule, path)| builder.rules(claim, rule, path)));
        let mut routes: Vec<Vec<Value>> = Vec::new();
        for group in groups {
            match routes.last_mut().filter(|last| last.len() + group.len() <= MAX_RULES) {
                Some(last) => last.extend(group),
                None => routes.push(group),
            }
        }
        for mut rules in routes {
            rules
                .iter_mut()
                .for_each(|rule| limit_to_one_label(host.name, &mut rule["matches"][0]));
            let mut spec = json!({"parentRefs": parents, "rules": rules});
            if !host.name.as_str().is_empty() {
                spec["hostnames"] = json!([host.name]);
            }
            builder.output.add(Kind::HttpRoute, &ingress.namespace, &builder.name, spec);
        }
    }
}
