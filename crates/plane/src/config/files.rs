//! Issues the components' certificates, and builds the files in each component's directory.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;

use serde_json::json;
use towline_api::Period;

use super::{AgentSettings, CONTROLLERS, Component, ControlPlaneConfig, ETCD_CAS};
use crate::encryption::StorageKey;
use crate::keys::{CertificateSubject, KeyPair, Keys};

impl ControlPlaneConfig {
    fn api_hosts(&self) -> Vec<String> {
        let service = "kubernetes.default.svc";
        let own =
            ["127.0.0.1", "localhost", "kubernetes", "kubernetes.default", service, &self.api_host]
                .map(str::to_owned);
        let inside =
            [format!("{service}.{}", self.domain), self.networks.services.nth(1).to_string()];
        own.into_iter()
            .chain(inside)
            .chain(self.hosts.clone())
            .chain(self.advertise.map(|ip| ip.to_string()))
            .collect()
    }

    /// Returns every host that the certificates name. If the list changes, they must be issued again.
    pub(crate) fn all_hosts(&self) -> Vec<String> {
        self.api_hosts().into_iter().chain(self.etcd_hosts.clone()).collect()
    }

    /// Issues the certificates of all components. Each is keyed by the base name of its files.
    pub fn certificates(
        &self,
        keys: &Keys,
        lifetime: Period,
    ) -> Result<BTreeMap<String, KeyPair>, towline_pki::Error> {
        let api_hosts = self.api_hosts();
        let masters = Some("system:masters");
        let api_hosts: Vec<&str> = api_hosts.iter().map(String::as_str).collect();
        let subject = |name, user, group, hosts| CertificateSubject { name, user, group, hosts };
        let members = self.etcd_hosts.iter().map(String::as_str);
        let etcd_hosts = Vec::from_iter(["127.0.0.1", "localhost"].into_iter().chain(members));
        let all = [
            (&keys.etcd, subject("etcd", "etcd", None, &etcd_hosts)),
            (&keys.etcd, subject("etcd-client", "kube-apiserver", None, &[])),
            (&keys.front_proxy, subject("front-proxy", "front-proxy-client", None, &[])),
            (&keys.cluster, subject("apiserver", "kube-apiserver", None, &api_hosts)),
            (
                &keys.cluster,
                subject("kubelet-client", "kube-apiserver-kubelet-client", masters, &[]),
            ),
            (&keys.cluster, subject("agent", "towline-agent", masters, &[])),
            (&keys.cluster, subject(CONTROLLERS[0], "system:kube-controller-manager", None, &[])),
            (&keys.cluster, subject(CONTROLLERS[1], "system:kube-scheduler", None, &[])),
        ];
        let issue = |(ca, subject): (&KeyPair, CertificateSubject<'_>)| {
            let pair = ca.issue(&subject, lifetime)?;
            // Pods and kubelets verify these two, and may know only an earlier CA.
            let needs_chain = matches!(subject.name, "apiserver" | "kubelet-client");
            Ok((subject.name.to_owned(), if needs_chain { keys.with_chain(pair) } else { pair }))
        };
        all.into_iter().map(issue).collect()
    }

    /// Returns the contents of a component's files, by file name.
    pub fn files(
        &self,
        component: Component,
        keys: &Keys,
        certificates: &BTreeMap<String, KeyPair>,
    ) -> BTreeMap<String, String> {
        let etcd_ca = (ETCD_CAS, keys.bundle(|keys| &keys.etcd));
        let cluster_ca = ("ca.crt", keys.cluster_bundle());
        let signing_key = ("service-accounts.key", keys.signing.key.clone());
        let (pairs, others): (&[&str], _) = match component {
            Component::Etcd => (&["etcd", "etcd-client"], vec![etcd_ca]),
            Component::Api => (
                &["apiserver", "etcd-client", "front-proxy", "kubelet-client"],
                vec![
                    cluster_ca,
                    etcd_ca,
                    signing_key,
                    ("front-proxy-ca.crt", keys.bundle(|keys| &keys.front_proxy)),
                    ("service-accounts.pub", keys.bundle(|keys| &keys.signing)),
                    ("encryption.json", StorageKey::of(keys).configuration().to_string()),
                ],
            ),
            Component::Controllers => (
                &[],
                vec![
                    cluster_ca,
                    signing_key,
                    ("signer.crt", keys.cluster.certificate.clone()),
                    ("signer.key", keys.cluster.key.clone()),
                ],
            ),
        };
        let mut files =
            BTreeMap::from_iter(others.into_iter().map(|(name, text)| (name.to_owned(), text)));
        let local_host = if self.bind.is_unspecified() { Ipv4Addr::LOCALHOST } else { self.bind };
        for (name, pair) in certificates {
            let kubeconfig = |host: &dyn std::fmt::Display| {
                (
                    format!("{name}.kubeconfig"),
                    keys.kubeconfig(&format!("https://{host}:{}", self.ports.api), pair),
                )
            };
            match component {
                _ if pairs.contains(&name.as_str()) => {
                    files.extend([
                        (format!("{name}.crt"), pair.certificate.clone()),
                        (format!("{name}.key"), pair.key.clone()),
                    ]);
                }
                Component::Api if name == "agent" => files.extend([kubeconfig(&local_host)]),
                Component::Controllers if CONTROLLERS.contains(&name.as_str()) => {
                    files.extend([kubeconfig(&self.api_host)])
                }
                _ => {}
            }
        }
        if let (Component::Api, Some(policy)) = (component, &self.settings.audit_policy) {
            files.insert("audit.json".to_owned(), json!(policy.without_credentials()).to_string());
        }
        if let (Component::Api, Some(agent)) = (component, &self.agent) {
            let through = |socket: &Path| json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
            let egress = json!({
                "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
                "egressSelections": [
                    {"name": "cluster", "connection": through(agent.egress.as_ref())},
                    {"name": "controlplane", "connection": through(&agent.outbound())},
                ],
            });
            files.extend([
                ("egress.json".to_owned(), egress.to_string()),
                (AgentSettings::FILE.to_owned(), json!(agent).to_string()),
            ]);
            files.extend(
                agent.outer_ca.clone().map(|pem| (AgentSettings::OUTER_CA.to_owned(), pem)),
            );
        }
        files
    }

    /// Returns the files of all components for one directory, with throwaway keys.
    pub(crate) fn trial_files(&self) -> Result<BTreeMap<String, String>, towline_pki::Error> {
        let keys = Keys::generate()?;
        let certificates = self.certificates(&keys, Period::from_secs(3600))?;
        let files = |component| self.files(component, &keys, &certificates);
        Ok(Component::ALL.into_iter().flat_map(files).collect())
    }
}
