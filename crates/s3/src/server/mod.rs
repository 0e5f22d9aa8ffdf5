//! Runs a replica.

mod addresses;
mod health;
mod listener;
mod master_key;
mod startup;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio_util::task::AbortOnDropHandle;
use towline_api::{Domain, ObjectName, Period};
use towline_runtime::files::DataDir;
use towline_runtime::{Drain, Failure, ProbeServer};

use self::addresses::Addresses;
use self::health::Health;
pub(crate) use self::startup::open;
pub use self::startup::{Rebuilt, StorageOptions, rebuild};
pub use self::tls::Tls;
use crate::admin::{self, AdminFile, Handler, Notices};
use crate::claims::{Claims, ClaimsOptions};
use crate::endpoint::Endpoint;
use crate::maintenance::{self, Schedule};
use crate::protocol::{Protocol, ProtocolOptions};

/// How long requests that are under way may take to finish, once the replica is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(25);
const CLOSE_TIME: Duration = Duration::from_secs(5);

/// The settings of one replica.
pub struct Options {
    /// Where the replica's index, master key and stores are.
    pub storage: StorageOptions,
    /// The address to listen on.
    pub listen: SocketAddr,
    /// The URL at which clients reach the service, if that is not the address that it listens on.
    pub endpoint: Option<Endpoint>,
    /// Further domains under which `BUCKET.DOMAIN` names a bucket.
    pub domains: Vec<Domain>,
    /// The Kubernetes Service in front of this pod.
    pub service: Option<ObjectName>,
    /// The certificate to serve.
    pub tls: Tls,
    /// The claims to serve.
    pub claims: ClaimsOptions,
    /// The time from the end of one scrub to the start of the next.
    pub scrub_interval: Period,
    /// Whether each request is logged.
    pub access_log: bool,
    /// The address for probes and metrics. With `None`, neither is served.
    pub health_listen: Option<SocketAddr>,
    /// How long the replica goes on accepting connections after it is told to stop.
    pub stop_delay: Period,
}

/// Runs a replica until `stop`, and then lets the requests that are under way finish.
pub fn serve(
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Failure>> {
    Box::pin(async move {
        let data_dir = DataDir::open(&options.storage.data_dir)?;
        let (listener, bound) = towline_runtime::bind(options.listen, "--listen")?;
        let addresses = Addresses::find(&options, bound).await?;
        // A start that replays a long journal must not be taken for a hang.
        let health = Arc::new(Health::default());
        let probes = ProbeServer::bind(options.health_listen).await?;
        let _probes = AbortOnDropHandle::new(tokio::spawn(probes.serve(health.clone())));
        let mut stop = stop;
        let storage = tokio::select! {
            opened = open(&options.storage, &data_dir) => opened?,
            () = &mut stop => return Ok(()),
        };

        let certificates =
            tls::Certificates::load(options.tls, &storage, &data_dir, addresses.hosts.clone())
                .await?;
        let admin_file = Arc::new(AdminFile {
            path: data_dir.file(admin::FILE_NAME),
            endpoint: addresses.for_admin.clone(),
            ca_bundle: certificates.ca_file.clone(),
        });
        let notices = Arc::new(Notices::default());
        let handler = Handler {
            storage: storage.clone(),
            notices: notices.clone(),
            admin_file: admin_file.clone(),
            endpoint: addresses.public.clone(),
        };
        let protocol_options = ProtocolOptions {
            domains: addresses.domains,
            is_secure: addresses.public.is_https,
            logs_requests: options.access_log,
        };
        let protocol = Arc::new(Protocol::new(storage.clone(), protocol_options, handler));
        let drain = Drain::default();
        let accepting =
            listener::accept(listener, certificates.acceptor(), protocol, drain.clone());
        let _accepting = AbortOnDropHandle::new(tokio::spawn(accepting));
        admin_file.refresh(&storage).await?;
        tracing::info!(
            "serving S3 at {}; the administrator's key is in {}",
            addresses.public,
            admin_file.path.display()
        );

        let claims = Claims {
            options: options.claims,
            storage: storage.clone(),
            notices: notices.clone(),
            own_endpoint: addresses.for_own_pods,
            fleet_endpoint: addresses.for_other_pods,
            ca: certificates.ca_pem.clone(),
        };
        let replica = hex::encode(towline_pki::random::<8, [u8; 8]>());
        let schedule = Schedule::new(options.scrub_interval.duration(), storage.is_shared);
        let stopping = async {
            stop.await;
            tokio::time::sleep(options.stop_delay.duration()).await;
            drain.run(DRAIN_TIME).await
        };
        // The heartbeat goes on during the drain, since it protects the blobs that are being read.
        let cut = tokio::select! {
            cut = stopping => cut,
            never = maintenance::run(&storage, schedule, &replica, async || claims.run().await) => match never {},
            never = health.follow(&storage, &notices, &admin_file) => match never {},
            never = certificates.renew() => match never {},
        };
        if cut > 0 {
            tracing::warn!("cut {cut} connections that had not finished within {DRAIN_TIME:?}");
        }
        let close = async {
            let _ = maintenance::resign(&storage, &replica).await;
            storage.index.close().await;
        };
        let _ = tokio::time::timeout(CLOSE_TIME, close).await;
        Ok(())
    })
}
