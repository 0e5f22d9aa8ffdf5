//! An Addon on its way into the store: made whole, tried out, given its revision, and encrypted.

use std::collections::BTreeMap;

use serde_json::json;
use towline_addon::render::{Output, unread_values};
use towline_addon::{Chart, Recipe};
use towline_api::addon::Facts;
use towline_api::objects::{Addon, Flaw, Object, Spec, is_chart, is_template};
use towline_api::{AddonName, Status};
use towline_runtime::{Failure, FailureKind};

use super::render::{overrides, recipe};
use super::sandbox::helm_folder;
use crate::{Hub, internal};

/// The most that an Addon is rendered before it is stored: once for each set of overrides.
const TRIALS: usize = 16;

/// What helm says of a chart that is wrong on every cluster.
const CERTAIN_FAULTS: [&str; 2] = ["parse error", "don't meet the specifications of the schema"];

/// A trial has no cluster, so a chart that looks at its cluster may fail only for that reason.
fn is_certain(failure: &Failure, recipe: &Recipe) -> bool {
    let mut charts = recipe.files.iter().filter(|file| is_chart(&file.name));
    CERTAIN_FAULTS.iter().any(|words| failure.message.contains(words))
        || !charts.any(|file| Chart::from_file(file).is_ok_and(|chart| chart.may_look_at_cluster()))
}

/// A warning for each value, of the Addon or of an override, that no template reads.
fn unread(name: &AddonName, addon: &Addon) -> Vec<String> {
    let all: Vec<usize> = (0..addon.overrides.len()).collect();
    let Recipe { files, values, .. } = recipe(name, addon, &all, Facts::default());
    let warnings = unread_values(&files, &values).into_iter();
    warnings.map(|warning| format!("addon \"{name}\": {warning}")).collect()
}

/// What is wrong with its source. Facts that only an agent knows are made up.
async fn try_out(
    hub: &Hub,
    name: &AddonName,
    addon: &Addon,
    warnings: &mut Vec<String>,
) -> Result<Option<String>, Status> {
    let mut templates = addon.source.files.iter().filter(|(file, _)| is_template(file));
    if let Some(failure) =
        templates.find_map(|(file, text)| towline_addon::render::check_syntax(file, text).err())
    {
        return Ok(Some(failure.message));
    }
    if let Some(failure) = addon.has_chart().then(helm_folder).and_then(Result::err) {
        return Ok(Some(failure.message));
    }
    let mut members = hub.members();
    members.sort_by(|a, b| b.name.cmp(&a.name));
    let selected = members.iter().filter(|member| member.is_selected_by(addon));
    let mut trials: BTreeMap<Vec<usize>, _> = selected
        .map(|member| (overrides(addon, &member.name, &member.labels), Some(member)))
        .collect();
    // With no cluster, a template may rightly lack a label or a value.
    if !addon.has_templates() && !addon.has_chart() {
        let unused: Vec<usize> = (0..addon.overrides.len())
            .filter(|index| !trials.keys().any(|tried| tried.contains(index)))
            .collect();
        trials.entry(Vec::new()).or_default();
        trials.extend(unused.into_iter().map(|index| (vec![index], None)));
    }
    // helm takes seconds, and the caller is waiting.
    let most = if addon.has_chart() { 1 } else { TRIALS };
    for (overrides, member) in trials.into_iter().take(most) {
        let facts = Facts {
            name: member.map(|member| member.name.to_string()),
            labels: member.map(|member| member.labels.clone()).unwrap_or_default(),
            version: Some("v1.34.0".to_owned()),
            architecture: Some("amd64".to_owned()),
            nodes: Some(3),
            domain: Some("cluster.example".to_owned()),
        };
        let recipe = recipe(name, addon, &overrides, facts);
        let Err(problem) = hub.addons.sandbox.render(&recipe, Output::Offline).await else {
            continue;
        };
        if problem.kind != FailureKind::Input {
            return Err(internal(problem));
        }
        if is_certain(&problem, &recipe) {
            let cluster = member
                .filter(|_| addon.has_templates() || !overrides.is_empty())
                .map(|member| format!("for cluster {}: ", member.name));
            return Ok(Some(format!("{}{problem}", cluster.unwrap_or_default())));
        }
        warnings.push(format!(
            "addon \"{name}\" will fail unless its chart finds what it lacks in the cluster: {problem}"
        ));
    }
    Ok(None)
}

/// Returns the object as it is shown and, for an Addon, all of it encrypted. Doubts are added to `warnings`.
pub(crate) async fn take_in(
    hub: &Hub,
    mut object: Object,
    warnings: &mut Vec<String>,
) -> Result<Result<(Object, Option<String>), Flaw>, Status> {
    let (Some(name), Spec::Addon(addon)) =
        (object.as_addon().map(|(name, _)| name), &mut object.spec)
    else {
        return Ok(Ok((object, None)));
    };
    if addon.restore_hidden(None).is_err()
        && let Err(flaw) = addon.restore_hidden(hub.whole_addon(&name, None).await?.as_deref())
    {
        return Ok(Err(flaw));
    }
    if let Err(failure) = towline_ready::Rules::from_list(&addon.readiness_rules) {
        return Ok(Err(Flaw::at(&["spec", "readinessRules"], format!("in rule {failure}"))));
    }
    let made_from = json!([
        addon.source.files,
        addon.namespace,
        addon.values,
        addon.secret_values,
        addon.patches,
        addon.overrides
    ]);
    addon.source.revision = Some(hub.addons.locker.fingerprint(made_from.to_string().as_bytes()));
    if let Some(problem) = try_out(hub, &name, addon, warnings).await? {
        return Ok(Err(Flaw::at(&["spec", "source"], problem)));
    }
    warnings.extend(unread(&name, addon));
    let sealed = hub.addons.seal(&name, addon);
    Ok(Ok((object.hidden(), Some(sealed))))
}
