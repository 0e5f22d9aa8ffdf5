//! Completing a manifest before it is admitted: decrypting it, and fetching the files of what it follows.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_addon::source::Loader;
use towline_api::objects::{
    Addon, AddonSource, Credential, Object, ObjectReference, Origin, REDACTED, SopsKey,
    SourceProblem, SourceStatus, Spec, ValidationError,
};
use towline_api::v1::StatusCause;
use towline_api::{Fingerprint, printable};
use towline_fetch::{Fetcher, Remote};
use towline_runtime::Failure;
use towline_store::SourceState;

use super::{SourceController, blocking};
use crate::registry::{AdmissionError, ApplyError};

const MAX_MESSAGE_CHARS: usize = 2000;

/// A manifest that is ready to be admitted.
pub(super) struct Expanded {
    pub(super) value: Value,
    /// The state to store with an Addon. It is empty for one that follows no source.
    pub(super) source: Option<SourceState>,
    pub(super) warning: Option<String>,
}

/// Returns a failure as one line.
pub(super) fn one_line(Failure { message, excerpt, .. }: &Failure) -> String {
    printable(
        &Vec::from_iter([message].into_iter().chain(excerpt).map(|line| line.trim())).join(" "),
        MAX_MESSAGE_CHARS,
    )
}

/// Returns a status with a problem. It dates from the problem that `status` has already.
pub(super) fn with_problem(
    status: &SourceStatus,
    origin: Option<Origin>,
    failure: &Failure,
) -> SourceStatus {
    let since = status.problem.as_ref().map_or_else(Timestamp::now, |problem| problem.since);
    SourceStatus {
        accepted: status.accepted.clone(),
        problem: Some(SourceProblem { origin, message: one_line(failure), since }),
    }
}

/// Fails if the source's history was rewritten since `accepted`.
pub(super) fn check_history(
    loader: &Loader,
    remote: &Remote,
    object: &ObjectReference,
    accepted: Option<&Origin>,
) -> Result<(), Failure> {
    match accepted {
        Some(older) if !loader.fetcher.continues(remote, older)? => Err(Failure::input(format!(
            "it was force-pushed, and does not descend from {older}; if that was meant, run: towline sync {} {} --allow-rewrite",
            object.kind, object.name
        ))),
        _ => Ok(()),
    }
}

fn invalid_source(problem: impl ToString) -> AdmissionError {
    ValidationError::at(&["spec", "source"], problem).into()
}

impl SourceController {
    /// Returns a fingerprint of all that decides which files one version of an Addon's source gives.
    pub(super) fn source_settings(&self, source: &AddonSource) -> Option<Fingerprint> {
        source
            .subscription()
            .map(|subscription| self.fingerprint(&(subscription.location, &source.values_files)))
    }

    /// Returns `source` with the newest files of what it follows, and the state that goes with them.
    pub(super) async fn fetch_files(
        &self,
        loader: &Arc<Loader>,
        object: &ObjectReference,
        mut source: AddonSource,
        accepted: Option<Origin>,
    ) -> Result<(AddonSource, SourceState), Failure> {
        let _permit = self.load_permits.acquire().await;
        let loader = loader.clone();
        let object = object.clone();
        let load = move || {
            let Some(remote) = source.subscription().map(Remote::of).transpose()? else {
                return Ok(source);
            };
            check_history(&loader, &remote, &object, accepted.as_ref())?;
            loader.embed_remote(&mut source, &remote).map(|()| source)
        };
        let source = blocking(load).await.map_err(Failure::failed)??;
        let state = SourceState {
            status: SourceStatus { accepted: source.origin.clone(), problem: None },
            settings: self.source_settings(&source),
            files: Some(self.fingerprint(&source.files)),
            warnings: Vec::new(),
        };
        Ok((source, state))
    }

