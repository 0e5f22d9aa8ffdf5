//! The ConfigMap of ingress-nginx's controller, as defaults for every Ingress.

use std::collections::BTreeMap;

use towline_kube::ObjectKey;

use super::annotation::{RawAnnotation, is_among};
use super::assignments::Assignment;
use super::catalogue;
use super::configmap_keys::CONFIGMAP;
use super::dialect::OFF;
use super::tracing;
use super::{Annotations, ExternalAuth, Product, Settings};
use crate::finding::{Finding, Reason};

const GLOBAL_AUTH: &str = "global-auth-";
const ANY_ADDRESS: &str = "0.0.0.0/0";

/// The keys that refuse requests.
const GUARDS: &str = "whitelist-source-range denylist-source-range block-cidrs block-user-agents \
    block-referers global-auth-url enable-modsecurity http-snippet server-snippet location-snippet";

#[derive(Debug, Clone)]
pub(crate) struct NginxConfigMap {
    pub(super) defaults: Annotations,
    /// The auth server for Ingresses that name none.
    pub(super) global_auth: Option<ExternalAuth>,
    /// The keys by which the ConfigMap refuses requests.
    pub(crate) guards: Vec<&'static str>,
    /// Whether the ConfigMap takes the client's address from a header.
    pub(crate) trusts_proxies: bool,
    /// The keys that mean something to towline.
    pub(crate) known_keys: Vec<String>,
    notes: Vec<Finding>,
}

fn is_on(data: &BTreeMap<String, String>, key: &str) -> bool {
    data.get(key).is_some_and(|value| !is_among(value.trim(), OFF))
}

/// Builds the HSTS header from its four keys. ingress-nginx sends it unless it is turned off.
fn hsts(data: &BTreeMap<String, String>) -> String {
    let is_on_unless_told = |key| !data.contains_key(key) || is_on(data, key);
    let age = data.get("hsts-max-age").map_or("31536000", |age| age.trim());
    let parts = [
        Some(format!("max-age={age}")),
        is_on_unless_told("hsts-include-subdomains").then(|| "includeSubDomains".to_owned()),
        is_on(data, "hsts-preload").then(|| "preload".to_owned()),
    ];
    Vec::from_iter(parts.into_iter().flatten().filter(|_| is_on_unless_told("hsts"))).join("; ")
}

fn auth_server(global_auth: &Annotations) -> Option<ExternalAuth> {
    global_auth.assignments.first()?;
    let mut settings = Settings::default();
    for assignment in &global_auth.assignments {
        // Each value was checked when it was read.
        let _ = catalogue::apply(&mut settings, &assignment.name, &assignment.value);
    }
    Some(settings.access.external.clone())
}

impl NginxConfigMap {
    pub(crate) fn read(key: &ObjectKey, written: &BTreeMap<String, String>) -> Self {
        let mut data = written.clone();
        data.retain(|name, value| {
            CONFIGMAP.mapping(name).is_some()
                && (name.starts_with("no-") || !value.trim().is_empty())
        });
        tracing::settle_sampler(&mut data);
        let header = hsts(written);
        if written.keys().any(|name| name.starts_with("hsts")) {
            data.insert("hsts".to_owned(), header.clone());
        }
        if let Some(blocked) = data.remove("block-cidrs") {
            let denied = data.remove("denylist-source-range").unwrap_or_default();
            data.insert("block-cidrs".to_owned(), format!("{blocked},{denied}"));
        }
        let trusts_proxies =
            is_on(written, "use-forwarded-headers") || is_on(written, "enable-real-ip");
        let mut notes = Vec::new();
        if !trusts_proxies {
            data.retain(|name, _| {
                !["proxy-real-ip-cidr", "forwarded-for-header"].contains(&&**name)
            });
        } else if *data.entry("proxy-real-ip-cidr".to_owned()).or_insert(ANY_ADDRESS.to_owned())
            == ANY_ADDRESS
        {
            let text = "it trusts every address as a proxy, so any client can choose its own address; name your load balancer in proxy-real-ip-cidr";
            notes.push(Finding::new(Reason::InvalidSetting, text));
        }
        let read = |is_global_auth: bool| {
            let names = data.keys().filter(|name| name.starts_with(GLOBAL_AUTH) == is_global_auth);
            let raw = names.filter_map(|name| RawAnnotation::of_configmap(name, &data));
            Annotations::of(&Vec::from_iter(raw), &key.namespace)
        };
        let mut defaults = read(false);
        let built_in = [("max-body-size", "1m"), ("hsts", &header)];
        let built_in =
            built_in.map(|(name, value)| Assignment::implied(name, value, Some(Product::Nginx)));
        defaults.assignments.extend(built_in);
        let has_global_auth = data.contains_key("global-auth-url");
        let global_auth = if has_global_auth { read(true) } else { Annotations::default() };
        Self {
            defaults,
            global_auth: auth_server(&global_auth),
            guards: GUARDS.split_whitespace().filter(|name| is_on(written, name)).collect(),
            trusts_proxies,
            known_keys: written
                .keys()
                .filter(|name| CONFIGMAP.mapping(name).is_some())
                .cloned()
                .collect(),
            notes: global_auth.findings().cloned().chain(notes).collect(),
        }
    }

    /// Returns whether the ConfigMap gives `setting` an object of its own namespace.
    pub(crate) fn lends(&self, setting: &str, object: &ObjectKey) -> bool {
        self.defaults.lends(setting, object)
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.defaults.findings().chain(&self.notes)
    }
}
