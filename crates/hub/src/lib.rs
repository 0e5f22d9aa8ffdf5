//! The hub: it authenticates callers, finds the link to their cluster, and relays their requests.
//!
//! [`run`] is all of it, set up by [`Options`]. Requests to clusters read only memory: `callers`
//! and `fleet` are loaded at the start and written through to the store. It does not know the terminal.

mod address;
mod admin;
mod callers;
mod certificates;
mod connect;
mod enrol;
mod fleet;
mod folder;
mod limits;
mod link;
mod listener;
mod probe;
mod redirect;
mod relay;
mod relayed;
mod routes;
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use towline_api::{HubUrl, Period, Status};
use towline_runtime::{Drain, Failure};
use towline_store::Store;
use towline_tunnel::Budget;

use crate::callers::Callers;
use crate::certificates::Certificates;
use crate::fleet::Fleet;
use crate::folder::Folder;

pub struct Options {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    /// By default, where it listens.
    pub url: Option<HubUrl>,
    pub given: Option<GivenCertificate>,
    pub outer_ca: Option<PathBuf>,
    pub agent_certificate_ttl: Period,
    pub drain_timeout: Period,
    pub streams_per_caller: u32,
    /// Bytes that stalled readers may leave unread, on one link and on all together.
    pub link_buffer: usize,
    pub hub_buffer: usize,
}

/// PEM files, read again whenever they change.
#[derive(Clone)]
pub struct GivenCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

struct Hub {
    options: Options,
    url: HubUrl,
    store: Store,
    certificates: Certificates,
    callers: Callers,
    fleet: Fleet,
    budget: Arc<Budget>,
    handshakes: Arc<Semaphore>,
    /// Held while the store and its copy in memory change together.
    changing: tokio::sync::Mutex<()>,
    drain: Drain,
    /// Cancelled once the drain is over. Links last until then, to carry the last requests.
    stopped: CancellationToken,
}

/// Serves until `stop`, and then drains.
pub async fn run(options: Options, stop: impl Future<Output = ()>) -> Result<(), Failure> {
    let (listener, address) = listener::bind(options.listen)?;
    let url = options.url.clone().unwrap_or_else(|| match address.ip().is_unspecified() {
        true => HubUrl::localhost(address.port()),
        false => address.into(),
    });
    let folder = Folder::open(&options.data_dir)?;
    let certificates = Certificates::new(folder.authority()?, &url, &options)?;
    let (store, tokens, clusters) = folder.database().await?;
    let hub = Arc::new(Hub {
        url,
        certificates,
        callers: Callers::new(tokens),
        fleet: Fleet::new(clusters),
        store,
        budget: Budget::new(options.hub_buffer),
        handshakes: Arc::new(Semaphore::new(limits::AGENT_HANDSHAKES)),
        changing: tokio::sync::Mutex::default(),
        drain: Drain::default(),
        stopped: CancellationToken::new(),
        options,
    });
    let _stop_tasks = hub.stopped.clone().drop_guard();
    folder.write_admin_config(&hub, address).await?;
    tracing::info!("listening on {address} as {}", hub.url);
    if hub.options.url.is_none() && address.ip().is_unspecified() {
        tracing::info!(
            "join tokens and kubeconfigs will name localhost; for other machines, set --url"
        );
    }

    tokio::select! {
        never = listener::accept(&hub, listener) => match never {},
        never = hub.certificates.keep_current() => match never {},
        never = hub.keep_house() => match never {},
        () = stop => {}
    }
    let deadline = hub.options.drain_timeout;
    tracing::info!("draining, for up to {deadline}");
    match hub.drain.run(deadline.duration()).await {
        0 => tracing::info!("stopped"),
        cut => tracing::warn!("stopped, cutting {cut} connections that were still busy"),
    }
    hub.fleet.store_sightings(&hub.store, Duration::ZERO).await;
    hub.stopped.cancel();
    hub.store.close().await;
    Ok(())
}

impl Hub {
    /// Runs `task` until it ends or the hub has stopped.
    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task))
    }

    async fn keep_house(&self) -> std::convert::Infallible {
        loop {
            // Expired tokens stay a while, so that their holders are told what happened.
            let cutoff = Timestamp::now() - limits::EXPIRED_TOKEN_MEMORY;
            match self.store.forget_expired(cutoff).await {
                Ok(()) => self.callers.forget_expired(cutoff),
                Err(error) => tracing::error!("cannot forget expired tokens: {error}"),
            }
            for _ in 0..720 {
                tokio::time::sleep(Duration::from_secs(5)).await;
                self.fleet.store_sightings(&self.store, Duration::from_secs(60)).await;
            }
        }
    }
}

/// The cause goes to the log and not to the caller.
fn internal(error: impl std::fmt::Display) -> Status {
    tracing::error!("a request failed inside the hub: {error}");
    Status::new(http::StatusCode::INTERNAL_SERVER_ERROR, "the hub failed; its log has the cause")
}
