//! An object that an addon should have, placed in its cluster and ready to send.

use serde_json::Value;
use towline_api::{Fingerprint, Nonce};
use towline_kube::Resource;
use towline_ready::ManifestHints;
use towline_runtime::Failure;

use crate::inventory::LastApplied;
use crate::manifest::hook::Hook;
use crate::manifest::live::LiveObject;
use crate::manifest::normalize::normalize;
use crate::manifest::{Manifest, ObjectId, duplicates, ownership};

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
pub(crate) struct DesiredObject {
    pub(crate) key: ObjectId,
    pub(crate) resource: Resource,
    /// With none of towline's marks.
    pub(crate) manifest: Manifest,
    pub(crate) digest: Fingerprint,
    pub(crate) hook: Option<Hook>,
    pub(crate) is_autoscaled: bool,
    /// The manifest has the annotation [`ownership::SHARED`], as all in a chart's `crds/` do.
    pub(crate) is_shared: bool,
    /// The manifest named some list items twice, and has lost the earlier of each.
    pub(crate) had_duplicates: bool,
    pub(crate) declared: ManifestHints,
}

impl DesiredObject {
    /// Its digest is blank until [`Self::compute_digest`].
    pub(crate) fn new(
        mut manifest: Manifest,
        resource: Resource,
        namespace: &str,
    ) -> Result<Self, Failure> {
        let mut key = manifest.key(namespace);
        key.namespace = key.namespace.filter(|_| resource.is_namespaced);
        let hook = Hook::of(&manifest).map_err(|problem| manifest.invalid(problem))?;
        let is_shared = manifest.annotation(ownership::SHARED) == Some("true");
        ownership::remove_ownership_metadata(&mut manifest.value);
        let Some(Value::Object(metadata)) = manifest.value.get_mut("metadata") else {
            return Err(manifest.invalid("it has no metadata"));
        };
        metadata.retain(|field, _| !NOT_APPLIED.contains(&&**field) && field != "namespace");
        metadata.extend(
            key.namespace.clone().map(|namespace| ("namespace".to_owned(), namespace.into())),
        );
        normalize(&mut manifest.value);
        Ok(Self {
            had_duplicates: duplicates::merge(&mut manifest.value),
            declared: ManifestHints::from_manifest(&manifest.value),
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
    pub(crate) fn compute_digest(&mut self, salt: Nonce) {
        self.digest = towline_pki::fingerprint(format!("{salt}{}", self.manifest.value).as_bytes());
    }

    /// Keeps only what the questions below need.
    pub(crate) fn drop_manifest(&mut self) {
        let asked = self.sets_replicas().then(|| serde_json::json!({"spec": {"replicas": 1}}));
        self.manifest = asked.unwrap_or_default().into();
    }

    pub(crate) fn path(&self) -> String {
        self.resource.path_of(self.key.namespace.as_deref(), &self.key.name)
    }

    pub(crate) fn sets_replicas(&self) -> bool {
        let is_it = |path: &Vec<String>| *path == ["spec"] || *path == ["spec", "replicas"];
        self.manifest.value["spec"]["replicas"].is_number()
            && !ownership::initial_fields(&self.manifest.value).iter().any(is_it)
    }

    /// Whether some of its fields are others' once it exists.
    pub(crate) fn has_foreign_fields(&self) -> bool {
        self.is_autoscaled || self.manifest.annotation(ownership::INITIAL).is_some()
    }

    /// Whether Kubernetes deletes it once it has done its work.
    pub(crate) fn expires(&self) -> bool {
        self.declared.expires
    }

    /// Whether it is a hook that does its work by being created.
    pub(crate) fn runs_on_create(&self) -> bool {
        self.hook.is_some() && (self.key.is("batch", "Job") || self.key.is("", "Pod"))
    }

    /// Whether `live` is as this very manifest left it.
    pub(crate) fn is_up_to_date(
        &self,
        last_applied: Option<LastApplied>,
        live: &LiveObject,
    ) -> bool {
        last_applied == Some(LastApplied { digest: self.digest, fields: live.fields })
            && live.digest == Some(self.digest)
            && (live.owns_replicas || self.is_autoscaled || !self.sets_replicas())
    }
}
