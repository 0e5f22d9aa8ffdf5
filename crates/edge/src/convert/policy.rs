//! Writes the settings of one Ingress on one host as the spec of an EdgePolicy.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use towline_kube::ObjectKey;
use towline_waf::EngineMode;

use super::Source;
use super::output::Output;
use crate::firewall::FirewallRequest;
use crate::gateway::policy::field::FieldType;
use crate::gateway::policy::fields::{DIALECT, DIALECTS, FIELDS};
use crate::ingress::HostClaim;
use crate::settings::{BypassedGuards, Settings};

/// The values by their settings' names.
struct Values(BTreeMap<String, String>);

impl Values {
    /// Sets a value, or with `None` removes it.
    fn set(&mut self, name: &str, value: Option<impl ToString>) {
        match value {
            Some(value) => self.0.insert(name.to_owned(), value.to_string()),
            None => self.0.remove(name),
        };
    }

    fn pairs(&self) -> Vec<(&str, &str)> {
        let mut pairs = Vec::from_iter(self.0.iter().map(|(name, value)| (&**name, &**value)));
        pairs.sort_by_cached_key(|(name, _)| {
            crate::settings::find(name).map(|(position, _)| position)
        });
        pairs
    }

    /// Keeps only the switches that are needed. In one policy they apply in another order than across layers.
    fn settle_switches(&mut self, wanted: &Settings) {
        type Switch = (&'static str, fn(&Settings) -> bool);
        const SWITCHES: &[Switch] = &[
            ("dnsbl", |settings| settings.access.lists.has_dnsbl),
            ("allow-list", |settings| settings.access.allow.is_on),
            ("deny-list", |settings| settings.access.deny.is_on),
            ("basic-auth", |settings| settings.access.basic.is_on),
            ("rate-limits", |settings| settings.limits.has_rates),
            ("concurrency-limit", |settings| settings.limits.has_concurrency),
            ("exempt-list", |settings| settings.limits.exempt.is_on),
            ("bans", |settings| settings.limits.has_bans),
        ];
        self.0.retain(|name, _| SWITCHES.iter().all(|(switch, _)| switch != name));
        let implied = Settings::default().with_values(&self.pairs());
        for &(name, is_on) in SWITCHES {
            self.set(name, (is_on(&implied) != is_on(wanted)).then(|| is_on(wanted)));
        }
    }

    fn into_spec(self) -> Map<String, Value> {
        let mut spec = Map::new();
        for (name, text) in self.0 {
            let (setting, header) = name.split_once('.').unwrap_or((&name, ""));
            match FIELDS.iter().find(|field| field.setting == setting) {
                Some(field) if field.kind == FieldType::Headers => {
                    spec.entry(field.name()).or_insert(Value::Null)[header] = text.into()
                }
                Some(field)
                    if text.is_empty()
                        && !matches!(field.kind, FieldType::Text | FieldType::List) => {}
                Some(field) => _ = spec.insert(field.name(), field.value(&text)),
                None => {}
            }
        }
        spec
    }
}

struct Converter<'a> {
    ingress: &'a ObjectKey,
    settings: &'a Settings,
    values: Values,
    output: &'a mut Output,
}

impl Converter<'_> {
    /// Returns an object's name. A policy can name only objects of its own namespace.
    fn local(&mut self, kind: &str, key: &ObjectKey) -> String {
        if key.namespace != self.ingress.namespace {
            self.output.omit(
                self.ingress,
                format!("copy the {kind} {key} to this namespace; until then the route is closed"),
            );
        }
        key.name.to_string()
    }

    fn auth(&mut self) {
        let access = &self.settings.access;
        let mut secret = access.basic.secret.as_ref().map(|key| self.local("Secret", key));
        if access.basic.is_on && secret.is_none() {
            let name = secret.insert(format!("{}-users", self.ingress.name));
            let text = format!(
                "a policy holds no password; put the user in the key auth of a new Secret {name}, as htpasswd writes it; until then the route is closed"
            );
            self.output.omit(self.ingress, text);
        }
        self.values.set("basic-auth-secret", secret);
        let external = &access.external;
        let headers =
            Vec::from_iter(external.response_headers.iter().map(|name| name.as_str())).join(",");
        self.values.set("auth-url", external.url.as_ref().map(|url| url.as_str()));
        self.values.set("auth-sign-in", external.sign_in.as_ref().map(|url| url.as_str()));
        self.values.set(
            "auth-method",
            Some(&external.method).filter(|method| *method != http::Method::GET),
        );
        self.values.set("auth-response-headers", Some(headers).filter(|all| !all.is_empty()));
        if access.whitelist_passes != BypassedGuards::default() {
            self.output.omit(
                self.ingress,
                "the clients on BunkerWeb's whitelist skip only the limits, the challenge, DNS block lists and CrowdSec",
            );
        }
    }

    fn firewall(&mut self, config_maps: &[ObjectKey]) {
        let firewall = &self.settings.access.firewall;
        let names =
            Vec::from_iter(config_maps.iter().map(|key| self.local("ConfigMap", key))).join(",");
        let snippets =
            Vec::from_iter(firewall.snippets.iter().map(|snippet| &*snippet.0)).join("\n");
        let mode = firewall.mode.map(|mode| match mode {
            EngineMode::Block => "block",
            EngineMode::Detect => "detect",
            EngineMode::Off => "off",
        });
        self.values.set("firewall", firewall.is_on);
        self.values.set("firewall-mode", mode);
        self.values.set("firewall-crs", firewall.uses_installed);
        self.values.set("firewall-rules", Some(names).filter(|all| !all.is_empty()));
        self.values.set("firewall-snippet", Some(snippets).filter(|all| !all.is_empty()));
    }
}

