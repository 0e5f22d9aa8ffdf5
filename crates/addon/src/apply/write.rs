//! Writing one object, which others may change, delete or recreate at the same time.

use http::StatusCode;
use serde_json::Value;
use towline_api::AddonName;

use super::recreate::{is_immutable, may_recreate, strategy_patch};
use super::repair::is_version_clash;
use super::run::ApplyRun;
use crate::api::Verb;
use crate::api::response::ApiResponse;
use crate::change::{Action, Change};
use crate::error::Error;
use crate::inventory::{Entry, Ownership, ownership_of};
use crate::manifest::live::{LiveObject, MetadataOnly};
use crate::manifest::ownership;
use crate::manifest::ownership::{AddonId, FIELD_MANAGER, INTERIM_MANAGER};
use crate::plan::desired::DesiredObject;
use crate::plan::shared_unchanged;
use crate::prepare::lookup::look_up;

/// The number of consecutive attempts, after which an object that keeps changing waits for the next round.
const MAX_TRIES: usize = 4;
/// A resource version that no object has. An apply with it creates the object, and never changes an
/// existing one.
const ONLY_IF_ABSENT: &str = "1";
const TRANSIENT_PHRASES: [&str; 5] = [
    "failed calling webhook",
    "conversion webhook",
    "error looking up service account",
    "status unknown for quota",
    "create not allowed while custom resource definition is terminating",
];

pub(super) struct PendingWrite<'a> {
    pub(super) desired: &'a DesiredObject,
    change: Change,
    /// The live object as last read, or `Some(None)` if it was absent. `None` means that it must be read again.
    seen: Option<Option<LiveObject>>,
    /// Whether the live object must be deleted first, because it is a hook's earlier run.
    must_replace: bool,
    /// Whether towline has taken over the fields of the former managers. If `None`, the object's
    /// ownership decides.
    owns_fields: Option<bool>,
}

pub(super) enum WriteOutcome {
    Done(Change),
    Retry(String),
}

/// Returns the path for a server-side apply. An apply refuses an unknown field whatever `fieldValidation` says.
/// Any value but `Ignore` only makes the server parse the body again for repeated keys, which takes a tenth of
/// the request's time.
pub(crate) fn apply_path(desired: &DesiredObject, manager: &str, is_dry: bool) -> String {
    format!(
        "{}?fieldManager={manager}&force=true&fieldValidation=Ignore{}",
        desired.path(),
        if is_dry { "&dryRun=All" } else { "" }
    )
}

/// Returns the manifest with towline's label, annotations and a precondition. Without `live`, applying it
/// can only create the object. With `live`, it can only change the object with that UID.
pub(crate) fn with_ownership_metadata(
    desired: &DesiredObject,
    addon_id: &AddonId,
    addon: &AddonName,
    entry: &Entry,
    live: Option<&LiveObject>,
) -> Value {
    let mut object = desired.manifest.value.clone();
    let metadata = &mut object["metadata"];
    metadata["labels"][ownership::LABEL] = addon.as_str().into();
    metadata["annotations"][ownership::OWNER] = addon_id.annotation_for(&desired.key).into();
    metadata["annotations"][ownership::DIGEST] = desired.digest.to_string().into();
    match live {
        None => metadata["resourceVersion"] = ONLY_IF_ABSENT.into(),
        Some(live) => metadata["uid"] = live.uid.0.clone().into(),
    }
    // An object in the inventory keeps its nonce. Otherwise an apply that changes nothing else would be
    // a write.
    let known = live.filter(|live| entry.uid.as_ref() == Some(&live.uid));
    if let Some(nonce) = known.map_or(entry.intent, |live| live.nonce) {
        metadata["annotations"][ownership::NONCE] = nonce.to_string().into();
    }
    object
}

/// Keeps the current values of the fields that others control once the object exists.
pub(crate) fn keep_foreign_fields(desired: &DesiredObject, object: &mut Value, current: &Value) {
    for path in ownership::initial_fields(object) {
        let pointer = |steps: &[String]| {
            String::from_iter(
                steps.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))),
            )
        };
        let Some((last, parent)) = path.split_last() else { continue };
        let Some(fields) = object.pointer_mut(&pointer(parent)).and_then(Value::as_object_mut)
        else {
            continue;
        };
        match current.pointer(&pointer(&path)) {
            Some(value) => fields.insert(last.clone(), value.clone()),
            None => fields.remove(last),
        };
    }
    // While nobody else owns `replicas`, leaving it out would reset it to 1.
    if desired.is_autoscaled && LiveObject::of(current).owns_replicas {
        object["spec"]["replicas"] = current["spec"]["replicas"].clone();
    } else if let Some(spec) =
        object.get_mut("spec").and_then(Value::as_object_mut).filter(|_| desired.is_autoscaled)
    {
        spec.remove("replicas");
    }
    object["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
}

