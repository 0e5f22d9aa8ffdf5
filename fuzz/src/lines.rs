//! Fuzzes resumable logs. A caller must get the same lines wherever the chunks end. From one unbroken
//! stream with timestamps, the caller must get exactly what was sent.

use http::{HeaderMap, Method, Uri};
use towline_kube::follow::Log;

use crate::script::{join, replay};

/// Replays the input as a log's responses. The first byte chooses timestamps and the chunk size.
pub fn check(input: &[u8]) {
    let Some((setting, script)) = input.split_first() else { return };
    let is_stamped = setting & 1 != 0;
    let [at_once, in_chunks] = [usize::MAX, usize::from(setting >> 1) + 1].map(|chunk| {
        let uri = Uri::from_static(match is_stamped {
            true => "/api/v1/namespaces/a/pods/b/log?follow=1&timestamps=1",
            false => "/api/v1/namespaces/a/pods/b/log?follow=1&tailLines=3",
        });
        let mut log =
            Log::new(&Method::GET, &uri, &mut HeaderMap::new()).expect("it is a followed log");
        replay(&mut log, &HeaderMap::new(), script, chunk).concat()
    });
    assert_eq!(at_once, in_chunks);
    if let [0, body @ ..] = script
        && is_stamped
        && !body.contains(&0xff)
    {
        assert_eq!(at_once, body);
    }
}

/// Returns one unbroken log, and one that is resumed.
pub fn seeds() -> Vec<Vec<u8>> {
    let lines: &[u8] = b"2026-01-01T00:00:01.5Z one\n2026-01-01T00:00:01.5Z two\nno time\n2026-01-01T02:00:02+02:00 thr";
    let pod = br#"{"status":{"containerStatuses":[{"state":{"running":{"startedAt":"2026-01-01T00:00:01Z"}}}]}}"#;
    vec![
        join(1, &[(0, lines)]),
        join(0, &[(1, &lines[..30]), (0, pod), (7, b""), (2, lines), (0, lines)]),
    ]
}
