//! Finds the ConfigMap of ingress-nginx's controller, and says what it means for an Ingress. It does no I/O.
//!
//! A guard in that ConfigMap covers Ingresses that show no sign of it. So until the operator has chosen
//! to use or ignore the ConfigMap, the Ingresses that were written for ingress-nginx stay closed.

use std::collections::BTreeMap;
use std::str::FromStr;

use towline_kube::{InvalidObjectKey, ObjectKey};

use crate::finding::{Finding, Reason};
use crate::objects::ConfigMap;
use crate::settings::{NginxConfigMap, Product, Settings};

/// The suffixes of the ConfigMap's name in ingress-nginx's chart, its manifests and Kubernetes
/// distributions.
const USUAL_NAMES: [&str; 5] = [
    "ingress-nginx-controller",
    "nginx-ingress-controller",
    "nginx-configuration",
    "nginx-load-balancer-conf",
    "nginx-load-balancer-microk8s-conf",
];

/// The value of `--nginx-configmap`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NginxConfigMapChoice {
    /// This ConfigMap gives the defaults for every Ingress.
    Use(ObjectKey),
    /// No ConfigMap of ingress-nginx is used. The flag's value is `none`.
    Ignore,
}

/// Why a text is not a valid [`NginxConfigMapChoice`].
#[derive(Debug, thiserror::Error)]
pub enum InvalidNginxChoice {
    /// The text is not `none`, and has no namespace.
    #[error("write NAMESPACE/NAME, or none")]
    NoNamespace,
    /// The namespace or the name is malformed.
    #[error(transparent)]
    Key(InvalidObjectKey),
}

impl FromStr for NginxConfigMapChoice {
    type Err = InvalidNginxChoice;

    fn from_str(text: &str) -> Result<Self, InvalidNginxChoice> {
        match text.parse() {
            Ok(key) => Ok(Self::Use(key)),
            Err(_) if text == "none" => Ok(Self::Ignore),
            Err(InvalidObjectKey::NoNamespace) => Err(InvalidNginxChoice::NoNamespace),
            Err(error) => Err(InvalidNginxChoice::Key(error)),
        }
    }
}

fn is_the_controllers(key: &ObjectKey, object: &ConfigMap) -> bool {
    let labels = &object.metadata.labels;
    let is_labelled =
        labels.name.ends_with("ingress-nginx") && ["", "controller"].contains(&&*labels.component);
    is_labelled || USUAL_NAMES.iter().any(|usual| key.name.ends_with(usual))
}

/// Returns list queries that find ingress-nginx's usual ConfigMaps, without listing all ConfigMaps.
pub fn nginx_configmap_queries() -> impl Iterator<Item = String> {
    let by_name = USUAL_NAMES.into_iter().map(|name| format!("fieldSelector=metadata.name={name}"));
    let by_label = ["ingress-nginx", "rke2-ingress-nginx"];
    by_name.chain(by_label.map(|name| format!("labelSelector=app.kubernetes.io/name={name}")))
}

/// Returns the message for the operator, if this ConfigMap is ingress-nginx's and holds a guard.
pub fn undecided_nginx_configmap(object: &serde_json::Value) -> Option<String> {
    let text = |field: &str| object["metadata"][field].as_str();
    let mut defaults = NginxDefaults::new(None);
    let object = serde::Deserialize::deserialize(object).ok()?;
    defaults.set(&ObjectKey::new(text("namespace")?, text("name")?), Some(&object));
    defaults.undecided()
}

#[derive(Default)]
pub(crate) struct NginxDefaults {
    choice: Option<NginxConfigMapChoice>,
    /// The chosen ConfigMap, or else all that were found. A deleted ConfigMap keeps its last content.
    found: BTreeMap<ObjectKey, (BTreeMap<String, String>, NginxConfigMap)>,
    is_deleted: bool,
    /// Set after the first table. Any namespace can create such a ConfigMap, so a running edge ignores
    /// new ones.
    pub(crate) has_stopped_looking: bool,
}

impl NginxDefaults {
    pub(crate) fn new(choice: Option<NginxConfigMapChoice>) -> Self {
        Self { choice, ..Self::default() }
    }

