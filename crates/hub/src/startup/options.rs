//! Everything that configures a hub. Start-up hands each part its own share of these.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use towline_api::{HubUrl, Period};

use super::pod::PodOptions;
use crate::audit::AuditOptions;
use crate::certificates::TlsFiles;
use crate::controllers::planes::PlaneOptions;
use crate::storage::Storage;

pub struct Options {
    pub storage: Storage,
    pub pod: PodOptions,
    pub planes: PlaneOptions,
    pub listen: SocketAddr,
    /// Whether anyone may fetch the hub's binary.
    pub offers_download: bool,
    /// By default, the one that the other replicas have, or else where it listens.
    pub url: Option<HubUrl>,
    pub tls_files: Option<TlsFiles>,
    pub outer_ca: Option<PathBuf>,
    pub metrics_listen: Option<SocketAddr>,
    /// Where it listens for other replicas, and the address that they dial. Both are chosen if unset.
    pub replica_listen: Option<SocketAddr>,
    pub replica_ip: Option<IpAddr>,
    pub agent_certificate_ttl: Period,
    pub drain_timeout: Period,
    /// How long a watch may be quiet before it gets a filler. Zero sends none.
    pub keepalive: Period,
    pub watch_max_time: Option<Period>,
    /// The longest outage that each outlasts: a new request, a link, a watch or log, and a caller's token.
    pub request_wait: Period,
    pub resume_timeout: Period,
    pub watch_outage: Period,
    pub database_outage: Period,
    pub streams_per_caller: u32,
    /// Bytes that stalled readers may leave unread, on one link and on all together.
    pub link_buffer: usize,
    pub hub_buffer: usize,
    /// With none, no request is recorded.
    pub audit: Option<AuditOptions>,
}
