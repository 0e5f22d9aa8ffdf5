//! Fuzzes the edge's HTTP/1 client. It must read the same response wherever the backend's bytes are split,
//! and a complete body must have the length that its head declares.

use std::future::poll_fn;
use std::io;

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, header};
use http_body_util::combinators::BoxBody;
use tokio::io::{AsyncWriteExt, duplex, join, sink};
use towline_http1::{ExchangeError, Http1Connection};

#[derive(Debug, PartialEq)]
struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: Option<HeaderMap>,
    is_whole: bool,
}

async fn read(
    mut client: Http1Connection<BoxBody<Bytes, io::Error>>,
) -> Result<Response, ExchangeError> {
    let (mut request, ()) = Request::new(()).into_parts();
    client.begin(&request, BoxBody::default());
    let (head, ()) = poll_fn(|cx| client.poll_head(&request.method, &mut request.headers, cx))
        .await?
        .into_parts();
    let status = head.status;
    let headers = head.headers;
    let mut response =
        Response { status, headers, body: Vec::new(), trailers: None, is_whole: true };
    while response.is_whole
        && let Some(frame) = poll_fn(|cx| client.poll_body(cx)).await
    {
        match frame.map(|frame| frame.into_data()) {
            Ok(Ok(data)) => response.body.extend(data),
            Ok(Err(trailers)) => response.trailers = trailers.into_trailers().ok(),
            Err(_) => response.is_whole = false,
        }
    }
    assert!(response.is_whole || !client.finish(), "a broken connection is not used again");
    Ok(response)
}

/// Reads the input as a backend's response. The first byte chooses the size of each read.
pub fn check(input: &[u8]) {
    let Some((piece_bytes, sent)) = input.split_first() else { return };
    let [at_once, in_pieces] = [1 << 20, usize::from(*piece_bytes) + 1].map(|piece_bytes| {
        let (near, mut far) = duplex(piece_bytes);
        let backend = async move { far.write_all(sent).await };
        let client = read(Http1Connection::new(Box::new(join(near, sink()))));
        crate::block_on(async { tokio::join!(client, backend).0 })
    });
    assert_eq!(at_once, in_pieces);
    if let Ok(Response { status, headers, body, is_whole: true, .. }) = at_once
        && let Some(length) = headers.get(header::CONTENT_LENGTH)
        && !matches!(status.as_u16(), 101 | 204 | 304)
    {
        assert_eq!(length.to_str().ok().and_then(|text| text.parse().ok()), Some(body.len()));
        assert!(!headers.contains_key(header::TRANSFER_ENCODING));
    }
}

/// Returns a response with a length, a chunked one, and one that ends with its connection.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 3] = [
        b"\x01HTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab",
        b"\x04HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nSum: 1\r\n\r\n",
        b"\x00HTTP/1.0 404 No\nConnection: close, x-own\nX-Own: 1\n\nto the end",
    ];
    seeds.map(Vec::from).into()
}
