//! The clusters that the hub knows, and their links.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use towline_api::{ClusterId, ClusterName, Labels, Period, Status, Version, printable, v1};
use towline_store::{ClusterRecord, Store};

use crate::link::Link;
use crate::{internal, limits};

/// The time, as precisely as the store keeps it.
pub(crate) fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

pub(crate) struct Cluster {
    pub(crate) record: ClusterRecord,
    state: Mutex<State>,
    pub(crate) linked: Notify,
}

#[derive(Default)]
struct State {
    /// The last one that is not draining takes new requests.
    links: Vec<Arc<Link>>,
    /// When it last gained its first link, or lost its last.
    since: Option<Timestamp>,
    stored_sighting: Option<Timestamp>,
    version: Option<Version>,
    last_error: Option<String>,
    removed: bool,
}

impl State {
    fn serving(&self) -> Option<&Arc<Link>> {
        self.links.iter().rfind(|link| !link.is_retired())
    }
}

impl Cluster {
    fn new(record: ClusterRecord) -> Arc<Self> {
        let state = State { since: record.seen, stored_sighting: record.seen, ..State::default() };
        Arc::new(Self { record, state: Mutex::new(state), linked: Notify::new() })
    }

    /// The link for a new request, or a 503 that says since when there has been none.
    pub(crate) fn link(&self) -> Result<Arc<Link>, Status> {
        let state = self.state.lock();
        if let Some(link) = state.serving() {
            return Ok(link.clone());
        }
        let name = &self.record.name;
        let since = state.since.unwrap_or(self.record.created);
        let age = Period::roughly(since, Timestamp::now());
        let error = state
            .last_error
            .as_ref()
            .map(|error| format!("; last error: {error}"))
            .unwrap_or_default();
        Err(Status::unavailable(match state.since {
            Some(_) => {
                format!("cluster \"{name}\" has had no agent for {age}, since {since:.0}{error}")
            }
            None => format!(
                "cluster \"{name}\" has had no agent since it was added {age} ago, at {since:.0}{error}. \
                 Start one with a join token from: towline cluster token {name}"
            ),
        }))
    }

    /// Returns false if the cluster has been removed.
    pub(crate) fn attach(&self, link: Arc<Link>) -> bool {
        let mut state = self.state.lock();
        if state.removed {
            return false;
        }
        if state.serving().is_none() {
            state.since = Some(now());
        }
        // An agent that dials again has lost its earlier link, even if the hub has not noticed.
        for stale in state.links.extract_if(.., |earlier| earlier.instance == link.instance) {
            stale.closed.cancel();
        }
        state.version = Some(link.version.clone());
        state.last_error = None;
        state.links.push(link);
        // The latest enrolment wins, so an agent left running in a replaced cluster gets nothing.
        state.links.sort_by_key(|link| link.enrolled);
        if state.links.len() > limits::LINKS_PER_CLUSTER {
            state.links.remove(0).closed.cancel();
        }
        self.linked.notify_waiters();
        true
    }

    /// Sends no more requests on `link`.
    pub(crate) fn retire(&self, link: &Link, reason: &str) {
        let mut state = self.state.lock();
        let was_serving = state.serving().is_some();
        link.retire();
        if was_serving && state.serving().is_none() {
            state.since = Some(now());
            state.last_error = Some(printable(reason, 300));
        }
    }

    pub(crate) fn detach(&self, link: &Arc<Link>, reason: &str) {
        self.retire(link, reason);
        self.state.lock().links.retain(|other| !Arc::ptr_eq(other, link));
    }

    /// Notes why an agent was turned away, for whoever asks why there is none.
    pub(crate) fn note_refusal(&self, reason: &str) {
        let mut state = self.state.lock();
        if state.serving().is_none() {
            state.last_error = Some(reason.to_owned());
        }
    }

