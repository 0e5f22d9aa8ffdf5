//! The options from which each part's objects are built. They are also the chart's values.

mod changes;
mod edge_integrations;
mod error;
mod rule_files;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use towline_api::{
    ClusterName, Domain, Group, HubUrl, Image, LabelKey, Labels, Namespace, ObjectName, Quantity,
    WebUrl, checked_text,
};
use towline_balancer::{
    Announcement, Asn, ClassFilter, ClassName, Config, Flags, InterfaceName, Pool,
};
use towline_runtime::Failure;

pub use self::changes::OptionChanges;
pub(crate) use self::changes::stored;
pub(crate) use self::error::{Conflict, OptionsError};
pub use self::rule_files::RuleFiles;

checked_text!(
    /// The name of an environment variable.
    Variable,
    "variable",
    "use letters, digits and '_'",
    |text| (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
);

/// The options that every part has.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodOptions {
    pub(crate) image: Option<Image>,
    pub(crate) image_pull_secret: Option<ObjectName>,
    pub(crate) replicas: Option<u8>,
    pub(crate) cluster_domain: Option<Domain>,
    /// The outer CA, as PEM.
    pub(crate) outer_ca: Option<String>,
    pub(crate) env: BTreeMap<Variable, String>,
    pub(crate) env_secret: Option<ObjectName>,
    pub(crate) node_selector: Labels,
    /// A timestamp in the pod template. Changing it replaces the pods.
    pub(crate) restarted_at: Option<String>,
}

impl PodOptions {
    pub(crate) fn image(&self) -> Image {
        self.image.clone().unwrap_or_else(Image::of_this_release)
    }

    pub(crate) fn replicas(&self) -> u8 {
        self.replicas.unwrap_or(1)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HubOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) url: Option<HubUrl>,
    pub(crate) tls_secret: Option<ObjectName>,
    pub(crate) ingress_host: Option<Domain>,
    pub(crate) ingress_class: Option<ObjectName>,
    pub(crate) ingress_annotations: BTreeMap<LabelKey, String>,
    pub(crate) service_annotations: BTreeMap<LabelKey, String>,
    pub(crate) disable_load_balancer: bool,
    pub(crate) node_port: Option<u16>,
    pub(crate) db_volume_size: Option<Quantity>,
    pub(crate) storage_class: Option<ObjectName>,
    /// The Secret whose key `url` holds the database's URL.
    pub(crate) database_secret: Option<ObjectName>,
}

impl HubOptions {
    /// Returns the hub's URL, or `None` if the hub is to derive it from its Service.
    pub(crate) fn url(&self) -> Option<HubUrl> {
        self.url.clone().or_else(|| format!("https://{}", self.ingress_host.as_ref()?).parse().ok())
    }

