//! Fuzzes the edge's request framing. It must escape the same bytes wherever the input is split, and must
//! change nothing but the target of any request that hyper can read.

use std::cell::RefCell;
use std::io::Cursor;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{join, sink};
use towline_http1::{Framing, escape_target};

/// Returns each request that hyper reads whole, with its target escaped.
fn parse(bytes: &[u8]) -> Vec<(Method, String, HeaderMap, Bytes)> {
    let all = RefCell::new(Vec::new());
    let service = service_fn(|request: Request<Incoming>| async {
        let (head, body) = request.into_parts();
        let target = escape_target(head.uri.to_string().as_bytes());
        let body = body.collect().await?;
        all.borrow_mut().push((head.method, target, head.headers, body.to_bytes()));
        Ok::<_, hyper::Error>(Response::new(Empty::<Bytes>::new()))
    });
    let io = TokioIo::new(join(Cursor::new(bytes), sink()));
    let _ = crate::block_on(Builder::new().half_close(true).serve_connection(io, service));
    all.into_inner()
}

/// Frames the input as a client's bytes. The first byte chooses the size of each read.
pub fn check(input: &[u8]) {
    let Some((piece_bytes, sent)) = input.split_first() else { return };
    let [at_once, in_pieces] = [usize::MAX, usize::from(*piece_bytes) + 1].map(|piece_bytes| {
        let mut framing = Framing::default();
        let mut followed = Vec::new();
        for piece in sent.chunks(piece_bytes) {
            followed.extend(framing.follow(piece).unwrap_or(piece.into()));
            while let Some(backlog) = framing.follow(&[]).filter(|bytes| !bytes.is_empty()) {
                followed.extend(backlog);
            }
        }
        (followed, framing.is_ambiguous, framing.is_in_a_head())
    });
    assert_eq!(at_once, in_pieces);
    let (escaped, ..) = at_once;
    assert!(parse(&escaped).starts_with(&parse(sent)));
}

/// Returns HTTP/1 and HTTP/2 requests with characters that need escaping.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 4] = [
        b"\x05PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x01\x01\0\0\0\x01\x82\x87\x44\x02/<\
          \0\0\x05\x09\x04\0\0\0\x01\x40\x81\x1f\x01b\0\0\x04\x01\x05\0\0\0\x03\x82\x87\xbf\xbe",
        b"\x02GET /\"?\xc3\xa9 HTTP/1.1\r\nHost: a\r\n\r\n\r\nGET /`?<\xe9> HTTP/1.1\r\n\r\n",
        b"\x00PUT / HTTP/1.1\r\nContent-Length: 7\r\n\r\nGET /<\nGET / HTTP/1.1\r\n\r\n",
        b"\x09PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n9;a\r\n\r\nGET /<\n\r\n0\r\nA: b\r\n\r\nGET / HTTP/1.0\n\n",
    ];
    seeds.map(Vec::from).into()
}
