//! Fuzzes resumable watches, in JSON and protobuf. A caller must get only whole events, and the same
//! events wherever the chunks end.

use http::{HeaderMap, HeaderValue, Uri, header};
use towline_kube::follow::{ResumableResponse, Watch};

use crate::script::{join, replay};

const STARTS: [&str; 4] = [
    "/api/v1/pods?watch=1&resourceVersion=5",
    "/api/v1/pods?watch=1",
    "/api/v1/pods?watch=1&sendInitialEvents=true&allowWatchBookmarks=true",
    "/api/v1/pods?watch=1&resourceVersion=5&allowWatchBookmarks=true",
];
const PROTOBUF: u8 = 4;

fn is_whole(mut piece: &[u8], is_protobuf: bool) -> bool {
    if !is_protobuf {
        return piece.is_empty() || piece.ends_with(b"\n");
    }
    while let Some((length, rest)) = piece.split_first_chunk() {
        let Some(rest) = rest.get(u32::from_be_bytes(*length) as usize..) else { return false };
        piece = rest;
    }
    piece.is_empty()
}

/// Replays the input as a watch's responses. The first byte chooses the request, encoding and chunk size.
pub fn check(input: &[u8]) {
    let Some((setting, script)) = input.split_first() else { return };
    let is_protobuf = setting & PROTOBUF != 0;
    let media = HeaderValue::from_static(if is_protobuf {
        "application/vnd.kubernetes.protobuf"
    } else {
        "application/json"
    });
    let [at_once, in_chunks] = [usize::MAX, usize::from(setting >> 3) + 1].map(|chunk| {
        let uri = Uri::from_static(STARTS[usize::from(setting & 3)]);
        let mut watch =
            Watch::new(&uri, &mut HeaderMap::from_iter([(header::ACCEPT, media.clone())]))
                .expect("it is a watch");
        let pieces = replay(
            &mut watch,
            &HeaderMap::from_iter([(header::CONTENT_TYPE, media.clone())]),
            script,
            chunk,
        );
        assert!(pieces.iter().all(|piece| is_whole(piece, is_protobuf)));
        assert!(!is_protobuf || is_whole(&watch.keepalive(), true));
        pieces.concat()
    });
    assert_eq!(at_once, in_chunks);
}

/// Encodes protobuf fields, each of which must be under 128 bytes long.
fn fields(all: &[(u8, &[u8])]) -> Vec<u8> {
    let field = |(number, bytes): &(u8, &[u8])| {
        [&[number << 3 | 2, bytes.len().to_le_bytes()[0]], *bytes].concat()
    };
    all.iter().flat_map(field).collect()
}

fn object(kind: &str, body: &[u8]) -> Vec<u8> {
    [b"k8s\0", &fields(&[(1, &fields(&[(1, b"v1"), (2, kind.as_bytes())])), (2, body)])[..]]
        .concat()
}

fn frame(change: &str, object: &[u8]) -> Vec<u8> {
    let event = fields(&[(1, change.as_bytes()), (2, &fields(&[(1, object)]))]);
    [&[0, 0, 0, event.len().to_le_bytes()[0]], &event[..]].concat()
}

/// Returns, for each encoding, scripts with a broken stream, an expired watch and the lists that follow it.
pub fn seeds() -> Vec<Vec<u8>> {
    let metadata =
        |at: &str| format!(r#"{{"metadata":{{"uid":"u{at}","resourceVersion":"{at}"}}}}"#);
    let list = |at: &str| {
        format!(
            r#"{{"kind":"PodList","apiVersion":"v1","metadata":{{"resourceVersion":"{at}"}},"items":[{}]}}"#,
            metadata(at)
        )
    };
    let table = |at: &str| {
        let head = r#""kind":"Table","apiVersion":"meta.k8s.io/v1","columnDefinitions":[{}]"#;
        format!(
            r#"{{{head},"metadata":{{"resourceVersion":"{at}"}},"rows":[{{"object":{}}}]}}"#,
            metadata(at)
        )
    };
    let line = |change: &str, object: String| {
        format!("{{\"type\":\"{change}\",\"object\":{object}}}\n").into_bytes()
    };
    let expiry = line("ERROR", r#"{"code":410,"message":"old (7)"}"#.to_owned());
    let pod = |at: &str| fields(&[(1, &fields(&[(5, at.as_bytes()), (6, at.as_bytes())]))]);
    let pods = |at: &str| {
        object("PodList", &fields(&[(1, &fields(&[(2, at.as_bytes())])), (2, &pod(at))]))
    };
    let forms = [
        (
            0,
            line("BOOKMARK", metadata("6")),
            expiry.clone(),
            ["6", "7"].map(|at| list(at).into_bytes()),
        ),
        (0, line("MODIFIED", table("6")), expiry, ["6", "7"].map(|at| table(at).into_bytes())),
        (
            PROTOBUF,
            frame("BOOKMARK", &object("Pod", &pod("6"))),
            frame(
                "ERROR",
                &object("Status", &[&fields(&[(3, b"old (7)")])[..], &[0x30, 0x9a, 0x03]].concat()),
            ),
            ["6", "7"].map(pods),
        ),
    ];
    let mut seeds = Vec::new();
    for (form, event, expiry, [before, after]) in forms {
        let script: [(u8, &[u8]); 6] =
            [(3, &before), (1, &event), (3, &expiry), (3, &before), (3, &after), (0, &event)];
        seeds.extend(
            (0..4)
                .flat_map(|start| [join(form | start, &script), join(form | start, &script[1..])]),
        );
    }
    seeds
}
