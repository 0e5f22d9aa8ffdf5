//! What an apply would change: in the hub's objects, and so on each cluster.

use std::sync::Arc;

use serde_json::{Value, json};
use towline_addon::source::Loader;
use towline_addon::unified_diff;
use towline_api::link::addon::DeletionPolicy;
use towline_api::objects::{
    Addon, AddonSource, CommitId, Credential, Kind, Object, ObjectReference, REDACTED, Repository,
    Spec, ValidationError,
};
use towline_api::v1::{ClusterDiff, DiffRequest, DiffResult, Effect, HubObjectDiff, StatusCause};
use towline_api::{ClusterName, ObjectName, Status, is_loopback};
use towline_fetch::{Fetcher, Remote};
use towline_kube::manifest::Document;
use towline_runtime::{Failure, FailureKind};
use towline_store::ObjectEdit;

use super::check::UpdateError;
use super::expand::{one_line, take_values};
use super::repository::{Content, keep_suspension};
use super::{SourceController, blocking};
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

fn refusal(failure: Failure) -> Status {
    match failure.kind {
        FailureKind::Input => {
            Status::new(http::StatusCode::UNPROCESSABLE_ENTITY, one_line(&failure))
        }
        _ => Status::bad_gateway(one_line(&failure)),
    }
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
            let best = Credential::best_for(url.url(), &all)?;
            Some(Credential { url: url.clone(), ..best.clone() })
        });
        self.loader_with(Fetcher::new(narrowed.collect(), Arc::default()), &[], true)
    }

    /// Gives an Addon its stored files back wherever they are the same with stand-ins. A preview has built
    /// kustomizations with stand-ins alone, and would otherwise find every one with a secret changed.
    async fn restore_unchanged_files(&self, manifest: &mut Value) -> Result<(), Status> {
        let Ok(Object { spec: Spec::Addon(mut addon), metadata, .. }) = Object::read(manifest)
        else {
            return Ok(());
        };
        let AddonSource { files, decrypted, .. } = &mut addon.source;
        if decrypted.masked_files.is_empty() {
            return Ok(());
        }
        let Some(Addon { source: stored, .. }) =
            self.parts.addons.whole_addon(&metadata.name).await?
        else {
            return Ok(());
        };
        let is_same = |name: &String| {
            decrypted
                .masked_files
                .get(name)
                .is_some_and(|text| stored.decrypted.masked_files.get(name) == Some(text))
        };
        files.extend(
            stored
                .files
                .iter()
                .filter(|(name, _)| is_same(name))
                .map(|(name, text)| (name.clone(), text.clone())),
        );
        manifest["spec"]["source"] = json!(addon.source);
        Ok(())
    }

    /// Reads a Repository's directory at another commit. That need not be signed, since it is not applied.
    async fn read_commit(
        &self,
        known: &ObjectSet,
        repository: Option<&ObjectName>,
        commit: CommitId,
    ) -> Result<Vec<Document>, Status> {
        let name = repository.ok_or_else(|| Status::bad_request("a commit needs a repository"))?;
        let mut object = known.find(Kind::Repository, name.as_str())?.clone();
        let git = match &mut object.spec {
            Spec::Repository(repository) => repository.source.git.as_mut(),
            _ => None,
        };
        let Some(git) = git else {
            return Err(Status::bad_request(format!("repository \"{name}\" is not in Git")));
        };
        (git.branch, git.tag, git.semver, git.commit) = (None, None, None, Some(commit));
        git.signed_by.clear();
        let loader = self.limited_loader(known);
        let _permit = self.load_permits.acquire().await;
        let read = move || {
            let Some(remote) = object.subscription().map(Remote::of).transpose()? else {
                return Ok(Vec::new());
            };
            loader.read_repository(&loader.fetcher.checkout(&remote)?, &remote.path)
        };
        blocking(read).await?.map_err(refusal)
    }

    pub(crate) async fn preview(
        &self,
        DiffRequest { objects, repository, commit }: DiffRequest,
        viewer: Viewer<'_>,
    ) -> Result<DiffResult, ApplyError> {
        let known = self.parts.registry.snapshot();
        let Some(commit) = commit else {
            return self.preview_objects(&known, objects, repository, viewer).await;
        };
        if !objects.is_empty() {
            return Err(Status::bad_request("give either objects or a commit").into());
        }
        let mut documents = self.read_commit(&known, repository.as_ref(), commit).await?;
        let objects = documents.iter_mut().map(|document| document.value.take()).collect();
        self.preview_objects(&known, objects, repository, viewer).await.map_err(|error| {
            match UpdateError::of(error, |index, path| {
                format!("{}: ", documents[index].location(path))
            }) {
                UpdateError::Source(failure) => refusal(failure).into(),
                UpdateError::Hub(status) => status.into(),
            }
        })
    }

    async fn preview_objects(
        &self,
        known: &ObjectSet,
        mut sent: Vec<Value>,
        repository: Option<ObjectName>,
        viewer: Viewer<'_>,
    ) -> Result<DiffResult, ApplyError> {
        let registry = &self.parts.registry;
        let loader = if viewer.is_administrator {
            let fetcher = Fetcher::new(self.parts.sealed.specs::<Credential>(), Arc::default());
            let loader = self.loader_with(fetcher, &[], true);
            self.loader_beside(&loader, &sent).unwrap_or(loader)
        } else {
            for (index, manifest) in sent.iter().enumerate() {
                check_limited(manifest, known)
                    .map_err(|error| ApplyError::Invalid(vec![StatusCause::new(index, error)]))?;
            }
            self.limited_loader(known)
        };
        let as_written =
            Vec::from_iter(sent.iter().map(|manifest| self.manifest_fingerprint(manifest)));
        sent.iter_mut().for_each(|manifest| keep_stored_fields(manifest, known));
        let mut expanded = self.expand_all(&loader, sent).await?;
        let mut sent = take_values(&mut expanded);
        for manifest in &mut sent {
            self.restore_unchanged_files(manifest).await?;
        }
        let mut content = None;
        if let Some(name) = &repository {
            let spec = known.find(Kind::Repository, name.as_str())?.spec_as::<Repository>();
            content = spec.map(|spec| Content::read(name, spec, sent.iter(), known)).transpose()?;
        }
        if sent.is_empty() {
            return Err(Status::bad_request("there is no object to compare").into());
        }
        // A commit leaves alone what it does not change, such as an Addon that was rolled back.
        let is_left_alone = |index: usize| {
            let object = content.as_ref().and_then(|content| content.objects.get(index));
            let applied = object.and_then(|object| known.state(object).owner.as_ref()?.manifest);
            applied.is_some_and(|applied| {
                applied == as_written[index] || applied == self.manifest_fingerprint(&sent[index])
            })
        };
        let admitted = registry.admit_all(&sent, Purpose::Preview).await?;
        let departed =
            content.as_ref().map(|content| content.departed_addons(known)).unwrap_or_default();
        self.parts.addons.check_moves(&admitted, &departed).await?;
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
        for (index, change) in changes
            .into_iter()
            .enumerate()
            .filter(|(index, change)| change.effect != Effect::Unchanged && !is_left_alone(*index))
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
                    "the objects of addon \"{name}\" stay in its clusters, and are no longer corrected"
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
