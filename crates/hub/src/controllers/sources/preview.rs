//! What an apply would change: in the hub's objects, and so on each cluster.

use std::sync::Arc;

use serde_json::{Value, json};
use towline_addon::source::Loader;
use towline_addon::unified_diff;
use towline_api::link::addon::DeletionPolicy;
use towline_api::objects::{
    Addon, Credential, Kind, Object, ObjectReference, REDACTED, Repository, ValidationError,
};
use towline_api::v1::{ClusterDiff, DiffRequest, DiffResult, Effect, HubObjectDiff, StatusCause};
use towline_api::{ClusterName, Status, is_loopback};
use towline_fetch::Fetcher;
use towline_store::ObjectEdit;

use super::SourceController;
use super::expand::take_values;
use super::repository::{Content, keep_suspension};
use crate::registry::{ApplyError, ObjectSet, Purpose, transact};

/// Who asks for a diff.
pub(crate) struct Viewer<'a> {
    pub(crate) is_administrator: bool,
    pub(crate) may_see: &'a (dyn Fn(&ClusterName) -> bool + Sync),
}

/// Returns an object as a diff shows it, without the fields that the hub sets.
fn shown(object: Option<&Object>) -> Value {
    let mut value = object.map(Object::to_json).unwrap_or_default();
    if let Some(source) = value.pointer_mut("/spec/source").and_then(Value::as_object_mut) {
        source.retain(|field, _| !["files", "origin", "revision"].contains(&field.as_str()));
    }
    value
}

/// Refuses what would let someone who is no administrator read the stored files, or reach the hub's machine.
fn check_limited(manifest: &Value, known: &ObjectSet) -> Result<(), ValidationError> {
    let source = &manifest["spec"]["source"];
    let mut files = source["files"].as_object().into_iter().flatten();
    let follows = ["git", "oci", "chart"].iter().any(|field| source.get(field).is_some());
    let mut bare = manifest.clone();
    bare.as_object_mut().map(|fields| fields.remove("sops"));
    let object = Object::read(&bare).ok();
    let url = object
        .as_ref()
        .and_then(Object::subscription)
        .map(|subscription| subscription.location.url());
    let is_followed = |url| {
        known.iter().filter_map(Object::subscription).any(|other| other.location.url() == url)
    };
    let problem = match url {
        _ if !follows && files.any(|(_, text)| text == REDACTED) => {
            "only an administrator can compare files that are (hidden)"
        }
        Some(url) if is_loopback(url.url()) && !is_followed(url) => {
            "only an administrator can name a new source on the hub's own machine"
        }
        _ => return Ok(()),
    };
    Err(ValidationError::at(&["spec", "source"], problem))
}

/// Fills in what the hub has set in the stored Addon, so that it does not show as a change.
fn keep_stored_fields(manifest: &mut Value, known: &ObjectSet) {
    let stored =
        manifest["metadata"]["name"].as_str().and_then(|name| known.get(Kind::Addon, name));
    let Some(stored) =
        stored.filter(|_| manifest["kind"] == "Addon" && manifest["spec"]["source"].is_object())
    else {
        return;
    };
    manifest["spec"]["source"]["origin"] =
        json!(stored.spec_as::<Addon>().map(|addon| &addon.source.origin));
    keep_suspension(known, &ObjectReference::to(stored), manifest);
}

impl SourceController {
    /// Returns a loader whose Credentials reach only the repositories that the hub already follows.
    fn limited_loader(&self, known: &ObjectSet) -> Arc<Loader> {
        let all = self.parts.sealed.specs::<Credential>();
        let narrowed = known.iter().filter_map(Object::subscription).filter_map(|subscription| {
            let url = subscription.location.url();
            let best = all
                .iter()
                .filter(|one| one.url.covers(url.url()))
                .max_by_key(|one| one.url.repository().len())?;
            Some(Credential { url: url.clone(), ..best.clone() })
        });
        self.loader_with(Fetcher::new(narrowed.collect(), Arc::default()), &[])
    }

    pub(crate) async fn preview(
        &self,
        DiffRequest { objects: mut sent, repository }: DiffRequest,
        viewer: Viewer<'_>,
    ) -> Result<DiffResult, ApplyError> {
        let registry = &self.parts.registry;
        let known = registry.snapshot();
        let loader = if viewer.is_administrator {
            let loader = self.loader();
            self.loader_beside(&loader, &sent).unwrap_or(loader)
        } else {
            for (index, manifest) in sent.iter().enumerate() {
                check_limited(manifest, &known)
                    .map_err(|error| ApplyError::Invalid(vec![StatusCause::new(index, error)]))?;
            }
            self.limited_loader(&known)
        };
        sent.iter_mut().for_each(|manifest| keep_stored_fields(manifest, &known));
        let mut expanded = self.expand_all(&loader, sent).await?;
        let sent = take_values(&mut expanded);
        let mut content = None;
        if let Some(name) = &repository {
            let spec = known.find(Kind::Repository, name.as_str())?.spec_as::<Repository>();
            content =
                spec.map(|spec| Content::read(name, spec, sent.iter(), &known)).transpose()?;
        }
        if sent.is_empty() {
            return Err(Status::bad_request("there is no object to compare").into());
        }
        let admitted = registry.admit_all(&sent, Purpose::Preview).await?;
        let (changes, mut warnings) = transact(&self.parts.store, |stored| {
            let (changes, warnings) = match &content {
                Some(content) => self
                    .plan_content(stored, content, &admitted)
                    .map(|(_, changes, kept)| (changes, kept))?,
                None => (registry.plan_apply(stored, &admitted, None)?.1, Vec::new()),
            };
            Ok::<_, ApplyError>((ObjectEdit::default(), (changes, warnings)))
        })
        .await??;
        warnings
            .extend(expanded.into_iter().filter_map(|one| one.warning).chain(admitted.warnings()));
        let mut objects = Vec::new();
        for (index, change) in
            changes.into_iter().enumerate().filter(|(_, change)| change.effect != Effect::Unchanged)
        {
            let before = known.get(change.kind, change.name.as_str());
            let after = admitted.objects.get(index);
            let mut groups = Vec::new();
            if let Some((object, (name, _))) =
                after.and_then(|object| Some((object, object.as_addon()?)))
            {
                let sealed = admitted.admissions[index].sealed_spec.as_deref().unwrap_or_default();
                let unseen;
                (groups, unseen) = self.parts.addons.diff(&name, sealed, viewer.may_see).await?;
                warnings.extend((unseen > 0).then(|| {
                    format!(
                        "addon \"{name}\" also selects {unseen} clusters that your grants do not"
                    )
                }));
                warnings.extend(
                    registry
                        .warnings(&sent[index..=index], std::slice::from_ref(object), true)
                        .await,
                );
            }
            let deleted = before.and_then(Object::as_addon).filter(|_| after.is_none());
            warnings.extend(deleted.map(|(name, addon)| match addon.when_unselected {
                DeletionPolicy::Delete => {
                    format!("the objects of addon \"{name}\" ARE DELETED from all its clusters")
                }
                DeletionPolicy::Keep => format!(
                    "the objects of addon \"{name}\" stay in its clusters, and are no longer mended"
                ),
            }));
            let diff = unified_diff(&shown(before), &shown(after));
            // The same objects can come from files that differ, as when another kustomize has built them.
            let nothing = ClusterDiff::Compared { objects: Vec::new() };
            let is_moot =
                diff.is_empty() && matches!(&groups[..], [only] if only.result == nothing);
            objects.extend((!is_moot).then_some(HubObjectDiff { change, diff, groups }));
        }
        Ok(DiffResult { objects, warnings })
    }
}
