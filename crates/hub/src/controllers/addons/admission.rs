//! Admitting an Addon: restoring its redacted values, rendering it as a trial, computing its revision, and
//! encrypting it.

use std::collections::BTreeMap;

use serde_json::json;
use towline_addon::render::{RenderStep, unread_values};
use towline_addon::{Chart, RenderInput};
use towline_api::AddonName;
use towline_api::link::addon::ClusterFacts;
use towline_api::objects::{Addon, ValidationError, is_chart, is_template};
use towline_runtime::{Failure, FailureKind};

use super::AddonController;
use super::masked::{masked, shown_failure};
use super::render::{matching_overrides, render_input};
use super::sandbox::helm_folder;
use super::target::TargetCluster;
use super::values_from::single_value;
use crate::error::internal_error;
use crate::registry::{Admission, AdmissionError, Purpose};

/// The most trial renders of an Addon before it is stored. There is one for each distinct set of overrides.
const MAX_TRIAL_RENDERS: usize = 16;

/// The phrases in helm's errors that show a chart to be wrong on every cluster.
const HELM_SOURCE_ERRORS: [&str; 2] =
    ["parse error", "don't meet the specifications of the schema"];

/// Returns whether the failure would also occur in a cluster. A trial has no cluster, so a chart that reads
/// its cluster may fail for that reason alone.
fn fails_on_every_cluster(failure: &Failure, input: &RenderInput) -> bool {
    let mut charts = input.files.iter().filter(|file| is_chart(&file.name));
    HELM_SOURCE_ERRORS.iter().any(|words| failure.message.contains(words))
        || !charts.any(|file| Chart::from_file(file).is_ok_and(|chart| chart.may_read_cluster()))
}

/// Returns a warning for each value, of the Addon or of an override, that no template reads.
fn unread_value_warnings(name: &AddonName, addon: &Addon) -> Vec<String> {
    let all: Vec<usize> = (0..addon.overrides.len()).collect();
    let RenderInput { files, values, .. } =
        render_input(name, addon, &all, ClusterFacts::default());
    let warnings = unread_values(&files, &values).into_iter();
    warnings.map(|warning| format!("addon \"{name}\": {warning}")).collect()
}

fn invalid_source(problem: impl std::fmt::Display) -> AdmissionError {
    ValidationError::at(&["spec", "source"], problem).into()
}

/// Returns the facts for a render with no agent. Those that only an agent knows get placeholder values.
pub(super) fn trial_facts(target: Option<&TargetCluster>) -> ClusterFacts {
    ClusterFacts {
        name: target.map(|target| target.name.to_string()),
        labels: target.map(|target| target.labels.clone()).unwrap_or_default(),
        version: Some("v1.34.0".to_owned()),
        architecture: Some("amd64".to_owned()),
        nodes: Some(3),
        domain: Some("cluster.example".to_owned()),
    }
}

