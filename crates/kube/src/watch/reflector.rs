//! Tracking a collection: a list, a watch from that list's version, and another list whenever the watch
//! cannot continue.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;
use towline_api::Status;
use towline_runtime::Backoff;

use super::definitions::DefinitionWatch;
use super::upstream::WatchUpstream;
use crate::collection::Collection;
use crate::error::Error;
use crate::follow::{FirstResponse, Follower, OutageLimits, Watch};
use crate::pager::{Page, Pager};
use crate::reader::RetryingReader;

const PAGE_SIZE: u32 = 500;
/// An outage limit that is never reached, since the caller has a deadline of its own.
const FOREVER: Duration = Duration::from_secs(365 * 86_400);
/// A watch that lasted this long worked, so the list after it need not wait.
const HEALTHY_WATCH_TIME: Duration = Duration::from_secs(5);

/// What a [`Reflector`] reports. Objects are the JSON that the API server sent.
#[derive(Debug)]
pub enum WatchEvent {
    /// A list begins. Any object that is not seen again before the list ends is gone.
    ListStarted,
    /// An object was listed, created or changed.
    Applied(Box<RawValue>),
    /// An object was deleted, or is no longer selected.
    Deleted(Box<RawValue>),
    /// The list is complete.
    ListDone,
}

enum State {
    Listing(Pager),
    Listed { version: String },
    Watching(Box<Follower<WatchUpstream>>, Instant),
    Unserved,
}

/// Lists and watches one collection, through outages. A resource that is not served counts as an empty
/// collection.
pub struct Reflector {
    reader: RetryingReader,
    collection: Collection,
    /// The versions that are tried, in order, if the collection's own is not served.
    versions: &'static [&'static str],
    state: State,
    was_served: bool,
    backoff: Backoff,
    /// The watch for the resource's definition, which is kept for as long as the resource is not served.
    definitions: Option<DefinitionWatch>,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Box<RawValue>,
}

impl Reflector {
    /// Creates a reflector, which sends nothing until [`Self::next_events`] is called.
    pub fn new(reader: RetryingReader, collection: Collection) -> Self {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        Self {
            reader,
            collection,
            versions: &[],
            state: State::Listing(Pager::new(PAGE_SIZE)),
            was_served: false,
            backoff,
            definitions: None,
        }
    }

