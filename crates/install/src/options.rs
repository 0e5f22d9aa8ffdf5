//! What an installation is made from. These are also the chart's values.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_api::{
    ClusterName, Domain, Group, HubUrl, Image, LabelKey, Labels, ObjectName, Quantity,
    checked_text, printable,
};
use towline_runtime::Failure;

checked_text!(
    /// The name of an environment variable.
    Variable,
    "variable",
    "use letters, digits and '_'",
    |text| (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
);

/// What every part has.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodOptions {
    pub(crate) image: Option<Image>,
    pub(crate) image_pull_secret: Option<ObjectName>,
    pub(crate) replicas: Option<u8>,
    pub(crate) cluster_domain: Option<Domain>,
    /// PEM.
    pub(crate) outer_ca: Option<String>,
    pub(crate) env: BTreeMap<Variable, String>,
    pub(crate) env_secret: Option<ObjectName>,
    pub(crate) node_selector: Labels,
    /// Any change of it replaces the pods.
    pub(crate) restarted_at: Option<String>,
}

impl PodOptions {
    pub(crate) fn image(&self) -> Image {
        self.image.clone().unwrap_or_else(Image::of_this_release)
    }

    pub(crate) fn replicas(&self) -> u8 {
        self.replicas.unwrap_or(1)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HubOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) url: Option<HubUrl>,
    pub(crate) tls_secret: Option<ObjectName>,
    pub(crate) ingress_host: Option<Domain>,
    pub(crate) ingress_class: Option<ObjectName>,
    pub(crate) ingress_annotations: BTreeMap<LabelKey, String>,
    pub(crate) service_annotations: BTreeMap<LabelKey, String>,
    pub(crate) disable_load_balancer: bool,
    pub(crate) node_port: Option<u16>,
    pub(crate) db_volume_size: Option<Quantity>,
    pub(crate) storage_class: Option<ObjectName>,
    /// Its key `url` is the database's.
    pub(crate) database_secret: Option<ObjectName>,
}

impl HubOptions {
    /// None if the hub is to take its Service's.
    pub(crate) fn url(&self) -> Option<HubUrl> {
        self.url.clone().or_else(|| format!("https://{}", self.ingress_host.as_ref()?).parse().ok())
    }

    pub(crate) fn service_type(&self) -> &'static str {
        match self.node_port {
            Some(_) => "NodePort",
            None if self.disable_load_balancer || self.ingress_host.is_some() => "ClusterIP",
            None => "LoadBalancer",
        }
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        let has_database = self.database_secret.is_some();
        let rules = [
            (self.pod.replicas() > 1 && !has_database, "more than one replica needs --database"),
            (
                has_database && (self.db_volume_size.is_some() || self.storage_class.is_some()),
                "a hub with --database has no volume, so --db-volume-size and --storage-class do nothing",
            ),
            (
                self.node_port.is_some() && self.url().is_none(),
                "--node-port needs --url, with the address of a node or of what is in front of them",
            ),
            (
                self.tls_secret.is_some() && self.url().is_none(),
                "--tls-secret needs --url or --ingress-host, with the name that its certificate is for",
            ),
            (
                self.ingress_host.is_none()
                    && (self.ingress_class.is_some() || !self.ingress_annotations.is_empty()),
                "--ingress-class and --ingress-annotation need --ingress-host",
            ),
            (
                self.ingress_host
                    .as_ref()
                    .is_some_and(|host| host.as_str().parse::<std::net::IpAddr>().is_ok()),
                "--ingress-host must be a DNS name",
            ),
        ];
        let broken = rules.into_iter().find(|(is_broken, _)| *is_broken);
        broken.map_or(Ok(()), |(_, rule)| {
            Err(Failure::input(format!(
                "{rule} (--unset drops any option that an earlier run gave)"
            )))
        })
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AgentOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) name: Option<ClusterName>,
    pub(crate) hub: Option<HubUrl>,
    pub(crate) no_admin_binding: bool,
    pub(crate) allow_groups: Option<Vec<Group>>,
}

impl AgentOptions {
    /// Those that are bound to `cluster-admin`.
    pub(crate) fn bound_groups(&self) -> Vec<Group> {
        let is_bound = |group: &Group| {
            !self.no_admin_binding
                && self.allow_groups.as_ref().is_none_or(|all| all.contains(group))
        };
        [Group::admins(), Group::addons()].into_iter().filter(is_bound).collect()
    }
}

