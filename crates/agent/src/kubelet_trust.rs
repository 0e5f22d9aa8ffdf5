//! Makes a node follow a rotation of its plane's CA: it trusts the published CAs, and gets a certificate from
//! the one in use.
//!
//! The CAs are read from `kube-root-ca.crt` in `kube-system`. A node may read that ConfigMap, because its
//! kube-proxy pod mounts it.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use towline_api::v1::NODE_CA_ANNOTATION;
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser};
use towline_kube::{Api, Client, PartialObject};
use towline_pki::Certificate;
use towline_runtime::{Failure, files, yaml};

use crate::kubelet::{BOOTSTRAP_KUBECONFIG, CA_FILE, KUBECONFIG, Kubelet, OWN_CERTIFICATE};
use crate::retry::RetryLog;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a restarted kubelet gets to fetch its certificate, before it may be restarted again.
const RESTART_PAUSE: Duration = Duration::from_secs(15);

/// The part of the kubelet's kubeconfig that names the API server.
#[derive(Deserialize)]
struct KubeletConfig {
    clusters: [NamedCluster; 1],
}

#[derive(Deserialize)]
struct NamedCluster {
    cluster: Cluster,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    certificate_authority_data: String,
}

#[derive(Debug, PartialEq, Eq)]
enum Decision {
    /// The published CAs have none in common with the node's, as while an old backup is being restored.
    Ignore,
    /// The kubelet must start again, and ask for a new certificate.
    Renew,
    UpToDate,
}

/// `published` starts with the CA in use. `trusted` are the CAs with which the kubelet has started.
fn decide(published: &[Certificate], trusted: &[Certificate], own: &Certificate) -> Decision {
    match published.first() {
        Some(_) if !published.iter().any(|ca| trusted.contains(ca)) => Decision::Ignore,
        Some(in_use)
            if own.names_as_issuer(in_use) && trusted.iter().all(|ca| published.contains(ca)) =>
        {
            Decision::UpToDate
        }
        Some(_) => Decision::Renew,
        None => Decision::Ignore,
    }
}

impl Kubelet {
    /// Follows the plane's CAs for as long as the worker runs.
    pub(crate) async fn follow_cas(&self) -> Infallible {
        let mut log = RetryLog::default();
        let mut needs_restart = false;
        loop {
            // The kubelet writes its kubeconfig again as it starts.
            needs_restart &= !self.folder.join(KUBECONFIG).exists();
            if let Ok(client) = self.client().await {
                match timeout(CHECK_TIMEOUT, self.check_cas(&client)).await {
                    Ok(Ok(decision)) => needs_restart = decision == Decision::Renew,
                    Ok(Err(error)) if error.kind != towline_runtime::FailureKind::Access => {
                        log.record(format!("cannot check the plane's CAs: {error}"));
                    }
                    // The plane is away, which the registration's own check handles.
                    _ => {}
                }
            }
            if needs_restart {
                match self.restart().await {
                    Ok(()) => {
                        tracing::info!("restarted the kubelet, since the plane's CAs have changed")
                    }
                    Err(error) => log.record(format!(
                        "the plane's CAs have changed, and the kubelet needs a restart; {error}"
                    )),
                }
            }
            sleep(if needs_restart { RESTART_PAUSE } else { CHECK_INTERVAL }).await;
        }
    }

