//! Each part's programs, flags and files, the same for every provider. It does no I/O.
//!
//! A part runs in a folder that holds its files and no other part's.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_api::objects::{KubernetesVersion, Networks};
use towline_api::{Domain, HubUrl, JoinToken, ObjectName, Period};

use crate::encryption::StorageKey;
use crate::keys::{CertificateSubject, KeyPair, Keys};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Component {
    Etcd,
    /// The API server and the agent.
    Api,
    /// The controller manager and the scheduler.
    Controllers,
}

impl Component {
    pub const ALL: [Self; 3] = [Self::Etcd, Self::Api, Self::Controllers];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Api => "api",
            Self::Controllers => "controllers",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub api: u16,
    pub etcd: u16,
    pub etcd_peer: u16,
}

/// The file [`Self::FILE`], from which a plane's agent starts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentSettings {
    pub token: JoinToken,
    pub hub: Option<HubUrl>,
    pub domain: Domain,
    pub etcd: String,
    pub egress: String,
    /// In a pod: the Secret for its identity. Otherwise it runs beside the hub, and keeps that in a folder.
    pub secret: Option<ObjectName>,
    /// PEM.
    #[serde(skip)]
    pub outer_ca: Option<String>,
}

impl AgentSettings {
    pub const FILE: &str = "agent.json";
    pub const KUBECONFIG: &str = "agent.kubeconfig";
    pub const OUTER_CA: &str = "outer-ca.crt";

    /// The socket through which the API server reaches what is not on a worker.
    pub fn outbound(&self) -> PathBuf {
        Path::new(&self.egress).with_file_name("outbound.sock")
    }
}

pub struct Program {
    pub name: &'static str,
    pub flags: Vec<String>,
    pub variables: &'static [(&'static str, &'static str)],
}

#[derive(Clone)]
pub struct ControlPlaneConfig {
    pub version: KubernetesVersion,
    pub domain: Domain,
    pub networks: Networks,
    pub ports: Ports,
    /// Where the API server listens, and where pods are told that it is.
    pub bind: Ipv4Addr,
    pub advertise: Option<Ipv4Addr>,
    /// How the controllers, and then the API server, name the part below them.
    pub api_host: String,
    pub etcd_host: String,
    /// Other names and addresses of the API server.
    pub hosts: Vec<String>,
    /// The folder of etcd's data, and one for whatever else a program writes.
    pub data: String,
    pub scratch: String,
    pub etcd_prefix_index: u64,
    /// How many bytes etcd may hold. With none, etcd decides.
    pub quota: Option<u64>,
    /// With none, the API server dials kubelets itself.
    pub agent: Option<AgentSettings>,
}

const CONTROLLERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

const WRITES_PER_SNAPSHOT: &str = "200";

