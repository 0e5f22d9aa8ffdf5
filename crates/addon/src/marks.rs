//! What towline stamps on an object, and what it reads from one's metadata.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{AddonName, Fingerprint, Namespace, Nonce};

use crate::Key;
use crate::manifest::{items, text};

pub(crate) const MANAGER: &str = "towline";
/// It only narrows watches, and lets people list. It proves nothing.
pub(crate) const LABEL: &str = "towline.dev/addon";
pub(crate) const OWNER: &str = "towline.dev/owner";
pub(crate) const NONCE: &str = "towline.dev/nonce";
pub(crate) const DIGEST: &str = "towline.dev/digest";
pub(crate) const PRUNE: &str = "towline.dev/prune";
pub(crate) const INITIAL: &str = "towline.dev/initial";
pub(crate) const RECREATE: &str = "towline.dev/recreate";
/// An object with this annotation is left as it is if it exists and is not the addon's.
pub(crate) const SHARED: &str = "towline.dev/shared";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Uid(pub(crate) String);

/// An addon, as its objects name it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Owner(String);

impl Owner {
    pub(crate) fn new(home: &Namespace, addon: &AddonName) -> Self {
        Self(format!("{home}/{addon}"))
    }

    pub(crate) fn lives_in(&self, namespace: &str) -> bool {
        self.0.split('/').next() == Some(namespace)
    }

    /// It names the object too, so that it is false on any copy.
    pub(crate) fn mark(&self, Key { group, kind, namespace, name }: &Key) -> String {
        format!("{} {group}/{kind}/{}/{name}", self.0, namespace.as_deref().unwrap_or_default())
    }

    /// The addon that a mark names, if it is true of this object. One whose inventory is elsewhere is `NAMESPACE/NAME`.
    pub(crate) fn named_in<'a>(&self, mark: &'a str, key: &Key) -> Option<&'a str> {
        let (owner, _) = mark.split_once(' ')?;
        let short =
            owner.split_once('/').filter(|(home, _)| self.lives_in(home)).map(|(_, name)| name);
        (Self(owner.to_owned()).mark(key) == mark).then_some(short.unwrap_or(owner))
    }
}

/// What an annotation asks for an object that leaves its addon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wish {
    Keep(&'static str),
    Release,
    Delete,
}

impl Wish {
    /// A word that is not known keeps it.
    pub(crate) fn of(annotations: &Value) -> Option<Self> {
        match annotations[PRUNE].as_str() {
            Some("release") => Some(Self::Release),
            Some("delete") => Some(Self::Delete),
            Some(_) => Some(Self::Keep(PRUNE)),
            None => (annotations["helm.sh/resource-policy"] == "keep")
                .then_some(Self::Keep("helm.sh/resource-policy")),
        }
    }
}

/// An object in the cluster, by its metadata alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Live {
    pub(crate) uid: Uid,
    pub(crate) version: String,
    pub(crate) owner: Option<String>,
    pub(crate) nonce: Option<Nonce>,
    /// Of the manifest that was last applied.
    pub(crate) digest: Option<Fingerprint>,
    /// Of the set of fields that towline owns, but for `spec.replicas` and initial ones. Whoever changes or removes one takes
    /// it out of the set, and defaults and mutating webhooks never do. So no value need be compared.
    pub(crate) fields: Fingerprint,
    pub(crate) owns_replicas: bool,
    pub(crate) wish: Option<Wish>,
    pub(crate) is_deleting: bool,
    pub(crate) is_hook: bool,
    /// The manager that wrote to it last, if that was after towline.
    pub(crate) editor: Option<String>,
}

pub(crate) fn is_own(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// The fields that an object's annotation says are set only when it is created, each by its keys.
pub(crate) fn initial_fields(object: &Value) -> Vec<Vec<String>> {
    let paths = text(&object["metadata"]["annotations"][INITIAL]).split(',').map(str::trim);
    paths.filter(|path| !path.is_empty()).map(crate::render::split_path).collect()
}

/// Takes a field out of a set, with the maps that this leaves empty. Returns whether it was in it.
fn take_field(set: &mut Value, path: &[String]) -> bool {
    let (Some((first, rest)), Some(fields)) = (path.split_first(), set.as_object_mut()) else {
        return false;
    };
    let key = format!("f:{first}");
    let Some(inner) = fields.get_mut(&key) else { return false };
    let was_there = rest.is_empty() || take_field(inner, rest);
    if rest.is_empty() || inner.as_object().is_some_and(serde_json::Map::is_empty) {
        fields.remove(&key);
    }
    was_there
}

impl Live {
    pub(crate) fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let (annotations, managers) = (&metadata["annotations"], items(&metadata["managedFields"]));
        let own = managers.iter().find(|entry| is_own(entry)).unwrap_or(&Value::Null);
        let mut fields = own["fieldsV1"].clone();
        let owns_replicas = take_field(&mut fields, &["spec".to_owned(), "replicas".to_owned()]);
        for path in initial_fields(object) {
            take_field(&mut fields, &path);
        }
        // A write to `scale` leaves no time.
        let editor = managers
            .iter()
            .filter(|entry| !is_own(entry) && entry["subresource"] != "status")
            .filter(|entry| entry["time"].is_null() || text(&entry["time"]) >= text(&own["time"]))
            .max_by_key(|entry| text(&entry["time"]));
        Self {
            uid: Uid(text(&metadata["uid"]).to_owned()),
            version: text(&metadata["resourceVersion"]).to_owned(),
            owner: annotations[OWNER].as_str().map(str::to_owned),
            nonce: text(&annotations[NONCE]).parse().ok(),
            digest: text(&annotations[DIGEST]).parse().ok(),
            fields: towline_pki::fingerprint(fields.to_string().as_bytes()),
            owns_replicas,
            wish: Wish::of(annotations),
            is_deleting: !metadata["deletionTimestamp"].is_null(),
            is_hook: annotations["helm.sh/hook"].is_string(),
            editor: editor.map(|entry| text(&entry["manager"]).to_owned()),
        }
    }
}

/// Takes towline's marks off an object.
pub(crate) fn unmark(object: &mut Value) {
    for (map, keys) in [("annotations", &[OWNER, NONCE, DIGEST, SHARED][..]), ("labels", &[LABEL])]
    {
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
            return;
        };
        let left = metadata.get_mut(map).and_then(Value::as_object_mut).map(|entries| {
            entries.retain(|key, _| !keys.contains(&&**key));
            entries.len()
        });
        if left.is_none_or(|left| left == 0) {
            metadata.remove(map);
        }
    }
}
