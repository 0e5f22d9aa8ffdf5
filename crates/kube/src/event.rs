//! Recording Kubernetes Events, which `kubectl describe` shows, and pacing those that repeat.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;
use tokio::time::Instant;

use crate::api::Api;
use crate::client::Client;
use crate::error::Error;
use crate::metadata::object_meta;
use crate::resource::Resource;

/// The longest message that the API server accepts through `events.k8s.io`.
const MAX_MESSAGE: usize = 1000;

/// A cluster forgets an Event after an hour, so a warning that still holds is recorded again.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// A warning that could not be recorded waits this long, behind the others.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// An Event about one object.
pub struct Event<'a> {
    /// The object's resource.
    pub resource: &'a Resource,
    /// The object's namespace. With `None`, the Event is recorded in `default`.
    pub namespace: Option<&'a str>,
    /// The object's name.
    pub name: &'a str,
    /// The object's UID.
    pub uid: &'a str,
    /// Whether the Event's type is `Warning`, and not `Normal`.
    pub is_warning: bool,
    /// The reason, as one word in UpperCamelCase.
    pub reason: &'a str,
    /// The message for people. A long message is truncated.
    pub message: &'a str,
}

/// Records Events in the name of one component.
#[derive(Clone, Copy)]
pub struct EventRecorder<'a> {
    client: &'a Client,
    component: &'a str,
}

impl<'a> EventRecorder<'a> {
    /// Creates a recorder. `component` is the source that `kubectl describe` shows.
    pub fn new(client: &'a Client, component: &'a str) -> Self {
        Self { client, component }
    }

    /// Records `event`. An Event is named for its content, so a repeat only updates its time.
    pub fn record<'r>(&'r self, event: &'r Event<'r>) -> BoxFuture<'r, Result<(), Error>> {
        Box::pin(async move {
            #[derive(Serialize)]
            #[serde(rename_all = "camelCase")]
            struct Repeat {
                last_timestamp: Time,
            }

            let Event { resource, namespace, name, uid, is_warning, reason, message } = *event;
            let digest = towline_pki::digest(format!("{uid} {reason} {message}").as_bytes());
            let stem: String = name.chars().take(200).collect();
            let event_name =
                format!("{}.{:.16}", stem.trim_end_matches(['.', '-']), digest.to_string());
            let now = Time(Timestamp::now());
            let object = v1::Event {
                metadata: object_meta(None, &event_name),
                involved_object: v1::ObjectReference {
                    api_version: Some(resource.api_version()),
                    kind: Some(resource.kind.clone()),
                    namespace: namespace.map(str::to_owned),
                    name: Some(name.to_owned()),
                    uid: Some(uid.to_owned()),
                    ..Default::default()
                },
                type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
                reason: Some(reason.to_owned()),
                message: Some(towline_api::printable(message, MAX_MESSAGE)),
                source: Some(v1::EventSource {
                    component: Some(self.component.to_owned()),
                    host: None,
                }),
                count: Some(1),
                first_timestamp: Some(now.clone()),
                last_timestamp: Some(now.clone()),
                ..Default::default()
            };
            let events = Api::<v1::Event>::namespaced(self.client, namespace.unwrap_or("default"));
            match events.create(&object).await {
                Err(error) if error.is_status(StatusCode::CONFLICT) => {
                    events.patch(&event_name, &Repeat { last_timestamp: now }).await.map(drop)
                }
                created => created.map(drop),
            }
        })
    }
}

/// Decides when a lasting warning is recorded: when it begins, and then every 30 minutes.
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
    /// Takes all current warnings, forgets the others, and returns the warnings that are due, new ones
    /// first.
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
