//! Following one kind in every cluster. Each cluster is listed and then watched, and says when it is away.
//!
//! The hub carries a watch across short breaks. After a longer one, the watch goes on from its last version, or
//! else a new list is compared with what was shown.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::timeout;
use towline_api::v1::FleetMember;
use towline_api::{ClusterName, Status, printable};
use towline_kube::{Client, Collection, Resource};
use towline_runtime::Backoff;

use crate::item::{Answer, CLUSTER_ANNOTATION, Column, Item};
use crate::list::{Filtering, Found};
use crate::pace::Pacer;
use crate::query::Query;
use crate::request::{AskError, ClusterReader};

/// The hub sends a keepalive every 15 s by default, so a watch that is silent for this long is opened again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_EVENT_BYTES: usize = 16 << 20;

/// What has happened to an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The object is new, or has begun to match.
    Added,
    /// The object has changed.
    Modified,
    /// The object is gone, or has ceased to match.
    Deleted,
}

/// What a watch of the fleet reports.
pub enum WatchNews<'a> {
    /// An object has changed.
    Changed(Change, Found<'a>),
    /// A cluster is not being followed, for the printable reason that is given. It is tried again.
    Lost(&'a ClusterName, &'a str),
    /// A cluster that was lost is being followed again, and nothing of its present state is missing.
    Regained(&'a ClusterName),
    /// Every cluster has been listed once, or has been reported as lost.
    Listed,
}

type Reporter<'a> = &'a dyn Fn(WatchNews<'_>);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The objects of one cluster that have been reported and are not gone.
struct Shown<'a> {
    cluster: &'a ClusterName,
    query: &'a Query,
    report: Reporter<'a>,
    /// The version of each object, by its namespace and its name.
    versions: HashMap<(String, String), String>,
}

fn key(item: &Item) -> (String, String) {
    (item.metadata("namespace").to_owned(), item.metadata("name").to_owned())
}

impl Shown<'_> {
    fn apply(&mut self, resource: &Resource, item: Item, exists: bool) -> Result<(), AskError> {
        let version = item.metadata("resourceVersion").to_owned();
        let change = match exists && Filtering::default().keeps(self.query, &item)? {
            false => self.versions.remove(&key(&item)).map(|_| Change::Deleted),
            true => match self.versions.insert(key(&item), version.clone()) {
                None => Some(Change::Added),
                Some(earlier) => (earlier != version).then_some(Change::Modified),
            },
        };
        if let Some(change) = change {
            (self.report)(WatchNews::Changed(
                change,
                Found { cluster: self.cluster, target: 0, resource, item },
            ));
        }
        Ok(())
    }

    /// Reports the objects that a new list lacks as deleted. Only their names are still known.
    fn keep_only(
        &mut self,
        resource: &Resource,
        listed: &HashSet<(String, String)>,
    ) -> Result<(), AskError> {
        let gone =
            Vec::from_iter(self.versions.keys().filter(|key| !listed.contains(key)).cloned());
        gone.into_iter().try_for_each(|(namespace, name)| {
            let annotations = json!({CLUSTER_ANNOTATION: self.cluster});
            let mut metadata = json!({"name": name, "annotations": annotations});
            if resource.is_namespaced {
                metadata["namespace"] = namespace.into();
            }
            let object = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata});
            self.apply(resource, Item { object, cells: Vec::new() }, false)
        })
    }
}

struct ClusterWatch<'a> {
    member: &'a FleetMember,
    reader: ClusterReader<'a>,
    shown: Shown<'a>,
    columns: Vec<Column>,
    /// The collection and the version to go on from. It is `None` while a list is needed.
    position: Option<(Collection, String)>,
    is_lost: bool,
}

