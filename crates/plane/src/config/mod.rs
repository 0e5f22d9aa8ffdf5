//! Builds each component's programs, flags and files, which are the same for every provider. This module does
//! no I/O.
//!
//! A component runs in a directory that holds only its own files.

mod files;
mod programs;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_api::objects::{KubernetesSettings, KubernetesVersion, Networks};
use towline_api::{Domain, HubUrl, JoinToken, ObjectName};

pub use self::programs::Program;

/// A group of a plane's programs that start and stop together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Component {
    /// The plane's etcd, with all of its members.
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
    /// etcd's peer port. A single member binds it only on loopback.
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
    /// The `HOST:PORT` of etcd's first member, to which the agent relays the hub's connections.
    pub etcd: String,
    /// The same for each further member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_etcd: Vec<String>,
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
    /// The host of each of etcd's members. With more than one, every component is highly available.
    pub etcd_hosts: Vec<String>,
    /// Whether etcd may be too old to tell the API server its progress when asked.
    pub has_old_etcd: bool,
    /// Further names and addresses for the API server's certificate.
    pub hosts: Vec<String>,
    /// The directory of etcd's data.
    pub data: String,
    /// The directory for anything else that a program writes.
    pub scratch: String,
    /// The feature gates, APIs, admission plugins and audit policy.
    pub settings: KubernetesSettings,
    /// The file of the API server's audit log, or `-` for its standard output.
    pub audit_log: String,
    /// Selects the API server's prefix in etcd: `/registry` for 0, and otherwise `/registry-N`.
    pub etcd_prefix_index: u64,
    /// etcd's quota in bytes. `None` leaves etcd at its default.
    pub quota: Option<u64>,
    /// The settings of the plane's agent. With `None`, the API server dials kubelets itself.
    pub agent: Option<AgentSettings>,
}

/// The file of the CAs that etcd and its clients accept.
pub(crate) const ETCD_CAS: &str = "etcd-ca.crt";
const CONTROLLERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

pub(crate) fn prefix(index: u64) -> String {
    if index == 0 { "/registry".to_owned() } else { format!("/registry-{index}") }
}

impl ControlPlaneConfig {
    pub(crate) fn is_highly_available(&self) -> bool {
        self.etcd_hosts.len() > 1
    }

    /// Returns the URL at which the other members of etcd reach this one.
    pub(crate) fn peer_url(&self, member: usize) -> String {
        let host = if self.is_highly_available() { &self.etcd_hosts[member] } else { "127.0.0.1" };
        format!("https://{host}:{}", self.ports.etcd_peer)
    }

    /// Returns the configuration of a throwaway control plane on loopback, with the same version and settings.
    /// It keeps its data and its audit log in `scratch`.
    pub(crate) fn for_trial(&self, ports: Ports) -> Self {
        let loopback = Ipv4Addr::LOCALHOST.to_string();
        Self {
            ports,
            advertise: None,
            api_host: loopback.clone(),
            etcd_hosts: vec![loopback],
            data: format!("{}/etcd", self.scratch),
            audit_log: format!("{}/audit.log", self.scratch),
            agent: None,
            ..self.clone()
        }
    }
}
