//! A watch against a model of an API server, with every kind of break at random places.

use std::collections::BTreeMap;

use http::{StatusCode, header};
use serde_json::{Value, json};

use super::*;
use crate::follow::machine::{BreakCause, NextStep, PageOutcome};
use crate::follow::query::Query;
use crate::follow::wire::{JSON, PROTOBUF, protobuf};

const COLUMNS: &str = r#"[{"name":"Name"}]"#;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Form {
    Json,
    Table,
    Protobuf,
}

type Objects = BTreeMap<String, usize>;

struct Server {
    form: Form,
    /// The objects at each version, by uid, with their own versions.
    history: Vec<Objects>,
    /// The oldest version that a watch can begin at.
    oldest: usize,
}

impl Server {
    fn now(&self) -> usize {
        self.history.len() - 1
    }

    /// Adds a version. Only some versions change the watched objects, and a uid is never used again.
    fn write(&mut self, random: &mut fastrand::Rng, may_add: bool) {
        let mut objects = self.history[self.now()].clone();
        let version = self.history.len();
        match (random.u8(..5), random.choice(objects.keys()).cloned()) {
            (0, Some(uid)) => _ = objects.remove(&uid),
            (1, Some(uid)) => _ = objects.insert(uid, version),
            (2 | 3, _) if may_add => {
                _ = objects.insert(format!("{:04}-{version}", random.u16(..999)), version)
            }
            _ => {}
        }
        self.history.push(objects);
    }

    fn change_at(&self, version: usize) -> Option<(EventType, String)> {
        let before = &self.history[version - 1];
        let after = &self.history[version];
        let gone = before.keys().find(|uid| !after.contains_key(*uid));
        let written = after.iter().find(|(_, at)| **at == version).map(|(uid, _)| {
            (
                if before.contains_key(uid) { EventType::Modified } else { EventType::Added },
                uid.clone(),
            )
        });
        gone.map(|uid| (EventType::Deleted, uid.clone())).or(written)
    }

    fn format(&self) -> Format {
        if self.form == Form::Protobuf { Format::Protobuf } else { Format::Json }
    }

    fn headers(&self) -> HeaderMap {
        let media = if self.form == Form::Protobuf { PROTOBUF } else { JSON };
        HeaderMap::from_iter([(header::CONTENT_TYPE, media.parse().unwrap())])
    }

    fn list(&self, version: usize, next: &str, items: &[(String, String)]) -> Bytes {
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
        let objects =
            items.iter().map(|(uid, at)| json!({"metadata": {"uid": uid, "resourceVersion": at}}));
        let list = match self.form {
            Form::Protobuf => return protobuf::list(&version.to_string(), next, items).into(),
            Form::Json => json!({
                "kind": "PodList", "apiVersion": "v1", "metadata": metadata, "items": objects.collect::<Value>(),
            }),
            Form::Table => json!({
                "kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": metadata,
                "columnDefinitions": [{"name": "Name"}],
                "rows": objects.map(|object| json!({"object": object})).collect::<Value>(),
            }),
        };
        list.to_string().into()
    }

    /// Encodes an event as it is sent. The end-to-end tests compare the events of real servers.
    fn event(&self, change: EventType, uid: &str, version: usize, is_first: bool) -> Vec<u8> {
        let list = self.list(version, "", &[(uid.to_owned(), version.to_string())]);
        let page = self.format().page(&list).unwrap();
        let frame = page.event(change, &page.items[0]);
        match (self.form, is_first) {
            (Form::Table, true) => {
                String::from_utf8(frame).unwrap().replace("null", COLUMNS).into()
            }
            _ => frame,
        }
    }

    fn page(&self, query: &Query, random: &mut fastrand::Rng) -> Bytes {
        let token = query.get("continue").unwrap_or_default();
        let (version, skipped) = match (token.split_once('/'), query.get("resourceVersion")) {
            (Some((version, skipped)), _) => (version.parse().unwrap(), skipped.parse().unwrap()),
            (None, exact) => (exact.map_or(self.now(), |at| at.parse().unwrap()), 0),
        };
        let limit = query.get("limit").map_or(usize::MAX, |_| random.usize(1..4));
        let objects = self.history[version].iter().skip(skipped).take(limit);
        let items: Vec<_> = objects.map(|(uid, at)| (uid.clone(), at.to_string())).collect();
        let end = skipped + items.len();
        let next = if end < self.history[version].len() {
            format!("{version}/{end}")
        } else {
            String::new()
        };
        self.list(version, &next, &items)
    }
}

#[derive(Default)]
struct Stream {
    unsent: Vec<u8>,
    version: usize,
    events: usize,
}

