//! The settings of a plane's Kubernetes programs: feature gates, APIs, admission plugins and auditing.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AuditPolicy;
use crate::objects::{ValidationError, is_default, or_empty};
use crate::text::checked_text;

const MAX_ENTRIES: usize = 100;

/// The admission plugins that a plane cannot do without, each with what would happen otherwise.
const REQUIRED_PLUGINS: [(&str, &str); 6] = [
    ("NodeRestriction", "any node could change every other node and pod"),
    ("ServiceAccount", "the plane's own pods would get no token"),
    ("NamespaceLifecycle", "kube-system could be deleted"),
    ("CertificateApproval", "anyone who may approve one certificate could approve all"),
    ("CertificateSigning", "anyone who may sign one certificate could sign all"),
    ("CertificateSubjectRestriction", "users could request certificates for system:masters"),
];
/// The admission plugins that a plane cannot run, each with the reason.
const REFUSED_PLUGINS: [(&str, &str); 3] = [
    ("AlwaysDeny", "it refuses every write"),
    ("EventRateLimit", "it needs a file of settings, which a plane does not have"),
    ("ImagePolicyWebhook", "it needs a kubeconfig of its own; use a validating webhook instead"),
];

fn is_identifier(text: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_uppercase())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

checked_text!(
    /// The name of one of Kubernetes' feature gates.
    FeatureGate,
    "feature gate",
    "write it as Kubernetes does, such as ImageVolume",
    is_identifier
);

checked_text!(
    /// The name of one of the API server's admission plugins.
    AdmissionPlugin,
    "admission plugin",
    "write it as Kubernetes does, such as AlwaysPullImages",
    is_identifier
);

checked_text!(
    /// An API that `--runtime-config` names: `GROUP/VERSION` or `GROUP/VERSION/RESOURCE`.
    ApiName,
    "API",
    "write it as GROUP/VERSION, such as storage.k8s.io/v1beta1",
    |text| {
        let is_name = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.'))
        };
        text.len() <= 200 && (2..=3).contains(&text.split('/').count()) && text.split('/').all(is_name)
    }
);

/// Settings for a plane's API server, controller manager and scheduler. The hub tries them on a throwaway
/// control plane before the plane gets them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct KubernetesSettings {
    /// The feature gates of the three programs. The default is Kubernetes' own for each gate.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<FeatureGate, bool>,
    /// The alpha and beta APIs to serve, such as `storage.k8s.io/v1beta1: true`. By default there are none.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub runtime_config: BTreeMap<ApiName, bool>,
    /// Changes to the default admission plugins, which are Kubernetes' own and NodeRestriction.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub admission_plugins: AdmissionPlugins,
    /// What the API server writes to its audit log, as a Policy of `audit.k8s.io/v1`. By default the API
    /// server keeps no audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit_policy: Option<AuditPolicy>,
}

/// The admission plugins that a plane turns on and off.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdmissionPlugins {
    /// The plugins to turn on. By default there are none.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub enable: BTreeSet<AdmissionPlugin>,
    /// The plugins to turn off. By default there are none.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub disable: BTreeSet<AdmissionPlugin>,
}

/// Returns the first entry of `table` that is among `plugins`.
fn first_listed<'a>(
    table: &'a [(&'a str, &'a str)],
    plugins: &BTreeSet<AdmissionPlugin>,
) -> Option<&'a (&'a str, &'a str)> {
    table.iter().find(|(name, _)| plugins.iter().any(|plugin| plugin.as_str() == *name))
}

