//! Starting the hub's parts, running their loops, and stopping them in order.

mod admin_config;
mod assemble;
mod caches;
mod options;
mod pod;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use tokio::net::TcpListener;
use towline_api::{HubUrl, Period};
use towline_runtime::{BindError, Failure, ProbeServer};

use self::admin_config::{follow_ca, write_admin_config};
pub(crate) use self::assemble::{Environment, build_hub};
pub use self::options::Options;
use self::pod::Pod;
pub use self::pod::PodOptions;
use crate::audit::Backlog;
use crate::controllers::planes::PlaneThread;
use crate::database::store_call;
use crate::http::accept_callers;
use crate::hub::Hub;
use crate::limits;
use crate::replicas::advertised_address;
use crate::storage::HubStorage;

/// Runs a hub until `stop` resolves, and then drains it. Fails if the hub cannot start, or its plane thread
/// ends.
pub fn run(
    mut options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Failure>> {
    Box::pin(async move {
        let mut stop = std::pin::pin!(stop);
        let (listener, address) = listen(options.listen, "--listen")?;
        let monitor = options
            .metrics_listen
            .map(|address| listen(address, "--metrics-listen"))
            .transpose()?;
        let pod = Pod::open(std::mem::take(&mut options.pod)).await?;
        let mut aliases = Vec::new();
        if let Some(pod) = &pod {
            let settle = async {
                if options.storage.secret.is_none() {
                    options.storage.secret = pod.shared_secret().await?;
                }
                pod.addresses(options.url.clone()).await
            };
            let settled = tokio::select! {
                settled = settle => settled?,
                () = &mut stop => return Ok(()),
            };
            (options.url, aliases) = settled;
        }
        let (storage, store, authority) = HubStorage::open(&options.storage).await?;
        let (replica_listener, replica_address) =
            listen_for_replicas(&options, address).await?.unzip();
        let url = storage.url(&store, options.url.as_ref()).await?.unwrap_or_else(|| {
            if !address.ip().is_unspecified() {
                return address.into();
            }
            tracing::info!(
                "join tokens and kubeconfigs will name localhost; for other machines, set --url"
            );
            HubUrl::localhost(address.port())
        });
        let environment =
            Environment { store, authority, url, aliases, listening: address, replica_address };
        let hub = build_hub(&options, environment)?;
        let _stop_tasks = hub.shutdown.stopped.clone().drop_guard();
        let unreadable =
            |cause| Failure::failed(format!("cannot use {}: {cause}", hub.store.location()));
        hub.mirror.read_changes(true).await.map_err(unreadable)?;
        write_admin_config(&hub, &storage).await?;
        let publishing = async {
            let Some(pod) = &pod else { return std::future::pending().await };
            pod.publish_continuously(&storage).await
        };
        // The config is published before the hub is ready, so that whoever waits for readiness finds this
        // start's config.
        if let Some(pod) = &pod {
            let _ = pod.publish(&storage).await;
        }

        // These tasks keep running during the drain.
        let mirror = hub.mirror.clone();
        hub.shutdown.spawn(async move { mirror.follow_store().await });
        let auth = hub.auth.clone();
        hub.shutdown.spawn(async move { auth.run_request_deadlines().await });
        let audit = hub.audit.clone();
        let store = hub.store.clone();
        hub.shutdown.spawn(async move { audit.run_writer(&store).await });
        if let Some((replicas, listener)) = hub.replicas.clone().zip(replica_listener) {
            replicas.join().await?;
            hub.shutdown.spawn(replicas.run(listener));
        }
        if let Some((listener, address)) = monitor {
            tracing::info!("metrics are at http://{address}/metrics");
            hub.shutdown
                .spawn(ProbeServer::on(listener, limits::MONITOR_CONNECTIONS).serve(hub.clone()));
        }
        tracing::info!("listening on {address} as {}", hub.certificates.url());
        let accepting = hub.shutdown.spawn(accept_callers(hub.clone(), listener));
        let mut plane_thread = PlaneThread::start(&hub.planes)?;
        tokio::select! {
            _ = &mut plane_thread.ended => return Err(Failure::failed("the thread that runs planes has ended")),
            never = hub.certificates.run_renewal() => match never {},
            never = follow_ca(&hub, &storage) => match never {},
            never = publishing => match never {},
            never = hub.addons.run_rollouts() => match never {},
            never = Box::pin(hub.sources.run()) => match never {},
            never = Box::pin(hub.notifications.run()) => match never {},
            never = Box::pin(hub.audit_sinks.run()) => match never {},
            never = Box::pin(hub.environments.run_removals()) => match never {},
            never = Box::pin(hub.recordings.run_pruner()) => match never {},
            never = hub.apps.run_maintenance() => match never {},
            never = maintain_store(&hub) => match never {},
            never = hub.auth.run_maintenance() => match never {},
            never = hub.anonymous.failed_logins.run_cleanup() => match never {},
            never = hub.audit.run_pruner(&hub.store) => match never {},
            () = stop => accepting.abort(),
        }
        let _ = accepting.await;
        hub.planes.recordings.finish().await;
        plane_thread.stop().await;
        drain_and_close(&hub, options.drain_timeout).await;
        hub.planes.stop_local_planes().await;
        Ok(())
    })
}

fn listen(address: SocketAddr, flag: &'static str) -> Result<(TcpListener, SocketAddr), Failure> {
    towline_runtime::bind(address, flag).map_err(BindError::in_plain_words)
}

/// Opens the port for other replicas, and returns it with the address that they should dial.
async fn listen_for_replicas(
    options: &Options,
    public: SocketAddr,
) -> Result<Option<(TcpListener, SocketAddr)>, Failure> {
    let Some(database) = &options.storage.database else { return Ok(None) };
    let wanted = options.replica_listen.unwrap_or(SocketAddr::new(public.ip(), 0));
    let (listener, bound) = listen(wanted, "--replica-listen")?;
    Ok(Some((listener, advertised_address(bound, options.replica_ip, database).await)))
}

/// Deletes expired rows every hour, and stores when each cluster was last seen.
async fn maintain_store(hub: &Hub) -> Infallible {
    loop {
        // Expired tokens are kept for a while, so that their holders can be told that they expired.
        let now = Timestamp::now();
        let _ =
            store_call(hub.store.prune_expired_tokens(
                now - limits::EXPIRED_TOKEN_MEMORY,
                now - limits::PAST_EXPIRY,
            ))
            .await;
        let _ = store_call(hub.store.prune_changes()).await;
        for _ in 0..720 {
            tokio::time::sleep(Duration::from_secs(5)).await;
            if hub.mirror.outage().is_none() {
                hub.fleet.store_last_seen(&hub.store, limits::LAST_SEEN_SLACK).await;
            }
        }
    }
}

async fn drain_and_close(hub: &Hub, deadline: Period) {
    tracing::info!("draining, for up to {deadline}");
    let cut = hub.shutdown.drain.run(deadline.duration()).await;
    let ended_by = Instant::now() + Duration::from_secs(1);
    let final_writes = async {
        hub.fleet.store_last_seen(&hub.store, Duration::ZERO).await;
        hub.shutdown.stopped.cancel();
        // The requests that the cancellation cuts are recorded as their tasks end.
        while hub.metrics.open_requests.count() > 0 && Instant::now() < ended_by {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let _ = hub.audit.flush(&hub.store).await;
        let _ = tokio::time::timeout(limits::DATABASE_TIME / 2, hub.recordings.finish()).await;
        if hub.replicas.is_some() {
            let _ = store_call(hub.store.evict_replica(hub.id, i64::MAX)).await;
        }
        hub.store.close().await;
    };
    if hub.mirror.outage().is_none() {
        let _ = tokio::time::timeout(limits::DATABASE_TIME, final_writes).await;
    }
    if let Backlog { queued_bytes: waiting @ 1.., .. } = hub.audit.backlog() {
        tracing::error!("{waiting} bytes of the audit log could not be written, and are lost");
    }
    match cut {
        0 => tracing::info!("stopped"),
        cut => tracing::warn!("stopped, cutting {cut} connections that were still busy"),
    }
}