/// Names a guard of the Ingress that no policy can express. Its routes must then stay closed.
pub(super) fn lost_guard(claim: &HostClaim) -> Option<&'static str> {
    let Settings { access, proxying, .. } = &claim.ingress_host.settings;
    let asks_otherwise = access.external.snippet.is_some() || access.external.header_map.is_some();
    let guards = [
        (claim.ingress_host.has_guarding_snippet(), "the statements and locations of its snippets"),
        (
            access.client.is_on(),
            "its client certificates; a Gateway checks those by spec.tls.frontend",
        ),
        (proxying.passes_tls_through, "its TLS passthrough; write a TLSRoute"),
        (proxying.verifies_backend, "the verification of its backends; write a BackendTLSPolicy"),
        (
            asks_otherwise && access.external.url.is_some(),
            "what it adds to the request for the auth server",
        ),
    ];
    guards.into_iter().find(|(has_it, _)| *has_it).map(|(_, guard)| guard)
}

/// Names each setting that a route and its policy have no place for.
fn report_losses(claim: &HostClaim, output: &mut Output) {
    /// These are carried over in other ways, or are named by other findings.
    const COVERED: [&str; 8] = [
        "aliases",
        "basic-auth-",
        "canary",
        "global-auth",
        "https-redirect",
        "regex-paths",
        "share-with",
        "www-redirect",
    ];
    let site = &claim.ingress_host;
    if let Some(guard) = lost_guard(claim) {
        return output.omit(&site.ingress, format!("a route cannot have {guard}"));
    }
    for (name, value) in &site.settings.values {
        let setting = name.split('.').next().unwrap_or_default();
        let is_field = FIELDS.iter().any(|field| field.setting == setting);
        if !is_field && !value.is_empty() && !COVERED.iter().any(|start| name.starts_with(start)) {
            output.omit(&site.ingress, format!("its setting {name} is not carried over"));
        }
    }
}

/// Returns the spec, which is empty if the Ingress needs no policy. `has_tls` says whether its host has TLS.
pub(super) fn spec(
    source: &Source<'_>,
    claim: &HostClaim,
    has_tls: bool,
    output: &mut Output,
) -> Map<String, Value> {
    let site = &claim.ingress_host;
    let settings = &site.settings;
    report_losses(claim, output);
    let mut values = Values(settings.values.iter().cloned().collect());
    // ACME belongs to the listener.
    values.0.retain(|name, _| {
        !name.starts_with("acme")
            && !name.starts_with("basic-auth-logins")
            && !["basic-auth-user", "basic-auth-password", "auth-exempt-paths"].contains(&&**name)
    });
    // Beside rates for single paths, a policy would not imply the default rate.
    if !settings.by_path.rates.is_empty() && settings.limits.rates[0] > 0 {
        values.set("requests-per-second", Some(settings.limits.rates[0]));
    }
    let redirects = &settings.redirects;
    values.set(
        "force-https-redirect",
        (redirects.force_https || redirects.to_https && has_tls).then_some(true),
    );

    let mut converter = Converter { ingress: &site.ingress, settings, values, output };
    converter.auth();
    let request = FirewallRequest {
        namespace: &site.ingress.namespace,
        host: Some(&site.primary_host),
        settings,
        last_good: None,
    };
    converter.firewall(&source.snapshot.cluster.firewalls.config_maps(&request));
    let dialect = DIALECTS.iter().find(|(_, product)| settings.written_for == Some(*product));
    converter.values.set(DIALECT, dialect.map(|(name, _)| name));
    converter.values.settle_switches(settings);
    converter.values.into_spec()
}