impl KubernetesSettings {
    /// Refuses the settings with which the programs would start, and the plane would still be broken or
    /// unsafe. `parent` is the path of the settings in their object.
    pub(super) fn check(&self, parent: &[&str], is_local: bool) -> Result<(), ValidationError> {
        let invalid = |path: &[&str], message: &str| {
            Err(ValidationError::at(&[parent, path].concat(), message))
        };
        let AdmissionPlugins { enable, disable } = &self.admission_plugins;
        for (field, count) in [
            ("featureGates", self.feature_gates.len()),
            ("runtimeConfig", self.runtime_config.len()),
            ("admissionPlugins", enable.len() + disable.len()),
        ] {
            if count > MAX_ENTRIES {
                return invalid(&[field], &format!("a plane has at most {MAX_ENTRIES}"));
            }
        }
        for (gate, is_on) in &self.feature_gates {
            let problem = match gate.as_str() {
                "AllAlpha" | "AllBeta" => "its meaning changes with each version; name each gate",
                "WatchList" if *is_on && is_local => {
                    "a local plane's etcd may be too old for it, and clients would then hang"
                }
                _ => continue,
            };
            return invalid(&["featureGates", gate.as_str()], problem);
        }
        if let Some((api, _)) = self.runtime_config.iter().find(|(_, is_on)| !**is_on) {
            let problem =
                "an API can only be turned on, since the plane's own parts need the default ones";
            return invalid(&["runtimeConfig", api.as_str()], problem);
        }
        if let Some((name, harm)) = first_listed(&REQUIRED_PLUGINS, disable) {
            return invalid(&["admissionPlugins", "disable"], &format!("without {name}, {harm}"));
        }
        if let Some((name, reason)) = first_listed(&REFUSED_PLUGINS, enable) {
            let problem = format!("a plane cannot run {name}: {reason}");
            return invalid(&["admissionPlugins", "enable"], &problem);
        }
        if let Some(name) = enable.intersection(disable).next() {
            return invalid(&["admissionPlugins"], &format!("{name} is both enabled and disabled"));
        }
        let policy_path = [parent, &["auditPolicy"]].concat();
        self.audit_policy.as_ref().map_or(Ok(()), |policy| policy.check(&policy_path))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::decode;

    #[test]
    fn a_setting_that_would_break_or_open_the_plane_is_refused_by_its_path() {
        let check = |settings| decode::<KubernetesSettings>(&settings)?.check(&[], true);
        for (settings, expected) in [
            (json!({"featureGates": {"A=true --token-auth-file=x": true}}), "feature gate"),
            (json!({"featureGates": {"AllAlpha": true}}), "featureGates.AllAlpha"),
            (json!({"featureGates": {"WatchList": true}}), "too old"),
            (json!({"runtimeConfig": {"apps/v1": false}}), "only be turned on"),
            (json!({"runtimeConfig": {"apps/v1,api/all": true}}), "GROUP/VERSION"),
            (json!({"admissionPlugins": {"disable": ["NodeRestriction"]}}), "any node"),
            (json!({"admissionPlugins": {"enable": ["AlwaysDeny"]}}), "every write"),
            (
                json!({"admissionPlugins": {"enable": ["Priority"], "disable": ["Priority"]}}),
                "both",
            ),
            (
                json!({"auditPolicy": {"rules": [{"level": "None"}, {"level": "None", "nonResourceURLs": ["healthz"]}]}}),
                "rules.1.nonResourceURLs",
            ),
            (
                json!({"auditPolicy": {"rules": [{"level": "None", "resources": [{"group": "apps/v1"}]}]}}),
                "no version",
            ),
            (json!({"auditPolicy": {"rules": []}}), "auditPolicy.rules"),
            (json!({"auditPolicy": {"rules": [{"level": "All"}]}}), "RequestResponse"),
        ] {
            let error = check(settings.clone()).unwrap_err().to_string();
            assert!(error.contains(expected), "{settings}: {error}");
        }
        let fine = json!({
            "featureGates": {"ImageVolume": true, "WatchList": false},
            "runtimeConfig": {"storage.k8s.io/v1beta1": true},
            "admissionPlugins": {"enable": ["AlwaysPullImages"], "disable": ["DefaultStorageClass"]},
        });
        check(fine).unwrap();
    }
}
