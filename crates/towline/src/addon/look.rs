//! `towline addon list`, `status` and `history`

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use towline_addon::{Addon, Revision};
use towline_api::Period;
use towline_runtime::Failure;

use super::Place;
use super::change::aside;
use crate::output;

fn word(value: &impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn age(revision: &Revision) -> String {
    Period::roughly(revision.time, Timestamp::now()).to_string()
}

pub(super) async fn list(place: &Place) -> Result<(), Failure> {
    let client = Arc::new(place.connection.client().await?);
    let mut all =
        towline_addon::list(&client, &place.inventory_namespace, place.timeout, &aside).await?;
    all.retain(|one| place.namespace.as_ref().is_none_or(|given| *given == one.latest.namespace));
    place.format.list(
        &all,
        ["NAME", "NAMESPACE", "REVISION", "STATE", "OBJECTS", "AGE", "KEPT BY"],
        |one| {
            let (latest, keeper) = (&one.latest, if one.from_hub { "agent" } else { "" });
            [
                one.name.to_string(),
                latest.namespace.to_string(),
                latest.number.to_string(),
                word(&latest.state),
                latest.objects.to_string(),
                age(latest),
                keeper.to_owned(),
            ]
        },
    )
}

pub(super) async fn history(addon: &Addon, place: &Place) -> Result<(), Failure> {
    let all = Some(addon.history(&aside).await?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| addon.missing())?;
    place.format.list(&all, ["REVISION", "AGE", "STATE", "OBJECTS", "ORIGIN", "MESSAGE"], |one| {
        [
            one.number.to_string(),
            age(one),
            word(&one.state),
            one.objects.to_string(),
            one.origin.clone(),
            one.message.clone().unwrap_or_default(),
        ]
    })
}

pub(super) async fn status(addon: &Addon, rules: &[PathBuf], place: &Place) -> Result<(), Failure> {
    let (summary, objects) = addon.status(towline_ready::Rules::read(rules)?, &aside).await?;
    if place.format.is_json() {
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
            word(&latest.state),
            age(latest)
        )]
        .into_iter(),
    )?;
    output::table(&objects, ["NAMESPACE", "OBJECT", "SYNC", "STATE", "REASON"], |one| {
        let title = format!("{}/{}", one.object.kind.to_lowercase(), one.object.name);
        [
            one.object.namespace.clone().unwrap_or_default(),
            title,
            word(&one.sync),
            word(&one.state),
            one.reason.clone(),
        ]
    })
}
