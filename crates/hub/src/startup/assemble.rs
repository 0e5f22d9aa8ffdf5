//! Building each part of the hub, and handing it the others that it uses.

use std::net::SocketAddr;
use std::sync::Arc;

use towline_api::HubUrl;
use towline_pki::{Authority, DataCipher};
use towline_runtime::Failure;
use towline_store::Store;
use towline_tunnel::MemoryBudget;

use super::caches::Caches;
use super::options::Options;
use crate::apps::{AppDirectory, AppGateway};
use crate::audit::AuditLog;
use crate::auth::{AccessRequests, GrantHandler, IssuerHandler, TokenIssuer};
use crate::certificates::{CertificateSettings, Certificates};
use crate::controllers::addons::{AddonController, AddonParts};
use crate::controllers::audit_sinks::AuditSinkController;
use crate::controllers::environments::EnvironmentController;
use crate::controllers::loopback::Loopback;
use crate::controllers::notifications::NotificationController;
use crate::controllers::planes::{ExtensionHandler, PlaneCache, PlaneController};
use crate::controllers::sealed::{SEALED_KINDS, SealedHandler, SealedObjects};
use crate::controllers::sources::{RepositoryHandler, SourceController, SourceParts};
use crate::fleet::{BufferBudget, Fleet, LinkTable};
use crate::hub::Hub;
use crate::inbound::{AnonymousLimits, reachable};
use crate::links::{Enroller, Forwarder, LinkSupervisor, Links};
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::recordings::Recordings;
use crate::registry::{KindHandler, Registry};
use crate::relay::{DocumentCache, Relay, RelayOptions};
use crate::replicas::{Leases, ReplicaParts, Replicas};
use crate::shutdown::Shutdown;

/// What start-up has opened or found out before the parts can be built.
pub(crate) struct Environment {
    pub(crate) store: Store,
    pub(crate) authority: Authority,
    pub(crate) url: HubUrl,
    /// The hub's other names and addresses.
    pub(crate) aliases: Vec<String>,
    pub(crate) listening: SocketAddr,
    /// The address that other replicas dial. It is `None` for a hub with its own database.
    pub(crate) replica_address: Option<SocketAddr>,
}

