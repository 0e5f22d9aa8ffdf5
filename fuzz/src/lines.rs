//! Log lines: a caller gets the same ones wherever the chunks end, and from one unbroken stream with
//! timestamps, exactly what was sent.

use http::{HeaderMap, Method, Uri};
use towline_kube::follow::Log;

use crate::script::{join, play};

pub fn check(input: &[u8]) {
    let Some((setting, script)) = input.split_first() else { return };
    let is_stamped = setting & 1 != 0;
    let [at_once, in_bits] = [usize::MAX, usize::from(setting >> 1) + 1].map(|chunk| {
        let uri = Uri::from_static(match is_stamped {
            true => "/api/v1/namespaces/a/pods/b/log?follow=1&timestamps=1",
            false => "/api/v1/namespaces/a/pods/b/log?follow=1&tailLines=3",
        });
        let mut log =
            Log::new(&Method::GET, &uri, &mut HeaderMap::new()).expect("it is a followed log");
        play(&mut log, &HeaderMap::new(), script, chunk).concat()
    });
    assert_eq!(at_once, in_bits);
    if let [0, body @ ..] = script
        && is_stamped
        && !body.contains(&0xff)
    {
        assert_eq!(at_once, body);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let lines: &[u8] = b"2026-01-01T00:00:01.5Z one\n2026-01-01T00:00:01.5Z two\nno time\n2026-01-01T02:00:02+02:00 thr";
    let pod = br#"{"status":{"containerStatuses":[{"state":{"running":{"startedAt":"2026-01-01T00:00:01Z"}}}]}}"#;
    vec![
        join(1, &[(0, lines)]),
        join(0, &[(1, &lines[..30]), (0, pod), (7, b""), (2, lines), (0, lines)]),
    ]
}