/// Renders the source to find its errors.
async fn trial_render(
    controller: &AddonController,
    name: &AddonName,
    addon: &Addon,
    warnings: &mut Vec<String>,
) -> Result<(), AdmissionError> {
    let masked_files = &addon.source.decrypted.masked_files;
    let mut templates = addon
        .source
        .files
        .iter()
        .filter(|(file, _)| is_template(file) && !masked_files.contains_key(*file));
    if let Some(failure) =
        templates.find_map(|(file, text)| towline_addon::render::check_syntax(file, text).err())
    {
        return Err(invalid_source(failure));
    }
    if let Some(failure) = addon.has_chart().then(helm_folder).and_then(Result::err) {
        return Err(invalid_source(failure));
    }
    // Without the values that only a cluster has, a trial would fail for no fault of the source.
    if !addon.values_from.is_empty() {
        return Ok(());
    }
    let mut targets = controller.targets();
    targets.sort_by(|a, b| b.name.cmp(&a.name));
    let selected = targets.iter().filter(|target| target.is_selected_by(addon));
    let mut trials: BTreeMap<Vec<usize>, _> = selected
        .map(|target| (matching_overrides(addon, &target.name, &target.labels), Some(target)))
        .collect();
    // A template may validly lack a label or a value when there is no cluster, so only plain manifests are
    // tried without one.
    if !addon.has_templates() && !addon.has_chart() {
        let unused: Vec<usize> = (0..addon.overrides.len())
            .filter(|index| !trials.keys().any(|tried| tried.contains(index)))
            .collect();
        trials.entry(Vec::new()).or_default();
        trials.extend(unused.into_iter().map(|index| (vec![index], None)));
    }
    // helm takes seconds, and the caller is waiting.
    let max_trials = if addon.has_chart() { 1 } else { MAX_TRIAL_RENDERS };
    for (overrides, target) in trials.into_iter().take(max_trials) {
        let facts = trial_facts(target);
        let input = render_input(name, addon, &overrides, facts.clone());
        let Err(problem) = controller.sandbox.run(&input, RenderStep::Offline).await else {
            continue;
        };
        let problem = match addon.has_secrets() {
            true => {
                let input =
                    render_input(name, &masked(addon, &towline_pki::random()), &overrides, facts);
                shown_failure(
                    problem,
                    controller.sandbox.run(&input, RenderStep::Offline).await.err(),
                )
            }
            false => problem,
        };
        if problem.kind != FailureKind::Input {
            return Err(internal_error(problem).into());
        }
        if fails_on_every_cluster(&problem, &input) {
            let cluster = target
                .filter(|_| addon.has_templates() || !overrides.is_empty())
                .map(|target| format!("for cluster {}: ", target.name));
            return Err(invalid_source(format!("{}{problem}", cluster.unwrap_or_default())));
        }
        warnings.push(format!(
            "addon \"{name}\" will fail unless its chart finds what it lacks in the cluster: {problem}"
        ));
    }
    Ok(())
}

/// Completes the spec, renders it as a trial, sets its revision, and encrypts it.
pub(super) async fn admit_addon(
    controller: &AddonController,
    name: &AddonName,
    addon: &mut Addon,
    purpose: Purpose,
) -> Result<Admission, AdmissionError> {
    if addon.restore_redacted(None).is_err() {
        addon.restore_redacted(controller.decrypt_addon(name, None).await?.as_deref())?;
    }
    if let Err(failure) = towline_ready::ReadinessRules::from_list(&addon.readiness_rules) {
        return Err(
            ValidationError::at(&["spec", "readinessRules"], format!("in rule {failure}")).into()
        );
    }
    for (index, source) in addon.values_from.iter().enumerate() {
        if let Some(Err(problem)) = source.target_path.as_deref().map(|path| single_value(path, ""))
        {
            return Err(ValidationError::at(
                &["spec", "valuesFrom", &index.to_string(), "targetPath"],
                problem,
            )
            .into());
        }
    }
    let mut made_from = json!([
        addon.source.files,
        addon.namespace,
        addon.values,
        addon.secret_values,
        addon.patches,
        addon.overrides
    ]);
    // An Addon that does not use the field keeps the revision that it had without it.
    if let Some(parts) = made_from.as_array_mut().filter(|_| !addon.values_from.is_empty()) {
        parts.push(json!(addon.values_from));
    }
    addon.source.revision = Some(controller.cipher.fingerprint(made_from.to_string().as_bytes()));
    let mut warnings = Vec::new();
    match purpose {
        Purpose::Apply => trial_render(controller, name, addon, &mut warnings).await?,
        // Even whether a render fails could tell something about a secret.
        Purpose::Preview => {
            trial_render(controller, name, &masked(addon, &towline_pki::random()), &mut warnings)
                .await?
        }
    }
    warnings.extend(unread_value_warnings(name, addon));
    Ok(Admission {
        sealed_spec: Some(controller.seal(name, addon)),
        warnings,
        ..Admission::default()
    })
}
