//! What an apply would change, by the API server's own dry run.

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value};
use similar::TextDiff;
use towline_runtime::{Failure, yaml};

use crate::api::{Api, Tell, Verb, WIDTH};
use crate::apply::is_former;
use crate::apply::mend::{is_version_clash, restore_keys};
use crate::apply::put::{apply_path, marked, yield_fields};
use crate::apply::recreate::{is_immutable, may_recreate, strategy_patch};
use crate::manifest::{items, text};
use crate::marks::{self, Live, MANAGER};
use crate::plan::{Fate, Step};
use crate::prospect::Prospect;
use crate::shelf::Shelf;
use crate::want::Want;
use crate::{Action, Addon, Change, Occasion, Release, Rules};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const NOT_SHOWN: [&str; 5] =
    ["managedFields", "uid", "resourceVersion", "generation", "creationTimestamp"];

#[derive(Debug, Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub change: Change,
    /// Unified, and with no header. A Secret's values are hidden.
    pub diff: String,
}

/// `other` is the same object on the other side.
fn shown(object: &Value, other: &Value, side: &str) -> String {
    let mut object = object.clone();
    let Some(fields) = object.as_object_mut() else { return String::new() };
    fields.remove("status");
    object["metadata"]
        .as_object_mut()
        .into_iter()
        .for_each(|metadata| metadata.retain(|field, _| !NOT_SHOWN.contains(&&**field)));
    // It repeats the whole object, with a Secret's values.
    object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .map(|annotations| annotations.remove(LAST_APPLIED));
    marks::unmark(&mut object);
    if object["kind"] == "Secret" {
        for (key, value) in
            object.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
        {
            let is_changed = other["data"].get(key).is_some_and(|theirs| theirs != value);
            *value =
                if is_changed { format!("(hidden, {side})").into() } else { "(hidden)".into() };
        }
    }
    yaml::write(&object)
}

fn unified(before: &Value, after: &Value) -> String {
    let (before, after) = (shown(before, after, "before"), shown(after, before, "after"));
    TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(&before, &after)
        .unified_diff()
        .to_string()
}

/// Takes from `object` what `former` had set, and `wanted` does not.
fn drop_former(object: &mut Value, former: &Value, wanted: &Value) {
    match (object, former) {
        (Value::Object(fields), Value::Object(set)) => fields.retain(|key, inner| {
            let Some(was) = set.get(key) else { return true };
            drop_former(inner, was, &wanted[key]);
            wanted.get(key).is_some() || inner.as_object().is_some_and(|left| !Map::is_empty(left))
        }),
        (Value::Array(list), Value::Array(set)) => list.retain_mut(|item| {
            let name = item["name"].clone();
            let is_it = |other: &&Value| name.is_string() && other["name"] == name;
            let (Some(was), still) = (set.iter().find(is_it), items(wanted).iter().find(is_it))
            else {
                return true;
            };
            still.map(|still| drop_former(item, was, still)).is_some()
        }),
        _ => {}
    }
}

/// Takes from `object` the fields that `wanted` does not speak of.
fn keep_only(object: &mut Value, wanted: &Value) {
    match (object, wanted) {
        (Value::Object(fields), Value::Object(named)) => fields
            .retain(|key, inner| named.get(key).map(|wanted| keep_only(inner, wanted)).is_some()),
        (Value::Array(list), Value::Array(named)) => {
            list.iter_mut().zip(named).for_each(|(item, wanted)| keep_only(item, wanted))
        }
        _ => {}
    }
}

