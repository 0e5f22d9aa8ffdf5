//! `towline addon list`, `status` and `history`

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use towline_addon::{Addon, Revision};
use towline_api::Period;
use towline_runtime::Failure;

use super::flags::ClusterArgs;
use super::note::print_note;
use crate::output::{self, json_name};

fn age(revision: &Revision) -> String {
    Period::rounded_between(revision.time, Timestamp::now()).to_string()
}

pub(super) async fn list(cluster: &ClusterArgs) -> Result<(), Failure> {
    let client = Arc::new(cluster.connection.client().await?);
    let mut all =
        towline_addon::list(&client, &cluster.inventory_namespace, cluster.timeout, &print_note)
            .await?;
    all.retain(|one| cluster.namespace.as_ref().is_none_or(|given| *given == one.latest.namespace));
    cluster.format.list(
        &all,
        ["NAME", "NAMESPACE", "REVISION", "STATE", "OBJECTS", "AGE", "KEPT BY"],
        |one| {
            let latest = &one.latest;
            let managed_by = if one.from_hub { "agent" } else { "" };
            [
                one.name.to_string(),
                latest.namespace.to_string(),
                latest.number.to_string(),
                json_name(&latest.state),
                latest.objects.to_string(),
                age(latest),
                managed_by.to_owned(),
            ]
        },
    )
}

pub(super) async fn history(addon: &Addon, cluster: &ClusterArgs) -> Result<(), Failure> {
    let all = Some(addon.history(&print_note).await?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| addon.not_found_error())?;
    cluster.format.list(&all, ["REVISION", "AGE", "STATE", "OBJECTS", "ORIGIN", "MESSAGE"], |one| {
        [
            one.number.to_string(),
            age(one),
            json_name(&one.state),
            one.objects.to_string(),
            one.origin.clone(),
            one.message.clone().unwrap_or_default(),
        ]
    })
}

pub(super) async fn status(
    addon: &Addon,
    rules: &[PathBuf],
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let (summary, objects) =
        addon.status(towline_ready::ReadinessRules::read(rules)?, &print_note).await?;
    if cluster.format.is_json() {
        let mut whole = json!(summary);
        whole["objects"] = json!(objects);
        return output::json(&whole);
    }
    let latest = &summary.latest;
    let why = latest.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    output::lines(
        [format!(
            "addon {} is at revision {}, {} {} ago{why}",
            summary.name,
            latest.number,
            json_name(&latest.state),
            age(latest)
        )]
        .into_iter(),
    )?;
    output::table(&objects, ["NAMESPACE", "OBJECT", "SYNC", "STATE", "REASON"], |one| {
        let title = format!("{}/{}", one.object.kind.to_lowercase(), one.object.name);
        [
            one.object.namespace.clone().unwrap_or_default(),
            title,
            json_name(&one.sync),
            json_name(&one.state),
            one.reason.clone(),
        ]
    })
}
