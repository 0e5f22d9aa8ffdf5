//! Telling an object's owner something, where `kubectl describe` shows it.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use crate::{Client, Error, Resource};

/// The API server takes no longer message through `events.k8s.io`.
const MAX_MESSAGE: usize = 1000;

/// A cluster forgets an Event after an hour, so a warning that still holds is recorded again.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// A warning that could not be recorded waits this long, behind the others.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);

pub struct Event<'a> {
    pub resource: &'a Resource,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    pub uid: &'a str,
    pub is_warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

impl Event<'_> {
    /// It is named for what it says, so saying it again only makes it recent.
    pub async fn raise(&self, client: &Client, component: &str) -> Result<(), Error> {
        let Self { resource, namespace, name, uid, is_warning, reason, message } = *self;
        let digest = towline_pki::digest(format!("{uid} {reason} {message}").as_bytes());
        let stem: String = name.chars().take(200).collect();
        let own = format!("{}.{:.16}", stem.trim_end_matches(['.', '-']), digest.to_string());
        let now = format!("{:.0}", Timestamp::now());
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": own},
            "involvedObject": {"apiVersion": resource.api_version(), "kind": resource.kind, "namespace": namespace, "name": name, "uid": uid},
            "type": if is_warning { "Warning" } else { "Normal" }, "reason": reason,
            "message": towline_api::printable(message, MAX_MESSAGE), "source": {"component": component},
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        let (events, namespace) = (Resource::built_in("Event"), namespace.unwrap_or("default"));
        let path = events.path(Some(namespace));
        match client.call(Method::POST, &path, HeaderMap::new(), Some(&event)).await {
            Err(error) if error.is_status(StatusCode::CONFLICT) => {
                let path = events.path_of(Some(namespace), &own);
                client.merge(&path, &json!({"lastTimestamp": now})).await.map(drop)
            }
            sent => sent.map(drop),
        }
    }
}

/// Records Events in the name of one component.
#[derive(Clone, Copy)]
pub struct EventRecorder<'a> {
    client: &'a Client,
    component: &'a str,
}

impl<'a> EventRecorder<'a> {
    /// `component` is the source that `kubectl describe` shows.
    pub fn new(client: &'a Client, component: &'a str) -> Self {
        Self { client, component }
    }

    /// Records `event`. An Event is named for its content, so a repeat only updates its time.
    pub async fn record(&self, event: &Event<'_>) -> Result<(), Error> {
        event.raise(self.client, self.component).await
    }
}

/// Decides when a warning that keeps holding is recorded: when it begins, and every 30 minutes.
///
/// `W` identifies a warning, by its object and its content.
pub struct EventPacer<W> {
    next: HashMap<W, Instant>,
}

impl<W> Default for EventPacer<W> {
    fn default() -> Self {
        Self { next: HashMap::new() }
    }
}

impl<W: Eq + Hash + Clone> EventPacer<W> {
    /// Takes all warnings that hold, forgets the others, and returns those that are due, new ones first.
    ///
    /// A warning stays due until it is passed to [`Self::recorded`] or [`Self::failed`].
    pub fn due(&mut self, holding: impl IntoIterator<Item = W>) -> Vec<W> {
        let earlier = std::mem::take(&mut self.next);
        let now = Instant::now();
        let mut due = Vec::new();
        for warning in holding {
            let next = earlier.get(&warning).copied();
            self.next.extend(next.map(|next| (warning.clone(), next)));
            if next.is_none_or(|next| next <= now) {
                due.push((next, warning));
            }
        }
        due.sort_by_key(|(next, _)| *next);
        due.into_iter().map(|(_, warning)| warning).collect()
    }

    /// Notes that `warning` has been recorded.
    pub fn recorded(&mut self, warning: W) {
        self.next.insert(warning, Instant::now() + REPEAT_INTERVAL);
    }

    /// Notes that `warning` could not be recorded, so that it is due again in 15 seconds.
    pub fn failed(&mut self, warning: W) {
        self.next.insert(warning, Instant::now() + RETRY_INTERVAL);
    }
}
