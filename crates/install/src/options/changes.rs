//! Merges one run's options over those that the previous run stored.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use towline_api::printable;

use super::OptionsError;

/// One run's changes to a part's options. Every other option stays as the previous run left it.
#[derive(Default)]
pub struct OptionChanges {
    /// The options to set, by the chart's value names. Null, false and an empty map are ignored, and a map's
    /// entries are added to the earlier ones.
    pub set: Map<String, Value>,
    /// The options to remove, spelt as flags: `NAME`, or `NAME=KEY` for one entry of a map.
    pub unset: Vec<String>,
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || *value == false || value.as_object().is_some_and(Map::is_empty)
}

fn flag_of(field: &str) -> String {
    let dashed = field
        .chars()
        .flat_map(|c| [c.is_ascii_uppercase().then_some('-'), Some(c.to_ascii_lowercase())]);
    dashed.flatten().collect::<String>().replace("annotations", "annotation")
}

/// Returns the options to store. Unset ones are left out, so that a later release's defaults apply to them.
pub(crate) fn stored(options: &impl Serialize) -> Map<String, Value> {
    let Value::Object(mut all) = serde_json::json!(options) else { return Map::new() };
    all.retain(|_, value| !is_unset(value));
    all
}

impl OptionChanges {
    pub(crate) fn merged_over<T: Default + Serialize + DeserializeOwned>(
        &self,
        earlier: &Map<String, Value>,
    ) -> Result<T, OptionsError> {
        let mut all = earlier.clone();
        let fields = serde_json::json!(T::default());
        let fields: Vec<&String> = fields.as_object().into_iter().flat_map(Map::keys).collect();
        if let Some(unknown) = earlier.keys().find(|key| !fields.contains(key)) {
            return Err(OptionsError::FromNewerRelease { option: printable(unknown, 80) });
        }
        for word in &self.unset {
            let (flag, key) =
                word.split_once('=').map_or((&**word, None), |(flag, key)| (flag, Some(key)));
            let flag = match flag.trim_start_matches('-') {
                "database" => "database-secret",
                "label" => return Err(OptionsError::UnsetLabel),
                other => other,
            };
            let Some(field) = fields.iter().find(|field| flag_of(field) == flag) else {
                let known: Vec<_> = fields
                    .iter()
                    .map(|field| flag_of(field))
                    .filter(|flag| flag != "restarted-at")
                    .collect();
                return Err(OptionsError::UnsetUnknown { flag: printable(flag, 80), known });
            };
            match (key, all.get_mut(*field)) {
                (Some(key), Some(Value::Object(entries))) => drop(entries.remove(key)),
                (Some(_), _) => {}
                (None, _) => drop(all.remove(*field)),
            }
        }
        for (field, value) in self.set.iter().filter(|(_, value)| !is_unset(value)) {
            match (all.get_mut(field), value) {
                (Some(Value::Object(entries)), Value::Object(more)) => entries.extend(more.clone()),
                _ => drop(all.insert(field.clone(), value.clone())),
            }
        }
        serde_path_to_error::deserialize(Value::Object(all)).map_err(OptionsError::Unreadable)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::options::HubOptions;

    fn rerun(earlier: Value, set: Value, unset: &[&str]) -> Result<Value, OptionsError> {
        let map = |value: Value| value.as_object().unwrap().clone();
        let changes =
            OptionChanges { set: map(set), unset: unset.iter().map(ToString::to_string).collect() };
        let options: HubOptions = changes.merged_over(&map(earlier))?;
        Ok(stored(&options).into())
    }

    #[test]
    fn a_rerun_keeps_all_that_it_does_not_name() {
        let earlier = json!({"image": "a:1", "disableLoadBalancer": true, "nodePort": 30443, "env": {"A": "1", "B": "2"}});
        let set =
            json!({"image": "a:2", "disableLoadBalancer": false, "url": null, "env": {"C": "3"}});
        assert_eq!(
            rerun(earlier, set, &["node-port", "env=A", "--ingress-annotation"]).unwrap(),
            json!({"image": "a:2", "disableLoadBalancer": true, "env": {"B": "2", "C": "3"}})
        );
    }

    #[test]
    fn no_option_is_dropped_in_silence() {
        assert!(
            rerun(json!({"warp": 9}), json!({}), &[])
                .unwrap_err()
                .to_string()
                .contains("a newer towline")
        );
        assert!(
            rerun(json!({}), json!({}), &["imgae"])
                .unwrap_err()
                .to_string()
                .contains("image, image-pull-secret")
        );
    }
}
