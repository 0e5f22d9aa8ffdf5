//! What a collection holds, and every change to that: a list, a watch from there, and a list again
//! whenever the watch cannot go on.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};
use towline_api::Status;
use towline_runtime::Backoff;

use crate::direct::Watching;
use crate::follow::{Follower, Patience, Start, Watch};
use crate::{Direct, Error, Resource};

const PAGE_ITEMS: &str = "500";
/// A kind that is not served cannot be watched, so it is asked for at this interval.
const KIND_INTERVAL: Duration = Duration::from_millis(500);
/// The caller has a deadline of its own.
const FOREVER: Duration = Duration::from_secs(365 * 86_400);
/// A watch that lasted this long worked, so the list after it need not wait.
const STEADY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Collection {
    pub resource: Resource,
    /// None for all, and for a kind that has none.
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub only_metadata: bool,
}

impl Collection {
    pub fn of(resource: Resource, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|_| resource.is_namespaced).map(str::to_owned);
        Self { resource, namespace, labels: None, fields: None, only_metadata: false }
    }

    /// Only those in which `field` has this value.
    #[must_use]
    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        let term = format!(
            "{field}={}",
            value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
        );
        self.fields = Some(self.fields.map_or(term.clone(), |earlier| format!("{earlier},{term}")));
        self
    }

    pub fn path(&self, more: &[(&str, &str)]) -> String {
        let selectors = [("labelSelector", &self.labels), ("fieldSelector", &self.fields)];
        let selectors =
            selectors.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(selectors)
            .extend_pairs(more)
            .finish();
        format!("{}?{query}", self.resource.path(self.namespace.as_deref()))
    }

    fn accept(&self, kind: &str) -> Option<HeaderValue> {
        let partial = format!("application/json;as={kind};g=meta.k8s.io;v=v1,application/json");
        partial.parse().ok().filter(|_| self.only_metadata)
    }
}

#[derive(Debug)]
pub enum Sight {
    /// A list begins. Whatever is not seen again before it ends is gone.
    Listing,
    Object(Box<RawValue>),
    /// Deleted, or no longer selected.
    Gone(Box<RawValue>),
    Listed,
}

enum State {
    /// With the token of the next page, which is empty for the first.
    Listing(String),
    Listed {
        version: String,
    },
    Watching(Box<Follower<Watching>>, Instant),
    Unserved,
}

pub struct Reflector {
    way: Direct,
    collection: Collection,
    state: State,
    backoff: Backoff,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    #[serde(default)]
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Box<RawValue>,
}

impl Reflector {
    pub fn new(way: Direct, collection: Collection) -> Self {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        Self { way, collection, state: State::Listing(String::new()), backoff }
    }

    /// Whether the last list found the resource to be served.
    pub(crate) fn is_served(&self) -> bool {
        !matches!(self.state, State::Unserved)
    }

    /// An error is final. It must not be cancelled and then called again.
    pub async fn next(&mut self) -> Result<Vec<Sight>, Error> {
        loop {
            let sights = match std::mem::replace(&mut self.state, State::Listing(String::new())) {
                State::Listing(next) => self.list(&next).await?,
                State::Listed { version } => self.watch(&version).await?,
                State::Watching(follower, began) => self.read(follower, began).await,
                State::Unserved => {
                    sleep(KIND_INTERVAL).await;
                    Vec::new()
                }
            };
            if !sights.is_empty() {
                return Ok(sights);
            }
        }
    }

    async fn list(&mut self, next: &str) -> Result<Vec<Sight>, Error> {
        if next.is_empty() {
            self.backoff.wait().await;
        }
        let path = self.collection.path(
            &[("limit", PAGE_ITEMS), ("continue", next)][..if next.is_empty() { 1 } else { 2 }],
        );
        let body = match self
            .way
            .get_surely(&path, self.collection.accept("PartialObjectMetadataList").as_ref())
            .await
        {
            Err(error) if error.is_status(StatusCode::GONE) && !next.is_empty() => {
                return Ok(Vec::new());
            }
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => {
                // A wrong address answers 404 too, and must not pass for an empty collection.
                crate::discovery::check_is_api_server(&self.way).await?;
                self.backoff.reset();
                self.state = State::Unserved;
                return Ok(vec![Sight::Listing, Sight::Listed]);
            }
            body => body?,
        };
        let Page { metadata, items } = serde_json::from_slice(&body)
            .map_err(|_| Error::not_an_api_server(self.way.client()))?;
        let mut sights = Vec::from_iter(next.is_empty().then_some(Sight::Listing));
        sights.extend(items.into_iter().flatten().map(Sight::Object));
        self.state = match metadata.r#continue.is_empty() {
            true => State::Listed { version: metadata.resource_version },
            false => State::Listing(metadata.r#continue),
        };
        sights.extend(matches!(self.state, State::Listed { .. }).then_some(Sight::Listed));
        Ok(sights)
    }

    async fn watch(&mut self, version: &str) -> Result<Vec<Sight>, Error> {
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
        let way = Watching {
            way: self.way.clone(),
            accept: self.collection.accept("PartialObjectMetadata"),
        };
        let mut follower = Box::new(Follower::new(
            Box::new(watch.without_bridges()),
            way,
            Patience { at_first: FOREVER, later: FOREVER },
        ));
        match follower.start().await {
            Ok(Start::Following(..)) => self.state = State::Watching(follower, Instant::now()),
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

    async fn read(&mut self, mut follower: Box<Follower<Watching>>, began: Instant) -> Vec<Sight> {
        let (mut sights, piece) = (Vec::new(), follower.next().await.and_then(Result::ok));
        let mut goes_on = piece.is_some();
        for event in piece.iter().flat_map(|piece| {
            serde_json::Deserializer::from_slice(&piece.data).into_iter::<Event>()
        }) {
            match event {
                Ok(Event { r#type, object }) if r#type == "DELETED" => {
                    sights.push(Sight::Gone(object))
                }
                Ok(Event { r#type, object }) if r#type == "ADDED" || r#type == "MODIFIED" => {
                    sights.push(Sight::Object(object))
                }
                _ => {
                    goes_on = false;
                    break;
                }
            }
        }
        if goes_on {
            self.state = State::Watching(follower, began);
        } else if began.elapsed() >= STEADY {
            self.backoff.reset();
        }
        sights
    }
}
