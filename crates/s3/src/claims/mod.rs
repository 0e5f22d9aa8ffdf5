//! Serves ObjectBucketClaims, in one cluster or in every cluster of a kubeconfig.

mod controller;
mod definitions;
mod objects;
mod outputs;
mod request;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;
use towline_kube::ConfigSource;
use towline_runtime::Backoff;

use crate::admin::{Notices, Problem};
use crate::endpoint::Endpoint;
use crate::storage::Storage;

/// How often the kubeconfig is read for contexts that have been added or removed.
const CONTEXTS_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Which claims a service serves.
pub struct ClaimsOptions {
    /// The kubeconfig of the service's own cluster, or `None` if it serves no claims there.
    pub own: Option<ConfigSource>,
    /// A kubeconfig with a context for each other cluster, such as `towline kubeconfig` prints.
    pub fleet: Option<ConfigSource>,
    /// The name of the StorageClass that is created if it is missing.
    pub storage_class: String,
    /// The provisioner whose StorageClasses are served.
    pub provisioner: String,
}

/// What the controllers of all clusters share.
pub(crate) struct Claims {
    pub(crate) options: ClaimsOptions,
    pub(crate) storage: Arc<Storage>,
    pub(crate) notices: Arc<Notices>,
    /// Where the pods of the service's own cluster reach it, and where those of other clusters do.
    pub(crate) own_endpoint: Endpoint,
    pub(crate) fleet_endpoint: Endpoint,
    /// The CA that pods must trust, as PEM.
    pub(crate) ca: Option<String>,
}

/// The entry of one cluster among the problems in the status. Dropping it removes the entry.
struct Notice<'a> {
    notices: &'a Notices,
    subject: String,
}

impl Notice<'_> {
    fn raise(&self, cause: impl std::fmt::Display) {
        let fix = "check that the kubeconfig works, and that its user has the rights that the manual lists";
        self.raise_with(cause, fix.to_owned());
    }

    fn raise_with(&self, cause: impl std::fmt::Display, fix: String) {
        let message = format!("cannot serve {}: {cause}", self.subject);
        if self
            .notices
            .lock()
            .insert(self.subject.clone(), Problem { message: message.clone(), fix })
            .is_none()
        {
            tracing::warn!("{message}");
        }
    }

    fn clear(&self) {
        self.notices.lock().remove(&self.subject);
    }
}

impl Drop for Notice<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Claims {
    /// Returns whether the claims of the cluster with this name are served. The own cluster's name is empty.
    fn serves(&self, cluster: &str) -> bool {
        let has = |source: &ConfigSource| {
            source.contexts().is_ok_and(|names| names.iter().any(|name| name == cluster))
        };
        match cluster {
            "" => self.options.own.is_some(),
            _ => self.options.fleet.as_ref().is_some_and(has),
        }
    }

    fn notice(&self, subject: String) -> Notice<'_> {
        Notice { notices: &self.notices, subject }
    }

    async fn serve_cluster(&self, cluster: Option<String>, source: ConfigSource) -> Infallible {
        let notice =
            self.notice(format!("the claims of {}", cluster.as_deref().unwrap_or("this cluster")));
        let mut backoff = Backoff::new(Duration::from_millis(500), LONGEST_RETRY);
        loop {
            let began = Instant::now();
            let Err(cause) =
                controller::run(self, cluster.as_deref(), source.clone(), &notice).await;
            notice.raise(cause);
            if began.elapsed() > LONGEST_RETRY {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    async fn serve_fleet(&self, source: &ConfigSource) -> Infallible {
        let notice = self.notice("the claims of other clusters".to_owned());
        let mut handles: BTreeMap<String, AbortHandle> = BTreeMap::new();
        let mut running = FuturesUnordered::new();
        let mut rereads = tokio::time::interval(CONTEXTS_INTERVAL);
        loop {
            tokio::select! {
                _ = rereads.tick() => {}
                Some(_) = running.next() => continue,
            }
            let Ok(contexts) = source.contexts().inspect_err(|cause| notice.raise(cause)) else {
                continue;
            };
            notice.clear();
            handles
                .extract_if(.., |name, _| !contexts.contains(name))
                .for_each(|(_, handle)| handle.abort());
            for name in contexts {
                handles.entry(name).or_insert_with_key(|name| {
                    let (serving, handle) = abortable(
                        self.serve_cluster(Some(name.clone()), source.with_context(name)),
                    );
                    running.push(serving);
                    handle
                });
            }
        }
    }

    pub(crate) async fn run(&self) -> Infallible {
        let ClaimsOptions { own, fleet, .. } = &self.options;
        let own = async {
            let Some(source) = own else { return std::future::pending().await };
            self.serve_cluster(None, source.clone()).await
        };
        let fleet = async {
            let Some(source) = fleet else { return std::future::pending().await };
            self.serve_fleet(source).await
        };
        tokio::select! {
            never = own => never,
            never = fleet => never,
        }
    }
}