impl ClusterWatch<'_> {
    async fn list(&mut self) -> Result<(), AskError> {
        let target = &self.shown.query.targets[0];
        let resource = self.reader.resolve(&target.kind).await?;
        let collection = self.shown.query.collection(self.member, &resource, target);
        let mut listed = HashSet::new();
        let sink = &mut |item| {
            listed.insert(key(&item));
            self.shown.apply(&resource, item, true)
        };
        let version = self.reader.list(&collection, &mut self.columns, sink).await?;
        self.position = Some((collection, version));
        self.shown.keep_only(&resource, &listed)
    }

    fn read_event(&mut self, line: &[u8]) -> Result<(), AskError> {
        let Some((collection, version)) = &mut self.position else { return Ok(()) };
        let Event { r#type, object } = serde_json::from_slice(line)?;
        if r#type == "ERROR" {
            let code = serde_json::from_str::<serde_json::Value>(object.get())?["code"].to_string();
            let status = Status::from_response(
                code.parse().unwrap_or(StatusCode::GONE),
                object.get().as_bytes(),
            );
            return Err(AskError::Cluster(status.into()));
        }
        let answer = Answer::parse(object.get(), false, &mut self.columns)?;
        if r#type != "BOOKMARK" {
            for item in answer.items(self.reader.name, &collection.resource, &self.columns) {
                self.shown.apply(&collection.resource, item?, r#type != "DELETED")?;
            }
        }
        if !answer.metadata.resource_version.is_empty() {
            *version = answer.metadata.resource_version;
        }
        Ok(())
    }

    /// Reads events until the watch ends.
    async fn follow(&mut self, pacer: &Pacer) -> Result<(), AskError> {
        let Some((collection, version)) = &self.position else { return Ok(()) };
        let parameters =
            [("watch", "true"), ("allowWatchBookmarks", "true"), ("resourceVersion", version)];
        let path = collection.path(&parameters);
        let opening = pacer.run(async || self.reader.open(&path, "identity").await);
        let mut body = within_deadline(self.shown.query, opening).await?.into_body();
        if std::mem::take(&mut self.is_lost) {
            (self.shown.report)(WatchNews::Regained(self.reader.name));
        }
        let mut line = Vec::new();
        while let Ok(Some(frame)) = timeout(IDLE_TIMEOUT, body.frame()).await {
            let data = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(if line.is_empty() {
                    piece.trim_ascii_start()
                } else {
                    piece
                });
                if line.len() > MAX_EVENT_BYTES {
                    return Err(io::Error::other("an event is over the limit of 16 MiB").into());
                }
                if line.ends_with(b"\n") {
                    self.read_event(&std::mem::take(&mut line))?;
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, outcome: Result<(), AskError>) {
        let Err(error) = outcome else { return };
        // The version has expired, or the kind has changed.
        if error.is_status(StatusCode::GONE) || error.is_status(StatusCode::NOT_FOUND) {
            self.position = None;
        }
        // A break is not reported yet, since the next request either mends it or gives a better cause.
        let is_mended_next = error.is_status(StatusCode::GONE)
            || matches!(&error, AskError::Broken(_)) && self.position.is_some();
        if !is_mended_next && !std::mem::replace(&mut self.is_lost, true) {
            (self.shown.report)(WatchNews::Lost(
                self.reader.name,
                &printable(&error.to_string(), 1000),
            ));
        }
    }

    async fn run(mut self, pacer: &Pacer, on_first_list: impl FnOnce()) -> Infallible {
        let query = self.shown.query;
        let mut on_first_list = Some(on_first_list);
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        loop {
            let began = tokio::time::Instant::now();
            if self.position.is_none() {
                let listed = within_deadline(query, pacer.run(async || self.list().await)).await;
                self.note(listed);
            }
            on_first_list.take().into_iter().for_each(|announce| announce());
            let followed = self.follow(pacer).await;
            if !self.is_lost && began.elapsed() > Duration::from_secs(1) {
                backoff.reset();
            }
            self.note(followed);
            backoff.wait().await;
        }
    }
}

async fn within_deadline<T>(
    query: &Query,
    work: impl Future<Output = Result<T, AskError>>,
) -> Result<T, AskError> {
    timeout(query.timeout.duration(), work).await.unwrap_or(Err(AskError::Late(query.timeout)))
}

/// Follows the query's first target in all `members`, for ever. `hub` is a client for the hub itself.
pub async fn watch(
    hub: &Client,
    members: &[FleetMember],
    query: &Query,
    on_news: &mut dyn FnMut(WatchNews<'_>),
) -> Infallible {
    let on_news = RefCell::new(on_news);
    let report = |news: WatchNews<'_>| on_news.borrow_mut()(news);
    let pacer = Pacer::new();
    let unlisted = Cell::new(members.len());
    let on_first_list = || {
        if unlisted.replace(unlisted.get() - 1) == 1 {
            report(WatchNews::Listed);
        }
    };
    let watches = members.iter().map(|member| {
        let watch = ClusterWatch {
            member,
            reader: ClusterReader::new(hub, &member.name, query.wanted_detail()),
            shown: Shown {
                cluster: &member.name,
                query,
                report: &report,
                versions: HashMap::new(),
            },
            columns: Vec::new(),
            position: None,
            is_lost: false,
        };
        watch.run(&pacer, on_first_list)
    });
    FuturesUnordered::from_iter(watches).next().await;
    std::future::pending().await
}