/// What one run says of the options. All else stays as the run before left it.
#[derive(Default)]
pub struct Changes {
    /// By the chart's names. Null, false and empty say nothing, and a map adds to the earlier one.
    pub set: Map<String, Value>,
    /// As flags are spelt: `NAME`, or `NAME=KEY` for one entry of a map.
    pub unset: Vec<String>,
}

fn is_silent(value: &Value) -> bool {
    value.is_null() || *value == false || value.as_object().is_some_and(Map::is_empty)
}

fn flag_of(field: &str) -> String {
    let dashed = field
        .chars()
        .flat_map(|c| [c.is_ascii_uppercase().then_some('-'), Some(c.to_ascii_lowercase())]);
    dashed.flatten().collect::<String>().replace("annotations", "annotation")
}

/// Only what is set, so that a later release's defaults apply to the rest.
pub(crate) fn stored(options: &impl Serialize) -> Map<String, Value> {
    let Value::Object(mut all) = serde_json::json!(options) else { return Map::new() };
    all.retain(|_, value| !is_silent(value));
    all
}

impl Changes {
    pub(crate) fn over<T: Default + Serialize + DeserializeOwned>(
        &self,
        earlier: &Map<String, Value>,
    ) -> Result<T, Failure> {
        let (mut all, fields) = (earlier.clone(), serde_json::json!(T::default()));
        let fields: Vec<&String> = fields.as_object().into_iter().flat_map(Map::keys).collect();
        if let Some(unknown) = earlier.keys().find(|key| !fields.contains(key)) {
            return Err(Failure::input(format!(
                "a newer towline installed it, with the option {}; upgrade this one",
                printable(unknown, 80)
            )));
        }
        for word in &self.unset {
            let (flag, key) =
                word.split_once('=').map_or((&**word, None), |(flag, key)| (flag, Some(key)));
            let flag = match flag.trim_start_matches('-') {
                "database" => "database-secret",
                "label" => {
                    return Err(Failure::input(
                        "labels are the hub's; remove one with: towline cluster label NAME KEY-",
                    ));
                }
                other => other,
            };
            let Some(field) = fields.iter().find(|field| flag_of(field) == flag) else {
                let known: Vec<_> = fields
                    .iter()
                    .map(|field| flag_of(field))
                    .filter(|flag| flag != "restarted-at")
                    .collect();
                return Err(Failure::input(format!(
                    "--unset {}: use one of {}",
                    printable(flag, 80),
                    known.join(", ")
                )));
            };
            match (key, all.get_mut(*field)) {
                (Some(key), Some(Value::Object(entries))) => drop(entries.remove(key)),
                (Some(_), _) => {}
                (None, _) => drop(all.remove(*field)),
            }
        }
        for (field, value) in self.set.iter().filter(|(_, value)| !is_silent(value)) {
            match (all.get_mut(field), value) {
                (Some(Value::Object(entries)), Value::Object(more)) => entries.extend(more.clone()),
                _ => drop(all.insert(field.clone(), value.clone())),
            }
        }
        serde_path_to_error::deserialize(Value::Object(all)).map_err(|error| {
            Failure::input(format!("cannot use the options of the earlier run: {error}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rerun(earlier: Value, set: Value, unset: &[&str]) -> Result<Value, String> {
        let map = |value: Value| value.as_object().unwrap().clone();
        let changes =
            Changes { set: map(set), unset: unset.iter().map(ToString::to_string).collect() };
        let options: HubOptions = changes.over(&map(earlier)).map_err(|failure| failure.message)?;
        Ok(stored(&options).into())
    }

    #[test]
    fn a_rerun_keeps_all_that_it_does_not_name() {
        let earlier = json!({"image": "a:1", "disableLoadBalancer": true, "nodePort": 30443, "env": {"A": "1", "B": "2"}});
        let set =
            json!({"image": "a:2", "disableLoadBalancer": false, "url": null, "env": {"C": "3"}});
        assert_eq!(
            rerun(earlier, set, &["node-port", "env=A", "--ingress-annotation"]),
            Ok(json!({"image": "a:2", "disableLoadBalancer": true, "env": {"B": "2", "C": "3"}}))
        );
    }

    #[test]
    fn no_option_is_dropped_in_silence() {
        assert!(rerun(json!({"warp": 9}), json!({}), &[]).unwrap_err().contains("a newer towline"));
        assert!(
            rerun(json!({}), json!({}), &["imgae"])
                .unwrap_err()
                .contains("image, image-pull-secret")
        );
    }
}
