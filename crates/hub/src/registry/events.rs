//! The events that an edit amounts to. They are stored with the edit, so each is stored exactly once.

use jiff::Timestamp;
use towline_api::objects::{
    Event, EventType, Kind, Notifier, ObjectReference, Origin, SourceStatus,
};
use towline_api::v1::{History, HistoryEntry, RolloutOutcome};
use towline_api::{Fingerprint, ObjectName};
use towline_store::ObjectEdit;

use super::StoredState;

fn event(
    object: &ObjectReference,
    event_type: EventType,
    revision: Option<Fingerprint>,
    origin: Option<&Origin>,
    message: String,
) -> Event {
    let id = towline_pki::random();
    Event {
        id,
        time: Timestamp::now(),
        event_type,
        object: object.clone(),
        revision,
        origin: origin.cloned(),
        request: None,
        message,
    }
}

fn source_event(
    object: &ObjectReference,
    before: &SourceStatus,
    after: &SourceStatus,
) -> Option<Event> {
    match (&before.problem, &after.problem) {
        (Some(old), Some(new)) if new.origin.is_none() || old.origin == new.origin => None,
        (_, Some(new)) => Some(event(
            object,
            EventType::SourceFailed,
            None,
            new.origin.as_ref(),
            format!("is left unchanged: {new}"),
        )),
        (Some(_), None) => {
            let accepted = after.accepted.as_ref()?;
            Some(event(
                object,
                EventType::SourceRecovered,
                None,
                Some(accepted),
                format!("follows its source again, at {accepted}"),
            ))
        }
        (None, None) => None,
    }
}

/// Lists what has happened to one entry of a history. `before` is `None` if the entry is new.
fn entry_news(
    before: Option<&HistoryEntry>,
    entry: &HistoryEntry,
    is_replaced: bool,
) -> Vec<(EventType, String)> {
    let from = entry.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
    let revision = format!("revision {}{from}", entry.revision);
    let mut news = Vec::new();
    match (before, entry.rollback_from) {
        (None, None) => news.push((EventType::Started, format!("is rolling out {revision}"))),
        (None, Some(_)) => {
            let author = entry.author.as_deref().unwrap_or("the hub");
            news.push((
                EventType::RolledBack,
                format!("was rolled back to {revision} by {author}"),
            ));
        }
        (Some(_), _) => {}
    }
    if let Some(wave) = entry
        .awaited_wave
        .filter(|wave| before.is_none_or(|before| before.awaited_wave != Some(*wave)))
    {
        news.push((
            EventType::AwaitsApproval,
            format!("waits for an approval of wave {wave} for {revision}"),
        ));
    }
    match &entry.outcome {
        None if is_replaced => news
            .push((EventType::Replaced, format!("has left {revision} before its rollout ended"))),
        outcome if before.is_some_and(|before| before.outcome == *outcome) => {}
        Some(RolloutOutcome::RolledOut) => {
            news.push((EventType::RolledOut, format!("has rolled out {revision}")))
        }
        Some(RolloutOutcome::Failed { message }) => {
            news.push((EventType::Failed, format!("has failed with {revision}: {message}")))
        }
        None => {}
    }
    news
}

fn rollout_events(name: &ObjectName, before: &History, after: &History) -> Vec<Event> {
    let object = ObjectReference { kind: Kind::Addon, name: name.clone() };
    let first = before.current().map_or(0, |entry| entry.number);
    let mut events = Vec::new();
    for entry in after.entries().iter().filter(|entry| entry.number >= first) {
        let earlier = before.current().filter(|earlier| earlier.number == entry.number);
        let news = entry_news(earlier, entry, after.current() != Some(entry));
        let one = |(event_type, message)| {
            event(&object, event_type, Some(entry.revision), entry.origin.as_ref(), message)
        };
        events.extend(news.into_iter().map(one));
    }
    events
}

/// Adds to an edit each of its events, once for each Notifier that wants it.
pub(super) fn add_deliveries(stored: &StoredState, edit: &mut ObjectEdit) {
    let of_sources = edit.states.iter().filter_map(|(object, state)| {
        source_event(object, &stored.state(object).source.status, &state.source.status)
    });
    let none = History::default();
    let of_rollouts = edit.histories.iter().flat_map(|(name, history)| {
        rollout_events(name, stored.histories.get(name).unwrap_or(&none), history)
    });
    let events = Vec::from_iter(of_sources.chain(of_rollouts));
    let kept =
        stored.objects.iter().filter(|object| !edit.remove.contains(&ObjectReference::to(object)));
    let kept = kept.filter(|object| {
        !edit.put.iter().any(|new| ObjectReference::to(new) == ObjectReference::to(object))
    });
    let notifiers = kept
        .filter(|_| !events.is_empty())
        .chain(&edit.put)
        .filter_map(|object| Some((object.name(), object.spec_as::<Notifier>()?)));
    let wanted = notifiers.flat_map(|(name, notifier)| {
        events
            .iter()
            .filter(|event| notifier.wants(event))
            .map(move |event| (name.clone(), event.clone()))
    });
    let wanted = Vec::from_iter(wanted);
    edit.deliveries.extend(wanted);
}
