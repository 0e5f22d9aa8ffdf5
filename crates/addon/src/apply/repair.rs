//! Repairing live objects that a plain apply cannot correct, with a write that precedes the apply.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::run::ApplyRun;
use crate::api::Verb;
use crate::api::response::ApiResponse;
use crate::error::Error;
use crate::manifest::live::{LiveObject, MetadataOnly};
use crate::manifest::ownership::INTERIM_MANAGER;
use crate::plan::desired::DesiredObject;

/// The fields that identify a list's items. An item's key is the first of these fields that it has.
const KEYS: [&str; 4] = ["mountPath", "containerPort", "port", "name"];

fn key_of(item: &Value) -> Option<&'static str> {
    KEYS.into_iter().find(|key| !item[key].is_null())
}

fn protocol(item: &Value) -> &str {
    item["protocol"].as_str().unwrap_or("TCP")
}

fn has_same_key(live: &Value, desired: &Value) -> bool {
    key_of(desired).is_some_and(|key| live[key] == desired[key])
        && protocol(live) == protocol(desired)
}

/// Whether `live` has all that `desired` has. The server may have added defaults.
fn contains(live: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields.iter().all(|(name, field)| contains(&live[name], field)),
        Value::Array(list) => {
            list.iter().enumerate().all(|(index, item)| contains(&live[index], item))
        }
        _ => desired.is_null() || live == desired,
    }
}

/// Whether `live` is the item `desired` with another key.
fn is_rekeyed(live: &Value, desired: &Value) -> bool {
    let mut others =
        desired.as_object().into_iter().flatten().filter(|(name, _)| *name != "name").peekable();
    match key_of(desired) {
        Some("name") => {
            others.peek().is_some() && others.all(|(name, field)| contains(&live[name], field))
        }
        Some(key) => !live[key].is_null() && live["name"] == desired["name"],
        None => false,
    }
}

/// Restores the edited keys of list items in `live`, and returns whether there were any.
/// An apply would treat an item with an edited key as someone else's, and add a second item beside it.
pub(crate) fn restore_keys(live: &mut Value, desired: &Value) -> bool {
    let mut is_changed = false;
    match (live, desired) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter_mut()
            .for_each(|(name, field)| is_changed |= restore_keys(field, &desired[name])),
        (Value::Array(list), Value::Array(own)) => {
            for item in own {
                if let Some(same) = list.iter_mut().find(|other| has_same_key(other, item)) {
                    is_changed |= restore_keys(same, item);
                    continue;
                }
                let is_edited = |other: &&mut Value| {
                    is_rekeyed(other, item) && !own.iter().any(|own| has_same_key(other, own))
                };
                if let (Some(edited), Some(key)) = (list.iter_mut().find(is_edited), key_of(item)) {
                    edited[key] = item[key].clone();
                    if protocol(edited) != protocol(item) {
                        edited["protocol"] = protocol(item).into();
                    }
                    is_changed = true;
                }
            }
        }
        _ => {}
    }
    is_changed
}

fn has_keyed_list(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_keyed_list),
        Value::Array(list) => list.iter().any(|item| key_of(item).is_some()),
        _ => false,
    }
}

/// Whether the server could not read the object in the version in which a manager last wrote it.
pub(crate) fn is_version_clash(response: &ApiResponse) -> bool {
    response.code.is_server_error() && response.message().contains("field not declared in schema")
}

impl ApplyRun<'_> {
    /// Restores edited list keys in the cluster. Returns whether any key needed restoring.
    pub(super) async fn restore_list_keys(
        &self,
        desired: &DesiredObject,
        live: &LiveObject,
    ) -> Result<bool, Error> {
        let manifest = &desired.manifest.value;
        if !has_keyed_list(manifest) {
            return Ok(false);
        }
        let Some(Value::Object(mut current)) = self.api.get(&desired.path()).await? else {
            return Ok(false);
        };
        let metadata = current.remove("metadata").unwrap_or_default();
        current.retain(|name, field| restore_keys(field, &manifest[name]));
        if current.is_empty() {
            return Ok(false);
        }
        let unchanged = json!({"uid": live.uid, "resourceVersion": metadata["resourceVersion"]});
        current.insert("metadata".to_owned(), unchanged);
        let path = format!("{}?fieldManager={INTERIM_MANAGER}", desired.path());
        let response = self.api.metadata().write(Verb::Merge, &path, &current).await?;
        if response.is_ok() {
            self.transfer_fields(desired, live, |entry| {
                entry.manager.as_deref() == Some(INTERIM_MANAGER)
            })
            .await?;
        }
        // After a conflict the caller reads the object again. Any other refusal is left for the apply
        // to report.
        Ok(response.is_ok() || response.code == http::StatusCode::CONFLICT)
    }

    /// Sets the API version of every manager's entry to the manifest's. Returns whether any entry had another.
    pub(super) async fn migrate_managed_fields(
        &self,
        desired: &DesiredObject,
        live: &LiveObject,
    ) -> Result<bool, Error> {
        let api = self.api.metadata();
        let version = desired.resource.api_version();
        let current: MetadataOnly = api.get(&desired.path()).await?.unwrap_or_default();
        let mut managers = current.metadata.managed_fields.unwrap_or_default();
        if managers.iter().all(|entry| entry.api_version.as_ref() == Some(&version)) {
            return Ok(false);
        }
        managers.iter_mut().for_each(|entry| entry.api_version = Some(version.clone()));
        let metadata = ObjectMeta {
            uid: Some(live.uid.0.clone()),
            resource_version: current.metadata.resource_version,
            managed_fields: Some(managers),
            ..ObjectMeta::default()
        };
        let patch = MetadataOnly { metadata };
        let response = api.write(Verb::Merge, &desired.path(), &patch).await?;
        Ok(response.is_ok() || response.code == http::StatusCode::CONFLICT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_key_is_put_back_and_an_added_item_stays() {
        for (desired, live, restored) in [
            (
                json!([{"port": 80}]),
                json!([{"port": 81, "nodePort": 1}]),
                json!([{"port": 80, "nodePort": 1}]),
            ),
            (
                json!([{"name": "a", "port": 80}]),
                json!([{"name": "b", "port": 82}, {"name": "a", "port": 80, "protocol": "UDP"}]),
                json!([{"name": "b", "port": 82}, {"name": "a", "port": 80, "protocol": "TCP"}]),
            ),
            (
                json!([{"name": "main", "env": [{"name": "A", "value": "1"}]}]),
                json!([{"name": "main", "env": [{"name": "C", "value": "2"}, {"name": "B", "value": "1"}]}]),
                json!([{"name": "main", "env": [{"name": "C", "value": "2"}, {"name": "A", "value": "1"}]}]),
            ),
            (json!([{"name": "ours"}]), json!([{"name": "theirs"}]), json!([{"name": "theirs"}])),
        ] {
            let mut object = live.clone();
            assert_eq!(restore_keys(&mut object, &desired), live != restored);
            assert_eq!(object, restored);
        }
    }
}