impl Stream {
    fn open(server: &Server, query: &Query) -> Self {
        let mut stream = Self { version: server.now(), ..Self::default() };
        if query.flag("sendInitialEvents") == Some(true) {
            for (uid, at) in &server.history[server.now()] {
                stream.push(server, EventType::Added, uid, *at);
            }
            stream.push(server, EventType::Bookmark, "", server.now());
            return stream;
        }
        stream.version = query.get("resourceVersion").unwrap().parse().unwrap();
        if stream.version < server.oldest {
            stream.unsent =
                server.format().expiry(&format!("too old resource version ({})", server.oldest));
            stream.version = usize::MAX;
        }
        stream
    }

    fn push(&mut self, server: &Server, change: EventType, uid: &str, version: usize) {
        self.unsent.extend(server.event(change, uid, version, self.events == 0));
        self.events += 1;
    }

    fn read(&mut self, server: &Server, random: &mut fastrand::Rng) -> Vec<u8> {
        while self.unsent.is_empty() && self.version < server.now() {
            self.version += 1;
            match server.change_at(self.version) {
                Some((change, uid)) => self.push(server, change, &uid, self.version),
                None if random.bool() => self.push(server, EventType::Bookmark, "", self.version),
                None => {}
            }
        }
        self.unsent.drain(..random.usize(1..400).min(self.unsent.len())).collect()
    }
}

/// Runs one simulation. Returns the server, all that the caller was sent, and how many gaps were backfilled.
fn run(random: &mut fastrand::Rng, form: Form, asked: &str) -> (Server, Vec<Bytes>, usize) {
    let mut server = Server { form, history: vec![Objects::new()], oldest: 0 };
    (0..12).for_each(|_| server.write(random, true));
    let mut headers =
        HeaderMap::from_iter([(header::ACCEPT, server.headers()[header::CONTENT_TYPE].clone())]);
    let mut watch =
        Watch::new(&format!("/api/v1/pods?watch=1&{asked}").parse().unwrap(), &mut headers)
            .unwrap();
    let mut stream = None::<Stream>;
    let mut sent = Vec::new();
    let mut backfills = 0;
    let mut faults = 6;
    loop {
        let is_caught_up = stream
            .as_ref()
            .is_some_and(|open| open.unsent.is_empty() && open.version == server.now());
        let next_step = watch.next_step(Duration::ZERO);
        if faults == 0 && is_caught_up && next_step == NextStep::ReadStream {
            return (server, sent, backfills);
        }
        if faults > 0 && random.u8(..6) == 0 {
            let was_steady = is_caught_up && next_step == NextStep::ReadStream;
            // Only a watch that was up to date can lose nothing but what is in flight.
            let cause =
                if was_steady && random.bool() { BreakCause::Server } else { BreakCause::Network };
            faults -= 1;
            stream = None;
            watch.on_break(cause, was_steady);
            (0..random.u8(..8)).for_each(|_| server.write(random, cause == BreakCause::Network));
            if watch.version.is_some() && random.bool() {
                server.oldest = server.now();
            }
            continue;
        }
        if faults > 0 && random.u8(..4) == 0 && !matches!(watch.phase, Phase::Backfilling(..)) {
            server.write(random, !watch.server_was_down);
        }
        let was_backfilling = matches!(watch.phase, Phase::Backfilling(..));
        match next_step {
            NextStep::OpenStream(request) => {
                stream = Some(Stream::open(&server, &Query::of(&request.path.parse().unwrap())));
                assert!(watch.on_opened(&server.headers()));
            }
            NextStep::FetchPage(request) => {
                let body = server.page(&Query::of(&request.path.parse().unwrap()), random);
                watch.on_page(PageOutcome::Complete(&server.headers(), body));
            }
            NextStep::ReadStream => watch.on_data(&stream.as_mut().unwrap().read(&server, random)),
            NextStep::Finish(_) => panic!("it ended with {:?}", sent.last()),
        }
        backfills += usize::from(was_backfilling && matches!(watch.phase, Phase::Streaming));
        sent.push(watch.take_output());
        if random.u8(..10) == 0 {
            sent.push(watch.keepalive());
        }
    }
}

