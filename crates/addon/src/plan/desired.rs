//! An object that an addon should have, with its resource and namespace resolved, ready to send.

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

/// The metadata fields that the server sets, and that an exported manifest may still have.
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
    /// The manifest, without towline's label and ownership annotations.
    pub(crate) manifest: Manifest,
    pub(crate) digest: Fingerprint,
    pub(crate) hook: Option<Hook>,
    pub(crate) is_autoscaled: bool,
    /// Whether the manifest has the annotation [`ownership::SHARED`], as every object in a chart's
    /// `crds/` does.
    pub(crate) is_shared: bool,
    /// Whether the manifest had duplicate list items, which have been merged.
    pub(crate) had_duplicates: bool,
    pub(crate) hints: ManifestHints,
}

impl DesiredObject {
    /// Normalizes a manifest for sending. The digest is zero until [`Self::compute_digest`] is called.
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
            hints: ManifestHints::from_manifest(&manifest.value),
            key,
            resource,
            manifest,
            digest: [0; 8].into(),
            hook,
            is_autoscaled: false,
            is_shared,
        })
    }

    /// Computes the manifest's digest. The addon's `salt` keeps the digest from revealing a Secret's values.
    pub(crate) fn compute_digest(&mut self, salt: Nonce) {
        self.digest = towline_pki::fingerprint(format!("{salt}{}", self.manifest.value).as_bytes());
    }

    /// Frees the manifest, except for what [`Self::is_up_to_date`] reads.
    pub(crate) fn drop_manifest(&mut self) {
        let asked = self.sets_replicas().then(|| serde_json::json!({"spec": {"replicas": 1}}));
        self.manifest = asked.unwrap_or_default().into();
    }

    pub(crate) fn path(&self) -> String {
        self.resource.path_of(self.key.namespace.as_deref(), &self.key.name)
    }

    pub(crate) fn sets_replicas(&self) -> bool {
        let is_match = |path: &Vec<String>| *path == ["spec"] || *path == ["spec", "replicas"];
        self.manifest.value["spec"]["replicas"].is_number()
            && !ownership::initial_fields(&self.manifest.value).iter().any(is_match)
    }

    /// Whether others control some of the object's fields once it exists.
    pub(crate) fn has_foreign_fields(&self) -> bool {
        self.is_autoscaled || self.manifest.annotation(ownership::INITIAL).is_some()
    }

    /// Whether the object is a Job that Kubernetes deletes once it has ended.
    pub(crate) fn expires(&self) -> bool {
        self.hints.expires
    }

    /// Whether the object is a hook that does its work by being created.
    pub(crate) fn runs_on_create(&self) -> bool {
        self.hook.is_some() && (self.key.is("batch", "Job") || self.key.is("", "Pod"))
    }

    /// Whether `live` is still as an apply of this manifest left it.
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