    async fn check_cas(&self, client: &Client) -> Result<Decision, Failure> {
        // Until the kubelet has its certificate, and kube-proxy's pod is on the node, there is nothing to check.
        let Some(own_pem) = files::read_optional(&self.folder.join(OWN_CERTIFICATE))? else {
            return Ok(Decision::Ignore);
        };
        let published = match Api::<ConfigMap>::namespaced(client, "kube-system")
            .get("kube-root-ca.crt")
            .await
        {
            Err(error) if error.is_status(http::StatusCode::FORBIDDEN) => {
                return Ok(Decision::Ignore);
            }
            published => published?.data.unwrap_or_default().remove(CA_FILE).unwrap_or_default(),
        };
        let published_cas = Certificate::all_from_pem(&published)?;
        let path = self.folder.join(KUBECONFIG);
        let KubeletConfig { clusters: [NamedCluster { cluster }] } =
            yaml::read(&files::read_text(&path)?)
                .map_err(|problem| files::Error::content(&path, problem))?;
        let trusted = BASE64.decode(cluster.certificate_authority_data).map_err(Failure::failed)?;
        let trusted = Certificate::all_from_pem(&String::from_utf8_lossy(&trusted))?;
        let own = Certificate::from_pem(&own_pem)?;
        let decision = decide(&published_cas, &trusted, &own);
        if decision == Decision::Ignore {
            return Ok(decision);
        }
        // The kubelet reloads this file, with which it verifies the API server as a client.
        if files::read_text(&self.folder.join(CA_FILE))? != published {
            files::write_public(&self.folder.join(CA_FILE), &published)?;
        }
        match decision {
            Decision::Renew => self.prepare_renewal(cluster.server, &published, &own, &own_pem)?,
            _ => self.report_ca(client, &published_cas[0]).await?,
        }
        Ok(decision)
    }

    /// Makes the present certificate the one with which the kubelet asks for another at its next start.
    fn prepare_renewal(
        &self,
        server: String,
        cas: &str,
        own: &Certificate,
        key: &str,
    ) -> Result<(), Failure> {
        let mut bootstrap = Kubeconfig::default();
        bootstrap.add(
            "plane",
            None,
            KubeconfigCluster::new(server, Some(cas)),
            KubeconfigUser::certificate(&own.to_pem(), key),
        );
        files::write_private(
            &self.folder.join(BOOTSTRAP_KUBECONFIG),
            yaml::write_for_kubectl(&bootstrap),
        )?;
        // Without its certificate the kubeconfig is invalid, so a kubelet that starts in between also renews.
        [OWN_CERTIFICATE, KUBECONFIG].into_iter().try_for_each(|name| {
            std::fs::remove_file(self.folder.join(name)).map_err(Failure::failed)
        })
    }

    /// Tells the hub that this node no longer needs any earlier CA.
    async fn report_ca(&self, client: &Client, in_use: &Certificate) -> Result<(), Failure> {
        let digest = in_use.digest().to_string();
        let nodes = Api::<Node>::all(client).view::<PartialObject>();
        let node = nodes.get_optional(self.node.as_str()).await?;
        if node
            .is_some_and(|node| node.metadata.annotations.get(NODE_CA_ANNOTATION) != Some(&digest))
        {
            nodes
                .patch(
                    self.node.as_str(),
                    &json!({"metadata": {"annotations": {NODE_CA_ANNOTATION: digest}}}),
                )
                .await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use towline_api::Period;
    use towline_pki::{Authority, CertificateProfile, Usage};

    use super::*;

    #[test]
    fn a_kubelet_renews_once_for_each_step_of_a_rotation() {
        let cas = [0, 1].map(|_| Authority::generate("kubernetes").unwrap());
        let list = |numbers: &[usize]| {
            Vec::from_iter(numbers.iter().map(|number| cas[*number].certificate().clone()))
        };
        let profile =
            CertificateProfile::new("system:node:a", Usage::Client, Period::from_secs(60));
        for (published, trusted, issuer, expected) in [
            (&[0][..], &[0][..], 0, Decision::UpToDate),
            (&[0, 1], &[0], 0, Decision::UpToDate),
            (&[1, 0], &[0], 0, Decision::Renew),
            (&[1, 0], &[1, 0], 1, Decision::UpToDate),
            (&[1], &[1, 0], 1, Decision::Renew),
            (&[1], &[1], 1, Decision::UpToDate),
            (&[0], &[1], 1, Decision::Ignore),
            (&[], &[1], 1, Decision::Ignore),
        ] {
            let (own, _) = cas[issuer].issue_with_key(&profile).unwrap();
            assert_eq!(
                decide(&list(published), &list(trusted), &own),
                expected,
                "{published:?} {trusted:?}"
            );
        }
    }
}