    /// Gives an Addon the files of what it follows. The stored files stay while the source has not moved on,
    /// so that a rollback holds, and while it cannot be fetched, so that other settings can still be changed.
    async fn follow(
        &self,
        loader: &Arc<Loader>,
        object: &ObjectReference,
        addon: &mut Addon,
    ) -> Result<(SourceState, Option<String>), AdmissionError> {
        if addon.source.files.values().any(|text| text != REDACTED) {
            return Err(invalid_source("give either files, or one of git, oci and chart"));
        }
        let before = self.parts.registry.snapshot().state(object).source.clone();
        let is_same_source = before.settings == self.source_settings(&addon.source);
        let stored = self.parts.addons.whole_addon(&object.name).await?.filter(|_| is_same_source);
        let fetched = self
            .fetch_files(loader, object, addon.source.clone(), before.status.accepted.clone())
            .await;
        let (files, state, warning) = match (fetched, stored) {
            (Ok((_, state)), Some(stored)) if state.files == before.files => {
                (stored.source, state, None)
            }
            (Ok((files, state)), _) => (files, state, None),
            (Err(failure), Some(stored)) => {
                let warning = format!(
                    "addon \"{}\" keeps the files that it has: {}",
                    object.name,
                    one_line(&failure)
                );
                let status = if before.status.problem.is_some() {
                    before.status.clone()
                } else {
                    with_problem(&before.status, None, &failure)
                };
                (stored.source, SourceState { status, ..before }, Some(warning))
            }
            (Err(failure), None) => return Err(invalid_source(one_line(&failure))),
        };
        // The given revision says which stored values the placeholders stand for.
        addon.source.take_files_of(AddonSource { revision: addon.source.revision, ..files });
        Ok((state, warning))
    }

    async fn expand(
        &self,
        loader: &Arc<Loader>,
        mut value: Value,
    ) -> Result<Expanded, AdmissionError> {
        loader
            .decrypt_object("the object", &mut value)
            .map_err(|failure| ValidationError::at(&[], failure))?;
        let mut object = Object::read(&value)?;
        let reference = ObjectReference::to(&object);
        let Spec::Addon(addon) = &mut object.spec else {
            return Ok(Expanded { value, source: None, warning: None });
        };
        let (state, warning) = if addon.source.subscription().is_some() {
            self.follow(loader, &reference, addon).await?
        } else {
            let loader = loader.clone();
            let mut source = std::mem::take(&mut addon.source);
            let decrypted =
                blocking(move || loader.decrypt_uploaded(&mut source).map(|()| source)).await?;
            addon.source = decrypted.map_err(|failure| invalid_source(one_line(&failure)))?;
            Default::default()
        };
        value["spec"]["source"] = json!(addon.source);
        Ok(Expanded { value, source: Some(state), warning })
    }

    pub(super) async fn expand_all(
        &self,
        loader: &Arc<Loader>,
        sent: Vec<Value>,
    ) -> Result<Vec<Expanded>, ApplyError> {
        let mut all = Vec::new();
        let mut causes = Vec::new();
        for (index, value) in sent.into_iter().enumerate() {
            match self.expand(loader, value).await {
                Ok(expanded) => all.push(expanded),
                Err(AdmissionError::Invalid(error)) => causes.push(StatusCause::new(index, error)),
                Err(AdmissionError::Unchecked(status)) => return Err(status.into()),
            }
        }
        if causes.is_empty() { Ok(all) } else { Err(ApplyError::Invalid(causes)) }
    }

    /// Returns a loader that also has the Credentials and SopsKeys among the manifests, which the Addons beside
    /// them may need. Returns `None` if there are none.
    pub(super) fn loader_beside(&self, loader: &Loader, sent: &[Value]) -> Option<Arc<Loader>> {
        let is_login = |value: &&Value| value["kind"] == "Credential" || value["kind"] == "SopsKey";
        let whole = |value: &Value| {
            let mut value = value.clone();
            loader.decrypt_object("", &mut value).ok()?;
            Object::read(&value)
                .ok()
                .filter(|object| !json!(object.spec).to_string().contains(REDACTED))
        };
        let given = Vec::from_iter(sent.iter().filter(is_login).filter_map(whole));
        // Of two Credentials for one URL, the later is used.
        let mut credentials = self.parts.sealed.specs::<Credential>();
        credentials.extend(given.iter().filter_map(Object::spec_as).cloned());
        let keys: Vec<SopsKey> = given.iter().filter_map(Object::spec_as).cloned().collect();
        (!given.is_empty()).then(|| {
            self.loader_with(Fetcher::new(credentials, Arc::default()), &keys, loader.is_preview)
        })
    }
}

/// Returns the manifests of expanded objects, and leaves null in their place.
pub(super) fn take_values(expanded: &mut [Expanded]) -> Vec<Value> {
    expanded.iter_mut().map(|one| one.value.take()).collect()
}
