//! The folder that `towline plane join` writes.

use std::path::Path;

use serde_json::{Value, json};
use towline_agent::worker::{RESOLVERS_FILE, SETTINGS_FILE, Settings};
use towline_api::v1::WorkerBootstrap;
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser, NodeName};
use towline_runtime::files::{self, DataDir};
use towline_runtime::{Failure, yaml};

/// The kubelet writes it, once it has a certificate of its own.
pub(crate) const OWN_CERTIFICATE: &str = "pki/kubelet-client-current.pem";

/// `more` is added to the kubelet's configuration. Whatever the kubelet had from an earlier join is dropped.
pub fn write_node_dir(path: &Path, joining: &WorkerBootstrap, more: &Value) -> Result<(), Failure> {
    let folder = DataDir::open(path)?;
    let mut kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "ca.crt"}},
        "clusterDNS": [joining.dns], "clusterDomain": joining.domain, "rotateCertificates": true,
        "resolvConf": RESOLVERS_FILE,
    });
    more.as_object().into_iter().flatten().for_each(|(name, value)| kubelet[name] = value.clone());
    let mut bootstrap = Kubeconfig::default();
    let cluster = KubeconfigCluster::new(joining.server.clone(), Some(&joining.ca));
    bootstrap.add(
        "plane",
        None,
        cluster,
        KubeconfigUser::certificate(&joining.certificate, &joining.key),
    );
    for stale in ["kubelet.kubeconfig", OWN_CERTIFICATE] {
        let _ = std::fs::remove_file(folder.file(stale));
    }
    files::write_public(&folder.file("ca.crt"), &joining.ca)?;
    files::write_public(&folder.file("kubelet.yaml"), &yaml::write_for_kubectl(&kubelet))?;
    files::write_private(
        &folder.file("bootstrap.kubeconfig"),
        yaml::write_for_kubectl(&bootstrap),
    )?;
    Ok(files::write_private(&folder.file(SETTINGS_FILE), yaml::write(&Settings::of(joining)))?)
}

/// For a kubelet that runs in that folder.
pub fn kubelet_flags(node: &NodeName) -> String {
    format!(
        "--config kubelet.yaml --bootstrap-kubeconfig bootstrap.kubeconfig --kubeconfig kubelet.kubeconfig --cert-dir pki --hostname-override {node}"
    )
}