pub(crate) fn prefix(generation: u64) -> String {
    if generation == 0 { "/registry".to_owned() } else { format!("/registry-{generation}") }
}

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

    /// A change of these needs new certificates.
    pub(crate) fn all_hosts(&self) -> Vec<String> {
        self.api_hosts().into_iter().chain([self.etcd_host.clone()]).collect()
    }

    pub fn certificates(
        &self,
        keys: &Keys,
        lifetime: Period,
    ) -> Result<BTreeMap<String, KeyPair>, towline_pki::Error> {
        let api_hosts = self.api_hosts();
        let masters = Some("system:masters");
        let api_hosts: Vec<&str> = api_hosts.iter().map(String::as_str).collect();
        let account = |name, user, group, hosts| CertificateSubject { name, user, group, hosts };
        let etcd_hosts = ["127.0.0.1", "localhost", &self.etcd_host];
        let all = [
            (&keys.etcd, account("etcd", "etcd", None, &etcd_hosts)),
            (&keys.etcd, account("etcd-client", "kube-apiserver", None, &[])),
            (&keys.front_proxy, account("front-proxy", "front-proxy-client", None, &[])),
            (&keys.cluster, account("apiserver", "kube-apiserver", None, &api_hosts)),
            (
                &keys.cluster,
                account("kubelet-client", "kube-apiserver-kubelet-client", masters, &[]),
            ),
            (&keys.cluster, account("agent", "towline-agent", masters, &[])),
            (&keys.cluster, account(CONTROLLERS[0], "system:kube-controller-manager", None, &[])),
            (&keys.cluster, account(CONTROLLERS[1], "system:kube-scheduler", None, &[])),
        ];
        all.into_iter()
            .map(|(ca, account)| Ok((account.name.to_owned(), ca.issue(&account, lifetime)?)))
            .collect()
    }

    /// By their names.
    pub fn files(
        &self,
        component: Component,
        keys: &Keys,
        certificates: &BTreeMap<String, KeyPair>,
    ) -> BTreeMap<String, String> {
        let (pairs, others): (&[&str], &[(&str, &String)]) = match component {
            Component::Etcd => (&["etcd"], &[("etcd-ca.crt", &keys.etcd.certificate)]),
            Component::Api => (
                &["apiserver", "etcd-client", "front-proxy", "kubelet-client"],
                &[
                    ("ca.crt", &keys.cluster.certificate),
                    ("etcd-ca.crt", &keys.etcd.certificate),
                    ("front-proxy-ca.crt", &keys.front_proxy.certificate),
                    ("service-accounts.key", &keys.signing.key),
                    ("service-accounts.pub", &keys.signing.certificate),
                ],
            ),
            Component::Controllers => (
                &[],
                &[
                    ("ca.crt", &keys.cluster.certificate),
                    ("ca.key", &keys.cluster.key),
                    ("service-accounts.key", &keys.signing.key),
                ],
            ),
        };
        let mut files: BTreeMap<_, _> =
            others.iter().map(|(name, text)| ((*name).to_owned(), (*text).clone())).collect();
        let beside = if self.bind.is_unspecified() { Ipv4Addr::LOCALHOST } else { self.bind };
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
                Component::Api if name == "agent" => files.extend([kubeconfig(&beside)]),
                Component::Controllers if CONTROLLERS.contains(&name.as_str()) => {
                    files.extend([kubeconfig(&self.api_host)])
                }
                _ => {}
            }
        }
        if component == Component::Api {
            files.insert(
                "encryption.json".to_owned(),
                StorageKey::of(keys).configuration().to_string(),
            );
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

    pub fn programs(&self, component: Component) -> Vec<Program> {
        let program = |name, flags: &str| Program {
            name,
            flags: flags.split_whitespace().map(String::from).collect(),
            variables: &[],
        };
        match component {
            // Before 3.5, etcd cannot be asked for progress, so the API server's cache needs it unasked.
            // As a variable, a release that no longer knows this only warns.
            Component::Etcd => {
                let variables = &[
                    ("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "250ms"),
                    // The only member has no peer that would need a long log, which would fill its volume.
                    ("ETCD_SNAPSHOT_COUNT", WRITES_PER_SNAPSHOT),
                    ("ETCD_MAX_WALS", "1"),
                ];
                vec![Program { variables, ..program("etcd", &self.etcd()) }]
            }
            Component::Api => {
                let agent = self.agent.as_ref().map(|_| program("towline", "plane run-agent"));
                [program("kube-apiserver", &self.api_server())].into_iter().chain(agent).collect()
            }
            Component::Controllers => {
                let own = |name| {
                    format!("--kubeconfig={name}.kubeconfig --secure-port=0 --leader-elect=false")
                };
                let [manager, scheduler] = CONTROLLERS;
                let Networks { pods, services } = self.networks;
                let flags = format!(
                    "{} --use-service-account-credentials --service-account-private-key-file=service-accounts.key
                     --root-ca-file=ca.crt --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key
                     --allocate-node-cidrs --cluster-cidr={pods} --service-cluster-ip-range={services}
                     --flex-volume-plugin-dir={}/flex",
                    own(manager),
                    self.scratch
                );
                vec![program(manager, &flags), program(scheduler, &own(scheduler))]
            }
        }
    }

    /// It is the only member, so it loses nothing by a short election.
    fn etcd(&self) -> String {
        let Ports { etcd, etcd_peer, .. } = self.ports;
        let host = &self.etcd_host;
        let listen = if host == "127.0.0.1" { host } else { "0.0.0.0" };
        let peer = format!("https://127.0.0.1:{etcd_peer}");
        let quota =
            self.quota.map(|bytes| format!("--quota-backend-bytes={bytes}")).unwrap_or_default();
        format!(
            "--data-dir={} {quota} --heartbeat-interval=20 --election-timeout=100 --max-request-bytes=4194304
             --listen-client-urls=https://{listen}:{etcd} --advertise-client-urls=https://{host}:{etcd}
             --client-cert-auth --trusted-ca-file=etcd-ca.crt --cert-file=etcd.crt --key-file=etcd.key
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
             --peer-client-cert-auth --peer-trusted-ca-file=etcd-ca.crt --peer-cert-file=etcd.crt --peer-key-file=etcd.key",
            self.data
        )
    }

    fn api_server(&self) -> String {
        let Self {
            bind,
            etcd_host,
            domain,
            ports: Ports { api, etcd, .. },
            networks: Networks { services, .. },
            ..
        } = self;
        // Endpoints may not hold a loopback address.
        let advertise = self
            .advertise
            .map_or("127.0.0.1 --endpoint-reconciler-type=none".to_owned(), |ip| ip.to_string());
        // A node's name leads to its worker, whatever addresses the nodes of other networks share.
        let egress = self.agent.as_ref().map_or("", |_| "--egress-selector-config-file=egress.json --kubelet-preferred-address-types=Hostname");
        // On an old etcd the cache cannot serve streaming lists; clients then list and watch.
        let gates = if (32..=34).contains(&self.version.minor) {
            "--feature-gates=WatchList=false"
        } else {
            ""
        };
        format!(
            "--bind-address={bind} --advertise-address={advertise} --secure-port={api} {egress} {gates}
             --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --client-ca-file=ca.crt
             --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged
             --etcd-servers=https://{etcd_host}:{etcd} --etcd-prefix={} --etcd-cafile=etcd-ca.crt
             --etcd-certfile=etcd-client.crt --etcd-keyfile=etcd-client.key --encryption-provider-config=encryption.json
             --service-cluster-ip-range={services} --service-account-issuer=https://kubernetes.default.svc.{domain}
             --service-account-key-file=service-accounts.pub --service-account-signing-key-file=service-accounts.key
             --kubelet-client-certificate=kubelet-client.crt --kubelet-client-key=kubelet-client.key
             --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-allowed-names=front-proxy-client
             --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
             --requestheader-extra-headers-prefix=X-Remote-Extra-
             --proxy-client-cert-file=front-proxy.crt --proxy-client-key-file=front-proxy.key
             --shutdown-send-retry-after --profiling=false",
            prefix(self.etcd_prefix_index)
        )
    }
}
