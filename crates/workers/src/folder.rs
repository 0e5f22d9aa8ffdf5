//! Writes the directory that a node starts from, as `towline plane join` does.

use std::path::Path;

use serde_json::{Value, json};
pub(crate) use towline_agent::worker::OWN_CERTIFICATE;
use towline_agent::worker::{
    BOOTSTRAP_KUBECONFIG, CA_FILE, KUBECONFIG, RESOLVERS_FILE, SETTINGS_FILE, Settings,
};
use towline_api::v1::WorkerBootstrap;
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser, NodeName};
use towline_runtime::files::{self, DataDir};
use towline_runtime::{Failure, yaml};

/// The file that the worker writes once it has enrolled.
pub(crate) const IDENTITY_FILE: &str = "identity.json";

/// Writes the files that a kubelet and a worker start from, and removes the kubelet's credentials from any
/// earlier join. The fields of `overrides` replace those of the kubelet's configuration.
pub fn write_node_dir(
    path: &Path,
    bootstrap: &WorkerBootstrap,
    overrides: &Value,
) -> Result<(), Failure> {
    let folder = DataDir::open(path)?;
    let mut kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "ca.crt"}},
        "clusterDNS": [bootstrap.dns], "clusterDomain": bootstrap.domain, "rotateCertificates": true,
        "resolvConf": RESOLVERS_FILE,
    });
    overrides
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| kubelet[name] = value.clone());
    let mut kubeconfig = Kubeconfig::default();
    let cluster = KubeconfigCluster::new(bootstrap.server.clone(), Some(&bootstrap.ca));
    kubeconfig.add(
        "plane",
        None,
        cluster,
        KubeconfigUser::certificate(&bootstrap.certificate, &bootstrap.key),
    );
    for stale in [KUBECONFIG, OWN_CERTIFICATE] {
        let _ = std::fs::remove_file(folder.file(stale));
    }
    files::write_public(&folder.file(CA_FILE), &bootstrap.ca)?;
    files::write_public(&folder.file("kubelet.yaml"), &yaml::write_for_kubectl(&kubelet))?;
    files::write_private(&folder.file(BOOTSTRAP_KUBECONFIG), yaml::write_for_kubectl(&kubeconfig))?;
    Ok(files::write_private(&folder.file(SETTINGS_FILE), yaml::write(&Settings::of(bootstrap)))?)
}

/// Returns the flags for a kubelet whose working directory is the one that [`write_node_dir`] wrote.
pub fn kubelet_flags(node: &NodeName) -> String {
    format!(
        "--config kubelet.yaml --bootstrap-kubeconfig bootstrap.kubeconfig --kubeconfig kubelet.kubeconfig --cert-dir pki --hostname-override {node}"
    )
}
