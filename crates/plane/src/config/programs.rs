//! Builds the flags and environment variables of each component's programs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use towline_api::objects::Networks;

use super::{CONTROLLERS, Component, ControlPlaneConfig, Ports, prefix};

/// Returns etcd's variables. They are not flags, so that a release that has dropped one only warns.
const fn etcd_variables(progress_interval: &'static str) -> [(&'static str, &'static str); 3] {
    [
        // Each notice goes to about 70 watches, and frequent notices are most of an idle plane's CPU time.
        ("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", progress_interval),
        // A long log would fill the volume. A member that falls behind gets a snapshot instead.
        ("ETCD_SNAPSHOT_COUNT", "200"),
        ("ETCD_MAX_WALS", "1"),
    ]
}

/// The API server asks a current etcd for progress when it needs to. The notices only keep bookmarks recent.
const CURRENT_ETCD: [(&str, &str); 3] = etcd_variables("10s");
/// An old etcd cannot be asked. A new watch waits up to 3 s for a notice, and etcd may skip one.
const OLD_ETCD: [(&str, &str); 3] = etcd_variables("1400ms");

/// One process of a component.
pub struct Program {
    /// The name of the executable.
    pub name: &'static str,
    /// The arguments. Relative paths in them start from the component's directory.
    pub flags: Vec<String>,
    /// The names and values of the environment variables.
    pub variables: &'static [(&'static str, &'static str)],
}

impl Program {
    fn new(name: &'static str, flags: &str) -> Self {
        Self { name, flags: flags.split_whitespace().map(String::from).collect(), variables: &[] }
    }
}

/// Returns `--NAME=A,B`, or nothing if there are no values.
fn list_flag(name: &str, values: impl IntoIterator<Item = impl Display>) -> String {
    let values = Vec::from_iter(values.into_iter().map(|value| value.to_string()));
    if values.is_empty() { String::new() } else { format!("--{name}={}", values.join(",")) }
}

fn switches_flag<K: Display>(name: &str, switches: impl IntoIterator<Item = (K, bool)>) -> String {
    list_flag(name, switches.into_iter().map(|(key, is_on)| format!("{key}={is_on}")))
}

fn member_name(member: usize) -> String {
    format!("member-{member}")
}

impl ControlPlaneConfig {
    /// Returns the processes that make up a component. For etcd, that is its first member.
    pub fn programs(&self, component: Component) -> Vec<Program> {
        match component {
            Component::Etcd => vec![self.etcd(0)],
            Component::Api => {
                let agent = self.agent.as_ref().map(|_| Program::new("towline", "plane run-agent"));
                [self.api_server()].into_iter().chain(agent).collect()
            }
            Component::Controllers => self.controllers().into(),
        }
    }

    /// Returns the two servers of a trial, which has passed once the API server is ready.
    pub(crate) fn trial_servers(&self) -> [Program; 2] {
        [self.etcd(0), self.api_server()]
    }

    /// Returns commands that exit at once, and fail if a controller does not accept the feature gates.
    pub(crate) fn controller_checks(&self) -> [Program; 2] {
        let flags = format!("{} --version", self.feature_gates([]));
        CONTROLLERS.map(|name| Program::new(name, &flags))
    }

