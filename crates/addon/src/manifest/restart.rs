//! Restarting a workload when its ConfigMaps or Secrets change, through their digest in its pod template.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_api::Nonce;

use super::{items, text};

pub(crate) const RESTART_ON: &str = "towline.dev/restart-on";
const INPUTS: &str = "towline.dev/inputs";
/// Kubernetes keeps the cluster's CA in this ConfigMap of every namespace.
pub(crate) const ROOT_CA_CONFIG_MAP: &str = "kube-root-ca.crt";

#[derive(Debug, thiserror::Error)]
pub(crate) enum RestartOnError {
    #[error("it is for a Deployment, a StatefulSet or a DaemonSet with a pod template")]
    NotWorkload,
    #[error("use configmaps, secrets and ca, with commas between them")]
    UnknownInput,
}

/// Returns the kinds and names of the objects whose change restarts this workload, as its annotation asks.
pub(crate) fn inputs(workload: &Value) -> Result<BTreeSet<(&'static str, String)>, RestartOnError> {
    let Some(list) = workload["metadata"]["annotations"][RESTART_ON].as_str() else {
        return Ok(BTreeSet::new());
    };
    let template = &workload["spec"]["template"];
    let chosen = list.split(',').map(str::trim).collect::<Vec<_>>();
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if workload["apiVersion"] != "apps/v1"
        || workload["kind"] == "ReplicaSet"
        || !template["metadata"].is_object()
        || !is_map(&template["metadata"]["annotations"])
    {
        return Err(RestartOnError::NotWorkload);
    }
    if !chosen.iter().all(|word| ["configmaps", "secrets", "ca"].contains(word)) {
        return Err(RestartOnError::UnknownInput);
    }
    let pod = &template["spec"];
    let volumes = items(&pod["volumes"]);
    let containers = || items(&pod["initContainers"]).iter().chain(items(&pod["containers"]));
    let users = volumes
        .iter()
        .chain(volumes.iter().flat_map(|volume| items(&volume["projected"]["sources"])))
        .chain(containers().flat_map(|container| items(&container["envFrom"])))
        .chain(
            containers()
                .flat_map(|container| items(&container["env"]))
                .map(|variable| &variable["valueFrom"]),
        );
    let mut found = BTreeSet::from_iter(
        chosen.contains(&"ca").then(|| ("ConfigMap", ROOT_CA_CONFIG_MAP.to_owned())),
    );
    for user in users {
        for (word, kind, fields) in [
            ("configmaps", "ConfigMap", ["configMap", "configMapRef", "configMapKeyRef"]),
            ("secrets", "Secret", ["secret", "secretRef", "secretKeyRef"]),
        ] {
            let names = fields
                .iter()
                .flat_map(|field| [&user[field]["name"], &user[field]["secretName"]])
                .map(text);
            found.extend(
                names
                    .filter(|name| !name.is_empty() && chosen.contains(&word))
                    .map(|name| (kind, name.to_owned())),
            );
        }
    }
    Ok(found)
}

/// Returns the data that a pod can read from a ConfigMap or a Secret, or `None` if there is none.
pub(crate) fn contents(object: &Value) -> Option<String> {
    let maps = [&object["data"], &object["binaryData"]]
        .map(|map| map.as_object().filter(|map| !map.is_empty()));
    maps.iter().any(Option::is_some).then(|| serde_json::json!(maps).to_string())
}

pub(crate) fn annotate_inputs_digest(
    workload: &mut Value,
    salt: Nonce,
    contents: &[Option<String>],
) {
    let digest =
        towline_pki::fingerprint(serde_json::json!([salt, contents]).to_string().as_bytes());
    workload["spec"]["template"]["metadata"]["annotations"][INPUTS] = digest.to_string().into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_read_one_counts_if_its_kind_is_chosen() {
        let names = |chosen: &str| {
            let workload = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"annotations": {RESTART_ON: chosen}},
            "spec": {"template": {"metadata": {}, "spec": {
                "volumes": [{"configMap": {"name": "a"}}, {"secret": {"secretName": "b"}},
                    {"projected": {"sources": [{"configMap": {"name": "c"}}, {"secret": {"name": "d"}}]}}],
                "initContainers": [{"envFrom": [{"configMapRef": {"name": "e"}}, {"secretRef": {"name": "f"}}]}],
                "containers": [{"env": [{"valueFrom": {"configMapKeyRef": {"name": "g"}}}, {"valueFrom": {"secretKeyRef": {"name": "h"}}}]}],
            }}}});
            inputs(&workload)
                .map(|found| found.into_iter().map(|(_, name)| name).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(names("configmaps").unwrap(), "a c e g");
        assert_eq!(names("secrets, ca").unwrap(), "kube-root-ca.crt b d f h");
        assert!(names("true").is_err());
    }
}
