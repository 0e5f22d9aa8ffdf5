//! Telling whoever edited an object that it was undone, and how to make it last.

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use towline_kube::Resource;

use crate::api::{Api, Verb};
use crate::{Addon, Applied, Change};

/// For one pass.
const MAX_EVENTS: usize = 20;
const TIME: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) async fn raise(addon: &Addon, applied: &Applied, mended: &[Change]) {
    let (api, name) = (Api::new(&addon.client, TIME, &drop), &addon.name);
    let one = async |Change { object, reason, .. }: &Change| {
        let (Some(entry), namespace) =
            (applied.inventory.get(object), object.namespace.as_deref().unwrap_or("default"))
        else {
            return;
        };
        let (reason, now) =
            (reason.as_deref().unwrap_or_default(), format!("{:.0}", Timestamp::now()));
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": format!("{name}.")},
            "involvedObject": {"apiVersion": entry.resource.api_version(), "kind": object.kind, "namespace": object.namespace, "name": object.name, "uid": entry.uid},
            "type": "Warning", "reason": "DriftMended", "source": {"component": "towline-agent"},
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
            "message": format!(
                "This is part of the addon {name}: {reason}, and towline has put it back. To make a change last, add it to the patches \
                 of the Addon on the hub (towline get addon {name} -o yaml), or set drift: report or suspend: true there."
            ),
        });
        let sent = api
            .call(Verb::Create, &Resource::built_in("Event").path(Some(namespace)), Some(&event))
            .await;
        if let Err(failure) = sent.and_then(crate::api::Reply::ok) {
            tracing::warn!("addon \"{name}\": cannot raise an Event: {failure}");
        }
    };
    join_all(mended.iter().take(MAX_EVENTS).map(one)).await;
}
