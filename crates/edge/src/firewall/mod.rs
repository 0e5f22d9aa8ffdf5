//! Decides which rules each host runs. Hosts with the same rules share one firewall.

mod base;
mod custom;
mod installed;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use towline_api::printable;
use towline_kube::ObjectKey;
use towline_waf::{Diagnostics, EngineMode, Firewall, Layers, RuleSet};

use self::base::BaseRules;
use self::custom::{KINDS, RuleConfigMap};
pub use self::installed::{InstalledRules, rules_failure};
use crate::finding::{Finding, Reason};
use crate::objects::ConfigMap;
use crate::settings::{Product, Settings, Snippet};
use towline_proxy::{Host, WafPolicy};

const NONE_INSTALLED: &str = "the firewall needs the OWASP Core Rule Set, and this edge has no rules: \
    unpack a release of it, copy crs-setup.conf.example to crs-setup.conf, and run \
    towline install edge --rules FOLDER (or start towline edge with --rules FOLDER)";
/// How many ConfigMaps of nginx's configuration one host gets a Warning for.
const MAX_FOREIGN_MAPS: usize = 10;

/// Why a host's own rules give no firewall.
#[derive(Debug, Clone, thiserror::Error)]
enum BuildError {
    #[error("the ConfigMap {0} does not exist, or has no key that ends in .conf")]
    MissingConfigMap(ObjectKey),
    #[error("{}", .0.summary())]
    Rules(#[from] Diagnostics),
}

/// The input from which one host's firewall is chosen.
pub(crate) struct FirewallRequest<'a> {
    pub(crate) namespace: &'a Arc<str>,
    /// The host for which BunkerWeb's marked ConfigMaps are chosen. With `None`, none of them applies.
    pub(crate) host: Option<&'a Host>,
    pub(crate) settings: &'a Settings,
    /// The firewall that the host ran before.
    pub(crate) last_good: Option<&'a Arc<Firewall>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct FirewallKey {
    base: BaseRules,
    uses_installed: bool,
    config_maps: Vec<ObjectKey>,
    snippets: Vec<Snippet>,
    /// Set if there are snippets, so that no two namespaces share what their rules store.
    namespace: Option<Arc<str>>,
}

#[derive(Default)]
pub(crate) struct Firewalls {
    installed: Option<Arc<RuleSet>>,
    /// The namespace whose marked ConfigMaps apply to every namespace.
    settings_namespace: Option<Arc<str>>,
    maps: BTreeMap<ObjectKey, RuleConfigMap>,
    built: HashMap<FirewallKey, Result<Arc<Firewall>, BuildError>>,
}

impl Firewalls {
    pub(crate) fn new(settings_namespace: Option<&str>) -> Self {
        Self { settings_namespace: settings_namespace.map(Arc::from), ..Self::default() }
    }

    pub(crate) fn install(&mut self, rules: Arc<RuleSet>) {
        self.installed = Some(rules);
        self.built.retain(|cache_key, _| !cache_key.uses_installed);
    }

    /// Stores or removes a ConfigMap, and returns whether that may change a firewall.
    pub(crate) fn set_map(&mut self, key: ObjectKey, object: Option<ConfigMap>) -> bool {
        let map = object.and_then(RuleConfigMap::new);
        if map.as_ref().map(|map| &map.object) == self.maps.get(&key).map(|map| &map.object) {
            return false;
        }
        self.built.retain(|cache_key, _| !cache_key.config_maps.contains(&key));
        match map {
            Some(map) => self.maps.insert(key, map),
            None => self.maps.remove(&key),
        };
        true
    }

    /// Forgets the firewalls that no host runs.
    pub(crate) fn sweep(&mut self) {
        self.built.retain(|_, built| {
            built.as_ref().is_ok_and(|firewall| Arc::strong_count(firewall) > 1)
        });
    }

