//! Fetches the lists that routes name by URL, and keeps them fresh. Every replica fetches its own copies.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{HeaderValue, Request, StatusCode, header};
use tokio::time::{Instant, sleep_until};
use towline_proxy::reputation::{Entries, EntryError, List};
use towline_runtime::{Backoff, files};

use crate::controller::Controller;
use crate::outbound::{self, OutboundError, ResponseLimits};
use crate::sources::ListKey;

const LIMITS: ResponseLimits =
    ResponseLimits { time: Duration::from_secs(30), max_bytes: 16 << 20 };
const MAX_REDIRECTS: usize = 5;
const CONCURRENCY: usize = 4;
/// One namespace's slow servers must leave room for the lists of others.
const CONCURRENCY_OF_NAMESPACE: usize = 2;
const MAX_MEMORY_MIB: usize = 256;
const MAX_MEMORY_OF_NAMESPACE_MIB: usize = 96;
const FIRST_RETRY: Duration = Duration::from_secs(5);

/// Why a list has no new copy. It quotes nothing that the server has sent.
#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error(transparent)]
    Outbound(#[from] OutboundError),
    #[error("it redirects over {MAX_REDIRECTS} times, or to a URL that the edge does not follow")]
    Redirect,
    #[error(transparent)]
    Entries(#[from] EntryError),
    #[error("reading it was interrupted")]
    Interrupted(#[from] tokio::task::JoinError),
    #[error(
        "lists may take {MAX_MEMORY_OF_NAMESPACE_MIB} MiB of memory for a namespace, and {MAX_MEMORY_MIB} MiB for the edge"
    )]
    NoMemory,
}

struct Download {
    entries: Entries,
    skipped_lines: usize,
    etag: Option<HeaderValue>,
}

/// Returns a new copy of the list, or `None` if the copy with this `etag` is current.
async fn fetch(
    (kind, url): &ListKey,
    etag: Option<HeaderValue>,
) -> Result<Option<Download>, FetchError> {
    let mut url = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::new(Bytes::new());
        request.headers_mut().extend(etag.clone().map(|etag| (header::IF_NONE_MATCH, etag)));
        let response = outbound::send(&url, request, LIMITS).await?;
        match response.status() {
            StatusCode::NOT_MODIFIED if etag.is_some() => return Ok(None),
            StatusCode::OK => {
                let etag = response.headers().get(header::ETAG).cloned();
                let (kind, body) = (*kind, response.into_body());
                let parse = move || {
                    let text = files::decode(&body);
                    Entries::of_file(
                        kind,
                        &text.unwrap_or_else(|| String::from_utf8_lossy(&body).into()),
                    )
                };
                let (entries, skipped_lines) = tokio::task::spawn_blocking(parse).await??;
                return Ok(Some(Download { entries, skipped_lines, etag }));
            }
            status if status.is_redirection() => {
                let location =
                    response.headers().get(header::LOCATION).and_then(|to| to.to_str().ok());
                url = location.and_then(|to| url.redirected(to)).ok_or(FetchError::Redirect)?;
            }
            status => return Err(OutboundError::Status(status).into()),
        }
    }
    Err(FetchError::Redirect)
}

/// One list. Holding it here keeps its copy while its routes are compiled again.
struct Tracked {
    list: Arc<List>,
    namespace: Arc<str>,
    etag: Option<HeaderValue>,
    memory_bytes: usize,
    backoff: Backoff,
    /// The time of the next fetch, or `None` while one is running.
    due: Option<Instant>,
}

struct Refresher<'a> {
    controller: &'a Controller,
    interval: Duration,
    tracked: HashMap<ListKey, Tracked>,
}

