//! All parts of a running hub. Only `startup` and `http` see them together.

use std::net::SocketAddr;
use std::sync::Arc;

use towline_api::ReplicaId;
use towline_pki::DataCipher;
use towline_store::Store;

use crate::apps::AppGateway;
use crate::audit::AuditLog;
use crate::auth::{AccessRequests, Authenticator, TokenIssuer};
use crate::certificates::Certificates;
use crate::controllers::addons::AddonController;
use crate::controllers::audit_sinks::AuditSinkController;
use crate::controllers::environments::EnvironmentController;
use crate::controllers::loopback::Loopback;
use crate::controllers::notifications::NotificationController;
use crate::controllers::planes::PlaneController;
use crate::controllers::sources::SourceController;
use crate::fleet::Fleet;
use crate::in_flight::InFlight;
use crate::inbound::AnonymousLimits;
use crate::links::Links;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::recordings::Recordings;
use crate::registry::Registry;
use crate::relay::Relay;
use crate::replicas::Replicas;
use crate::shutdown::Shutdown;
use crate::storage::HubAddress;

pub(crate) struct Hub {
    pub(crate) id: ReplicaId,
    pub(crate) listening: SocketAddr,
    pub(crate) offers_download: bool,
    pub(crate) anonymous: AnonymousLimits,
    pub(crate) shutdown: Shutdown,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) store: Arc<Store>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) registry: Arc<Registry>,
    /// This hub's view of the other replicas. It is `None` for a hub with its own database.
    pub(crate) replicas: Option<Arc<Replicas>>,
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) tokens: TokenIssuer,
    pub(crate) links: Arc<Links>,
    pub(crate) relay: Relay,
    pub(crate) recordings: Arc<Recordings>,
    pub(crate) requests: AccessRequests,
    pub(crate) apps: AppGateway,
    pub(crate) environments: EnvironmentController,
    pub(crate) audit_sinks: AuditSinkController,
    pub(crate) loopback: Arc<Loopback>,
    /// The cipher of cookies.
    pub(crate) cipher: Arc<DataCipher>,
    /// Counts the page's searches and cluster views that are running.
    pub(crate) page_queries: InFlight,
    pub(crate) addons: Arc<AddonController>,
    pub(crate) sources: SourceController,
    pub(crate) notifications: NotificationController,
    pub(crate) planes: Arc<PlaneController>,
}

impl Hub {
    /// Returns what an administrator's config says of this hub.
    pub(crate) fn address(&self) -> HubAddress {
        HubAddress::new(self.listening, self.certificates.about())
    }
}
