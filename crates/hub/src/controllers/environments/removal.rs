//! Removing the namespaces whose lifetimes have ended. One replica does this.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::Instant;
use towline_api::{Nonce, Status};
use towline_runtime::Backoff;
use towline_store::{EnvironmentEdit, EnvironmentRecord};

use super::namespace::{EnvironmentNamespace, Presence};
use super::{EnvironmentController, cluster_error};
use crate::audit::AuditEntry;
use crate::database::store_call;
use crate::replicas::is_leader;

const INTERVAL: Duration = Duration::from_secs(1);
const REMOVALS_AT_ONCE: usize = 16;

impl EnvironmentController {
    /// Takes the next step of a removal. Returns whether the hub's namespace is gone.
    async fn remove_from_cluster(&self, record: &EnvironmentRecord) -> Result<bool, Status> {
        let Some(cluster) = self.fleet.by_id(record.cluster_id) else { return Ok(true) };
        if cluster.route().is_none() {
            return Err(cluster.unavailable_error());
        }
        let namespace = EnvironmentNamespace { client: &self.client(&cluster).await?, record };
        match namespace.presence().await.map_err(cluster_error)? {
            Presence::Missing | Presence::Foreign => Ok(true),
            Presence::Terminating => {
                Err(Status::conflict("the cluster is still deleting its objects"))
            }
            Presence::Own(metadata) => {
                namespace.delete(&metadata.uid).await.map(|()| false).map_err(cluster_error)
            }
        }
    }

    async fn remove(&self, record: EnvironmentRecord) -> Result<(), Status> {
        // A job may have renewed the lifetime since it was read. Once the mark is set, none can.
        let begin = |stored: &mut EnvironmentRecord| {
            stored.environment.removing |= stored.environment.expires <= Timestamp::now()
        };
        let record = if record.environment.removing {
            Some(record)
        } else {
            self.update(&record, begin).await?
        };
        let Some(record) = record.filter(|record| record.environment.removing) else {
            return Ok(());
        };
        let problem = match self.remove_from_cluster(&record).await {
            Ok(true) => {
                self.edit(&record, |stored, _| {
                    match stored.filter(|it| it.nonce == record.nonce) {
                        Some(_) => (EnvironmentEdit::Remove, ()),
                        None => (EnvironmentEdit::Keep, ()),
                    }
                })
                .await?;
                let (namespace, cluster) =
                    (&record.environment.namespace, &record.environment.cluster);
                let path = towline_api::v1::Call::DeleteEnvironment
                    .route()
                    .path_with(&[namespace.as_str(), cluster.as_str()]);
                let detail =
                    format!("the environment {namespace} is gone from cluster \"{cluster}\"");
                AuditEntry::record_own_change(&self.audit, "delete", path, detail);
                return Ok(());
            }
            Ok(false) => None,
            Err(status) => Some(status.message),
        };
        self.update(&record, |stored| stored.environment.problem = problem).await.map(drop)
    }

    pub(crate) async fn run_removals(&self) -> Infallible {
        let mut next_tries: HashMap<Nonce, (Instant, Backoff)> = HashMap::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            if !is_leader(self.replicas.as_deref()) || self.mirror.outage().is_some() {
                continue;
            }
            let Ok(ended) = store_call(self.store.environments_ending_by(Timestamp::now())).await
            else {
                continue;
            };
            let mut earlier = std::mem::take(&mut next_tries);
            let due = ended.into_iter().filter(|record| {
                let first = || (Instant::now(), Backoff::new(INTERVAL, Duration::from_secs(60)));
                let (at, backoff) = next_tries
                    .entry(record.nonce)
                    .or_insert(earlier.remove(&record.nonce).unwrap_or_else(first));
                let is_due = *at <= Instant::now();
                if is_due {
                    *at = Instant::now() + backoff.next_wait();
                }
                is_due
            });
            // A failed call to the database is logged, and the next round tries again.
            stream::iter(due)
                .for_each_concurrent(REMOVALS_AT_ONCE, async |record| _ = self.remove(record).await)
                .await;
        }
    }
}