#[test]
fn no_event_is_lost_repeated_reordered_or_cut_whatever_breaks_when() {
    let mut backfills = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let form = random.choice([Form::Json, Form::Table, Form::Protobuf]).unwrap();
        let start = random
            .choice(["resourceVersion=7", "resourceVersion=0", "", "sendInitialEvents=true"])
            .unwrap();
        let bookmarks = random.bool();
        let (server, sent, backfilled) =
            run(&mut random, form, &format!("{start}&allowWatchBookmarks={bookmarks}"));
        backfills += backfilled;

        let mut events = Vec::new();
        for chunk in sent.iter().filter(|chunk| **chunk != " ") {
            let mut frames = Frames::default();
            frames.push(chunk);
            while let Some(frame) = frames.next(server.format()) {
                let event = server.format().event(&frame).unwrap();
                let has_columns =
                    event.columns.clone().is_some_and(|range| &frame[range] == COLUMNS.as_bytes());
                assert_eq!(has_columns, form == Form::Table && events.is_empty(), "seed {seed}");
                events.push((event.change, event.version.parse::<usize>().unwrap()));
            }
            assert_eq!(frames.held(), 0, "seed {seed}: half an event was sent");
        }
        assert!(
            bookmarks || events.iter().all(|(change, _)| *change != EventType::Bookmark),
            "seed {seed}"
        );
        events.retain(|(change, _)| *change != EventType::Bookmark);

        // These are the events that one unbroken watch would have seen, had it begun at `from`.
        let unbroken = |from: usize, with_state: bool| -> Vec<(EventType, usize)> {
            let state = server.history[from]
                .values()
                .filter(|_| with_state)
                .map(|at| (EventType::Added, *at));
            let changes =
                (from + 1..=server.now()).filter_map(|at| Some((server.change_at(at)?.0, at)));
            state.chain(changes).collect()
        };
        let is_right = match start {
            "resourceVersion=7" => events == unbroken(7, false),
            _ => (12..=server.now()).any(|from| events == unbroken(from, true)),
        };
        assert!(is_right, "seed {seed}: {events:?}");
    }
    assert!(backfills > 1000, "only {backfills} gaps were backfilled");
}

fn opened(asked: &str) -> (Server, Watch) {
    let server = Server { form: Form::Json, history: vec![Objects::new()], oldest: 0 };
    let uri = format!("/api/v1/pods?watch=1&{asked}").parse().unwrap();
    let mut watch = Watch::new(&uri, &mut HeaderMap::new()).unwrap();
    if matches!(watch.next_step(Duration::ZERO), NextStep::FetchPage(_)) {
        watch.on_page(PageOutcome::Refused);
    }
    watch.on_opened(&server.headers());
    (server, watch)
}

fn assert_ended_expired(watch: &mut Watch) {
    let sent = String::from_utf8(watch.take_output().into()).unwrap();
    assert!(sent.lines().last().unwrap().contains(r#""code":410"#), "{sent}");
    assert_eq!(watch.next_step(Duration::ZERO), NextStep::Finish(Ok(())));
}

#[test]
fn an_expired_version_is_passed_on_unless_a_break_caused_it_and_the_gap_is_known() {
    let refusal =
        |oldest: u64| Format::Json.expiry(&format!("too old resource version: 7 ({oldest})"));
    let (_, mut own_fault) = opened("resourceVersion=7");
    own_fault.on_data(&refusal(9));
    assert_ended_expired(&mut own_fault);

    for (oldest, is_tried) in [(7 + backfill::MAX_LISTS, false), (9, true)] {
        let (server, mut watch) = opened("resourceVersion=7");
        watch.on_break(BreakCause::Network, true);
        watch.on_opened(&server.headers());
        watch.on_data(&refusal(oldest));
        if is_tried {
            assert!(matches!(watch.next_step(Duration::ZERO), NextStep::FetchPage(_)));
            watch.on_page(PageOutcome::Refused);
        }
        assert_ended_expired(&mut watch);
    }
}

#[test]
fn a_watch_that_is_refused_after_a_break_says_that_events_may_be_missing() {
    let (_, mut watch) = opened("resourceVersion=7");
    watch.on_break(BreakCause::Network, true);
    watch.on_refused(StatusCode::NOT_FOUND);
    assert_ended_expired(&mut watch);
}

#[test]
fn a_caller_who_may_not_list_is_resumed_only_once_there_is_a_safe_place() {
    let (server, mut early) = opened("");
    early.on_data(&server.event(EventType::Added, "a", 9, true));
    early.on_break(BreakCause::Network, true);
    assert_ended_expired(&mut early);

    let (server, mut late) = opened("");
    late.on_data(
        &[
            server.event(EventType::Added, "a", 9, true),
            server.event(EventType::Bookmark, "", 11, false),
        ]
        .concat(),
    );
    late.on_break(BreakCause::Network, true);
    assert!(
        matches!(late.next_step(Duration::ZERO), NextStep::OpenStream(request) if request.path.ends_with("resourceVersion=11"))
    );
}