    fn feature_gates(&self, defaults: impl IntoIterator<Item = (&'static str, bool)>) -> String {
        let mut gates = BTreeMap::from_iter(defaults);
        gates.extend(
            self.settings.feature_gates.iter().map(|(gate, is_on)| (gate.as_str(), *is_on)),
        );
        switches_flag("feature-gates", gates)
    }

    fn controllers(&self) -> [Program; 2] {
        let shared = |name| {
            format!(
                "--kubeconfig={name}.kubeconfig --secure-port=0 --leader-elect={} {}",
                self.is_highly_available(),
                self.feature_gates([])
            )
        };
        let [manager, scheduler] = CONTROLLERS;
        let Networks { pods, services } = self.networks;
        let flags = format!(
            "{} --use-service-account-credentials --service-account-private-key-file=service-accounts.key
             --root-ca-file=ca.crt --cluster-signing-cert-file=signer.crt --cluster-signing-key-file=signer.key
             --allocate-node-cidrs --cluster-cidr={pods} --service-cluster-ip-range={services}
             --flex-volume-plugin-dir={}/flex",
            shared(manager),
            self.scratch
        );
        [Program::new(manager, &flags), Program::new(scheduler, &shared(scheduler))]
    }

    /// Returns one member of etcd. In a highly available plane it also needs [`Self::membership`].
    pub(crate) fn etcd(&self, member: usize) -> Program {
        let Ports { etcd, etcd_peer, .. } = self.ports;
        let host = &self.etcd_hosts[member];
        let listen = if host == "127.0.0.1" { host } else { "0.0.0.0" };
        let peer = self.peer_url(member);
        let peering = match self.is_highly_available() {
            // A peer's connections come from its pod's address, which no certificate can name. etcd checks
            // that address only against a certificate that has names, so peers present one that has none.
            true => format!(
                "--name={} --listen-peer-urls=https://0.0.0.0:{etcd_peer}
                 --peer-client-cert-file=etcd-client.crt --peer-client-key-file=etcd-client.key",
                member_name(member)
            ),
            // A single member waits up to one election timeout at each start.
            false => format!(
                "--listen-peer-urls={peer} --initial-cluster=default={peer}
                 --heartbeat-interval=20 --election-timeout=100"
            ),
        };
        let quota = list_flag("quota-backend-bytes", self.quota);
        let flags = format!(
            "--data-dir={} {quota} --max-request-bytes=4194304
             --listen-client-urls=https://{listen}:{etcd} --advertise-client-urls=https://{host}:{etcd}
             --client-cert-auth --trusted-ca-file=etcd-ca.crt --cert-file=etcd.crt --key-file=etcd.key
             {peering} --initial-advertise-peer-urls={peer}
             --peer-client-cert-auth --peer-trusted-ca-file=etcd-ca.crt --peer-cert-file=etcd.crt --peer-key-file=etcd.key",
            self.data
        );
        let variables = if self.has_old_etcd { &OLD_ETCD } else { &CURRENT_ETCD };
        Program { variables, ..Program::new("etcd", &flags) }
    }

    /// Returns the variables that a member reads if it starts with no data. Only while `members` is empty may
    /// it found a cluster. Later, it would found an empty one beside the real one.
    pub(crate) fn membership(&self, members: &BTreeSet<usize>) -> BTreeMap<String, String> {
        let (state, members) =
            if members.is_empty() { ("new", &BTreeSet::from([0])) } else { ("existing", members) };
        let entry = |member: &usize| format!("{}={}", member_name(*member), self.peer_url(*member));
        BTreeMap::from([
            (
                "ETCD_INITIAL_CLUSTER".to_owned(),
                Vec::from_iter(members.iter().map(entry)).join(","),
            ),
            ("ETCD_INITIAL_CLUSTER_STATE".to_owned(), state.to_owned()),
        ])
    }

    /// Returns the API server's flags for the plane's own settings.
    fn api_settings(&self) -> String {
        let settings = &self.settings;
        // On an old etcd the cache cannot serve streaming lists; clients then list and watch.
        let watch_list = (32..=34).contains(&self.version.minor).then_some(("WatchList", false));
        let plugins = &settings.admission_plugins;
        let enabled = plugins.enable.iter().map(|plugin| plugin.as_str());
        let audit = settings.audit_policy.as_ref().map(|_| {
            format!(
                "--audit-policy-file=audit.json --audit-log-path={} --audit-log-maxsize=100 --audit-log-maxbackup=3",
                self.audit_log
            )
        });
        [
            self.feature_gates(watch_list),
            switches_flag("runtime-config", settings.runtime_config.clone()),
            list_flag(
                "enable-admission-plugins",
                BTreeSet::from_iter(enabled.chain(["NodeRestriction"])),
            ),
            list_flag("disable-admission-plugins", &plugins.disable),
            audit.unwrap_or_default(),
        ]
        .join(" ")
    }

    fn api_server(&self) -> Program {
        let Self {
            bind,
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
        // The servers share one address, which each would take out of the Endpoints as it starts and stops. So
        // a flow writes those. The delay lets the Service and the hub move to another server first.
        let replicated = if self.is_highly_available() {
            "--endpoint-reconciler-type=none --shutdown-delay-duration=5s"
        } else {
            ""
        };
        let members = self.etcd_hosts.iter().map(|host| format!("https://{host}:{etcd}"));
        let flags = format!(
            "--bind-address={bind} --advertise-address={advertise} --secure-port={api} {egress} {replicated}
             --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --client-ca-file=ca.crt
             --authorization-mode=Node,RBAC --allow-privileged {}
             {} --etcd-prefix={} --etcd-cafile=etcd-ca.crt
             --etcd-certfile=etcd-client.crt --etcd-keyfile=etcd-client.key --encryption-provider-config=encryption.json
             --service-cluster-ip-range={services} --service-account-issuer=https://kubernetes.default.svc.{domain}
             --service-account-key-file=service-accounts.pub --service-account-signing-key-file=service-accounts.key
             --kubelet-client-certificate=kubelet-client.crt --kubelet-client-key=kubelet-client.key
             --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-allowed-names=front-proxy-client
             --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
             --requestheader-extra-headers-prefix=X-Remote-Extra-
             --proxy-client-cert-file=front-proxy.crt --proxy-client-key-file=front-proxy.key
             --shutdown-send-retry-after --profiling=false",
            self.api_settings(),
            list_flag("etcd-servers", members),
            prefix(self.etcd_prefix_index)
        );
        Program::new("kube-apiserver", &flags)
    }
}
