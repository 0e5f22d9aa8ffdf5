//! Showing what an apply would change, by using the API server's dry run.

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde::Serialize;
use serde_json::Value;
use towline_runtime::Failure;
use towline_sops::hide_stand_ins;

use super::adopt::is_former_manager;
use super::compare::{LAST_APPLIED, drop_last_applied_fields, keep_only, unified_diff};
use super::preflight::check_move;
use super::recreate::{is_immutable, may_recreate, strategy_patch};
use super::repair::{is_version_clash, restore_keys};
use super::write::{apply_path, keep_foreign_fields, with_ownership_metadata};
use crate::addon::Addon;
use crate::api::{ApiSession, MAX_CONCURRENT_REQUESTS, Verb};
use crate::change::{Action, Change, EventSink};
use crate::error::Error;
use crate::inventory::store::InventoryStore;
use crate::manifest::live::{LiveObject, MetadataOnly, is_apply};
use crate::manifest::ownership::FIELD_MANAGER;
use crate::manifest::{duplicates, text};
use crate::masking::{Masking, hide_all_but_proposed};
use crate::plan::Step;
use crate::plan::desired::DesiredObject;
use crate::plan::options::ApplyOptions;
use crate::plan::prune::PruneDecision;
use crate::prepare::PreparedApply;
use crate::release::{Release, Trigger};

/// What an apply would do to one object.
#[derive(Debug, Serialize)]
pub struct ObjectDiff {
    /// The object, the action and the reason for it.
    #[serde(flatten)]
    pub change: Change,
    /// A unified diff of the object's YAML, with no header. A Secret's values are hidden.
    pub diff: String,
}

fn masked_diff(masking: &Masking, mut before: Value, mut after: Value) -> String {
    masking.mask(&mut before);
    masking.mask(&mut after);
    hide_stand_ins(&unified_diff(&before, &after))
}

impl Addon {
    async fn dry_run(
        &self,
        api: &ApiSession<'_>,
        prepared: &PreparedApply,
        desired: &DesiredObject,
        mut change: Change,
        options: &ApplyOptions,
        masking: &Masking,
    ) -> Result<Option<ObjectDiff>, Error> {
        let is_adopted = change.action == Action::Adopted;
        let exists =
            prepared.live_states[&desired.key].live().is_some_and(|live| !live.is_deleting);
        if desired.runs_on_create() {
            return Ok(Some(ObjectDiff {
                change: Action::Ran.of(&desired.key).because("it is a hook"),
                diff: masked_diff(masking, Value::Null, desired.manifest.value.clone()),
            }));
        }
        let before =
            if exists { api.read(&desired.path()).await?.decode::<Value>().ok() } else { None };
        let mut object = with_ownership_metadata(
            desired,
            &prepared.addon_id,
            &self.name,
            &prepared.plan.inventory[&desired.key],
            before.as_ref().map(LiveObject::of).as_ref(),
        );
        before
            .iter()
            .filter(|_| desired.has_foreign_fields())
            .for_each(|current| keep_foreign_fields(desired, &mut object, current));
        // If the dry run named a resource version, a concurrent status update would make it fail.
        object["metadata"]
            .as_object_mut()
            .filter(|_| before.is_some())
            .map(|metadata| metadata.remove("resourceVersion"));
        let mut before = before.unwrap_or_default();
        // An adoption takes over the former manager's fields. A dry run under that manager's name has
        // the same effect.
        let is_applier =
            |entry: &&ManagedFieldsEntry| is_former_manager(entry) && is_apply(entry) && is_adopted;
        let managers = MetadataOnly::of(&before).metadata.managed_fields.unwrap_or_default();
        let manager = managers.iter().find(is_applier).and_then(|entry| entry.manager.as_deref());
        let manager = manager.unwrap_or(FIELD_MANAGER);
        let response = api.write(Verb::Apply, &apply_path(desired, manager, true), &object).await?;
        let needs_another = |other: &DesiredObject| {
            other.key.is_crd()
                && other.manifest.value["spec"]["group"] == desired.key.group.as_str()
        };
        let comes_first = |is_match: &dyn Fn(&DesiredObject) -> bool| {
            prepared
                .desired_objects
                .iter()
                .zip(&prepared.plan.steps)
                .any(|(other, step)| matches!(step, Step::Write(_)) && is_match(other))
        };
        let is_premature = comes_first(&needs_another)
            || response
                .missing_object()
                .is_some_and(|name| comes_first(&|other| other.key.name == name))
            || response.code == StatusCode::CONFLICT
            || strategy_patch(desired, &response).is_some()
            || is_version_clash(&response) && !before.is_null()
            || response.code == StatusCode::UNPROCESSABLE_ENTITY
                && !is_immutable(&response)
                && restore_keys(&mut before.clone(), &desired.manifest.value)
            || response.message().contains("error looking up service account");
        let is_tried = response.is_ok();
        let mut after = match is_tried {
            true => response.decode()?,
            false if is_immutable(&response) && may_recreate(desired, options.recreate) => {
                change = Action::Recreated.of(&desired.key).because(response.message());
                desired.manifest.value.clone()
            }
            false if hide_stand_ins(&response.message()) != response.message() => {
                change = change
                    .because("it is not checked, since a diff has only stand-ins for its secrets");
                desired.manifest.value.clone()
            }
            false if is_premature => {
                change = change.because("it is not checked, since it needs other changes first");
                desired.manifest.value.clone()
            }
            false => {
                let error = if is_immutable(&response) {
                    Error::Immutable(response.error())
                } else {
                    Error::Api(response.error())
                };
                return Ok(Some(ObjectDiff {
                    change: Action::Failed
                        .of(&desired.key)
                        .because(error.describe(options.audience)),
                    diff: String::new(),
                }));
            }
        };
        if let (Action::Adopted, Ok(mut former)) =
            (change.action, text(&before["metadata"]["annotations"][LAST_APPLIED]).parse::<Value>())
        {
            former
                .pointer_mut("/spec")
                .filter(|_| desired.is_autoscaled)
                .and_then(Value::as_object_mut)
                .map(|spec| spec.remove("replicas"));
            if let Some(Value::Object(plain)) = former.get("stringData").cloned() {
                plain.into_iter().for_each(|(key, value)| former["data"][key] = value);
            }
            drop_last_applied_fields(&mut after, &former, &desired.manifest.value);
        }
        if desired.had_duplicates && change.action == Action::Adopted {
            duplicates::merge(&mut before);
        }
        if !is_tried {
            // Otherwise every field that the server has defaulted would appear to be removed.
            keep_only(&mut before, &after);
        }
        let is_changed = !unified_diff(&before, &after).is_empty();
        if is_adopted {
            masking.proposed.take_stand_ins(&mut before, &after);
        }
        if masking.has_unknown_secrets(&before, is_adopted) {
            hide_all_but_proposed(&mut before, &desired.manifest.value);
            hide_all_but_proposed(&mut after, &desired.manifest.value);
        }
        Ok((is_changed || !is_tried || change.action == Action::Adopted)
            .then(|| ObjectDiff { change, diff: masked_diff(masking, before, after) }))
    }

