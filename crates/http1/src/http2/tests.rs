//! Tests the rewriting of HTTP/2 frames against a real client and a real server.

use std::time::Duration;

use http::{HeaderMap, Request, Uri};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::frame::{END_HEADERS, HEADERS, PADDED, PRIORITY};
use super::*;
use crate::Framing;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// The paused clock moves on by this only when nothing is left to read or write.
const UNTIL_IDLE: Duration = Duration::from_secs(1);

/// Returns what hyper gets of `sent`, when that arrives in pieces of one size.
fn follow(framing: &mut Framing, sent: &[u8], piece_bytes: usize) -> Vec<u8> {
    let mut all = Vec::new();
    for piece in sent.chunks(piece_bytes) {
        all.extend(framing.follow(piece).unwrap_or(piece.into()));
        while let Some(backlog) = framing.follow(&[]).filter(|bytes| !bytes.is_empty()) {
            assert!(backlog.len() < MAX_OUTPUT_BYTES + MAX_BLOCK_BYTES);
            all.extend(backlog);
        }
    }
    all
}

/// Returns the requests that a real server reads from `bytes`, or the error with which it ends.
async fn serve(bytes: &[u8]) -> Result<Vec<(Uri, HeaderMap)>, h2::Error> {
    let (near, mut far) = duplex(16 << 20);
    far.write_all(bytes).await.unwrap();
    let mut server = h2::server::handshake(near).await?;
    let mut requests = Vec::new();
    let mut open_streams = Vec::new();
    while let Ok(Some(next)) = tokio::time::timeout(UNTIL_IDLE, server.accept()).await {
        let (request, response) = next?;
        requests.push((request.uri().clone(), request.headers().clone()));
        open_streams.push(response);
    }
    Ok(requests)
}

/// Returns the bytes in which a real client sends these requests.
async fn encode(requests: &[Request<()>]) -> Vec<u8> {
    let (near, mut far) = duplex(16 << 20);
    let (mut client, connection) = h2::client::handshake(near).await.unwrap();
    let connection = tokio::spawn(connection);
    let mut responses = Vec::new();
    for request in requests {
        client = client.ready().await.unwrap();
        responses.push(client.send_request(request.clone(), true).unwrap());
    }
    tokio::time::sleep(UNTIL_IDLE).await;
    connection.abort();
    let mut sent = Vec::new();
    far.read_to_end(&mut sent).await.unwrap();
    sent
}

fn headers_frame(stream: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    const END_STREAM: u8 = 1;
    let mut frame = Vec::new();
    let flags = flags | END_HEADERS | END_STREAM;
    FrameHeader { length: payload.len(), kind: HEADERS, flags, stream: [0, 0, 0, stream] }
        .write(&mut frame);
    [&frame, payload].concat()
}

#[tokio::test(start_paused = true)]
async fn a_real_clients_headers_arrive_whole_however_the_bytes_are_cut() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let needs_rewriting = seed % 3 != 0;
        let requests = Vec::from_iter((0..40).map(|_| {
            let is_odd = needs_rewriting && random.u8(..6) == 0;
            let path = if is_odd { "/\"é語\"?`" } else { "/plain?~|" };
            let mut request = Request::get(format!("https://shop{path}{}", random.u8(..)));
            for _ in 0..random.u8(..8) {
                let length = [3, 3, 40, 40, 900, 7000][random.usize(..6)];
                let mut repeated = fastrand::Rng::with_seed(random.u64(..3));
                let value = Vec::from_iter((0..length).map(|_| repeated.u8(b'!'..=b'~')));
                request = request.header(format!("x-{}", random.u8(..9)), value);
            }
            request.body(()).unwrap()
        }));
        let sent = encode(&requests).await;
        let piece_bytes = [3, 70, 5000, usize::MAX][random.usize(..4)];
        let followed = follow(&mut Framing::default(), &sent, piece_bytes);
        assert_eq!(followed != sent, needs_rewriting, "seed {seed}");
        let arrived = serve(&followed).await.unwrap();
        assert_eq!(arrived.len(), requests.len(), "seed {seed}");
        for (request, (uri, headers)) in requests.iter().zip(arrived) {
            assert_eq!(uri.to_string(), escape_target(request.uri().to_string().as_bytes()));
            assert_eq!(&headers, request.headers(), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_indexed_path_is_escaped_each_time_and_kept_as_it_was_sent() {
    let path = b"/`?\"\xe9";
    // The first request is padded, has a priority, and puts its path and a header in the table.
    let first = [b"\x02\0\0\0\0\x0f\x82\x87\x44\x05", &path[..], b"\x40\x01a\x01b\0\0"].concat();
    let sent = [
        PREFACE,
        &headers_frame(1, PADDED | PRIORITY, &first),
        &headers_frame(3, 0, b"\x82\x87\xbf\xbe"),
    ]
    .concat();
    for piece_bytes in 1..sent.len() {
        let mut framing = Framing::default();
        let arrived = serve(&follow(&mut framing, &sent, piece_bytes)).await.unwrap();
        assert_eq!(arrived.len(), 2);
        for (uri, headers) in arrived {
            assert_eq!(uri, "/%60?%22%E9");
            assert_eq!(headers["a"], "b");
            assert_eq!(framing.raw_target(&uri).unwrap().as_bytes(), path);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn small_frames_that_grow_large_are_written_a_few_at_a_time_and_have_a_limit() {
    let first = [&b"\x82\x87\x04\x02/<\x40\x01a\x7f\x81\x1e"[..], &[b'b'; 3968]].concat();
    let mut sent = [PREFACE, &headers_frame(1, 0, &first)].concat();
    for stream in (3..100).step_by(2) {
        sent.extend(headers_frame(stream, 0, &[&b"\x82\x87\x84"[..], &[0xbe; 10]].concat()));
    }
    assert_eq!(serve(&follow(&mut Framing::default(), &sent, usize::MAX)).await.unwrap().len(), 50);

    for wrong in [&[0xbe; 100][..], b"\xff\x01", b"\x04\x05/"] {
        let sent = [PREFACE, &headers_frame(1, 0, &first), &headers_frame(3, 0, wrong)].concat();
        let error = serve(&follow(&mut Framing::default(), &sent, usize::MAX)).await.unwrap_err();
        assert_eq!(error.reason(), Some(h2::Reason::PROTOCOL_ERROR));
    }
}
