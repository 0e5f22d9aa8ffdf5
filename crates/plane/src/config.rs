//! Builds each component's programs, flags and files, which are the same for every provider. This module does
//! no I/O.
//!
//! A component runs in a directory that holds only its own files.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_api::objects::{KubernetesVersion, Networks};
use towline_api::{Domain, HubUrl, JoinToken, ObjectName, Period};

use crate::encryption::StorageKey;
use crate::keys::{CertificateSubject, KeyPair, Keys};

/// A group of a plane's programs that start and stop together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Component {
    /// The plane's etcd, which has one member.
    Etcd,
    /// The API server and the agent.
    Api,
    /// The controller manager and the scheduler.
    Controllers,
}

impl Component {
    /// Every component, in the order in which they start.
    pub const ALL: [Self; 3] = [Self::Etcd, Self::Api, Self::Controllers];

    /// Returns the name used for the component's directory, addon and Kubernetes objects.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Api => "api",
            Self::Controllers => "controllers",
        }
    }
}

/// The TCP ports on which a control plane listens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    /// The API server's HTTPS port.
    pub api: u16,
    /// etcd's client port.
    pub etcd: u16,
    /// etcd's peer port, which is bound only on loopback.
    pub etcd_peer: u16,
}

/// The contents of [`Self::FILE`], from which a plane's agent starts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentSettings {
    /// The token with which the agent enrols.
    pub token: JoinToken,
    /// The URL that the agent dials. With `None`, it dials the URL in the token.
    pub hub: Option<HubUrl>,
    /// The plane's cluster domain.
    pub domain: Domain,
    /// The `HOST:PORT` of the plane's etcd, to which the agent relays the hub's connections.
    pub etcd: String,
    /// The path of the Unix socket through which the API server reaches workers.
    pub egress: String,
    /// The Secret that holds the identity of an agent in a pod. With `None`, the agent runs on the hub's
    /// machine, and keeps its identity in a directory.
    pub secret: Option<ObjectName>,
    /// The outer CA, as PEM. It is written to [`Self::OUTER_CA`], and is not part of the JSON.
    #[serde(skip)]
    pub outer_ca: Option<String>,
}

impl AgentSettings {
    /// The name of the JSON file that holds these settings.
    pub const FILE: &str = "agent.json";
    /// The name of the kubeconfig with which the agent calls the API server.
    pub const KUBECONFIG: &str = "agent.kubeconfig";
    /// The name of the file that holds the outer CA, if there is one.
    pub const OUTER_CA: &str = "outer-ca.crt";

    /// Returns the socket through which the API server reaches anything that is not on a worker.
    pub fn outbound(&self) -> PathBuf {
        Path::new(&self.egress).with_file_name("outbound.sock")
    }
}

/// One process of a component.
pub struct Program {
    /// The name of the executable.
    pub name: &'static str,
    /// The arguments. Relative paths in them start from the component's directory.
    pub flags: Vec<String>,
    /// The names and values of the environment variables.
    pub variables: &'static [(&'static str, &'static str)],
}

/// Everything, apart from keys, that determines a control plane's flags and files.
#[derive(Clone)]
pub struct ControlPlaneConfig {
    /// The version of Kubernetes to run.
    pub version: KubernetesVersion,
    /// The cluster domain.
    pub domain: Domain,
    /// The pod and Service networks.
    pub networks: Networks,
    /// The ports of the API server and etcd.
    pub ports: Ports,
    /// The address on which the API server listens.
    pub bind: Ipv4Addr,
    /// The address at which pods reach the API server. With `None`, it publishes no Endpoints.
    pub advertise: Option<Ipv4Addr>,
    /// The host at which the controllers reach the API server.
    pub api_host: String,
    /// The host at which the API server reaches etcd.
    pub etcd_host: String,
    /// Further names and addresses for the API server's certificate.
    pub hosts: Vec<String>,
    /// The directory of etcd's data.
    pub data: String,
    /// The directory for anything else that a program writes.
    pub scratch: String,
    /// Selects the API server's prefix in etcd: `/registry` for 0, and otherwise `/registry-N`.
    pub etcd_prefix_index: u64,
    /// etcd's quota in bytes. `None` leaves etcd at its default.
    pub quota: Option<u64>,
    /// The settings of the plane's agent. With `None`, the API server dials kubelets itself.
    pub agent: Option<AgentSettings>,
}

const CONTROLLERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

const WRITES_PER_SNAPSHOT: &str = "200";

pub(crate) fn prefix(index: u64) -> String {
    if index == 0 { "/registry".to_owned() } else { format!("/registry-{index}") }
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

    /// Returns every host that the certificates name. If the list changes, they must be issued again.
    pub(crate) fn all_hosts(&self) -> Vec<String> {
        self.api_hosts().into_iter().chain([self.etcd_host.clone()]).collect()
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
        let etcd_hosts = ["127.0.0.1", "localhost", &self.etcd_host];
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
        all.into_iter()
            .map(|(ca, subject)| Ok((subject.name.to_owned(), ca.issue(&subject, lifetime)?)))
            .collect()
    }

    /// Returns the contents of a component's files, by file name.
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

    /// Returns the processes that make up a component.
    pub fn programs(&self, component: Component) -> Vec<Program> {
        let program = |name, flags: &str| Program {
            name,
            flags: flags.split_whitespace().map(String::from).collect(),
            variables: &[],
        };
        match component {
            // Before 3.5, etcd cannot be asked for progress, so it must notify the API server's cache
            // unasked. These are variables and not flags, so that a release that has dropped one only warns.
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

    /// Returns etcd's flags. The election timeout is short, which costs a single member nothing.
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
        // Kubelets are dialled by node name, which identifies a worker even if nodes in different networks
        // have the same address.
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