    pub(crate) fn describe(&self) -> v1::Cluster {
        let state = self.state.lock();
        let ClusterRecord { id, name, labels, created, .. } = self.record.clone();
        v1::Cluster {
            name,
            id,
            labels,
            created,
            connected: state.serving().is_some(),
            since: state.since,
            agent_version: state.version.clone(),
            last_error: state.last_error.clone(),
        }
    }
}

#[derive(Default)]
struct Index {
    by_name: HashMap<String, Arc<Cluster>>,
    by_id: HashMap<ClusterId, Arc<Cluster>>,
}

pub(crate) struct Fleet(RwLock<Index>);

impl Fleet {
    pub(crate) fn new(stored: Vec<ClusterRecord>) -> Self {
        let fleet = Self(RwLock::default());
        for record in stored {
            fleet.insert(record);
        }
        fleet
    }

    fn insert(&self, record: ClusterRecord) -> Arc<Cluster> {
        let cluster = Cluster::new(record);
        let mut index = self.0.write();
        index.by_name.insert(cluster.record.name.to_string(), cluster.clone());
        index.by_id.insert(cluster.record.id, cluster.clone());
        cluster
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<Arc<Cluster>> {
        self.0.read().by_name.get(name).cloned()
    }

    pub(crate) fn by_id(&self, id: ClusterId) -> Option<Arc<Cluster>> {
        self.0.read().by_id.get(&id).cloned()
    }

    pub(crate) fn list(&self) -> Vec<v1::Cluster> {
        let mut clusters: Vec<_> =
            self.0.read().by_id.values().map(|cluster| cluster.describe()).collect();
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        clusters
    }

    pub(crate) async fn add(
        &self,
        store: &Store,
        name: ClusterName,
        labels: Labels,
    ) -> Result<Arc<Cluster>, Status> {
        if labels.len() > towline_api::MAX_LABELS {
            return Err(Status::bad_request(format!(
                "a cluster has at most {} labels",
                towline_api::MAX_LABELS
            )));
        }
        let conflict = |message| Err(Status::new(StatusCode::CONFLICT, message));
        if self.0.read().by_id.len() >= limits::CLUSTERS {
            return conflict(format!("the hub holds {} clusters, its limit", limits::CLUSTERS));
        }
        let record =
            ClusterRecord { id: towline_pki::random(), name, labels, created: now(), seen: None };
        if !store.add_cluster(&record).await.map_err(internal)? {
            let name = record.name;
            return conflict(format!(
                "cluster \"{name}\" exists; for a new join token, run: towline cluster token {name}"
            ));
        }
        Ok(self.insert(record))
    }

    /// Revokes its agents and ends its links.
    pub(crate) async fn remove(&self, store: &Store, cluster: &Cluster) -> Result<(), Status> {
        store.remove_cluster(cluster.record.id).await.map_err(internal)?;
        let mut index = self.0.write();
        index.by_name.remove(cluster.record.name.as_str());
        index.by_id.remove(&cluster.record.id);
        let mut state = cluster.state.lock();
        state.removed = true;
        state.links.drain(..).for_each(|link| link.closed.cancel());
        Ok(())
    }

    /// Stores when each cluster last had a link, so that a restarted hub can still say since when
    /// it has none. For a cluster that has one, the stored time may lag by `slack`.
    pub(crate) async fn store_sightings(&self, store: &Store, slack: Duration) {
        let now = now();
        let due = |cluster: &Arc<Cluster>| {
            let mut state = cluster.state.lock();
            let (seen, slack) = if state.serving().is_some() {
                (now, slack)
            } else {
                (state.since?, Duration::ZERO)
            };
            state.stored_sighting.is_none_or(|stored| stored + slack < seen).then(|| {
                state.stored_sighting = Some(seen);
                (cluster.record.id, seen)
            })
        };
        let sightings: Vec<_> = self.0.read().by_id.values().filter_map(due).collect();
        if !sightings.is_empty()
            && let Err(error) = store.mark_seen(&sightings).await
        {
            tracing::error!("cannot store when clusters were last seen: {error}");
        }
    }
}
