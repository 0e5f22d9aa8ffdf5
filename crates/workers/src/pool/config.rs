//! What a plane asks of a pool, in its `config` for the extension. This module does no I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;
use serde_json::Value;
use towline_api::objects::{ValidationError, decode};
use towline_api::{LabelKey, LabelValue, Labels, MAX_LABELS, Period};

const MAX_TAINTS: usize = 16;
const SHORTEST_WAIT: Period = Period::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ConfigFields {
    count: Option<u16>,
    min: Option<u16>,
    max: Option<u16>,
    labels: Labels,
    taints: Vec<TaintFields>,
    idle: Option<Period>,
    replace_after: Option<Period>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaintFields {
    key: LabelKey,
    value: Option<LabelValue>,
    effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// A plane's checked request.
pub(super) struct PoolConfig {
    pub(super) min: usize,
    pub(super) max: usize,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) taints: Vec<Taint>,
    /// A node above `min` is returned when it has had no workload for this long.
    pub(super) idle: Period,
    /// A node is replaced when it has not been ready for this long.
    pub(super) replace_after: Period,
}

impl PoolConfig {
    pub(super) fn read(config: &Value, pool_size: usize) -> Result<Self, ValidationError> {
        let fields: ConfigFields = decode(config)?;
        let invalid = |field: &str, problem: &str| Err(ValidationError::at(&[field], problem));
        if fields.count.is_some() && fields.min.or(fields.max).is_some() {
            return invalid("count", "give either count, or min and max");
        }
        let min = usize::from(fields.count.or(fields.min).unwrap_or(1));
        let max = fields.max.map_or(min, usize::from);
        if max < min {
            return invalid("max", &format!("it is less than min, which is {min}"));
        }
        if min > pool_size {
            let field = if fields.count.is_some() { "count" } else { "min" };
            return invalid(field, &format!("the pool has only {pool_size} machines"));
        }
        if fields.labels.len() > MAX_LABELS {
            return invalid("labels", &format!("a node has at most {MAX_LABELS}"));
        }
        if fields.labels.keys().any(|key| key.as_str() == "kubernetes.io/hostname") {
            return invalid("labels", "kubernetes.io/hostname ties volumes to their nodes");
        }
        let taints = &fields.taints;
        if taints.len() > MAX_TAINTS {
            return invalid("taints", &format!("a node has at most {MAX_TAINTS}"));
        }
        let is_repeated = |(index, taint): (usize, &TaintFields)| {
            taints[..index]
                .iter()
                .any(|other| other.key == taint.key && other.effect == taint.effect)
        };
        if taints.iter().enumerate().any(is_repeated) {
            return invalid("taints", "two have the same key and effect");
        }
        for (field, wait) in [("idle", fields.idle), ("replaceAfter", fields.replace_after)] {
            if wait.is_some_and(|wait| wait < SHORTEST_WAIT) {
                return invalid(field, &format!("it must be {SHORTEST_WAIT} or more"));
            }
        }
        let taint = |fields: &TaintFields| Taint {
            key: fields.key.to_string(),
            value: fields.value.as_ref().map(ToString::to_string).filter(|value| !value.is_empty()),
            effect: format!("{:?}", fields.effect),
            time_added: None,
        };
        let labels = fields.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        Ok(Self {
            min,
            max,
            labels: labels.collect(),
            taints: taints.iter().map(taint).collect(),
            idle: fields.idle.unwrap_or(Period::from_secs(600)),
            replace_after: fields.replace_after.unwrap_or(Period::from_secs(300)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_example_for_previews_asks_for_nodes() {
        let example = include_str!("../../../../examples/access/previews.yaml");
        let grant: Value = towline_runtime::yaml::read(example).unwrap();
        let config = &grant["spec"]["planes"]["template"]["extensions"][0]["config"];
        let PoolConfig { min, max, .. } = PoolConfig::read(config, 3).unwrap();
        assert_eq!((min, max), (1, 3));
    }

    #[test]
    fn a_mistake_names_its_field() {
        let taint = json!({"key": "a", "effect": "NoSchedule"});
        for (config, expected) in [
            (json!({"cuont": 2}), "did you mean \"count\"?"),
            (json!({"count": 1, "max": 2}), "count: give either"),
            (json!({"count": 4}), "count: the pool has only 3 machines"),
            (json!({"max": 0}), "max: it is less than min"),
            (json!({"idle": "1s"}), "idle: it must be 5s or more"),
            (json!({"labels": {"a b": "c"}}), "labels"),
            (json!({"taints": [{"key": "a", "effect": "Never"}]}), "taints.0.effect"),
            (json!({"taints": [taint, taint]}), "taints: two have"),
        ] {
            let problem = PoolConfig::read(&config, 3).err().unwrap().to_string();
            assert!(problem.contains(expected), "{config}: {problem}");
        }
    }
}
