//! A followed log against a model of a kubelet, with breaks at random places.

use super::*;

type Line = (Timestamp, String);

/// Generates lines whose times repeat and step back, and whose texts repeat.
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
        let length = if random.u16(..3000) == 0 { 3 * FRAGMENT_BYTES } else { random.usize(..3) };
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
        let first = lines(&mut random, 1000);
        let second = lines(&mut random, 2000);
        let stamped = random.bool();
        let uri = format!("/api/v1/namespaces/a/pods/b/log?follow=true&timestamps={stamped}");
        let mut log = Log::new(&Method::GET, &uri.parse().unwrap(), &mut HeaderMap::new()).unwrap();
        let mut seen = Vec::new();
        let mut restarted = false;
        while let NextStep::OpenStream(request) | NextStep::FetchPage(request) =
            log.next_step(Duration::ZERO)
        {
            if request.path.ends_with("/pods/b") {
                log.on_page(PageOutcome::Refused);
                continue;
            }
            let query = Query::of(&request.path.parse().unwrap());
            let body = match (query.flag("previous") == Some(true), restarted) {
                (true, false) => {
                    restarted = random.u8(..10) == 0;
                    if !restarted {
                        log.on_refused(StatusCode::BAD_REQUEST);
                    }
                    continue;
                }
                (false, true) => serve(&second, &query),
                _ => serve(&first, &query),
            };
            assert!(log.on_opened(&HeaderMap::new()));
            let length = random.usize(..body.len() * 5 / 4 + 1).min(body.len());
            body[..length]
                .chunks(random.usize(1..100) + length / 20)
                .for_each(|chunk| log.on_data(chunk));
            log.on_break(
                if length == body.len() { BreakCause::Ended } else { BreakCause::Network },
                false,
            );
            seen.extend(log.take_output());
        }
        let shown =
            |(time, text): &Line| if stamped { format!("{time} {text}") } else { text.clone() };
        assert!(seen == first.iter().map(shown).collect::<String>().into_bytes(), "seed {seed}");
        assert_eq!(log.next_step(Duration::ZERO), NextStep::Finish(Ok(())));
    }
}

#[test]
fn a_log_whose_last_line_was_rotated_away_goes_on_with_what_is_left() {
    let uri = Uri::from_static("/api/v1/namespaces/a/pods/b/log?follow=1&tailLines=5");
    let mut log = Log::new(&Method::GET, &uri, &mut HeaderMap::new()).unwrap();
    log.on_opened(&HeaderMap::new());
    log.on_data(b"2026-01-01T00:00:05.5Z one\n2026-01-01T00:00:06Z tw");
    log.on_break(BreakCause::Server, true);
    log.on_page(PageOutcome::Refused);
    log.on_refused(StatusCode::BAD_REQUEST);
    let NextStep::OpenStream(request) = log.next_step(Duration::ZERO) else { panic!() };
    assert!(request.path.ends_with("?follow=1&timestamps=true&sinceTime=2026-01-01T00%3A00%3A04Z"));
    log.on_opened(&HeaderMap::new());
    log.on_data(b"2026-01-01T00:00:09Z nine\n2026-01-01T00:00:09Z no end");
    log.on_break(BreakCause::Ended, true);
    assert_eq!(log.take_output(), "one\nnine\nno end");
}
