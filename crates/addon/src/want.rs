//! An object that an addon should have, placed in its cluster and ready to send.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;
use towline_api::{Fingerprint, Nonce, closest};
use towline_kube::Resource;
use towline_ready::{Declared, WAIT_ANNOTATION};
use towline_runtime::Failure;

use crate::hook::Hook;
use crate::inventory::Settled;
use crate::manifest::text;
use crate::marks::{self, Live};
use crate::{Key, Manifest, duplicates, restart};

/// What the server sets, and an exported manifest still has.
const NOT_APPLIED: [&str; 8] = [
    "uid",
    "resourceVersion",
    "managedFields",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
];

#[derive(Debug, Clone)]
pub(crate) struct Want {
    pub(crate) key: Key,
    pub(crate) resource: Resource,
    /// With none of towline's marks.
    pub(crate) manifest: Manifest,
    pub(crate) digest: Fingerprint,
    pub(crate) hook: Option<Hook>,
    pub(crate) is_autoscaled: bool,
    /// The manifest has the annotation [`marks::SHARED`], as all in a chart's `crds/` do.
    pub(crate) is_shared: bool,
    /// The manifest named some list items twice, and has lost the earlier of each.
    pub(crate) had_duplicates: bool,
    pub(crate) declared: Declared,
}

/// A misspelt one would otherwise let an object be deleted.
pub(crate) fn check_annotations(manifest: &Manifest) -> Result<(), Failure> {
    const OWN: [&str; 6] = [
        marks::INITIAL,
        marks::PRUNE,
        marks::RECREATE,
        marks::SHARED,
        restart::RESTART_ON,
        WAIT_ANNOTATION,
    ];
    for (key, value) in manifest.value["metadata"]["annotations"].as_object().into_iter().flatten()
    {
        let problem = match (&**key, text(value)) {
            (marks::PRUNE, "keep" | "release" | "delete")
            | (marks::RECREATE | marks::SHARED | WAIT_ANNOTATION, "true" | "false") => {
                continue;
            }
            (marks::PRUNE, _) => "use keep, release or delete".to_owned(),
            (marks::RECREATE | marks::SHARED | WAIT_ANNOTATION, _) => {
                "use \"true\" or \"false\"".to_owned()
            }
            (marks::INITIAL, _) => {
                let mut sent = manifest.value.clone();
                spell_as_stored(&mut sent);
                let is_set = |path: &Vec<String>| {
                    path[0] != "metadata"
                        && path.iter().try_fold(&sent, |inner, key| inner.get(key)).is_some()
                };
                let Some(path) =
                    marks::initial_fields(&sent).into_iter().find(|path| !is_set(path))
                else {
                    continue;
                };
                format!(
                    "the object sets no field {} outside its metadata and its lists; write a dot in a key as \\.",
                    path.join(".")
                )
            }
            (restart::RESTART_ON, _) => match restart::inputs(&manifest.value) {
                Ok(_) => continue,
                Err(problem) => problem.to_owned(),
            },
            (marks::OWNER | marks::NONCE | marks::DIGEST, _) => continue,
            _ => {
                let names = OWN.iter().filter_map(|own| own.strip_prefix("towline.dev/"));
                let Some(near) =
                    key.strip_prefix("towline.dev/").and_then(|name| closest(name, names))
                else {
                    continue;
                };
                format!("did you mean towline.dev/{near}?")
            }
        };
        return Err(manifest.flaw(format_args!("in the annotation {key}: {problem}")));
    }
    Hook::of(manifest).map(drop).map_err(|problem| manifest.flaw(problem))
}

