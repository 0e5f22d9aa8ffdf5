//! A collection's changes as typed objects, for a controller that never gives up.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use towline_runtime::Backoff;

use super::reflector::{Reflector, WatchEvent};
use crate::collection::Collection;
use crate::error::Error;
use crate::object_key::ObjectKey;
use crate::reader::RetryingReader;

/// An API server that has just started refuses everyone for a moment.
const STARTUP_GRACE: Duration = Duration::from_secs(3);

/// A change that [`inform`] reports.
#[derive(Debug)]
pub enum InformerEvent<T> {
    /// An object was listed, created or changed.
    Applied(ObjectKey, T),
    /// An object was deleted, is no longer selected, or can no longer be decoded.
    Deleted(ObjectKey),
    /// A list is complete, so every object of the collection has been reported.
    Synced {
        /// Whether the cluster serves the kind. If it does not, the collection is empty.
        is_served: bool,
    },
}

/// Passes every change of `collection` to `report`. It fails only if it is refused before its first list.
/// After that, the objects that were reported stay valid until another list succeeds.
pub async fn inform<T: DeserializeOwned>(
    reader: &RetryingReader,
    collection: Collection,
    report: impl FnMut(InformerEvent<T>),
) -> Result<Infallible, Error> {
    inform_versions(reader, collection, &[], report).await
}

/// Like [`inform`], for a kind whose CRD may serve any of `versions`, and may move between them. The first
/// version is the collection's.
pub async fn inform_versions<T: DeserializeOwned>(
    reader: &RetryingReader,
    collection: Collection,
    versions: &'static [&'static str],
    mut report: impl FnMut(InformerEvent<T>),
) -> Result<Infallible, Error> {
    #[derive(Deserialize)]
    struct Named {
        metadata: ObjectKey,
    }
    let key_of = |text: &str| serde_json::from_str::<Named>(text).ok().map(|named| named.metadata);
    let plural = &collection.resource.plural;
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
    let start = || Reflector::new(reader.clone(), collection.clone()).with_versions(versions);
    let mut reflector = start();
    let mut known = HashSet::new();
    let mut unseen = HashSet::new();
    let began = Instant::now();
    let mut has_synced = false;
    loop {
        let events = match reflector.next_events().await {
            Ok(events) => events,
            Err(error) if !has_synced && began.elapsed() >= STARTUP_GRACE => return Err(error),
            Err(error) => {
                if has_synced {
                    tracing::warn!("cannot follow {plural}: {error}");
                }
                backoff.wait().await;
                reflector = start();
                continue;
            }
        };
        for event in events {
            match event {
                WatchEvent::ListStarted => unseen.extend(known.drain()),
                WatchEvent::Applied(text) => {
                    let Some(key) = key_of(text.get()) else { continue };
                    match serde_json::from_str(text.get()) {
                        Ok(object) => {
                            unseen.remove(&key);
                            known.insert(key.clone());
                            report(InformerEvent::Applied(key, object));
                        }
                        // The error is not logged, because it may quote a Secret.
                        Err(_) => {
                            tracing::warn!(
                                "cannot read {key} among the {plural}, so it counts as deleted"
                            );
                            // The object's earlier version must not stay in force.
                            if known.remove(&key) {
                                report(InformerEvent::Deleted(key));
                            }
                        }
                    }
                }
                WatchEvent::Deleted(text) => {
                    if let Some(key) = key_of(text.get()).filter(|key| known.remove(key)) {
                        report(InformerEvent::Deleted(key));
                    }
                }
                WatchEvent::ListDone => {
                    std::mem::take(&mut unseen)
                        .into_iter()
                        .for_each(|key| report(InformerEvent::Deleted(key)));
                    has_synced = true;
                    backoff.reset();
                    report(InformerEvent::Synced { is_served: reflector.is_served() });
                }
            }
        }
        // A long list must not keep the thread from its other work.
        tokio::task::yield_now().await;
    }
}