    /// Returns the ConfigMaps that BunkerWeb would use for the host, with the settings namespace's
    /// first.
    fn meant_for<'a>(
        &'a self,
        request: &'a FirewallRequest<'_>,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a RuleConfigMap)> {
        let shared =
            self.settings_namespace.iter().filter(|namespace| *namespace != request.namespace);
        let maps = shared.chain([request.namespace]).flat_map(|namespace| {
            let from = self.maps.range(ObjectKey::new(namespace, "")..);
            from.take_while(move |(key, _)| key.namespace == *namespace)
        });
        maps.filter(|(_, map)| request.host.is_some_and(|host| map.is_meant_for(host)))
    }

    pub(crate) fn config_maps(&self, request: &FirewallRequest<'_>) -> Vec<ObjectKey> {
        let named = &request.settings.access.firewall.config_maps;
        let marked =
            self.meant_for(request).filter(|(key, map)| map.is_marked() && !named.contains(key));
        marked.map(|(key, _)| key).chain(named).cloned().collect()
    }

    fn build(
        &self,
        cache_key: &FirewallKey,
        is_partial: bool,
    ) -> Result<Arc<Firewall>, BuildError> {
        let mut parts = Vec::new();
        for key in &cache_key.config_maps {
            match self.maps.get(key) {
                Some(map) => parts.push(map.parts(key)),
                None if is_partial => {}
                None => return Err(BuildError::MissingConfigMap(key.clone())),
            }
        }
        let mut layers = Layers {
            base: Some(cache_key.base.rules()?),
            installed: self.installed.clone().filter(|_| cache_key.uses_installed),
            ..Layers::default()
        };
        for part in parts.into_iter().chain(cache_key.snippets.iter().map(Snippet::parts)) {
            let [before, after] = part?;
            layers.before.push(before);
            layers.after.push(after);
        }
        Ok(Arc::new(Firewall::new(layers)?))
    }

    /// Returns a host's firewall and the findings about it. With `is_partial`, a missing ConfigMap is
    /// assumed to be valid.
    pub(crate) fn waf_policy(
        &mut self,
        request: &FirewallRequest<'_>,
        is_partial: bool,
    ) -> (Option<WafPolicy>, Vec<Finding>) {
        let (waf_policy, finding) = self.choose(request, is_partial);
        let foreign = self.meant_for(request).filter(|(_, map)| !map.is_marked()).map(|(key, map)| {
            let [kinds @ .., last] = KINDS.map(|(kind, _)| kind);
            let text = format!(
                "the ConfigMap {key} is not used: its bunkerweb.io/CONFIG_TYPE is {:?}, and towline has only \
                 {} and {last}",
                printable(map.kind(), 60), kinds.join(", ")
            );
            // Like a snippet, these kinds may hold a guard.
            let may_guard = ["http", "server-http", "settings"].contains(&map.kind())
                && request.settings.written_for == Some(Product::BunkerWeb);
            Finding::new(Reason::UnsupportedSetting, text).closing(may_guard)
        });
        (waf_policy, finding.into_iter().chain(foreign.take(MAX_FOREIGN_MAPS)).collect())
    }

    fn choose(
        &mut self,
        request: &FirewallRequest<'_>,
        is_partial: bool,
    ) -> (Option<WafPolicy>, Option<Finding>) {
        let settings = &request.settings.access.firewall;
        if settings.is_on == Some(false) || settings.mode == Some(EngineMode::Off) {
            return (None, None);
        }
        let config_maps = self.config_maps(request);
        let snippets = settings.snippets.clone();
        let has_own = !config_maps.is_empty() || !snippets.is_empty();
        let is_asked = snippets.iter().any(Snippet::asks_for_crs)
            || settings.uses_installed.unwrap_or(settings.is_on.is_some() && !has_own);
        if is_asked && self.installed.is_none() {
            return (None, Some(Finding::new(Reason::MissingRules, NONE_INSTALLED).closing(true)));
        }
        let uses_installed =
            is_asked || self.installed.is_some() && settings.uses_installed.is_none();
        if !uses_installed && !has_own && settings.is_on.is_none() {
            return (None, None);
        }
        let namespace = (!snippets.is_empty()).then(|| request.namespace.clone());
        let cache_key = FirewallKey {
            base: BaseRules::of(request.settings),
            uses_installed,
            config_maps,
            snippets,
            namespace,
        };
        let built = self
            .built
            .get(&cache_key)
            .cloned()
            .unwrap_or_else(|| self.build(&cache_key, is_partial));
        self.built.insert(cache_key, built.clone());
        let (firewall, finding) = match (built, request.last_good) {
            (Ok(firewall), _) => {
                let notes = Some(firewall.custom_notes().to_vec()).filter(|all| !all.is_empty());
                let to_finding =
                    |notes| Finding::new(Reason::IdleRules, Diagnostics(notes).summary());
                (firewall, notes.map(to_finding))
            }
            (Err(cause), Some(last)) => {
                let text = format!(
                    "{cause}; the last good rules stay in use, but an edge that starts now closes the route"
                );
                (last.clone(), Some(Finding::new(Reason::BadRules, text)))
            }
            (Err(cause), None) => {
                return (
                    None,
                    Some(Finding::new(Reason::BadRules, cause.to_string()).closing(true)),
                );
            }
        };
        (
            Some(WafPolicy { mode: settings.mode.unwrap_or(firewall.mode()), firewall })
                .filter(|it| it.mode != EngineMode::Off),
            finding,
        )
    }
}
