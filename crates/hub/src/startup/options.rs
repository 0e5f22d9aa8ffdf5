//! Everything that configures a hub. Start-up hands each part its own share of these.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use towline_api::{HubUrl, Period};

use super::pod::PodOptions;

use crate::CompressionPolicy;

use crate::audit::AuditOptions;
use crate::certificates::TlsFiles;
use crate::controllers::planes::PlaneOptions;
use crate::recordings::RecordingOptions;
use crate::storage::Storage;

/// The configuration of a hub, which [`run`](crate::run) takes.
pub struct Options {
    /// Where the hub keeps its data.
    pub storage: Storage,
    /// The objects that a hub in a pod uses in its own cluster.
    pub pod: PodOptions,
    /// The settings for the planes that the hub runs.
    pub planes: PlaneOptions,
    /// The address of the TLS port for callers and agents.
    pub listen: SocketAddr,
    /// Whether anyone may fetch the hub's binary.
    pub offers_download: bool,
    /// The URL that join tokens and kubeconfigs name. The default comes from the hub's Service, from the
    /// other replicas, or from the listening address.
    pub url: Option<HubUrl>,
    /// The certificate to serve to callers. With `None`, the hub serves a certificate from its own CA.
    pub tls_files: Option<TlsFiles>,
    /// A PEM file with the private CA of the certificate that clients see at the hub's URL.
    pub outer_ca: Option<PathBuf>,
    /// The address of a plain HTTP port that serves metrics and probes without a token.
    pub metrics_listen: Option<SocketAddr>,
    /// The address of the port for other replicas. The default is a free port on the IP address of `listen`.
    pub replica_listen: Option<SocketAddr>,
    /// The IP address that other replicas dial. The default is the bound address or, if that is unspecified,
    /// this machine's address on the route to the database.
    pub replica_ip: Option<IpAddr>,
    /// The lifetime of the certificates that agents and workers get.
    pub agent_certificate_ttl: Period,
    /// How long open requests may take to finish when the hub stops.
    pub drain_timeout: Period,
    /// How long a watch may be quiet before it gets a keepalive. Zero turns keepalives off.
    pub keepalive: Period,
    /// The time after which the hub ends a watch. With `None`, only the watch's own timeout applies.
    pub watch_max_time: Option<Period>,
    /// The longest outage of a cluster that a new request waits out.
    pub request_wait: Period,
    /// How long a cut link may take to be resumed.
    pub resume_timeout: Period,
    /// The longest outage of a cluster through which a watch or a followed log stays open.
    pub watch_outage: Period,
    /// The longest outage of the database through which known callers are still served.
    pub database_outage: Period,
    /// The most requests that one credential may have open on this replica.
    pub streams_per_caller: u32,
    /// The most bytes that stalled readers may leave unread on one link.
    pub link_buffer: usize,
    /// What is compressed on links. `None` means nothing.
    pub link_compression: Option<CompressionPolicy>,
    /// Whether a link drops its inner TLS if its outer TLS ends at the hub.
    pub binds_links: bool,
    /// The bytes of discovery and OpenAPI documents that are kept.
    pub document_cache: usize,
    /// The most bytes that stalled readers may leave unread on all links together.
    pub hub_buffer: usize,
    /// The limits of the audit log. With `None`, no request is recorded.
    pub audit: Option<AuditOptions>,
    /// The settings for recorded sessions.
    pub recordings: RecordingOptions,
}