impl Refresher<'_> {
    /// Tracks the lists that routes have begun to use, and drops those that none uses any more.
    fn follow_subscriptions(&mut self) {
        let mut snapshot = self.controller.watches.snapshot.lock();
        if !snapshot.is_changed {
            self.tracked
                .retain(|_, known| known.due.is_none() || Arc::strong_count(&known.list) > 1);
        }
        let sources = &mut snapshot.cluster.sources;
        sources.sweep();
        for (key, subscription) in &sources.subscriptions {
            if let Some(list) =
                subscription.list.upgrade().filter(|_| !self.tracked.contains_key(key))
            {
                let namespace = subscription.namespace.clone();
                let backoff = Backoff::new(FIRST_RETRY.min(self.interval), self.interval);
                let due = Some(Instant::now());
                self.tracked.insert(
                    key.clone(),
                    Tracked { list, namespace, etag: None, memory_bytes: 0, backoff, due },
                );
            }
        }
        let failing = sources.subscriptions.values().filter(|known| known.failure.is_some());
        self.controller.metrics.failing_lists.set(failing.count().try_into().unwrap_or(i64::MAX));
    }

    /// Returns the list that is due first, among those that may be fetched beside the running ones.
    fn next_due(&self) -> Option<(Instant, ListKey)> {
        let running = Vec::from_iter(self.tracked.values().filter(|known| known.due.is_none()));
        let has_room = |known: &Tracked| {
            let own = running.iter().filter(|other| other.namespace == known.namespace);
            running.len() < CONCURRENCY && own.count() < CONCURRENCY_OF_NAMESPACE
        };
        let waiting = self.tracked.iter().filter(|(_, known)| has_room(known));
        let first =
            waiting.filter_map(|(key, known)| Some((known.due?, key))).min_by_key(|(due, _)| *due);
        first.map(|(due, key)| (due, key.clone()))
    }

    fn store(&mut self, key: &ListKey, download: Download) -> Result<(), FetchError> {
        let Some(namespace) = self.tracked.get(key).map(|own| &own.namespace) else {
            return Ok(());
        };
        let bytes = download.entries.memory_bytes();
        let others = self.tracked.iter().filter(|(other, _)| *other != key).map(|(_, other)| other);
        let of_namespace = others.clone().filter(|other| other.namespace == *namespace);
        if bytes + others.map(|other| other.memory_bytes).sum::<usize>() > MAX_MEMORY_MIB << 20
            || bytes + of_namespace.map(|other| other.memory_bytes).sum::<usize>()
                > MAX_MEMORY_OF_NAMESPACE_MIB << 20
        {
            return Err(FetchError::NoMemory);
        }
        if download.skipped_lines > 0 {
            tracing::warn!(
                "the list {} has {} invalid lines, which are skipped",
                key.1,
                download.skipped_lines
            );
        }
        if let Some(own) = self.tracked.get_mut(key) {
            own.list.entries.set(download.entries);
            (own.etag, own.memory_bytes) = (download.etag, bytes);
        }
        Ok(())
    }

    fn finish(&mut self, key: &ListKey, outcome: Result<Option<Download>, FetchError>) {
        let stored = outcome.and_then(|new| new.map_or(Ok(()), |new| self.store(key, new)));
        let Some(own) = self.tracked.get_mut(key) else { return };
        own.list.entries.settle();
        let wait = if stored.is_ok() {
            own.backoff.reset();
            self.interval
        } else {
            own.backoff.next_wait()
        };
        own.due = Some(Instant::now() + wait);
        let failure = stored.err().map(|cause| cause.to_string());
        let snapshot = &self.controller.watches.snapshot;
        if snapshot.lock().set_list_failure(key, failure.clone()) {
            match failure {
                Some(cause) => tracing::warn!("cannot fetch the list {}: {cause}", key.1),
                None => tracing::info!("the list {} has been fetched again", key.1),
            }
            snapshot.notify();
        }
    }
}

pub(super) async fn refresh(controller: &Controller, interval: Duration) -> Infallible {
    let mut refresher = Refresher { controller, interval, tracked: HashMap::new() };
    let mut subscribed = controller.watches.snapshot.lock().cluster.sources.changes.subscribe();
    let mut settled = controller.settled.subscribe();
    let mut running = FuturesUnordered::new();
    loop {
        refresher.follow_subscriptions();
        let next = refresher.next_due();
        let due = async {
            let (due, key) = next?;
            sleep_until(due).await;
            Some(key)
        };
        tokio::select! {
            _ = subscribed.changed() => {}
            _ = settled.changed() => {}
            Some((key, outcome)) = running.next() => refresher.finish(&key, outcome),
            Some(key) = due => if let Some(own) = refresher.tracked.get_mut(&key) {
                own.due = None;
                let etag = own.etag.clone();
                running.push(async move {
                    let outcome = fetch(&key, etag).await;
                    (key, outcome)
                });
            }
        }
    }
}
