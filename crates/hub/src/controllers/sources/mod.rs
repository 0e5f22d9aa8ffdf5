//! The source controller: following Git repositories, registries and chart repositories.
//!
//! Every change to objects passes through here, since an Addon's files must be fetched and decrypted before
//! the registry admits it, and since a Repository's objects are not changed by hand. One replica checks the
//! sources at their intervals, and any replica checks one on request. A check stores its result only if the
//! object is as the check found it, so two replicas never store the same commit twice.

mod by_hand;
mod check;
mod expand;
mod handler;
mod preview;
mod repository;
mod schedule;
mod webhook;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, Semaphore};
use towline_addon::source::{Host, Loader};
use towline_api::objects::{Credential, Kind, ObjectReference, SopsKey};
use towline_api::{Fingerprint, Status};
use towline_fetch::{Fetcher, Memory};
use towline_pki::DataCipher;
use towline_sops::Keyring;
use towline_store::Store;

pub(crate) use self::by_hand::Applied;
use self::check::Refused;
pub(crate) use self::handler::RepositoryHandler;
pub(crate) use self::preview::Viewer;
use super::addons::AddonController;
use super::sealed::SealedObjects;
use crate::audit::AuditLog;
use crate::error::internal_error;
use crate::limits;
use crate::mirror::Mirror;
use crate::registry::Registry;
use crate::replicas::Replicas;

/// The parts of the hub that the source controller uses.
pub(crate) struct SourceParts {
    pub(crate) store: Arc<Store>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) addons: Arc<AddonController>,
    pub(crate) sealed: Arc<SealedObjects>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) replicas: Option<Arc<Replicas>>,
}

pub(crate) struct SourceController {
    parts: SourceParts,
    /// What fetches have learnt, and the fingerprint of the logins with which they did.
    memory: Mutex<Option<(Fingerprint, Arc<Memory>)>>,
    /// One lock for each source that is being checked, by its key.
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// The version that each object last refused for good.
    refused: Mutex<HashMap<ObjectReference, Refused>>,
    /// The keys of the sources that webhooks have asked for.
    requested: Mutex<HashSet<String>>,
    has_request: Notify,
    /// Limits how many sources are downloaded and loaded at once.
    load_permits: Semaphore,
    /// Limits how many diffs, syncs and webhooks are served at once.
    request_permits: Semaphore,
}

/// Runs blocking work on a thread of its own.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(internal_error)
}

impl SourceController {
    pub(crate) fn new(parts: SourceParts) -> Self {
        Self {
            parts,
            memory: Mutex::default(),
            locks: Mutex::default(),
            refused: Mutex::default(),
            requested: Mutex::default(),
            has_request: Notify::new(),
            load_permits: Semaphore::new(limits::SOURCE_LOADS),
            request_permits: Semaphore::new(limits::SOURCE_REQUESTS),
        }
    }

    fn cipher(&self) -> &DataCipher {
        &self.parts.sealed.cipher
    }

    fn fingerprint(&self, value: &impl serde::Serialize) -> Fingerprint {
        self.cipher().fingerprint(json!(value).to_string().as_bytes())
    }

    /// Returns a fingerprint that changes with any Credential or SopsKey.
    fn logins(&self) -> Fingerprint {
        let objects = self.parts.registry.snapshot();
        let all = objects.of_kind(Kind::Credential).chain(objects.of_kind(Kind::SopsKey));
        let each = all.map(|object| {
            objects
                .state(&ObjectReference::to(object))
                .sealed
                .as_ref()
                .map(|sealed| sealed.fingerprint)
        });
        self.fingerprint(&Vec::from_iter(each))
    }

    fn loader_with(
        &self,
        fetcher: Fetcher,
        more_keys: &[SopsKey],
        is_preview: bool,
    ) -> Arc<Loader> {
        let mut keys = Keyring::default();
        for key in self.parts.sealed.specs::<SopsKey>().iter().chain(more_keys) {
            // Admission reports a key that is not valid.
            let _ = keys.add(key.age.expose());
        }
        Arc::new(Loader { fetcher, keys, host: Host::Hub, is_preview, warn: |_| () })
    }

    /// Returns a loader for one check or one request. It fetches each source at most once.
    fn loader(&self) -> Arc<Loader> {
        let logins = self.logins();
        let mut known = self.memory.lock();
        known.take_if(|(then, _)| *then != logins);
        let memory = known.get_or_insert_with(|| (logins, Arc::default())).1.clone();
        drop(known);
        self.loader_with(Fetcher::new(self.parts.sealed.specs::<Credential>(), memory), &[], false)
    }

    /// Admits one more diff, sync or webhook, or refuses it at once.
    pub(crate) fn admit_request(&self) -> Result<tokio::sync::SemaphorePermit<'_>, Status> {
        self.request_permits.try_acquire().map_err(|_| {
            let message = format!(
                "the hub is serving {} diffs, syncs and webhooks already; try again",
                limits::SOURCE_REQUESTS
            );
            Status::new(http::StatusCode::TOO_MANY_REQUESTS, message)
        })
    }
}
