//! Says why a run's options cannot be used.

use towline_runtime::Failure;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OptionsError {
    #[error("a newer towline installed it, with the option {option}; upgrade this one")]
    FromNewerRelease { option: String },
    #[error("labels are the hub's; remove one with: towline cluster label NAME KEY-")]
    UnsetLabel,
    #[error("--unset {flag}: use one of {}", known.join(", "))]
    UnsetUnknown { flag: String, known: Vec<String> },
    #[error("cannot use the options of the earlier run: {0}")]
    Unreadable(serde_path_to_error::Error<serde_json::Error>),
    #[error("{0} (--unset drops any option that an earlier run gave)")]
    Conflict(Conflict),
}

/// A combination of options that cannot work.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Conflict {
    #[error("more than one replica needs --database")]
    ReplicasWithoutDatabase,
    #[error(
        "a hub with --database has no volume, so --db-volume-size and --storage-class do nothing"
    )]
    VolumeWithDatabase,
    #[error("--node-port needs --url, with the address of a node or of what is in front of them")]
    NodePortWithoutUrl,
    #[error(
        "--tls-secret needs --url or --ingress-host, with the name that its certificate is for"
    )]
    TlsSecretWithoutUrl,
    #[error("--ingress-class and --ingress-annotation need --ingress-host")]
    IngressWithoutHost,
    #[error("--ingress-host must be a DNS name")]
    IngressHostIsAddress,
    #[error(
        "--node-ports needs --publish-address, with the address of a node or of what is in front of them"
    )]
    NodePortsWithoutAddress,
    #[error("with --node-ports there is no load balancer, so --load-balancer-class does nothing")]
    NodePortsWithClass,
    #[error(
        "--tcp cannot have the ports 80, 443, 8080, 8443 and 9090, because the edge itself uses them"
    )]
    OwnTcpPort,
    #[error("--udp cannot have the ports 443 and 8443, because --http3 uses them")]
    OwnUdpPort,
    #[error("--proxy-protocol needs --trusted-proxies, the addresses of the load balancer")]
    ProxyProtocolWithoutProxies,
    #[error("--acme-dns-secret and --acme-dns-zones need each other")]
    DnsProviderWithoutZones,
    #[error("more than one replica needs --database-secret")]
    ReplicasWithoutDatabaseSecret,
    #[error(
        "with --database-secret the service has no volume, so --volume-size and --storage-class do nothing"
    )]
    VolumeWithDatabaseSecret,
    #[error(
        "with --database-secret the service has no volume, so it needs --store or --store-volume"
    )]
    DatabaseWithoutStore,
    #[error(
        "--load-balancer and --fleet-secret need --endpoint-url, the URL that clients outside the cluster use"
    )]
    OutsideWithoutEndpoint,
}

impl From<OptionsError> for Failure {
    fn from(error: OptionsError) -> Self {
        Self::input(error)
    }
}

impl From<Conflict> for Failure {
    fn from(conflict: Conflict) -> Self {
        OptionsError::Conflict(conflict).into()
    }
}