impl<'a> ApplyRun<'a> {
    pub(super) fn task(&self, desired: &'a DesiredObject, change: &Change) -> PendingWrite<'a> {
        // A hook may already have run in this apply, so its planned state may be stale.
        let seen =
            desired.hook.is_none().then(|| self.prepared.live_states[&desired.key].live().cloned());
        PendingWrite {
            desired,
            change: change.clone(),
            seen,
            must_replace: desired.runs_on_create(),
            owns_fields: None,
        }
    }

    async fn send(
        &self,
        task: &mut PendingWrite<'_>,
        live: Option<&LiveObject>,
        is_ours: bool,
    ) -> Result<ApiResponse, Error> {
        let desired = task.desired;
        let mut object = with_ownership_metadata(
            desired,
            &self.prepared.addon_id,
            &self.addon.name,
            &self.prepared.plan.inventory[&desired.key],
            live,
        );
        if let Some(live) = live {
            if !task.owns_fields.unwrap_or(is_ours) {
                if desired.had_duplicates
                    && let Some(adopted) = self.adopt_as_it_is(desired, live, &object).await?
                {
                    return Ok(adopted);
                }
                task.owns_fields = Some(self.take_field_ownership(desired, live, &object).await?);
            }
            if desired.has_foreign_fields()
                && let Some(current) = self.api.get::<Value>(&desired.path()).await?
            {
                keep_foreign_fields(desired, &mut object, &current);
            }
        }
        self.api
            .metadata()
            .write(Verb::Apply, &apply_path(desired, FIELD_MANAGER, false), &object)
            .await
    }

    pub(super) async fn write_object(
        &self,
        task: &mut PendingWrite<'_>,
    ) -> Result<WriteOutcome, Error> {
        let desired = task.desired;
        let addon_id = &self.prepared.addon_id;
        for _ in 0..MAX_TRIES {
            let live = match task.seen.take() {
                Some(seen) => seen,
                None => look_up(self.api, &desired.resource, &desired.key).await?.live().cloned(),
            };
            let mut is_ours = false;
            if let Some(live) = &live {
                if live.is_deleting {
                    return Ok(WriteOutcome::Retry(
                        "the earlier one is still being deleted".to_owned(),
                    ));
                }
                let is_planned = self.prepared.live_states[&desired.key]
                    .live()
                    .is_some_and(|seen| (&seen.uid, &seen.owner) == (&live.uid, &live.owner));
                match ownership_of(
                    addon_id,
                    &desired.key,
                    self.prepared.plan.inventory.get(&desired.key),
                    live,
                ) {
                    Ownership::Ours => is_ours = true,
                    Ownership::Unmarked => {}
                    _ if is_planned => {}
                    _ if desired.is_shared => {
                        self.inventory.borrow_mut().remove(&desired.key);
                        return Ok(WriteOutcome::Done(shared_unchanged(&desired.key)));
                    }
                    // A controller has just created the object, as happens with a new namespace's
                    // default ServiceAccount.
                    _ if self.options.adopt => task.change = Action::Adopted.of(&desired.key),
                    other => {
                        return Err(Error::Refused(other.refusal()));
                    }
                }
            }
            if let Some(live) = live.as_ref().filter(|_| task.must_replace && is_ours) {
                self.delete_for_recreate(desired, live).await?;
                continue;
            }
            task.must_replace &= live.is_some();
            if let Some(live) = live.as_ref().filter(|_| task.change.action == Action::Mended) {
                self.restore_list_keys(desired, live).await?;
            }
            let response = self.send(task, live.as_ref(), is_ours).await?;
            let message = if response.is_ok() { String::new() } else { response.message() };
            if let (Some(live), Some(mut patch)) = (&live, strategy_patch(desired, &response)) {
                patch["metadata"]["uid"] = live.uid.0.clone().into();
                self.api
                    .metadata()
                    .write(
                        Verb::Merge,
                        &format!("{}?fieldManager={INTERIM_MANAGER}", desired.path()),
                        &patch,
                    )
                    .await?
                    .check()?;
                task.owns_fields = Some(false);
                task.seen = Some(Some(live.clone()));
                continue;
            }
            match (&live, response.code) {
                // A hook that was adopted has yet to run.
                _ if response.is_ok() && task.must_replace => {}
                _ if response.is_ok() => {
                    let written = LiveObject::from(response.decode::<MetadataOnly>()?);
                    let mut inventory = self.inventory.borrow_mut();
                    let entry = inventory.get_mut(&desired.key).expect("its intent is stored");
                    entry.resource = desired.resource.clone();
                    entry.record_applied(desired.digest, &written);
                    let is_same = live.is_some_and(|live| live.version == written.version)
                        && task.change.action != Action::Created;
                    return Ok(WriteOutcome::Done(if is_same {
                        Action::Unchanged.of(&desired.key)
                    } else {
                        task.change.clone()
                    }));
                }
                (_, StatusCode::CONFLICT) => {}
                // The object was deleted and recreated since it was read.
                (Some(_), _)
                    if response.causes().iter().any(|cause| cause.field == "metadata.uid") => {}
                (Some(live), _) if is_immutable(&response) => {
                    if !may_recreate(desired, self.options.recreate) {
                        return Err(Error::Immutable(response.error()));
                    }
                    self.delete_for_recreate(desired, live).await?;
                    task.change = Action::Recreated.of(&desired.key).because(message);
                }
                (Some(live), StatusCode::UNPROCESSABLE_ENTITY)
                    if self.restore_list_keys(desired, live).await? => {}
                (Some(live), _)
                    if is_version_clash(&response)
                        && self.migrate_managed_fields(desired, live).await? => {}
                (
                    Some(LiveObject { editor: Some(editor), .. }),
                    StatusCode::UNPROCESSABLE_ENTITY,
                ) => {
                    return Err(Error::BlockedByEdit {
                        source: response.error(),
                        editor: editor.clone(),
                    });
                }
                (_, StatusCode::NOT_FOUND) if !response.is_absence() => {
                    return Ok(WriteOutcome::Retry(format!(
                        "{} is not served yet",
                        desired.resource.api_version()
                    )));
                }
                _ if TRANSIENT_PHRASES.iter().any(|phrase| message.contains(phrase)) => {
                    return Ok(WriteOutcome::Retry(message));
                }
                _ => return Err(response.error().into()),
            }
        }
        Ok(WriteOutcome::Retry("it keeps changing".to_owned()))
    }
}
