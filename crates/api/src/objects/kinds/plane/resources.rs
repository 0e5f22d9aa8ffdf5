//! The CPU and memory of a hosted plane's containers.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{ValidationError, is_default, or_empty};
use crate::{ParseError, Quantity};

/// Under this limit, a program answers too slowly for its own probes.
const MIN_CPU_LIMIT: Cpu = Cpu { millis: 100 };
const MAX_MILLIS: u32 = 1_024_000;

/// An amount of CPU, in Kubernetes' notation: `250m`, `0.5` or `2`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Cpu {
    millis: u32,
}

impl TryFrom<Value> for Cpu {
    type Error = ParseError;

    fn try_from(value: Value) -> Result<Self, ParseError> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (number, scale) = text.strip_suffix('m').map_or((&*text, 1000.0), |rest| (rest, 1.0));
        let millis = number
            .parse::<f64>()
            .ok()
            .and_then(|number| format!("{:.0}", number * scale).parse().ok());
        millis
            .filter(|millis| (1..=MAX_MILLIS).contains(millis))
            .map(|millis| Self { millis })
            .ok_or_else(|| ParseError::value("amount of CPU", &text, "write it as 250m, 0.5 or 2"))
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}m", self.millis)
    }
}

impl From<Cpu> for String {
    fn from(cpu: Cpu) -> Self {
        cpu.to_string()
    }
}

impl JsonSchema for Cpu {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Cpu".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "number"]})
    }
}

/// The requests and limits of each of a hosted plane's programs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PlaneResources {
    /// For each API server. By default it requests `100m` and `384Mi`, and has no limits.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub api_server: ContainerResources,
    /// For each member of etcd. By default it requests `20m` and `96Mi`, and has no limits.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub etcd: ContainerResources,
    /// For each controller manager. By default it requests `20m` and `96Mi`, and has no limits.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub controller_manager: ContainerResources,
    /// For each scheduler. By default it requests `20m` and `96Mi`, and has no limits.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub scheduler: ContainerResources,
}

/// The requests and limits of one container.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ContainerResources {
    /// What the container is sure to get. Each program has its own default.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub requests: ResourceAmounts,
    /// The most that the container may use. By default there is no limit.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub limits: ResourceAmounts,
}

/// Amounts of CPU and memory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceAmounts {
    /// The CPU, such as `250m` or `2`. The default depends on the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
    /// The memory, such as `512Mi`. The default depends on the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

impl PlaneResources {
    /// Refuses limits under which a program cannot run. Every default request is within the least limit.
    pub(super) fn check(&self, parent: &[&str]) -> Result<(), ValidationError> {
        for (name, ContainerResources { requests, limits }, min_mib) in [
            ("apiServer", &self.api_server, 512),
            ("etcd", &self.etcd, 128),
            ("controllerManager", &self.controller_manager, 128),
            ("scheduler", &self.scheduler, 128),
        ] {
            let bytes = |amounts: &ResourceAmounts| amounts.memory.as_ref().map(Quantity::bytes);
            let exceeds = "it is less than the request".to_owned();
            let (resource, problem) = match (limits.cpu, bytes(limits)) {
                (Some(cpu), _) if cpu < MIN_CPU_LIMIT => {
                    ("cpu", format!("it must be {MIN_CPU_LIMIT} or more"))
                }
                (Some(cpu), _) if Some(cpu) < requests.cpu => ("cpu", exceeds),
                (_, Some(memory)) if memory < min_mib << 20 => {
                    ("memory", format!("it must be {min_mib}Mi or more"))
                }
                (_, Some(memory)) if Some(memory) < bytes(requests) => ("memory", exceeds),
                _ => continue,
            };
            return Err(ValidationError::at(
                &[parent, &[name, "limits", resource]].concat(),
                problem,
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::decode;

    #[test]
    fn cpu_is_read_in_each_of_kubernetes_notations() {
        let read = |value| Cpu::try_from(value).ok().map(String::from);
        for value in [json!("500m"), json!("0.5"), json!(0.5)] {
            assert_eq!(read(value).as_deref(), Some("500m"));
        }
        assert_eq!(read(json!(2)).as_deref(), Some("2000m"));
        for value in [json!(0), json!("-1"), json!("NaN"), json!("2Gi"), json!([1]), json!("1e9")] {
            assert_eq!(read(value), None);
        }
    }

    #[test]
    fn a_limit_that_would_stop_a_program_is_refused() {
        let check = |resources| decode::<PlaneResources>(&resources)?.check(&[]);
        for (resources, expected) in [
            (json!({"apiServer": {"limits": {"memory": "256Mi"}}}), "512Mi or more"),
            (json!({"etcd": {"limits": {"cpu": "10m"}}}), "etcd.limits.cpu"),
            (
                json!({"scheduler": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}),
                "less than the request",
            ),
        ] {
            let error = check(resources).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
        check(json!({"apiServer": {"requests": {"cpu": 1}, "limits": {"memory": "2Gi"}}})).unwrap();
    }
}
