//! A followed log that goes on after its last line whenever its stream breaks.
//!
//! Lines are always fetched with their timestamps. A log can be asked for only from a whole second
//! on, so a resumed stream starts a little early, and is skipped up to the last line that was shown.

mod container;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use jiff::Timestamp;

use self::container::Container;
use super::query::Query;
use super::{Ask, Cause, Machine, Need, Paged};

/// A longer line is passed on in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;
const MAX_STAMP_BYTES: usize = 40;

/// The last piece that was shown.
#[derive(Debug, Clone, Copy)]
struct Mark {
    time: Timestamp,
    /// Some runtimes stamp several lines alike. So many with this time were shown.
    count: u64,
    digest: u64,
    /// The latest time shown. stdout and stderr are stamped apart, so times can step back.
    latest: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Phase {
    /// Reading the pod, since a log is asked for by name, and that may be another container's by now.
    Checking,
    /// If the mark is in the container's previous log, the end of that is the end.
    Previous(Container),
    Current,
    Over(Result<(), String>),
}

impl Phase {
    fn without_previous(container: Container) -> Self {
        match container {
            Container::Replaced => Self::Over(Err(
                "its container was replaced, and the rest of its log is gone".to_owned(),
            )),
            _ => Self::Current,
        }
    }
}

#[derive(Debug)]
pub struct Log {
    query: Query,
    wants_stamps: bool,
    phase: Phase,
    mark: Option<Mark>,
    /// When the first stream was opened, by the API server's clock.
    began: Option<Timestamp>,
    stream: Option<Stream>,
    ready: Vec<u8>,
}

#[derive(Debug, Default)]
struct Stream {
    bytes: BytesMut,
    /// The time of the line that the next piece continues.
    within: Option<Option<Timestamp>>,
    /// While the mark is still to come: how many pieces with its time have passed.
    skipping: Option<u64>,
}

fn stamp(line: &[u8]) -> Option<(Timestamp, usize)> {
    let length = line.iter().take(MAX_STAMP_BYTES).position(|byte| *byte == b' ')?;
    Some((str::from_utf8(&line[..length]).ok()?.parse().ok()?, length + 1))
}

impl Log {
    /// None unless the request follows a pod's log. It changes `headers` to those that must be sent.
    pub fn new(method: &Method, uri: &Uri, headers: &mut HeaderMap) -> Option<Self> {
        let pod = uri.path().strip_suffix("/log")?.strip_prefix("/api/v1/namespaces/")?;
        let query = Query::of(uri);
        let is_followed = method == Method::GET
            && matches!(pod.split('/').collect::<Vec<_>>()[..], [_, "pods", _])
            && query.flag("follow") == Some(true);
        // `limitBytes` would count the timestamps, and a previous log does not go on.
        if !is_followed || query.get("limitBytes").is_some() || query.flag("previous") == Some(true)
        {
            return None;
        }
        headers.remove(header::ACCEPT_ENCODING);
        Some(Self {
            wants_stamps: query.flag("timestamps") == Some(true),
            query: query.with("timestamps", true),
            phase: Phase::Current,
            mark: None,
            began: None,
            stream: None,
            ready: Vec::new(),
        })
    }

    fn since(&self, second: i64) -> Query {
        let time = Timestamp::from_second(second).unwrap_or(Timestamp::UNIX_EPOCH);
        self.query.without(&["tailLines", "sinceSeconds"]).with("sinceTime", time)
    }

    fn resumed(&self) -> Query {
        let back = self.query.get("sinceSeconds").and_then(|text| text.parse::<u32>().ok());
        match (self.mark, self.began) {
            (Some(mark), _) => self.since(mark.time.as_second() - 1),
            // Nothing was shown, so nothing is wanted from before the first stream.
            (None, Some(began)) if self.query.get("tailLines").is_some() => {
                self.since(began.as_second())
            }
            (None, Some(began)) if back.is_some() => {
                self.since(began.as_second() - i64::from(back.unwrap_or(0)))
            }
            (None, _) => self.query.clone(),
        }
    }

