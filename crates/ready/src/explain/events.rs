//! An object's last Warning events.

use serde_json::Value;
use towline_kube::{Collection, Resource};

use super::{Explainer, TOTAL_TIMEOUT};
use crate::report::EventReport;
use crate::view::{self, Object};

const SHOWN: usize = 2;

/// Takes the time, the source and the count from whichever fields the reporter has filled.
fn read(object: &Value) -> EventReport {
    let event = view::Event(object);
    let times = [
        event.last_observed_time(),
        event.last_timestamp(),
        event.event_time(),
        Object(object).creation_timestamp(),
    ];
    let sources = [event.source_component(), event.reporting_component(), "an unnamed source"];
    EventReport {
        r#type: event.event_type().to_owned(),
        reason: event.reason().to_owned(),
        message: event.message().to_owned(),
        source: sources
            .into_iter()
            .find(|source| !source.is_empty())
            .unwrap_or_default()
            .to_owned(),
        time: times.into_iter().find_map(|time| time.parse().ok()).unwrap_or_default(),
        count: event.series_count().max(event.count()).max(1),
    }
}

/// Returns the latest Warning events. With `takes_any`, other events are used if there is no Warning, because
/// the reason why a claim is not bound often comes as a Normal event.
fn last(all: &[Value], takes_any: bool) -> Vec<EventReport> {
    let mut events: Vec<EventReport> = all.iter().map(read).collect();
    if !takes_any || events.iter().any(|event| event.r#type == "Warning") {
        events.retain(|event| event.r#type == "Warning");
    }
    events.sort_by_key(|event| event.time);
    events.split_off(events.len().saturating_sub(SHOWN))
}

impl Explainer<'_> {
    pub(super) async fn events(&self, object: &Value) -> Vec<EventReport> {
        let object = Object(object);
        let kind = object.kind();
        let all = Collection::of(
            Resource::built_in("Event"),
            Some(object.namespace().unwrap_or("default")),
        );
        let own = all
            .with_field("involvedObject.kind", kind)
            .with_field("involvedObject.name", object.name());
        let mut found = self.list(&own, TOTAL_TIMEOUT).await.unwrap_or_default();
        // Skip the events of an earlier object with this name. A kubelet puts its node's name in the UID field.
        found.retain(|event| {
            ["", object.uid(), object.name()]
                .contains(&view::Event(event).involved_uid().unwrap_or_default())
        });
        last(&found, kind == "PersistentVolumeClaim")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_two_warnings_go_by_when_they_last_happened() {
        let at = |second: u8| format!("2026-01-01T00:00:0{second}Z");
        let all = [
            json!({"type": "Warning", "reason": "series", "eventTime": at(1), "series": {"lastObservedTime": at(8), "count": 4}, "reportingComponent": "new"}),
            json!({"type": "Warning", "reason": "old", "lastTimestamp": at(5), "source": {"component": "kubelet"}}),
            json!({"type": "Warning", "reason": "first", "lastTimestamp": null, "eventTime": at(2)}),
            json!({"type": "Normal", "reason": "normal", "lastTimestamp": at(9)}),
        ];
        let described = |events: Vec<EventReport>| {
            events
                .iter()
                .map(|event| format!("{} {} {}", event.reason, event.source, event.count))
                .collect::<Vec<_>>()
        };
        assert_eq!(described(last(&all, true)), ["old kubelet 1", "series new 4"]);
        assert_eq!((last(&all[3..], false).len(), last(&all[3..], true).len()), (0, 1));
    }
}
