//! Handing each change in the store to the parts that keep a copy in memory.

use std::sync::Arc;

use towline_api::ReplicaId;
use towline_store::{ChangedIds, Delta, ObjectRecord};

use crate::apps::AppDirectory;
use crate::auth::Authenticator;
use crate::controllers::addons::ReportCache;
use crate::controllers::planes::PlaneCache;
use crate::fleet::Fleet;
use crate::mirror::Cache;
use crate::registry::ObjectCache;
use crate::replicas::Leases;

/// Everything in memory that follows the store.
#[derive(Clone)]
pub(super) struct Caches {
    pub(super) replica: ReplicaId,
    pub(super) objects: Arc<ObjectCache>,
    pub(super) auth: Arc<Authenticator>,
    pub(super) apps: Arc<AppDirectory>,
    pub(super) reports: Arc<ReportCache>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) planes: Arc<PlaneCache>,
    /// This replica's leases. Only a replica has leases.
    pub(super) leases: Option<Arc<Leases>>,
}

impl Caches {
    fn apply_objects(&self, changed_ids: Option<Vec<String>>, records: Vec<ObjectRecord>) {
        if self.objects.apply(changed_ids, records) {
            // Open requests to Apps look at the directory when the policy changes.
            self.apps.update(&self.objects.snapshot());
            self.auth.update_policy(&self.objects.snapshot());
        }
    }
}

impl Cache for Caches {
    /// The order matters. A Plane's object is applied before its cluster, and both are applied before the
    /// plane's record.
    fn apply(&self, mut delta: Delta) {
        let (tokens, clusters, objects) = match delta.changed_ids {
            Some(ChangedIds { tokens, clusters, objects }) => {
                (Some(tokens), Some(clusters), Some(objects))
            }
            None => (None, None, None),
        };
        let own_leases =
            delta.leases.extract_if(.., |lease| lease.replica == self.replica).collect();
        if let Some(leases) = self.leases.as_ref().filter(|_| clusters.is_none()) {
            leases.compare(own_leases);
        }
        self.apply_objects(objects, delta.objects);
        self.auth.apply_tokens(tokens, delta.tokens);
        self.reports.apply(clusters.as_deref(), delta.reports);
        let is_relabelled = self.fleet.apply(clusters.clone(), delta.clusters, delta.leases);
        if is_relabelled {
            self.auth.update_policy(&self.objects.snapshot());
        }
        self.planes.apply(&self.objects.snapshot(), clusters.as_deref(), delta.planes);
    }

    fn invalidate(&self) {
        self.apply_objects(None, Vec::new());
        self.auth.apply_tokens(None, Vec::new());
    }
}
