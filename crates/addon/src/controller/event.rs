//! Recording Events that tell whoever edited an object that the edit was undone, and how to make it last.

use futures_util::future::join_all;
use tokio::time::timeout;
use towline_kube::{Event, EventRecorder};

use crate::addon::Addon;
use crate::apply::outcome::ApplyOutcome;
use crate::change::Change;

/// The most Events that one pass records.
const MAX_EVENTS: usize = 20;
const RECORD_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) async fn record_drift_events(addon: &Addon, applied: &ApplyOutcome, mended: &[Change]) {
    let name = &addon.name;
    let recorder = EventRecorder::new(&addon.client, "towline-agent");
    let one = async |Change { object, reason, .. }: &Change| {
        let Some(entry) = applied.inventory.get(object) else { return };
        let reason = reason.as_deref().unwrap_or_default();
        let message = format!(
            "This is part of the addon {name}: {reason}, and towline has put it back. To make a change last, add it to the patches \
             of the Addon on the hub (towline get addon {name} -o yaml), or set drift: report or suspend: true there."
        );
        let event = Event {
            resource: &entry.resource,
            namespace: object.namespace.as_deref(),
            name: &object.name,
            uid: entry.uid.as_ref().map_or("", |uid| &uid.0),
            is_warning: true,
            reason: "DriftMended",
            message: &message,
        };
        if let Ok(Err(error)) = timeout(RECORD_TIMEOUT, recorder.record(&event)).await {
            tracing::warn!("addon \"{name}\": cannot raise an Event: {error}");
        }
    };
    join_all(mended.iter().take(MAX_EVENTS).map(one)).await;
}