    /// Lists the first of `versions` that the cluster serves. The collection must have the first of them.
    pub(super) fn with_versions(self, versions: &'static [&'static str]) -> Self {
        Self { versions, ..self }
    }

    /// Moves on to the next version. After the last, it returns to the first and returns false.
    fn try_next_version(&mut self) -> bool {
        let version = &mut self.collection.resource.version;
        let next = self.versions.iter().skip_while(|one| *one != version).nth(1);
        if let Some(chosen) = next.or(self.versions.first()) {
            (*chosen).clone_into(version);
        }
        next.is_some()
    }

    /// Returns whether the last list found the resource to be served.
    pub(super) fn is_served(&self) -> bool {
        !matches!(self.state, State::Unserved)
    }

    /// Waits for the next events, and returns at least one. An error is final. This method is not safe to
    /// cancel and then call again.
    pub fn next_events(&mut self) -> BoxFuture<'_, Result<Vec<WatchEvent>, Error>> {
        Box::pin(async move {
            loop {
                let events =
                    match std::mem::replace(&mut self.state, State::Listing(Pager::new(PAGE_SIZE)))
                    {
                        State::Listing(pager) => self.list(pager).await?,
                        State::Listed { version } => self.watch(&version).await?,
                        State::Watching(follower, began) => self.read(follower, began).await,
                        State::Unserved => {
                            self.wait_for_definition().await;
                            Vec::new()
                        }
                    };
                if !events.is_empty() {
                    return Ok(events);
                }
            }
        })
    }

    async fn list(&mut self, mut pager: Pager) -> Result<Vec<WatchEvent>, Error> {
        let is_first_page = pager.is_at_start();
        if is_first_page {
            self.backoff.wait().await;
        }
        let accept = self.collection.accept("PartialObjectMetadataList");
        let body = match self
            .reader
            .get_with_retries(&pager.path(&self.collection), accept.as_ref())
            .await
        {
            Err(Error::Refused(status)) if pager.restart_if_expired(status.code) => {
                return Ok(Vec::new());
            }
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => {
                // A wrong address answers 404 too, and must not pass for an empty collection.
                self.reader.check_is_api_server().await?;
                self.backoff.reset();
                if self.try_next_version() {
                    return Ok(Vec::new());
                }
                // A CRD may have just moved to a version that was tried before the one that it left.
                if std::mem::take(&mut self.was_served) && !self.versions.is_empty() {
                    return Ok(Vec::new());
                }
                self.state = State::Unserved;
                return Ok(vec![WatchEvent::ListStarted, WatchEvent::ListDone]);
            }
            body => body?,
        };
        self.definitions = None;
        self.was_served = true;
        let Page { metadata, items } = serde_json::from_slice(&body)
            .map_err(|_| Error::not_an_api_server(&self.reader.client().server()))?;
        let mut events = Vec::from_iter(is_first_page.then_some(WatchEvent::ListStarted));
        events.extend(items.into_iter().map(WatchEvent::Applied));
        if pager.advance(&metadata.continue_token) {
            self.state = State::Listing(pager);
        } else {
            self.state = State::Listed { version: metadata.resource_version };
            events.push(WatchEvent::ListDone);
        }
        Ok(events)
    }

    async fn wait_for_definition(&mut self) {
        let watch = || DefinitionWatch::of(&self.reader, &self.collection.resource);
        self.definitions.get_or_insert_with(watch).changed().await;
    }

    async fn watch(&mut self, version: &str) -> Result<Vec<WatchEvent>, Error> {
        let uri = self
            .collection
            .path(&[("watch", "true"), ("resourceVersion", version)])
            .parse()
            .map_err(Status::bad_request)?;
        let mut headers =
            HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static("application/json"))]);
        // Some aggregated kinds have no versions, and so are only listed.
        let Some(watch) = Watch::new(&uri, &mut headers).filter(|_| !matches!(version, "" | "0"))
        else {
            return Ok(Vec::new());
        };
        let upstream = WatchUpstream {
            reader: self.reader.clone(),
            accept: self.collection.accept("PartialObjectMetadata"),
        };
        let mut follower = Box::new(Follower::new(
            Box::new(watch.without_backfill()),
            upstream,
            OutageLimits { before_response: FOREVER, after_response: FOREVER },
        ));
        match follower.start().await {
            Ok(FirstResponse::Following(..)) => {
                self.state = State::Watching(follower, Instant::now())
            }
            Err(status)
                if !matches!(
                    status.code,
                    StatusCode::GONE | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED
                ) =>
            {
                return Err(status.into());
            }
            _ => {}
        }
        Ok(Vec::new())
    }

    async fn read(
        &mut self,
        mut follower: Box<Follower<WatchUpstream>>,
        began: Instant,
    ) -> Vec<WatchEvent> {
        let chunk = follower.next().await.and_then(Result::ok);
        let mut events = Vec::new();
        let mut continues = chunk.is_some();
        for event in chunk.iter().flat_map(|chunk| {
            serde_json::Deserializer::from_slice(&chunk.data).into_iter::<Event>()
        }) {
            match event {
                Ok(Event { r#type, object }) if r#type == "DELETED" => {
                    events.push(WatchEvent::Deleted(object))
                }
                Ok(Event { r#type, object }) if r#type == "ADDED" || r#type == "MODIFIED" => {
                    events.push(WatchEvent::Applied(object))
                }
                _ => {
                    continues = false;
                    break;
                }
            }
        }
        if continues {
            self.state = State::Watching(follower, began);
        } else if began.elapsed() >= HEALTHY_WATCH_TIME {
            self.backoff.reset();
        }
        events
    }
}