    fn on_piece(&mut self, piece: &[u8]) {
        let Some(stream) = &mut self.stream else { return };
        let (time, start) = match (stream.within, stamp(piece)) {
            (Some(time), _) => (time, 0),
            (None, Some((time, length))) => (Some(time), length),
            // The kubelet's own complaints have no time.
            (None, None) => (None, 0),
        };
        stream.within = (!piece.ends_with(b"\n")).then_some(time);
        let mut hasher = DefaultHasher::new();
        piece.hash(&mut hasher);
        let digest = hasher.finish();

        if let (Some(passed), Some(mark)) = (&mut stream.skipping, self.mark) {
            // A later line before the mark means that the node has rotated the mark away.
            if matches!(self.phase, Phase::Previous(_))
                || time.is_none_or(|time| time <= mark.latest)
            {
                *passed += u64::from(time == Some(mark.time));
                if time == Some(mark.time) && *passed >= mark.count && digest == mark.digest {
                    self.mark = Some(Mark { count: *passed, ..mark });
                    stream.skipping = None;
                }
                return;
            }
            stream.skipping = None;
        }
        self.ready.extend_from_slice(if self.wants_stamps { piece } else { &piece[start..] });
        if let Some(time) = time {
            let count = self.mark.filter(|mark| mark.time == time).map_or(1, |mark| mark.count + 1);
            let latest = self.mark.map_or(time, |mark| mark.latest.max(time));
            self.mark = Some(Mark { time, count, digest, latest });
        }
    }
}

impl Machine for Log {
    fn need(&self, _: Duration) -> Need {
        match &self.phase {
            Phase::Over(end) => Need::Nothing(end.clone()),
            _ if self.stream.is_some() => Need::More,
            Phase::Checking => Need::Page(Ask {
                path: self.query.path().strip_suffix("/log").unwrap_or_default().to_owned(),
                accept: Some(HeaderValue::from_static("application/json")),
            }),
            Phase::Previous(_) => {
                Need::Stream(self.resumed().without(&["follow"]).with("previous", true).ask())
            }
            Phase::Current => Need::Stream(self.resumed().ask()),
        }
    }

    fn opened(&mut self, headers: &HeaderMap) -> bool {
        let date = headers.get(header::DATE).and_then(|date| {
            jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()
        });
        self.began = self.began.or(date);
        self.stream = Some(Stream { skipping: self.mark.map(|_| 0), ..Stream::default() });
        !headers.contains_key(header::CONTENT_ENCODING)
    }

    fn refused(&mut self, status: StatusCode) {
        self.stream = None;
        self.phase = match self.phase {
            Phase::Previous(container) => Phase::without_previous(container),
            _ => Phase::Over(Err(format!("the rest of the log was refused with {status}"))),
        };
    }

    fn paged(&mut self, page: Paged<'_>) {
        let pod = if let Paged::Whole(_, pod) = page { pod } else { Bytes::new() };
        let name = self.query.get("container").filter(|name| !name.is_empty());
        self.phase = match container::judge(
            &pod,
            name.as_deref(),
            self.began,
            self.mark.map(|mark| mark.latest),
        ) {
            Container::Same => Phase::Current,
            container if self.mark.is_some() => Phase::Previous(container),
            container => Phase::without_previous(container),
        };
    }

    fn received(&mut self, data: &[u8]) {
        let Some(stream) = &mut self.stream else { return };
        let mut bytes = std::mem::take(&mut stream.bytes);
        bytes.extend_from_slice(data);
        loop {
            let length = match memchr::memchr(b'\n', &bytes[..bytes.len().min(PIECE_BYTES)]) {
                Some(end) => end + 1,
                None if bytes.len() >= PIECE_BYTES => PIECE_BYTES,
                None => break,
            };
            self.on_piece(&bytes[..length]);
            bytes.advance(length);
        }
        if let Some(stream) = self.stream.as_mut().filter(|_| !bytes.is_empty()) {
            stream.bytes = bytes;
        }
    }

    fn broke(&mut self, cause: Cause, _: bool) {
        let rest = self.stream.as_mut().map(|stream| std::mem::take(&mut stream.bytes));
        if let Some(rest) = rest.filter(|rest| cause == Cause::Ended && !rest.is_empty()) {
            self.on_piece(&rest);
        }
        let missed_mark = self.stream.take().is_some_and(|stream| stream.skipping.is_some());
        self.phase = match (cause, &self.phase) {
            (Cause::Ended, Phase::Previous(container)) if missed_mark => {
                Phase::without_previous(*container)
            }
            (Cause::Ended, _) => Phase::Over(Ok(())),
            _ if self.began.is_some() || self.mark.is_some() => Phase::Checking,
            _ => Phase::Current,
        };
    }