/// Builds a hub whose caches are empty, and starts no task.
pub(crate) fn build_hub(options: &Options, environment: Environment) -> Result<Arc<Hub>, Failure> {
    let Environment { store, authority, url, aliases, listening, replica_address } = environment;
    let id = towline_pki::random();
    let store = Arc::new(store);
    let shutdown = Shutdown::default();
    let metrics = Arc::new(Metrics::new());
    let audit = AuditLog::new(options.audit);
    let budget = BufferBudget {
        total: MemoryBudget::new(options.hub_buffer),
        bytes_per_link: options.link_buffer,
    };
    let addon_cipher = DataCipher::of(&authority);
    let sealed_cipher = DataCipher::of(&authority);
    let cipher = Arc::new(DataCipher::of(&authority));
    let data_dir = &options.storage.data_dir;
    let recordings = Arc::new(Recordings::new(
        &options.recordings,
        data_dir,
        store.clone(),
        cipher.clone(),
        metrics.clone(),
    )?);
    let settings = CertificateSettings {
        url,
        aliases,
        replica: id,
        tls_files: options.tls_files.clone(),
        outer_ca: options.outer_ca.clone(),
    };
    let certificates = Arc::new(Certificates::new(authority, settings)?);

    let fleet = Arc::new(Fleet::default());
    let link_table = Arc::new(LinkTable::new(fleet.clone(), metrics.clone()));
    let caches = Caches {
        replica: id,
        objects: Arc::default(),
        auth: Arc::default(),
        reports: Arc::default(),
        apps: Arc::new(AppDirectory::new(certificates.clone())),
        planes: Arc::new(PlaneCache::new(fleet.clone())),
        leases: replica_address.map(|_| Arc::new(Leases::new(link_table.clone()))),
        fleet,
    };
    let mirror = Arc::new(Mirror::new(store.clone(), caches.clone(), options.database_outage));
    let Caches {
        objects, auth, apps: directory, reports, fleet, planes: plane_cache, leases, ..
    } = caches;

    let replicas = replica_address.zip(leases.clone()).map(|(address, leases)| {
        let parts = ReplicaParts {
            store: store.clone(),
            mirror: mirror.clone(),
            certificates: certificates.clone(),
            fleet: fleet.clone(),
            link_table: link_table.clone(),
            leases,
            metrics: metrics.clone(),
            budget: budget.total.clone(),
            shutdown: shutdown.clone(),
        };
        Arc::new(Replicas::new(id, address, parts))
    });
    let links = Arc::new(Links {
        table: link_table.clone(),
        enroller: Enroller {
            store: store.clone(),
            mirror: mirror.clone(),
            fleet: fleet.clone(),
            certificates: certificates.clone(),
            replica: id,
            agent_certificate_ttl: options.agent_certificate_ttl,
            resume_timeout: options.resume_timeout,
            binds_links: options.binds_links,
        },
        supervisor: LinkSupervisor {
            link_table,
            leases,
            certificates: certificates.clone(),
            metrics: metrics.clone(),
            budget: budget.clone(),
            drain: shutdown.drain.clone(),
            resume_timeout: options.resume_timeout,
            compression: options.link_compression,
            watch_outage: options.watch_outage,
        },
        forwarder: Arc::new(Forwarder {
            mirror: mirror.clone(),
            replicas: replicas.clone(),
            metrics: metrics.clone(),
            shutdown: shutdown.clone(),
            request_wait: options.request_wait,
        }),
    });
    let relay = Relay {
        auth: auth.clone(),
        fleet: fleet.clone(),
        audit: audit.clone(),
        recordings: recordings.clone(),
        mirror: mirror.clone(),
        forwarder: links.forwarder.clone(),
        budget,
        documents: Arc::new(DocumentCache::new(options.document_cache)),
        options: RelayOptions {
            streams_per_caller: options.streams_per_caller,
            keepalive: options.keepalive,
            watch_max_time: options.watch_max_time,
            watch_outage: options.watch_outage,
        },
    };

    let loopback = Arc::new(Loopback {
        address: reachable(listening).into(),
        certificates: certificates.clone(),
        auth: auth.clone(),
    });
    let apps = AppGateway {
        directory: directory.clone(),
        auth: auth.clone(),
        fleet: fleet.clone(),
        audit: audit.clone(),
        mirror: mirror.clone(),
        forwarder: links.forwarder.clone(),
        certificates: certificates.clone(),
        cipher: cipher.clone(),
        streams_per_caller: options.streams_per_caller,
    };
    let environments = EnvironmentController {
        store: store.clone(),
        mirror: mirror.clone(),
        fleet: fleet.clone(),
        audit: audit.clone(),
        loopback: loopback.clone(),
        replicas: replicas.clone(),
    };
    let requests =
        AccessRequests { store: store.clone(), objects: objects.clone(), fleet: fleet.clone() };
    let addon_parts = AddonParts {
        store: store.clone(),
        mirror: mirror.clone(),
        fleet: fleet.clone(),
        objects: objects.clone(),
        reports,
        audit: audit.clone(),
        loopback: loopback.clone(),
        drain: shutdown.drain.clone(),
    };
    let addons = Arc::new(AddonController::new(addon_parts, addon_cipher));
    let planes = Arc::new(PlaneController {
        context: options.planes.context(
            &options.storage,
            listening,
            certificates.about().outer_ca,
        )?,
        cache: plane_cache,
        recordings: Default::default(),
        replica: id,
        store: store.clone(),
        mirror: mirror.clone(),
        fleet: fleet.clone(),
        objects: objects.clone(),
        certificates: certificates.clone(),
        links: links.clone(),
        replicas: replicas.clone(),
        loopback: loopback.clone(),
        shutdown: shutdown.clone(),
    });

    // A kind that is not listed here is only stored.
    let mut handlers: Vec<Arc<dyn KindHandler>> = vec![
        Arc::new(IssuerHandler(auth.clone())),
        Arc::new(GrantHandler(auth.clone())),
        directory,
        addons.clone(),
        planes.clone(),
        Arc::new(ExtensionHandler(store.clone())),
        Arc::new(RepositoryHandler(objects.clone())),
    ];
    let url = certificates.url().clone();
    let sealed = Arc::new(SealedObjects { objects: objects.clone(), cipher: sealed_cipher });
    for kind in SEALED_KINDS {
        handlers.push(Arc::new(SealedHandler {
            kind,
            sealed: sealed.clone(),
            store: store.clone(),
            url: url.clone(),
        }));
    }
    let registry = Arc::new(Registry::new(fleet.clone(), objects, handlers));
    let sources = SourceController::new(SourceParts {
        store: store.clone(),
        mirror: mirror.clone(),
        registry: registry.clone(),
        addons: addons.clone(),
        sealed: sealed.clone(),
        audit: audit.clone(),
        replicas: replicas.clone(),
    });
    let audit_sinks = AuditSinkController {
        store: store.clone(),
        sealed: sealed.clone(),
        replicas: replicas.clone(),
        url: url.clone(),
    };
    let notifications =
        NotificationController { store: store.clone(), sealed, replicas: replicas.clone(), url };
    Ok(Arc::new(Hub {
        id,
        listening,
        offers_download: options.offers_download,
        anonymous: AnonymousLimits::default(),
        registry,
        sources,
        notifications,
        tokens: TokenIssuer { auth: auth.clone(), fleet: fleet.clone(), store: store.clone() },
        shutdown,
        metrics,
        store,
        mirror,
        certificates,
        audit,
        fleet,
        replicas,
        auth,
        links,
        relay,
        recordings,
        requests,
        apps,
        environments,
        audit_sinks,
        loopback,
        cipher,
        page_queries: Default::default(),
        addons,
        planes,
    }))
}
