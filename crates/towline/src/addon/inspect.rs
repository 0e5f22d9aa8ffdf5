//! `towline addon list`, `status` and `history`

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use towline_addon::{Addon, Revision};
use towline_api::Period;
use towline_runtime::Failure;

use super::event::print_event;
use super::flags::ClusterArgs;
use crate::output::{self, json_name};

fn age(revision: &Revision) -> String {
    Period::rounded_between(revision.time, Timestamp::now()).to_string()
}

pub(super) async fn list(cluster: &ClusterArgs) -> Result<(), Failure> {
    let client = Arc::new(cluster.connection.client().await?);
    let mut all =
        towline_addon::list(&client, &cluster.inventory_namespace, cluster.timeout, &print_event)
            .await?;
    all.retain(|item| {
        cluster.namespace.as_ref().is_none_or(|given| *given == item.latest.namespace)
    });
    cluster.format.list(
        &all,
        ["NAME", "NAMESPACE", "REVISION", "STATE", "OBJECTS", "AGE", "KEPT BY"],
        |item| {
            let latest = &item.latest;
            let managed_by = if item.from_hub { "agent" } else { "" };
            [
                item.name.to_string(),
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
    let all = Some(addon.history(&print_event).await?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| addon.not_found_error())?;
    cluster.format.list(
        &all,
        ["REVISION", "AGE", "STATE", "OBJECTS", "ORIGIN", "MESSAGE"],
        |item| {
            [
                item.number.to_string(),
                age(item),
                json_name(&item.state),
                item.objects.to_string(),
                item.origin.clone(),
                item.message.clone().unwrap_or_default(),
            ]
        },
    )
}

pub(super) async fn status(
    addon: &Addon,
    rules: &[PathBuf],
    cluster: &ClusterArgs,
) -> Result<(), Failure> {
    let (summary, objects) =
        addon.status(towline_ready::ReadinessRules::read(rules)?, &print_event).await?;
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
    output::table(&objects, ["NAMESPACE", "OBJECT", "SYNC", "STATE", "REASON"], |item| {
        let title = format!("{}/{}", item.object.kind.to_lowercase(), item.object.name);
        [
            item.object.namespace.clone().unwrap_or_default(),
            title,
            json_name(&item.sync),
            json_name(&item.state),
            item.reason.clone(),
        ]
    })
}