    /// A clean end would say that the container had stopped.
    fn give_up(&mut self) {
        self.phase = Phase::Over(Err("its cluster was out of reach for too long".to_owned()));
    }

    fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.ready).into()
    }

    fn held(&self) -> usize {
        self.stream.as_ref().map_or(0, |stream| stream.bytes.len())
    }

    /// It holds one piece at most.
    fn shed(&mut self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    type Line = (Timestamp, String);

    /// Lines whose times repeat and step back, and whose texts repeat.
    fn lines(random: &mut fastrand::Rng, from: i64) -> Vec<Line> {
        let mut now = from * 1000;
        let mut shown = std::collections::HashSet::new();
        let mut last = now;
        let line = |_| {
            now += random.i64(2..700);
            last = match random.u8(..6) {
                0 | 1 => last,
                2 if !shown.contains(&(last - 1)) => last - 1,
                _ => now,
            };
            shown.insert(last);
            let length = if random.u16(..3000) == 0 { 3 * PIECE_BYTES } else { random.usize(..3) };
            (Timestamp::from_millisecond(last).unwrap(), "x".repeat(length) + "\n")
        };
        (0..30).map(line).collect()
    }

    fn serve(lines: &[Line], query: &Query) -> Vec<u8> {
        let since = query.get("sinceTime").map_or(Timestamp::MIN, |time| time.parse().unwrap());
        let kept = lines.iter().filter(|(time, _)| *time >= since);
        kept.flat_map(|(time, text)| format!("{time} {text}").into_bytes()).collect()
    }

    #[test]
    fn no_line_is_lost_or_repeated_whatever_breaks_when() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (first, second) = (lines(&mut random, 1000), lines(&mut random, 2000));
            let stamped = random.bool();
            let uri = format!("/api/v1/namespaces/a/pods/b/log?follow=true&timestamps={stamped}");
            let mut log =
                Log::new(&Method::GET, &uri.parse().unwrap(), &mut HeaderMap::new()).unwrap();
            let (mut seen, mut restarted) = (Vec::new(), false);
            while let Need::Stream(ask) | Need::Page(ask) = log.need(Duration::ZERO) {
                if ask.path.ends_with("/pods/b") {
                    log.paged(Paged::Refused);
                    continue;
                }
                let query = Query::of(&ask.path.parse().unwrap());
                let body = match (query.flag("previous") == Some(true), restarted) {
                    (true, false) => {
                        restarted = random.u8(..10) == 0;
                        if !restarted {
                            log.refused(StatusCode::BAD_REQUEST);
                        }
                        continue;
                    }
                    (false, true) => serve(&second, &query),
                    _ => serve(&first, &query),
                };
                assert!(log.opened(&HeaderMap::new()));
                let length = random.usize(..body.len() * 5 / 4 + 1).min(body.len());
                body[..length]
                    .chunks(random.usize(1..100) + length / 20)
                    .for_each(|chunk| log.received(chunk));
                log.broke(if length == body.len() { Cause::Ended } else { Cause::Path }, false);
                seen.extend(log.take());
            }
            let shown =
                |(time, text): &Line| if stamped { format!("{time} {text}") } else { text.clone() };
            assert!(
                seen == first.iter().map(shown).collect::<String>().into_bytes(),
                "seed {seed}"
            );
            assert_eq!(log.need(Duration::ZERO), Need::Nothing(Ok(())));
        }
    }

    #[test]
    fn a_log_whose_last_line_was_rotated_away_goes_on_with_what_is_left() {
        let uri = Uri::from_static("/api/v1/namespaces/a/pods/b/log?follow=1&tailLines=5");
        let mut log = Log::new(&Method::GET, &uri, &mut HeaderMap::new()).unwrap();
        log.opened(&HeaderMap::new());
        log.received(b"2026-01-01T00:00:05.5Z one\n2026-01-01T00:00:06Z tw");
        log.broke(Cause::Server, true);
        log.paged(Paged::Refused);
        log.refused(StatusCode::BAD_REQUEST);
        let Need::Stream(ask) = log.need(Duration::ZERO) else { panic!() };
        assert!(ask.path.ends_with("?follow=1&timestamps=true&sinceTime=2026-01-01T00%3A00%3A04Z"));
        log.opened(&HeaderMap::new());
        log.received(b"2026-01-01T00:00:09Z nine\n2026-01-01T00:00:09Z no end");
        log.broke(Cause::Ended, true);
        assert_eq!(log.take(), "one\nnine\nno end");
    }
}
