//! The clusters that the hub knows and their links, in memory.

mod cluster;
mod compressible;
mod connection;
mod link;
mod link_table;
mod stats;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use towline_api::{ClusterId, ClusterName, Labels, Status, printable, v1};
use towline_store::{ClusterRecord, Lease, Store};

pub(crate) use self::cluster::{Cluster, LinkRoute, ServerVersion};
pub use self::compressible::CompressionPolicy;
pub(crate) use self::connection::{
    MuxConnection, Payload, RetryClass, StreamPermit, evacuated, stream_head, too_many_open,
};
pub(crate) use self::link::{AgentProcess, BufferBudget, Link};
pub(crate) use self::link_table::LinkTable;
pub(crate) use self::stats::{LinkStats, SAMPLE_SECONDS, collect_stats};
use crate::database::{now_millis, store_call};
use crate::limits;

pub(crate) fn no_such_cluster(name: &str) -> Status {
    Status::not_found(format!(
        "there is no cluster \"{}\"; see: towline cluster list",
        printable(name, 80)
    ))
}

fn too_many_labels() -> Status {
    Status::bad_request(format!("a cluster has at most {} labels", towline_api::MAX_LABELS))
}

pub(crate) async fn relabel(
    store: &Store,
    cluster: &Cluster,
    v1::RelabelRequest { set, remove }: v1::RelabelRequest,
) -> Result<(), Status> {
    let mut refusal = no_such_cluster(cluster.record.name.as_str());
    let decide = |mut labels: Labels| {
        labels.retain(|key, _| !remove.contains(key));
        labels.extend(set);
        refusal = too_many_labels();
        Some(labels).filter(|labels| labels.len() <= towline_api::MAX_LABELS)
    };
    if store_call(store.relabel(cluster.record.id, decide)).await? { Ok(()) } else { Err(refusal) }
}

#[derive(Default)]
struct Index {
    by_name: HashMap<String, Arc<Cluster>>,
    by_id: HashMap<ClusterId, Arc<Cluster>>,
}

#[derive(Default)]
pub(crate) struct Fleet(RwLock<Index>);

impl Fleet {
    /// Applies the store's records for the `changed_ids`, or for all clusters if that is `None`. `leases` are
    /// those of other replicas. Returns whether any cluster's labels have changed.
    pub(crate) fn apply(
        &self,
        changed_ids: Option<Vec<ClusterId>>,
        records: Vec<ClusterRecord>,
        leases: Vec<Lease>,
    ) -> bool {
        let mut held: HashMap<ClusterId, Vec<Arc<Lease>>> = HashMap::new();
        for lease in leases {
            held.entry(lease.link.cluster).or_default().push(Arc::new(lease));
        }
        let present: HashSet<ClusterId> = records.iter().map(|record| record.id).collect();
        let is_start = changed_ids.is_none();
        let mut index = self.0.write();
        for id in changed_ids.unwrap_or_else(|| index.by_id.keys().copied().collect()) {
            let Some(gone) = (!present.contains(&id)).then(|| index.by_id.remove(&id)).flatten()
            else {
                continue;
            };
            let name = gone.record.name.as_str();
            if index.by_name.get(name).is_some_and(|named| named.record.id == id) {
                index.by_name.remove(name);
            }
            gone.remove();
        }
        let mut is_relabelled = false;
        for record in records {
            if let Some(known) =
                index.by_id.get(&record.id).filter(|known| *known.labels.read() != record.labels)
            {
                *known.labels.write() = record.labels.clone();
                is_relabelled = true;
            }
            let rebuilt = record.rebuilt;
            let cluster = index
                .by_id
                .entry(record.id)
                .or_insert_with(|| Cluster::new(record, is_start))
                .clone();
            cluster.note_rebuild(rebuilt);
            cluster.set_leases(held.remove(&cluster.record.id).unwrap_or_default());
            index.by_name.insert(cluster.record.name.to_string(), cluster);
        }
        is_relabelled
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<Arc<Cluster>> {
        self.0.read().by_name.get(name).cloned()
    }

    /// Returns the cluster or a 404. Use this only for a caller who may know of every cluster.
    pub(crate) fn find(&self, name: &str) -> Result<Arc<Cluster>, Status> {
        self.by_name(name).ok_or_else(|| no_such_cluster(name))
    }

    pub(crate) fn by_id(&self, id: ClusterId) -> Option<Arc<Cluster>> {
        self.0.read().by_id.get(&id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Cluster>> {
        self.0.read().by_id.values().cloned().collect()
    }

    pub(crate) fn list(&self) -> Vec<v1::Cluster> {
        let mut clusters: Vec<_> = self.all().iter().map(|cluster| cluster.describe()).collect();
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        clusters
    }

    /// Adds a cluster to the store, from where it reaches every replica's fleet.
    pub(crate) async fn add(
        &self,
        store: &Store,
        name: ClusterName,
        labels: Labels,
    ) -> Result<ClusterId, Status> {
        if labels.len() > towline_api::MAX_LABELS {
            return Err(too_many_labels());
        }
        let conflict = |message| Err(Status::conflict(message));
        if self.0.read().by_id.len() >= limits::CLUSTERS {
            return conflict(format!("the hub holds {} clusters, its limit", limits::CLUSTERS));
        }
        let record = ClusterRecord {
            id: towline_pki::random(),
            name,
            labels,
            created: now_millis(),
            seen: None,
            rebuilt: None,
        };
        if !store_call(store.add_cluster(&record)).await? {
            let name = record.name;
            return conflict(format!(
                "cluster \"{name}\" exists; for a new join token, run: towline cluster token {name}"
            ));
        }
        Ok(record.id)
    }

    /// Stores when each cluster last had a link, so that a restarted hub can still say how long a cluster has
    /// been disconnected. For a connected cluster, the stored time may lag by `slack`.
    pub(crate) async fn store_last_seen(&self, store: &Store, slack: Duration) {
        let due = |cluster: Arc<Cluster>| Some((cluster.last_seen_to_store(slack)?, cluster));
        let due: Vec<_> = self.all().iter().cloned().filter_map(due).collect();
        for batch in due.chunks(1000) {
            let rows =
                Vec::from_iter(batch.iter().map(|(seen, cluster)| (cluster.record.id, *seen)));
            if store_call(store.mark_seen(&rows)).await.is_err() {
                return;
            }
            batch.iter().for_each(|(seen, cluster)| cluster.set_stored_last_seen(*seen));
        }
    }
}
