//! Resolves the settings that depend on the edge's flags or on other servers. It does no I/O.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::watch;
use towline_proxy::Host;
use towline_proxy::reputation::{List, ListKind};

use crate::dns_zones::{ZoneGrant, base_of, is_granted};
use crate::endpoint_url::EndpointUrl;
use crate::finding::{Finding, Reason};
use crate::settings::{Acme, ListRole, Settings};

const MAX_LISTS: usize = 1024;
const MAX_LISTS_OF_NAMESPACE: usize = 64;

/// What the edge's flags have given it.
#[derive(Clone, Default)]
pub(crate) struct Capabilities {
    pub(crate) has_countries: bool,
    pub(crate) has_asns: bool,
    /// The addresses against which CrowdSec has a decision, if the edge has a CrowdSec.
    pub(crate) decisions: Option<Arc<List>>,
    pub(crate) dns_zones: Vec<ZoneGrant>,
}

pub(crate) type ListKey = (ListKind, EndpointUrl);

/// A list that routes have subscribed to. It is fetched for as long as one of them uses it.
pub(crate) struct Subscription {
    pub(crate) list: Weak<List>,
    /// The namespace whose limits the list counts against, which is the first that has named it.
    pub(crate) namespace: Arc<str>,
    /// Why the last fetch has failed.
    pub(crate) failure: Option<String>,
}

#[derive(Default)]
pub(crate) struct Sources {
    /// With `None`, as in a check, the flags are unknown and everything is assumed to be there.
    pub(crate) capabilities: Option<Capabilities>,
    pub(crate) subscriptions: HashMap<ListKey, Subscription>,
    /// Whether a route has asked for the challenge, for bans or for tracing since the edge started.
    pub(crate) has_challenge: bool,
    pub(crate) has_bans: bool,
    pub(crate) has_tracing: bool,
    /// Signals each new list, and each of those three features when it is first asked for.
    pub(crate) changes: watch::Sender<()>,
}

/// Returns whether more clients would be served without a list of this role, or all would be refused.
fn is_guard(role: ListRole) -> bool {
    use ListRole::*;
    matches!(role, Allow | Deny | Community | CountryAllow | CountryDeny)
}

impl Sources {
    /// Forgets the lists that no route uses.
    pub(crate) fn sweep(&mut self) {
        self.subscriptions.retain(|_, subscription| subscription.list.strong_count() > 0);
    }

    /// Returns the list, unless it is new and over a limit.
    fn subscribe(&mut self, namespace: &Arc<str>, key: &ListKey) -> Option<Arc<List>> {
        if let Some(list) = self.subscriptions.get(key).and_then(|known| known.list.upgrade()) {
            return Some(list);
        }
        self.sweep();
        let own = self.subscriptions.values().filter(|known| known.namespace == *namespace);
        if own.count() >= MAX_LISTS_OF_NAMESPACE || self.subscriptions.len() >= MAX_LISTS {
            return None;
        }
        let list = Arc::new(List::pending(key.0));
        let subscription = Subscription {
            list: Arc::downgrade(&list),
            namespace: namespace.clone(),
            failure: None,
        };
        self.subscriptions.insert(key.clone(), subscription);
        self.changes.send_replace(());
        Some(list)
    }

    fn resolve_urls(&mut self, namespace: &Arc<str>, settings: &mut Settings) -> Vec<Finding> {
        let mut findings = Vec::new();
        let lists = &settings.access.lists;
        let mut fetched = Vec::new();
        let active = lists.urls.iter().filter(|((role, _), _)| settings.has_lists(&[*role]));
        for (&(role, kind), url) in
            active.flat_map(|(key, urls)| urls.iter().map(move |url| (key, url)))
        {
            let key = (kind, url.clone());
            let Some(list) = self.subscribe(namespace, &key) else {
                let text = format!(
                    "the list {url} is not fetched: the limit is {MAX_LISTS_OF_NAMESPACE} lists for a namespace, and {MAX_LISTS} for the edge"
                );
                findings.push(Finding::new(Reason::OverLimit, text).closing(is_guard(role)));
                continue;
            };
            if let Some(cause) =
                self.subscriptions.get(&key).and_then(|known| known.failure.as_ref())
            {
                let outcome = match role {
                    _ if list.entries.current().is_some() => "its last good copy stays in use",
                    ListRole::Deny | ListRole::Community if !lists.are_optional => {
                        "requests get 503 until it is fetched, unless lists-required is false"
                    }
                    _ => "it counts as empty until it is fetched",
                };
                let text = format!("cannot fetch the list {url}: {cause}; {outcome}");
                findings.push(Finding::new(Reason::BadList, text));
            }
            fetched.push((role, list));
        }
        if !fetched.is_empty() {
            settings.resolved.fetched = fetched;
        }
        findings
    }

