//! What an extension may do, and what it reports.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_api::objects::{Extension, Kind, Provision};
use towline_api::v1::{self, ExtensionReport, Role};
use towline_api::{ObjectName, Status};
use towline_plane::ailment;

use super::watch;
use crate::api::body::parse;
use crate::api::{Answer, Asked, objects};
use crate::planes::Tended;
use crate::{Hub, stored};

/// For `towline get extensions`.
pub(in crate::api) async fn add_health(hub: &Hub, object: &mut Value) -> Result<(), Status> {
    let Some(name) = object["metadata"]["name"]
        .as_str()
        .and_then(|name| name.parse().ok())
        .filter(|_| object["kind"] == "Extension")
    else {
        return Ok(());
    };
    let report = stored(hub.store.extension_report(&name)).await?;
    let (problem, planes) = (
        ailment(report.as_ref(), Timestamp::now()),
        report.as_ref().map_or(0, |(report, _)| report.orders.len()),
    );
    object["status"] = json!({"healthy": problem.is_none(), "problem": problem, "planes": planes, "seen": report.map(|(_, seen)| seen)});
    Ok(())
}

impl Asked {
    fn serves_as(&self, extension: &ObjectName) -> bool {
        Extension::group(extension)
            .is_some_and(|group| self.standing.identity.groups.contains(&group))
    }

    /// Also for an extension that gives it workers.
    pub(super) fn plane_for_workers(&self, name: &str) -> Result<Arc<Tended>, Status> {
        let has_ordered = |tended: &Arc<Tended>| {
            tended.plane().status.orders.iter().any(|(extension, (provision, _))| {
                *provision == Provision::Workers && self.serves_as(extension)
            })
        };
        self.hub
            .plane_named(name)
            .filter(has_ordered)
            .map_or_else(|| self.plane(name, Role::Administrator), Ok)
    }

    pub(super) async fn report(&self, name: ObjectName) -> Answer {
        let (report, hub): (ExtensionReport, _) = (parse(&self.body)?, &self.hub);
        if !self.serves_as(&name) && !self.has_role(Role::Administrator) {
            return Err(Status::forbidden(format!(
                "this needs a token from: towline token create --group extension:{name}"
            )));
        }
        objects::one(hub, Kind::Extension, name.as_str())?;
        stored(hub.store.set_extension_report(&name, &report, Timestamp::now())).await?;
        let orders = || {
            Vec::from_iter(
                hub.planes
                    .all()
                    .iter()
                    .filter_map(|tended| Some(tended.plane().status.orders.get(&name)?.1.clone())),
            )
        };
        let is_known = |order: &v1::ExtensionOrder| {
            report.orders.iter().any(|own| (own.id, own.revision) == (order.id, order.revision))
        };
        watch(hub, || orders().iter().find(|order| !is_known(order)).map(drop)).await;
        self.reply(&orders())
    }
}
