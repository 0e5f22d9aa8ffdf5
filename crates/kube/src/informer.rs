//! A collection's changes as typed objects, for a controller that never gives up.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use towline_runtime::Backoff;

use crate::{Collection, Direct, Error, Reflector, Sight};

/// An API server that has just started refuses everyone for a moment.
const DENIAL_PATIENCE: Duration = Duration::from_secs(3);

/// Names an object of a known kind. The namespace is empty if the kind has none.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    #[serde(default)]
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

#[derive(Debug)]
pub enum Update<T> {
    Put(ObjectKey, T),
    Gone(ObjectKey),
    /// All that the collection holds has been reported.
    Synced,
}

/// Reports every change. Only a refusal before the first list ends it: later, what was seen stays true until a list succeeds.
pub async fn inform<T: DeserializeOwned>(
    way: &Direct,
    collection: Collection,
    mut report: impl FnMut(Update<T>),
) -> Result<Infallible, Error> {
    #[derive(Deserialize)]
    struct Named {
        metadata: ObjectKey,
    }
    let key_of = |text: &str| serde_json::from_str::<Named>(text).ok().map(|named| named.metadata);
    let plural = &collection.resource.plural;
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
    let mut reflector = Reflector::new(way.clone(), collection.clone());
    let (mut known, mut unseen) = (HashSet::new(), HashSet::new());
    let (began, mut has_synced) = (Instant::now(), false);
    loop {
        let sights = match reflector.next().await {
            Ok(sights) => sights,
            Err(error) if !has_synced && began.elapsed() >= DENIAL_PATIENCE => return Err(error),
            Err(error) => {
                if has_synced {
                    tracing::warn!("cannot follow {plural}: {error}");
                }
                backoff.wait().await;
                reflector = Reflector::new(way.clone(), collection.clone());
                continue;
            }
        };
        for sight in sights {
            match sight {
                Sight::Listing => unseen.extend(known.drain()),
                Sight::Object(text) => {
                    let Some(key) = key_of(text.get()) else { continue };
                    match serde_json::from_str(text.get()) {
                        Ok(object) => {
                            unseen.remove(&key);
                            known.insert(key.clone());
                            report(Update::Put(key, object));
                        }
                        // Not the error itself: it may quote a Secret.
                        Err(_) => {
                            tracing::warn!(
                                "cannot read {key} among the {plural}, so it counts as deleted"
                            );
                            // Its earlier version must not stay in force.
                            if known.remove(&key) {
                                report(Update::Gone(key));
                            }
                        }
                    }
                }
                Sight::Gone(text) => {
                    if let Some(key) = key_of(text.get()).filter(|key| known.remove(key)) {
                        report(Update::Gone(key));
                    }
                }
                Sight::Listed => {
                    std::mem::take(&mut unseen)
                        .into_iter()
                        .for_each(|key| report(Update::Gone(key)));
                    has_synced = true;
                    backoff.reset();
                    report(Update::Synced);
                }
            }
        }
        // A long list must not keep the thread from its other work.
        tokio::task::yield_now().await;
    }
}