    /// Returns what applying `release` would change, and writes nothing. An object that the apply would
    /// refuse has the action [`Action::Failed`].
    pub fn diff<'a>(
        &'a self,
        release: &'a Release,
        options: &'a ApplyOptions,
        masking: &'a Masking,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<Vec<ObjectDiff>, Failure>> {
        Box::pin(async move {
            let api = ApiSession::of(self, emit);
            let options =
                &ApplyOptions { is_removal: release.trigger == Trigger::Delete, ..options.clone() };
            let prepared = PreparedApply::of(
                &api,
                self,
                InventoryStore::new(&api, self).read().await?,
                release,
                options,
            )
            .await?;
            check_move(&prepared, release, options).map_err(Failure::input)?;
            let written = stream::iter(prepared.desired_objects.iter().zip(&prepared.plan.steps))
                .map(async |(desired, step)| match step {
                    Step::Write(change) => {
                        self.dry_run(&api, &prepared, desired, change.clone(), options, masking)
                            .await
                    }
                    Step::Refuse(..) => Ok(step
                        .change(options.audience)
                        .map(|change| ObjectDiff { change, diff: String::new() })),
                    Step::Skip(_) | Step::SkipShared(_) | Step::Idle => Ok(None),
                });
            let mut all: Vec<Option<ObjectDiff>> =
                written.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
            let dropped = stream::iter(&prepared.plan.decisions).map(async |(key, decision)| {
                let entry = &prepared.plan.inventory[key];
                let mut before = match decision {
                    PruneDecision::Delete => api
                        .get(&entry.resource.path_of(key.namespace.as_deref(), &key.name))
                        .await?
                        .unwrap_or_default(),
                    _ => Value::Null,
                };
                if masking.has_unknown_secrets(&before, false) {
                    hide_all_but_proposed(&mut before, &Value::Null);
                }
                let change = decision.change(key, release.trigger.reason(), options.audience);
                Ok::<_, Error>(change.map(|change| ObjectDiff {
                    change,
                    diff: masked_diff(masking, before, Value::Null),
                }))
            });
            all.extend(dropped.buffered(MAX_CONCURRENT_REQUESTS).try_collect::<Vec<_>>().await?);
            let hide = masking.hider();
            let shown = |ObjectDiff { mut change, diff }| {
                change.reason = change.reason.as_deref().map(&hide);
                change.object.name = hide(&change.object.name);
                ObjectDiff { change, diff }
            };
            Ok(all.into_iter().flatten().map(shown).collect())
        })
    }
}
