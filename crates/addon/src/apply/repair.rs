//! Live objects that a plain apply cannot put right, and the write that has to come first.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::run::ApplyRun;
use crate::api::Verb;
use crate::api::response::ApiResponse;
use crate::error::Error;
use crate::manifest::live::{LiveObject, MetadataOnly};
use crate::manifest::ownership::INTERIM_MANAGER;
use crate::plan::desired::DesiredObject;

/// The fields by which a list's items are told apart. The first that an item has is its key.
const KEYS: [&str; 4] = ["mountPath", "containerPort", "port", "name"];

fn key_of(item: &Value) -> Option<&'static str> {
    KEYS.into_iter().find(|key| !item[key].is_null())
}

fn protocol(item: &Value) -> &str {
    item["protocol"].as_str().unwrap_or("TCP")
}

fn has_same_key(live: &Value, wanted: &Value) -> bool {
    key_of(wanted).is_some_and(|key| live[key] == wanted[key]) && protocol(live) == protocol(wanted)
}

/// Whether `live` has all that `wanted` has. The server may have added defaults.
fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, field)| contains(&live[name], field)),
        Value::Array(list) => {
            list.iter().enumerate().all(|(index, item)| contains(&live[index], item))
        }
        _ => wanted.is_null() || live == wanted,
    }
}

/// Whether `live` is the item `wanted` with another key.
fn is_rekeyed(live: &Value, wanted: &Value) -> bool {
    let mut others =
        wanted.as_object().into_iter().flatten().filter(|(name, _)| *name != "name").peekable();
    match key_of(wanted) {
        Some("name") => {
            others.peek().is_some() && others.all(|(name, field)| contains(&live[name], field))
        }
        Some(key) => !live[key].is_null() && live["name"] == wanted["name"],
        None => false,
    }
}

/// An apply takes an item whose key was edited for someone else's, and would add its own beside it.
/// This puts such keys back in `live`, and returns whether there were any.
pub(crate) fn restore_keys(live: &mut Value, wanted: &Value) -> bool {
    let mut is_changed = false;
    match (live, wanted) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter_mut()
            .for_each(|(name, field)| is_changed |= restore_keys(field, &wanted[name])),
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
    /// Returns whether any key had to be put back.
    pub(super) async fn restore_list_keys(
        &self,
        desired: &DesiredObject,
        live: &LiveObject,
    ) -> Result<bool, Error> {
        let wanted = &desired.manifest.value;
        if !has_keyed_list(wanted) {
            return Ok(false);
        }
        let Some(Value::Object(mut current)) = self.api.get(&desired.path()).await? else {
            return Ok(false);
        };
        let metadata = current.remove("metadata").unwrap_or_default();
        current.retain(|name, field| restore_keys(field, &wanted[name]));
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
        // After a conflict the caller looks again. Any other refusal is left for the apply to report.
        Ok(response.is_ok() || response.code == http::StatusCode::CONFLICT)
    }

    /// Records every manager's fields as of the manifest's version. Returns whether any was of another.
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
        for (wanted, live, mended) in [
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
            assert_eq!(restore_keys(&mut object, &wanted), live != mended);
            assert_eq!(object, mended);
        }
    }
}