    /// Fills in [`Settings::resolved`] but for the certificate, and returns what the edge lacks.
    pub(crate) fn resolve(
        &mut self,
        namespace: &Arc<str>,
        settings: &mut Settings,
    ) -> Vec<Finding> {
        for (is_known, is_wanted) in [
            (&mut self.has_challenge, settings.access.challenge.mode.is_some()),
            (&mut self.has_bans, settings.limits.has_bans),
            (&mut self.has_tracing, settings.tracing.is_on),
        ] {
            if is_wanted && !std::mem::replace(is_known, true) {
                self.changes.send_replace(());
            }
        }
        let mut findings = self.resolve_urls(namespace, settings);
        let Some(capabilities) = &self.capabilities else { return findings };
        for (role, kind) in settings.active_lists() {
            let facts = match kind {
                ListKind::Countries if !capabilities.has_countries => "countries",
                ListKind::Asns if !capabilities.has_asns => "ASNs",
                _ => continue,
            };
            let text = format!(
                "a list of {facts} needs a database of {facts}: give one to the edge with --geoip"
            );
            findings.push(Finding::new(Reason::MissingSource, text).closing(is_guard(role)));
        }
        if settings.access.lists.has_crowdsec {
            settings.resolved.decisions.clone_from(&capabilities.decisions);
            if capabilities.decisions.is_none() {
                let finding = Finding::new(
                    Reason::MissingSource,
                    "CrowdSec's decisions need an edge with --crowdsec",
                );
                findings.push(finding.closing(!settings.access.lists.are_optional));
            }
        }
        findings
    }

    /// Returns the names to order for a host, with any wildcard first, and why they are not those asked for.
    pub(crate) fn certificate_names(
        &self,
        namespace: &str,
        host: &Host,
        acme: &Acme,
    ) -> (Vec<Host>, Option<String>) {
        let may_use_dns = |host: &Host| {
            let zones = self.capabilities.as_ref().map(|known| &known.dns_zones);
            zones.is_none_or(|zones| is_granted(zones, namespace, host.as_str()))
        };
        let lack = |host: &Host| {
            format!(
                "the DNS challenge needs an edge whose --acme-dns-zones has {}={namespace}",
                base_of(host.as_str())
            )
        };
        let own = vec![host.clone()];
        if !acme.is_on || host.as_str().is_empty() {
            return (Vec::new(), None);
        }
        if !host.is_exact() && !may_use_dns(host) {
            return (
                Vec::new(),
                Some(format!("no certificate is ordered for {host}: {}", lack(host))),
            );
        }
        if acme.uses_dns && !may_use_dns(host) {
            return (own, Some(format!("{host} is validated over HTTP: {}", lack(host))));
        }
        if !acme.prefers_wildcard {
            return (own, None);
        }
        if !acme.uses_dns && host.is_exact() {
            return (
                own,
                Some(format!("{host} gets no wildcard: that needs acme-challenge to be dns")),
            );
        }
        let parent = host.as_str().split_once('.').map(|(_, parent)| parent);
        let base = parent.filter(|parent| parent.contains('.')).unwrap_or(base_of(host.as_str()));
        let wide: Vec<Host> =
            [&format!("*.{base}"), base].into_iter().flat_map(str::parse).collect();
        match wide.iter().find(|name| !may_use_dns(name)) {
            Some(name) => (own, Some(format!("{host} gets no wildcard: {}", lack(name)))),
            None => (wide, None),
        }
    }

    /// Resolves the names to order for one host of an Ingress.
    pub(crate) fn resolve_certificate(
        &self,
        namespace: &str,
        host: &Host,
        settings: &mut Settings,
    ) -> Option<Finding> {
        let (names, problem) = self.certificate_names(namespace, host, &settings.acme);
        if !names.is_empty() {
            settings.resolved.certificate_names = names;
        }
        problem.map(|text| Finding::new(Reason::MissingSource, text))
    }
}

/// Returns the name of the Secret for a certificate, if its Ingress names none.
pub(crate) fn default_secret_name(names: &[Host]) -> Option<String> {
    let first = names.first()?;
    let kind = if first.is_exact() { "" } else { "-wildcard" };
    Some(format!("{}{kind}-acme", base_of(first.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_has_a_limit_on_its_lists_and_shares_those_of_others() {
        let mut sources = Sources::default();
        let key =
            |number| (ListKind::Addresses, format!("http://lists.test/{number}").parse().unwrap());
        let [shop, blog] = ["shop", "blog"].map(Arc::<str>::from);
        let mut held =
            Vec::from_iter((0..70).filter_map(|number| sources.subscribe(&shop, &key(number))));
        assert_eq!(held.len(), MAX_LISTS_OF_NAMESPACE);
        assert!(Arc::ptr_eq(&sources.subscribe(&blog, &key(0)).unwrap(), &held[0]));
        held.pop();
        assert!(sources.subscribe(&shop, &key(99)).is_some());
    }

    #[test]
    fn a_wildcard_is_ordered_only_under_a_granted_domain() {
        let dns_zones =
            vec!["shop.test=shop".parse().unwrap(), "a.blog.test=shop".parse().unwrap()];
        let capabilities = Some(Capabilities { dns_zones, ..Capabilities::default() });
        let sources = Sources { capabilities, ..Sources::default() };
        let acme = Acme { is_on: true, uses_dns: true, prefers_wildcard: true, ..Acme::default() };
        for (host, expected, has_problem) in [
            ("www.shop.test", "*.shop.test shop.test", false),
            ("shop.test", "*.shop.test shop.test", false),
            ("a.blog.test", "a.blog.test", true),
            ("b.blog.test", "b.blog.test", true),
            ("*.blog.test", "", true),
        ] {
            let (names, problem) = sources.certificate_names("shop", &host.parse().unwrap(), &acme);
            let names = Vec::from_iter(names.iter().map(Host::as_str)).join(" ");
            assert_eq!((&*names, problem.is_some()), (expected, has_problem), "{host}");
        }
    }
}