/// Changes what would hide an edit, and drops the blanks that a controller is meant to fill.
fn spell_as_stored(object: &mut Value) {
    let Some(fields) = object.as_object_mut() else { return };
    let is_blank = |value: &Value| {
        value.is_null()
            || value == ""
            || value == "Cg=="
            || value.as_array().is_some_and(Vec::is_empty)
    };
    let drop_blank = |parent: Option<&mut Value>, key: &str| {
        parent
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|parent| parent.retain(|own, value| own != key || !is_blank(value)));
    };
    match (text(&fields["apiVersion"]).split('/').next().unwrap_or_default(), text(&fields["kind"]))
    {
        // The server stores it as `data`, where an edit would not show as one of towline's fields.
        ("v1", "Secret") => {
            let Some(Value::Object(plain)) = fields.remove("stringData") else { return };
            plain
                .iter()
                .for_each(|(name, value)| object["data"][name] = BASE64.encode(text(value)).into());
        }
        ("rbac.authorization.k8s.io", "ClusterRole")
            if fields.get("aggregationRule").is_some_and(Value::is_object) =>
        {
            drop_blank(Some(object), "rules")
        }
        ("admissionregistration.k8s.io", _) => {
            let webhooks =
                fields.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
            webhooks.for_each(|webhook| drop_blank(webhook.get_mut("clientConfig"), "caBundle"));
        }
        ("apiextensions.k8s.io", _) => {
            drop_blank(object.pointer_mut("/spec/conversion/webhook/clientConfig"), "caBundle")
        }
        ("apiregistration.k8s.io", _) => drop_blank(object.get_mut("spec"), "caBundle"),
        _ => {}
    }
}

impl Want {
    /// Its digest is blank until [`Self::seal`].
    pub(crate) fn new(
        mut manifest: Manifest,
        resource: Resource,
        namespace: &str,
    ) -> Result<Self, Failure> {
        let mut key = manifest.key(namespace);
        key.namespace = key.namespace.filter(|_| resource.is_namespaced);
        let hook = Hook::of(&manifest).map_err(|problem| manifest.flaw(problem))?;
        let is_shared = manifest.annotation(marks::SHARED) == Some("true");
        marks::unmark(&mut manifest.value);
        let Some(Value::Object(metadata)) = manifest.value.get_mut("metadata") else {
            return Err(manifest.flaw("it has no metadata"));
        };
        metadata.retain(|field, _| !NOT_APPLIED.contains(&&**field) && field != "namespace");
        metadata.extend(
            key.namespace.clone().map(|namespace| ("namespace".to_owned(), namespace.into())),
        );
        spell_as_stored(&mut manifest.value);
        Ok(Self {
            had_duplicates: duplicates::merge(&mut manifest.value),
            declared: Declared::by(&manifest.value),
            key,
            resource,
            manifest,
            digest: [0; 8].into(),
            hook,
            is_autoscaled: false,
            is_shared,
        })
    }

    /// With the addon's `salt`, its digest tells nothing of a Secret's values.
    pub(crate) fn seal(&mut self, salt: Nonce) {
        self.digest = towline_pki::fingerprint(format!("{salt}{}", self.manifest.value).as_bytes());
    }

    /// Keeps only what the questions below need.
    pub(crate) fn forget_manifest(&mut self) {
        let asked = self.sets_replicas().then(|| serde_json::json!({"spec": {"replicas": 1}}));
        self.manifest = asked.unwrap_or_default().into();
    }

    pub(crate) fn path(&self) -> String {
        self.resource.path_of(self.key.namespace.as_deref(), &self.key.name)
    }

    pub(crate) fn sets_replicas(&self) -> bool {
        let is_it = |path: &Vec<String>| *path == ["spec"] || *path == ["spec", "replicas"];
        self.manifest.value["spec"]["replicas"].is_number()
            && !marks::initial_fields(&self.manifest.value).iter().any(is_it)
    }

    /// Whether some of its fields are others' once it exists.
    pub(crate) fn yields(&self) -> bool {
        self.is_autoscaled || self.manifest.annotation(marks::INITIAL).is_some()
    }

    /// Whether Kubernetes deletes it once it has done its work.
    pub(crate) fn expires(&self) -> bool {
        self.declared.expires
    }

    /// Whether it is a hook that does its work by being created.
    pub(crate) fn runs(&self) -> bool {
        self.hook.is_some() && (self.key.is("batch", "Job") || self.key.is("", "Pod"))
    }

    /// Whether `live` is as this very manifest left it.
    pub(crate) fn is_met(&self, settled: Option<Settled>, live: &Live) -> bool {
        settled == Some(Settled { digest: self.digest, fields: live.fields })
            && live.digest == Some(self.digest)
            && (live.owns_replicas || self.is_autoscaled || !self.sets_replicas())
    }
}
