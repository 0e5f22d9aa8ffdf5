//! MetalLB's objects in the form in which they are checked and stored, and what can be wrong with them.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{Namespace, printable};
use towline_kube::{Collection, Metadata, Resource};

use crate::selectors::Labels;

const GROUP: &str = "metallb.io";
const BASIC_AUTH: &str = "kubernetes.io/basic-auth";

/// The kinds of MetalLB's objects, and the Secrets that hold their passwords.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[expect(missing_docs, reason = "each variant is the kind of that name")]
pub enum Kind {
    IPAddressPool,
    L2Advertisement,
    BGPAdvertisement,
    BGPPeer,
    BFDProfile,
    Community,
    Secret,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 7] = [
        Self::IPAddressPool,
        Self::L2Advertisement,
        Self::BGPAdvertisement,
        Self::BGPPeer,
        Self::BFDProfile,
        Self::Community,
        Self::Secret,
    ];

    /// Returns the resource, in the version that is stored.
    pub fn resource(self) -> Resource {
        let (api_version, plural) = match self {
            Self::IPAddressPool => ("metallb.io/v1beta1", "ipaddresspools"),
            Self::L2Advertisement => ("metallb.io/v1beta1", "l2advertisements"),
            Self::BGPAdvertisement => ("metallb.io/v1beta1", "bgpadvertisements"),
            Self::BGPPeer => ("metallb.io/v1beta2", "bgppeers"),
            Self::BFDProfile => ("metallb.io/v1beta1", "bfdprofiles"),
            Self::Community => ("metallb.io/v1beta1", "communities"),
            Self::Secret => ("v1", "secrets"),
        };
        Resource::new(api_version, &format!("{self:?}"), plural, true)
    }

    /// Returns the objects in `namespace` that can matter.
    pub(crate) fn collection(self, namespace: &Namespace) -> Collection {
        let all = Collection::of(self.resource(), Some(namespace.as_str()));
        if self == Self::Secret { all.with_field("type", BASIC_AUTH) } else { all }
    }
}

/// Names one of the objects.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct ObjectId {
    /// The object's kind.
    pub kind: Kind,
    /// The object's name.
    pub name: String,
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

/// The parts of an object that configure the balancer. It has no `Debug`, as it may hold a password.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Object {
    /// The object's kind and name.
    #[serde(flatten)]
    pub id: ObjectId,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(super) labels: Labels,
    /// The object's spec. For a Secret, it is the password.
    pub(super) spec: Value,
}

/// Removes the fields that are `null`, as the API server does.
fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

fn password_in(secret: &Value) -> Option<String> {
    let encoded = || {
        let k8s_openapi::ByteString(bytes) =
            Deserialize::deserialize(&secret["data"]["password"]).ok()?;
        String::from_utf8(bytes).ok()
    };
    secret["stringData"]["password"].as_str().map(str::to_owned).or_else(encoded)
}

impl Object {
    /// Takes what matters from a manifest of `kind`.
    pub(crate) fn of_kind(kind: Kind, manifest: &Value) -> Result<Self, String> {
        let Metadata { name, labels, .. } = serde_path_to_error::deserialize(&manifest["metadata"])
            .map_err(|error| format!("metadata.{error}"))?;
        let mut spec = match kind {
            Kind::Secret => password_in(manifest).into(),
            _ if manifest["spec"].is_null() => Value::Object(Default::default()),
            _ => manifest["spec"].clone(),
        };
        prune(&mut spec);
        Ok(Self { id: ObjectId { kind, name }, labels, spec })
    }

    /// Takes what matters from any manifest. Returns `None` if it does not configure MetalLB.
    pub fn read(manifest: &Value) -> Result<Option<Self>, String> {
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
        let is_metallbs = api_version.split('/').next() == Some(GROUP);
        let kind = match Kind::deserialize(&manifest["kind"]) {
            Ok(Kind::Secret) if manifest["type"] == BASIC_AUTH => Kind::Secret,
            Ok(kind) if is_metallbs && kind != Kind::Secret => kind,
            _ if is_metallbs || api_version.contains(".metallb.io/") => {
                let kind = printable(manifest["kind"].as_str().unwrap_or_default(), 80);
                return Err(format!("the kind {kind} is not supported"));
            }
            _ => return Ok(None),
        };
        let expected = kind.resource().api_version();
        if api_version != expected
            && !(kind == Kind::BGPPeer && api_version == "metallb.io/v1beta1")
        {
            return Err(format!("the apiVersion of {kind:?} is {expected}"));
        }
        let object = Self::of_kind(kind, manifest)?;
        match object.id.name.parse::<towline_api::ObjectName>() {
            Ok(_) => Ok(Some(object)),
            Err(problem) => Err(format!("metadata.name: {problem}")),
        }
    }

    /// Returns the name of the Secret that a BGPPeer takes its password from.
    pub(crate) fn password_secret(&self) -> Option<&str> {
        self.spec["passwordSecret"]["name"].as_str().filter(|_| self.id.kind == Kind::BGPPeer)
    }

    pub(super) fn problem(&self, field: &str, cause: impl ToString) -> Problem {
        Problem { object: self.id.clone(), field: field.to_owned(), cause: cause.to_string() }
    }

    /// Decodes the spec. A field that is not known is refused, since it might narrow what is announced.
    pub(super) fn spec<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path<'_>| {
            unknown.get_or_insert(path.to_string().replace(".?", ""));
        };
        let spec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
            &self.spec, &mut note,
        ));
        match (spec, unknown) {
            (_, Some(field)) => Err(self.problem(&field, "there is no such field")),
            (Ok(spec), None) => Ok(spec),
            (Err(error), None) => {
                let field = error.path().to_string().replace('[', ".").replace(']', "");
                // The decoder's message repeats the value.
                let cause = match field.as_str() {
                    "password" => "it must be text, so put it in quotes".to_owned(),
                    "passwordSecret" => "write it as {name: SECRET}".to_owned(),
                    _ => error.inner().to_string(),
                };
                Err(self.problem(field.trim_matches('.'), cause))
            }
        }
    }
}

/// Something that is wrong with one object.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Problem {
    /// The object that has the problem.
    pub object: ObjectId,
    /// The path of the field within `spec`, with dots between its parts. It is empty for the whole object.
    pub field: String,
    pub(crate) cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.object)?;
        if !self.field.is_empty() {
            write!(f, "spec.{}: ", printable(&self.field, 200))?;
        }
        f.write_str(&printable(&self.cause, 500))
    }
}
