//! Waiting for a cluster to serve a kind that it does not serve yet.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use tokio::time::{Instant, timeout_at};

use super::reflector::{Reflector, WatchEvent};
use crate::collection::Collection;
use crate::reader::RetryingReader;
use crate::resource::Resource;

/// The polling interval for a caller that cannot watch the definitions.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A kind is served a moment after its definition changes, and no event marks that moment. So checks follow
/// each change, at intervals that double from this one to `LAST_RECHECK`.
const FIRST_RECHECK: Duration = Duration::from_millis(100);
const LAST_RECHECK: Duration = Duration::from_secs(15);

enum Signal {
    Listed,
    Changed,
    Refused,
}

/// Says when to look for a missing kind again, by watching CustomResourceDefinitions and APIServices.
///
/// It sends no request before [`Self::changed`] is called. If either watch is refused, it polls.
pub struct DefinitionWatch {
    signals: SelectAll<BoxStream<'static, (usize, Signal)>>,
    is_watching: [bool; 2],
    recheck: Duration,
}

impl DefinitionWatch {
    /// Watches all definitions, for a kind of which only a name is known.
    pub fn all(reader: &RetryingReader) -> Self {
        Self::new(reader, collections())
    }

    /// Watches only the definitions that could serve `resource`.
    pub fn of(reader: &RetryingReader, resource: &Resource) -> Self {
        let Resource { group, version, plural, .. } = resource;
        let [definitions, services] = collections();
        let definition = definitions.with_field("metadata.name", &format!("{plural}.{group}"));
        let service = services.with_field("metadata.name", &format!("{version}.{group}"));
        Self::new(reader, [definition, service])
    }

    fn new(reader: &RetryingReader, collections: [Collection; 2]) -> Self {
        // A refusal of these watches must not count as an outage of the caller's reader.
        let reader = reader.with_own_health();
        let signals = collections.into_iter().enumerate().map(|(index, collection)| {
            let reflector = Reflector::new(reader.clone(), collection);
            signals(reflector).map(move |signal| (index, signal)).boxed()
        });
        Self { signals: signals.collect(), is_watching: [false; 2], recheck: FIRST_RECHECK }
    }

    /// Waits until the served kinds may have changed. It is safe to cancel.
    pub fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let began = Instant::now();
            let mut due = began + self.interval();
            loop {
                match timeout_at(due, self.signals.next()).await {
                    Ok(Some((_, Signal::Refused))) => {
                        self.signals.clear();
                        self.is_watching = [false; 2];
                    }
                    Ok(Some((index, signal))) => {
                        self.is_watching[index] |= matches!(signal, Signal::Listed);
                        self.recheck = FIRST_RECHECK;
                    }
                    Ok(None) => break tokio::time::sleep_until(due).await,
                    Err(_) => break,
                }
                due = due.min(Instant::now() + self.interval());
            }
            self.recheck = (self.recheck * 2).min(LAST_RECHECK);
        })
    }

    fn interval(&self) -> Duration {
        if self.is_watching == [true; 2] { self.recheck } else { POLL_INTERVAL }
    }
}

fn collections() -> [Collection; 2] {
    [Resource::of::<CustomResourceDefinition>(), Resource::of::<APIService>()]
        .map(|resource| Collection { only_metadata: true, ..Collection::of(resource, None) })
}

fn signals(reflector: Reflector) -> BoxStream<'static, Signal> {
    let next = |reflector: Option<Reflector>| async move {
        let mut reflector = reflector?;
        Some(match reflector.next_events().await {
            Ok(events) if reflector.is_served() => match events.last() {
                Some(WatchEvent::ListDone) => (Signal::Listed, Some(reflector)),
                _ => (Signal::Changed, Some(reflector)),
            },
            _ => (Signal::Refused, None),
        })
    };
    stream::unfold(Some(reflector), next).boxed()
}
