//! What `towline apply` takes. An [`Object`] is valid by itself once it exists, and [`review`] checks
//! objects against each other.

mod addon;
mod allowance;
mod breadth;
mod doubts;
mod extension;
mod flaw;
mod grant;
mod hidden;
mod issuer;
mod pattern;
mod plane;
mod review;
mod schedule;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::addon::{Addon, AddonSource, Override, Values, Wave, is_chart, is_template};
pub use self::allowance::Allowance;
pub use self::extension::{Extension, Provision};
pub use self::flaw::{Flaw, decode};
pub use self::grant::{Grant, GroupName};
pub use self::hidden::HIDDEN;
pub use self::issuer::{Audience, Extras, Issuer, IssuerUrl, Login, Profile};
pub use self::pattern::{Pattern, Patterns};
pub use self::plane::{
    Backups, Hibernation, Hosted, Images, KubernetesVersion, Network, Networks, Plane, Required,
    SleepSchedule,
};
pub use self::review::review;
pub use self::schedule::{Cron, Zone};
pub use self::selector::Selector;
use crate::{AddonName, Invalid, LabelKey, Labels, ObjectName};

pub const API_VERSION: &str = "towline.dev/v1";
/// As JSON, and for an Addon, as it is shown.
const MAX_BYTES: usize = 256 << 10;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Kind {
    Issuer,
    Grant,
    Addon,
    Plane,
    Extension,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Issuer, Self::Grant, Self::Addon, Self::Plane, Self::Extension];

    pub fn name(self) -> &'static str {
        match self {
            Self::Issuer => "issuer",
            Self::Grant => "grant",
            Self::Addon => "addon",
            Self::Plane => "plane",
            Self::Extension => "extension",
        }
    }

    /// How many a hub holds.
    fn limit(self) -> usize {
        match self {
            Self::Issuer => 100,
            Self::Grant => 10_000,
            Self::Addon => 200,
            Self::Plane => 1000,
            Self::Extension => 100,
        }
    }

    /// The JSON Schema of a file that holds one.
    pub fn schema(self) -> Value {
        let mut generator = schemars::generate::SchemaSettings::draft07().into_generator();
        let mut schema = self.describe(&mut generator);
        schema.insert("$schema".to_owned(), json!(generator.settings().meta_schema));
        schema.insert("definitions".to_owned(), generator.take_definitions(true).into());
        crate::v1::unwrap_descriptions(schema.to_value())
    }

    fn describe(self, generator: &mut SchemaGenerator) -> Schema {
        let mut schema = match self {
            Self::Issuer => Form::<Issuer>::json_schema(generator),
            Self::Grant => Form::<Grant>::json_schema(generator),
            Self::Addon => Form::<Addon>::json_schema(generator),
            Self::Plane => Form::<Plane>::json_schema(generator),
            Self::Extension => Form::<Extension>::json_schema(generator),
        };
        schema.insert("title".to_owned(), json!(self));
        for (field, only) in [("apiVersion", json!(API_VERSION)), ("kind", json!(self))] {
            if let Some(property) = schema.pointer_mut(&format!("/properties/{field}")) {
                *property = json!({"const": only});
            }
        }
        schema
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// As people type it on a command line: in any case, and singular or plural.
impl std::str::FromStr for Kind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.to_lowercase();
        let known = Self::ALL
            .into_iter()
            .find(|kind| kind.name() == lower.strip_suffix('s').unwrap_or(&lower));
        known.ok_or_else(|| {
            Invalid::value("kind", text, "use issuer, grant, addon, plane or extension")
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    pub name: ObjectName,
    /// Kept for your own use, like annotations. A Plane's are also its cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<LabelKey, String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Spec {
    Issuer(Issuer),
    Grant(Grant),
    Addon(Addon),
    Plane(Box<Plane>),
    Extension(Extension),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "three fields are here to be allowed, and for the schema")]
struct Form<S> {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: S,
    /// What `towline get` adds. It is ignored.
    status: Option<Value>,
}

impl Object {
    pub fn read(value: &Value) -> Result<Self, Flaw> {
        fn form<S: DeserializeOwned>(value: &Value, spec: fn(S) -> Spec) -> Result<Object, Flaw> {
            let form: Form<S> = decode(value)?;
            Ok(Object { metadata: form.metadata, spec: spec(form.spec) })
        }
        #[derive(Deserialize)]
        struct Head {
            kind: Kind,
        }
        match value["apiVersion"].as_str() {
            Some(API_VERSION) => {}
            Some(other) if !other.starts_with("towline") => {
                let problem = format!(
                    "it must be {API_VERSION}; a cluster's own objects are applied with kubectl"
                );
                return Err(Flaw::at(&["apiVersion"], problem));
            }
            _ => return Err(Flaw::at(&["apiVersion"], format!("it must be {API_VERSION}"))),
        }
        // serde would read a struct from a list, and an empty one would select every cluster.
        let maps: [&[&str]; 9] = [
            &["spec", "networks"],
            &["spec", "images"],
            &["spec", "hibernation"],
            &["spec", "backup"],
            &["metadata"],
            &["spec"],
            &["spec", "clusters"],
            &["spec", "login"],
            &["spec", "extras"],
        ];
        if let Some(path) =
            maps.iter().find(|path| path.iter().fold(value, |inner, key| &inner[key]).is_array())
        {
            return Err(Flaw::at(path, "it must be a map of keys and values, not a list"));
        }
        for list in ["overrides", "waves"] {
            let mut items = value["spec"][list].as_array().into_iter().flatten();
            if let Some(index) = items.position(|item| {
                item.is_array()
                    || item["clusters"].is_array()
                    || item.get("clusters").is_some_and(Value::is_null)
            }) {
                return Err(Flaw::at(
                    &["spec", list, &index.to_string(), "clusters"],
                    "it must be a map, such as {names: [a, b]}",
                ));
            }
        }
        if let Some(field) = ["sessionTtl", "timeout", "lifetime"]
            .into_iter()
            .find(|field| value["spec"][field].is_number())
        {
            return Err(Flaw::at(&["spec", field], "give it a unit, as in 90m or 8h"));
        }
        if value["spec"]["version"].is_number() {
            return Err(Flaw::at(
                &["spec", "version"],
                "put it in quotes, since as a number 1.30 is 1.3",
            ));
        }
        let object = match decode::<Head>(value)?.kind {
            Kind::Issuer => form(value, Spec::Issuer)?,
            Kind::Grant => form(value, Spec::Grant)?,
            Kind::Addon => form(value, Spec::Addon)?,
            // All of a Plane's spec has defaults.
            Kind::Plane if value["spec"].is_null() => {
                let mut whole = value.clone();
                whole["spec"] = json!({});
                form(&whole, Spec::Plane)?
            }
            Kind::Plane => form(value, Spec::Plane)?,
            Kind::Extension => form(value, Spec::Extension)?,
        };
        match &object.spec {
            Spec::Issuer(issuer) => issuer.check()?,
            Spec::Grant(grant) => grant.check()?,
            Spec::Addon(addon) => {
                let name = object.name().as_str().parse::<AddonName>();
                name.map_err(|problem| Flaw::at(&["metadata", "name"], problem))?;
                addon.check()?;
            }
            Spec::Plane(plane) => {
                Plane::check_name(object.name().as_str())
                    .map_err(|problem| Flaw::at(&["metadata", "name"], problem))?;
                if object
                    .metadata
                    .labels
                    .as_ref()
                    .is_some_and(|labels| labels.len() > crate::MAX_LABELS)
                {
                    return Err(Flaw::at(
                        &["metadata", "labels"],
                        format!("a cluster has at most {}", crate::MAX_LABELS),
                    ));
                }
                plane.check(&["spec"])?;
            }
            Spec::Extension(_) if Extension::group(object.name()).is_none() => {
                return Err(Flaw::at(&["metadata", "name"], "it is too long to name a group"));
            }
            Spec::Extension(_) => {}
        }
        if object.clone().hidden().to_json().to_string().len() > MAX_BYTES {
            return Err(Flaw::at(
                &[],
                format!("the object is over the limit of {} KiB", MAX_BYTES >> 10),
            ));
        }
        Ok(object)
    }

    pub fn kind(&self) -> Kind {
        match self.spec {
            Spec::Issuer(_) => Kind::Issuer,
            Spec::Grant(_) => Kind::Grant,
            Spec::Addon(_) => Kind::Addon,
            Spec::Plane(_) => Kind::Plane,
            Spec::Extension(_) => Kind::Extension,
        }
    }

    /// As it is stored in the clear, and shown.
    #[must_use]
    pub fn hidden(self) -> Self {
        match self.spec {
            Spec::Addon(addon) => Self { spec: Spec::Addon(addon.hidden()), ..self },
            _ => self,
        }
    }

    pub fn as_addon(&self) -> Option<(AddonName, &Addon)> {
        let Spec::Addon(addon) = &self.spec else { return None };
        Some((self.name().as_str().parse().ok()?, addon))
    }

    pub fn as_plane(&self) -> Option<&Plane> {
        if let Spec::Plane(plane) = &self.spec { Some(plane) } else { None }
    }

    /// Of a Plane that was made under a grant.
    pub fn maker(&self) -> Option<&str> {
        let mut all =
            self.metadata.annotations.iter().flatten().filter(|_| self.kind() == Kind::Plane);
        all.find(|(key, _)| key.as_str() == Allowance::ANNOTATION).map(|(_, grant)| grant.as_str())
    }

    pub fn name(&self) -> &ObjectName {
        &self.metadata.name
    }

    pub fn to_json(&self) -> Value {
        json!({"apiVersion": API_VERSION, "kind": self.kind(), "metadata": self.metadata, "spec": self.spec})
    }
}

impl JsonSchema for Object {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Object".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"oneOf": Kind::ALL.map(|kind| kind.describe(generator))})
    }
}

/// For a list or a map that people may leave with no value, where empty gives nobody more rights.
fn or_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