impl Addon {
    async fn try_out(
        &self,
        api: &Api<'_>,
        prospect: &Prospect,
        want: &Want,
        mut change: Change,
        rules: &Rules,
    ) -> Result<Option<Difference>, Failure> {
        let is_there = prospect.sightings[&want.key].live().is_some_and(|live| !live.is_deleting);
        if want.runs() {
            return Ok(Some(Difference {
                change: Action::Ran.of(&want.key).because("it is a hook"),
                diff: unified(&Value::Null, &want.manifest.value),
            }));
        }
        let before =
            if is_there { api.call(Verb::Get, &want.path(), None).await?.ok().ok() } else { None };
        let mut object = marked(
            want,
            (&prospect.me, &self.name),
            &prospect.plan.inventory[&want.key],
            before.as_ref().map(Live::of).as_ref(),
        );
        before
            .iter()
            .filter(|_| want.yields())
            .for_each(|current| yield_fields(want, &mut object, current));
        // A write of its status meanwhile would spoil a dry run that names a version.
        object["metadata"]
            .as_object_mut()
            .filter(|_| before.is_some())
            .map(|metadata| metadata.remove("resourceVersion"));
        let mut before = before.unwrap_or_default();
        // An adoption takes over the former manager's fields, which a dry run under its name shows too.
        let is_applier = |entry: &&Value| {
            is_former(entry) && entry["operation"] == "Apply" && change.action == Action::Adopted
        };
        let manager = items(&before["metadata"]["managedFields"])
            .iter()
            .find(is_applier)
            .map_or(MANAGER, |entry| text(&entry["manager"]));
        let reply = api.call(Verb::Apply, &apply_path(want, manager, true), Some(&object)).await?;
        let needs_another = |other: &Want| {
            other.key.is_definition()
                && other.manifest.value["spec"]["group"] == want.key.group.as_str()
        };
        let comes_first = |is_it: &dyn Fn(&Want) -> bool| {
            prospect
                .wants
                .iter()
                .zip(&prospect.plan.steps)
                .any(|(other, step)| matches!(step, Step::Write(_)) && is_it(other))
        };
        let is_premature = comes_first(&needs_another)
            || reply.is_absence()
                && comes_first(&|other| reply.body["details"]["name"] == other.key.name.as_str())
            || reply.code == StatusCode::CONFLICT
            || strategy_patch(want, &reply).is_some()
            || is_version_clash(&reply) && !before.is_null()
            || reply.code == StatusCode::UNPROCESSABLE_ENTITY
                && !is_immutable(&reply)
                && restore_keys(&mut before.clone(), &want.manifest.value)
            || reply.message().contains("error looking up service account");
        let is_tried = reply.is_ok();
        let mut after = match is_tried {
            true => reply.body,
            false if is_immutable(&reply) && may_recreate(want, rules.recreate) => {
                change = Action::Recreated.of(&want.key).because(reply.message());
                want.manifest.value.clone()
            }
            false if is_premature => {
                change = change.because("it is not checked, since it needs other changes first");
                want.manifest.value.clone()
            }
            false => {
                let advice = if is_immutable(&reply) {
                    "; to delete it and create it again, give --recreate"
                } else {
                    ""
                };
                return Ok(Some(Difference {
                    change: Action::Failed
                        .of(&want.key)
                        .because(format_args!("{}{advice}", reply.message())),
                    diff: String::new(),
                }));
            }
        };
        if let (Action::Adopted, Ok(mut former)) =
            (change.action, text(&before["metadata"]["annotations"][LAST_APPLIED]).parse::<Value>())
        {
            former
                .pointer_mut("/spec")
                .filter(|_| want.is_autoscaled)
                .and_then(Value::as_object_mut)
                .map(|spec| spec.remove("replicas"));
            if let Some(Value::Object(plain)) = former.get("stringData").cloned() {
                plain.into_iter().for_each(|(key, value)| former["data"][key] = value);
            }
            drop_former(&mut after, &former, &want.manifest.value);
        }
        if want.had_duplicates && change.action == Action::Adopted {
            crate::duplicates::merge(&mut before);
        }
        if !is_tried {
            // Or every default would look as if it were removed.
            keep_only(&mut before, &after);
        }
        let diff = unified(&before, &after);
        Ok((!diff.is_empty() || !is_tried || change.action == Action::Adopted)
            .then_some(Difference { change, diff }))
    }

    /// It writes nothing. What an apply would refuse is [`Action::Failed`].
    pub async fn diff(
        &self,
        release: &Release,
        rules: &Rules,
        tell: Tell<'_>,
    ) -> Result<Vec<Difference>, Failure> {
        let api = Api::of(self, tell);
        let rules = &Rules { is_removal: release.occasion == Occasion::Delete, ..rules.clone() };
        let prospect =
            Prospect::of(&api, self, Shelf::new(&api, self).read().await?, release, rules).await?;
        crate::apply::check_move(&prospect, release, rules).map_err(Failure::input)?;
        let written = stream::iter(prospect.wants.iter().zip(&prospect.plan.steps)).map(
            async |(want, step)| match step {
                Step::Write(change) => {
                    self.try_out(&api, &prospect, want, change.clone(), rules).await
                }
                Step::Refuse(change) => {
                    Ok(Some(Difference { change: change.clone(), diff: String::new() }))
                }
                Step::Pass(_) | Step::Idle => Ok(None),
            },
        );
        let mut all: Vec<Option<Difference>> = written.buffered(WIDTH).try_collect().await?;
        let dropped = stream::iter(&prospect.plan.fates).map(async |(key, fate)| {
            let entry = &prospect.plan.inventory[key];
            let before = match fate {
                Fate::Delete => api
                    .get(&entry.resource.path_of(key.namespace.as_deref(), &key.name))
                    .await?
                    .unwrap_or_default(),
                _ => Value::Null,
            };
            let change = fate.change(key, release.occasion.reason());
            Ok::<_, Failure>(
                change.map(|change| Difference { change, diff: unified(&before, &Value::Null) }),
            )
        });
        all.extend(dropped.buffered(WIDTH).try_collect::<Vec<_>>().await?);
        Ok(all.into_iter().flatten().collect())
    }
}
