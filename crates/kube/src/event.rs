//! Telling an object's owner something, where `kubectl describe` shows it.

use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;

use crate::{Client, Error, Resource};

/// The API server takes no longer message through `events.k8s.io`.
const MAX_MESSAGE: usize = 1000;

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
