//! The parts of a replica that hold data, which requests and maintenance share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::crypto::MasterKey;
use crate::index::Index;
use crate::metrics::Metrics;
use crate::names::BlobId;
use crate::store::Stores;

pub(crate) struct Storage {
    pub(crate) key: Arc<MasterKey>,
    pub(crate) stores: Arc<Stores>,
    pub(crate) index: Index,
    /// Whether other replicas may be using the index.
    pub(crate) is_shared: bool,
    pub(crate) pins: Arc<Pins>,
    pub(crate) metrics: Metrics,
}

/// Counts the readers of each blob that is being read. Such a blob is not deleted, even if its object is.
#[derive(Default)]
pub(crate) struct Pins(Mutex<HashMap<BlobId, usize>>);

/// Keeps some blobs from being deleted until it is dropped.
pub(crate) struct Pin {
    pins: Arc<Pins>,
    blobs: Vec<BlobId>,
}

impl Pins {
    pub(crate) fn pin(self: &Arc<Self>, blobs: Vec<BlobId>) -> Pin {
        let mut counts = self.0.lock();
        blobs.iter().for_each(|blob| *counts.entry(*blob).or_default() += 1);
        Pin { pins: self.clone(), blobs }
    }

    pub(crate) fn all(&self) -> Vec<BlobId> {
        self.0.lock().keys().copied().collect()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut counts = self.pins.0.lock();
        for blob in &self.blobs {
            if let Entry::Occupied(mut count) = counts.entry(*blob) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}