    /// Records a ConfigMap or its deletion, and returns whether anything has changed.
    pub(crate) fn set(&mut self, key: &ObjectKey, object: Option<&ConfigMap>) -> bool {
        let known = self.found.get(key);
        if self
            .choice
            .as_ref()
            .is_some_and(|choice| *choice == NginxConfigMapChoice::Use(key.clone()))
        {
            let was_deleted = std::mem::replace(&mut self.is_deleted, object.is_none());
            if was_deleted != self.is_deleted
                && known.is_some_and(|(data, _)| object.is_none_or(|object| object.data == *data))
            {
                return true;
            }
        }
        let Some(object) = object else { return false };
        let is_wanted = match &self.choice {
            Some(NginxConfigMapChoice::Use(chosen)) => chosen == key,
            Some(NginxConfigMapChoice::Ignore) => false,
            None => known.is_some() || !self.has_stopped_looking && is_the_controllers(key, object),
        };
        let is_changed = is_wanted && known.is_none_or(|(data, _)| *data != object.data);
        if is_changed {
            let read = NginxConfigMap::read(key, &object.data);
            self.found.insert(key.clone(), (object.data.clone(), read));
        }
        is_changed
    }

    pub(crate) fn in_use(&self) -> Option<(&ObjectKey, &NginxConfigMap)> {
        let Some(NginxConfigMapChoice::Use(key)) = &self.choice else { return None };
        Some((key, &self.found.get(key)?.1))
    }

    /// Returns the data of the ConfigMap that is in use.
    pub(crate) fn data(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.found.get(self.in_use()?.0)?.0)
    }

    fn first_undecided(
        &self,
        test: fn(&NginxConfigMap) -> bool,
    ) -> Option<(&ObjectKey, &NginxConfigMap)> {
        let mut all = self.found.iter().map(|(key, (_, read))| (key, read));
        all.find(|(_, read)| self.choice.is_none() && test(read))
    }

    /// Returns a message about a ConfigMap with guards that the operator has yet to decide on.
    pub(crate) fn undecided(&self) -> Option<String> {
        let (key, read) = self.first_undecided(|read| !read.guards.is_empty())?;
        Some(format!(
            "ingress-nginx's ConfigMap {key} sets {} for every Ingress: give the edge --nginx-configmap {key} to use it, or --nginx-configmap none to leave it",
            read.guards.join(", ")
        ))
    }

    /// Returns the warnings about the ConfigMap for the edge's log.
    pub(crate) fn notes(&self) -> Vec<String> {
        let of_used = self.in_use().into_iter().flat_map(|(key, read)| {
            read.findings().map(move |finding| format!("ConfigMap {key}: {}", finding.message))
        });
        let deleted = self.in_use().filter(|_| self.is_deleted).map(|(key, _)| {
            format!("the ConfigMap {key} is gone; its last settings stay in use, but an edge that starts now closes every route")
        });
        let unused =
            self.unused().map(|(key, finding)| format!("ConfigMap {key}: {}", finding.message));
        of_used.chain(deleted).chain(self.undecided().or(unused)).collect()
    }

    /// Returns a ConfigMap that holds defaults and that the operator has not decided on, with its
    /// finding.
    pub(crate) fn unused(&self) -> Option<(&ObjectKey, Finding)> {
        let (key, read) = self.first_undecided(|read| !read.known_keys.is_empty())?;
        let keys = read.known_keys.join(", ");
        let text = format!(
            "the edge applies its {keys} only with --nginx-configmap {key}; --nginx-configmap none leaves it"
        );
        Some((key, Finding::new(Reason::NginxConfigMap, text)))
    }

    /// Returns a finding if a route with these settings may be less guarded than under ingress-nginx.
    pub(crate) fn finding(&self, settings: &Settings, has_class: bool) -> Option<Finding> {
        let finding =
            |text: String, closes| Some(Finding::new(Reason::NginxConfigMap, text).closing(closes));
        if let Some(NginxConfigMapChoice::Use(key)) = &self.choice {
            let Some((_, read)) = self.in_use() else {
                return finding(
                    format!("the ConfigMap {key} of --nginx-configmap does not exist"),
                    true,
                );
            };
            let cause = read.findings().find(|finding| finding.closes)?;
            let message = format!("in the ConfigMap {key}, {}", cause.message);
            return Some(Finding { reason: Reason::NginxConfigMap, message, closes: true });
        }
        // An Ingress with no class and no settings belonged to the default controller.
        match (self.undecided(), settings.written_for) {
            (_, Some(Product::Towline | Product::BunkerWeb)) => None,
            (Some(text), written_for) => finding(text, written_for.is_some() || !has_class),
            (None, _) if settings.access.allow.is_on || settings.access.deny.is_on => {
                let (key, _) = self.first_undecided(|read| read.trusts_proxies)?;
                let text = format!(
                    "its list may see a proxy's address: ingress-nginx's ConfigMap {key} trusts proxies, so give the edge --nginx-configmap {key}, or --nginx-configmap none and --trusted-proxies"
                );
                finding(text, false)
            }
            (None, _) => None,
        }
    }

    /// Returns whether nothing is known of the ConfigMap, as in a check of files that lack it.
    pub(crate) fn is_unknown(&self) -> bool {
        self.choice.is_none() && self.found.is_empty()
    }
}