    pub(crate) fn service_type(&self) -> ServiceType {
        match self.node_port {
            Some(_) => ServiceType::NodePort,
            None if self.disable_load_balancer || self.ingress_host.is_some() => {
                ServiceType::ClusterIp
            }
            None => ServiceType::LoadBalancer,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Conflict> {
        let has_database = self.database_secret.is_some();
        let has_volume_option = self.db_volume_size.is_some() || self.storage_class.is_some();
        let has_ingress_option =
            self.ingress_class.is_some() || !self.ingress_annotations.is_empty();
        let has_url = self.url().is_some();
        Err(match &self.ingress_host {
            _ if self.pod.replicas() > 1 && !has_database => Conflict::ReplicasWithoutDatabase,
            _ if has_database && has_volume_option => Conflict::VolumeWithDatabase,
            _ if self.node_port.is_some() && !has_url => Conflict::NodePortWithoutUrl,
            _ if self.tls_secret.is_some() && !has_url => Conflict::TlsSecretWithoutUrl,
            None if has_ingress_option => Conflict::IngressWithoutHost,
            Some(host) if host.as_str().parse::<IpAddr>().is_ok() => Conflict::IngressHostIsAddress,
            _ => return Ok(()),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServiceType {
    ClusterIp,
    NodePort,
    LoadBalancer,
}

impl ServiceType {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::ClusterIp => "ClusterIP",
            Self::NodePort => "NodePort",
            Self::LoadBalancer => "LoadBalancer",
        }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) name: Option<ClusterName>,
    pub(crate) hub: Option<HubUrl>,
    pub(crate) no_admin_binding: bool,
    pub(crate) allow_groups: Option<Vec<Group>>,
}

impl AgentOptions {
    /// Returns the groups that are bound to `cluster-admin`.
    pub(crate) fn bound_groups(&self) -> Vec<Group> {
        let is_bound = |group: &Group| {
            !self.no_admin_binding
                && self.allow_groups.as_ref().is_none_or(|all| all.contains(group))
        };
        [Group::admins(), Group::addons()].into_iter().filter(is_bound).collect()
    }
}

/// The edge's options. Those that are plain strings are passed on unchanged, and the edge validates them.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EdgeOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) class: Option<ObjectName>,
    pub(crate) default_class: bool,
    pub(crate) settings_namespace: Option<Namespace>,
    pub(crate) nginx_configmap: Option<String>,
    pub(crate) default_certificate: Option<String>,
    pub(crate) acme_directory: Option<WebUrl>,
    pub(crate) acme_email: Option<String>,
    pub(crate) trusted_proxies: Option<Vec<String>>,
    pub(crate) proxy_protocol: bool,
    pub(crate) http3: bool,
    /// The Service's port that each further TCP port leads to, as `NAMESPACE/SERVICE:PORT`.
    pub(crate) tcp: BTreeMap<u16, String>,
    pub(crate) udp: BTreeMap<u16, String>,
    pub(crate) access_log: bool,
    pub(crate) rules: Option<RuleFiles>,
    pub(crate) redis_secret: Option<ObjectName>,
    #[serde(flatten)]
    pub(crate) integrations: edge_integrations::EdgeIntegrations,
    pub(crate) service_annotations: BTreeMap<LabelKey, String>,
    pub(crate) load_balancer_class: Option<ClassName>,
    /// The node ports for HTTP and for HTTPS.
    pub(crate) node_ports: Option<[u16; 2]>,
    pub(crate) publish_address: Option<Vec<String>>,
}

impl EdgeOptions {
    pub(crate) fn class(&self) -> &str {
        self.class.as_ref().map_or("towline", ObjectName::as_str)
    }

    pub(crate) fn check(&self) -> Result<(), Conflict> {
        let is_taken = |port: &u16| [80, 443, 8080, 8443, 9090].contains(port);
        match self.node_ports {
            _ if self.tcp.keys().any(is_taken) => Err(Conflict::OwnTcpPort),
            _ if self.http3 && [443, 8443].iter().any(|port| self.udp.contains_key(port)) => {
                Err(Conflict::OwnUdpPort)
            }
            Some(_) if self.publish_address.is_none() => Err(Conflict::NodePortsWithoutAddress),
            Some(_) if self.load_balancer_class.is_some() => Err(Conflict::NodePortsWithClass),
            _ if self.proxy_protocol && self.trusted_proxies.is_none() => {
                Err(Conflict::ProxyProtocolWithoutProxies)
            }
            _ if self.integrations.acme_dns_secret.is_some()
                != self.integrations.acme_dns_zones.is_some() =>
            {
                Err(Conflict::DnsProviderWithoutZones)
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BalancerOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) pool: Option<Vec<Pool>>,
    pub(crate) class: Option<ClassName>,
    pub(crate) default_class: bool,
    pub(crate) interface: Option<Vec<InterfaceName>>,
    pub(crate) metallb_namespace: Option<Namespace>,
    pub(crate) asn: Option<Asn>,
    pub(crate) peer: Option<Vec<String>>,
    pub(crate) announce: Option<Vec<Announcement>>,
    pub(crate) ignore_exclude_label: bool,
    pub(crate) health_port: Option<u16>,
}

impl BalancerOptions {
    /// Returns the part of the configuration that does not come from MetalLB's objects.
    pub(crate) fn flags(&self) -> Result<Config, Failure> {
        let flags = Flags {
            pools: self.pool.clone().unwrap_or_default(),
            interfaces: self.interface.clone().unwrap_or_default(),
            asn: self.asn,
            peers: self.peer.clone().unwrap_or_default(),
            announcements: self.announce.clone().unwrap_or_default(),
        };
        if flags.pools.is_empty() && self.metallb_namespace.is_none() {
            return Err(Failure::input(
                "there is no pool; give one, as in --pool 192.0.2.16/28, or give --metallb-namespace",
            ));
        }
        let config = flags.config_without_passwords()?;
        if flags.peers.iter().any(|peer| peer.contains("password-file")) {
            return Err(Failure::input(
                "--peer: the pods have no such file; give password-env=NAME, and --env-secret for a Secret with the key NAME",
            ));
        }
        if flags.peers.iter().any(|peer| peer.contains("password-env"))
            && self.pod.env_secret.is_none()
        {
            return Err(Failure::input(
                "--peer: password-env needs --env-secret, for a Secret that has the password",
            ));
        }
        Ok(config)
    }

    pub(crate) fn classes(&self) -> ClassFilter {
        ClassFilter { own: self.class.clone(), is_default: self.default_class }
    }
}

/// The options of the S3 service. Its stores and its URL are passed on as text, which the command has validated.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct S3Options {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) volume_size: Option<Quantity>,
    pub(crate) storage_class: Option<ObjectName>,
    pub(crate) store: Option<Vec<String>>,
    pub(crate) store_volume: Option<Vec<ObjectName>>,
    pub(crate) database_secret: Option<ObjectName>,
    pub(crate) endpoint_url: Option<String>,
    pub(crate) load_balancer: bool,
    pub(crate) service_annotations: BTreeMap<LabelKey, String>,
    pub(crate) tls_secret: Option<ObjectName>,
    /// Whether that Secret also has the certificate's CA. Each run finds this out again.
    pub(crate) has_tls_ca: bool,
    pub(crate) no_claims: bool,
    pub(crate) fleet_secret: Option<ObjectName>,
    pub(crate) access_log: bool,
}

impl S3Options {
    /// Returns the name of the StorageClass that the service creates for claims.
    pub(crate) fn claim_class(&self) -> String {
        let given = self.pod.env.iter().find(|(name, _)| name.as_str() == "TOWLINE_CLAIM_CLASS");
        given.map_or("towline", |(_, value)| value).to_owned()
    }

    pub(crate) fn check(&self) -> Result<(), Conflict> {
        let is_used_outside = self.load_balancer || self.fleet_secret.is_some();
        Err(match self.database_secret {
            None if self.pod.replicas() > 1 => Conflict::ReplicasWithoutDatabaseSecret,
            Some(_) if self.volume_size.is_some() || self.storage_class.is_some() => {
                Conflict::VolumeWithDatabaseSecret
            }
            Some(_) if self.store.is_none() && self.store_volume.is_none() => {
                Conflict::DatabaseWithoutStore
            }
            _ if is_used_outside && self.endpoint_url.is_none() => Conflict::OutsideWithoutEndpoint,
            _ => return Ok(()),
        })
    }
}
