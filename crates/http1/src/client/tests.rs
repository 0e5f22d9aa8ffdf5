//! Tests the HTTP/1 client against scripted backends.

use http::Request;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::*;

type Upload = BoxBody<Bytes, io::Error>;

/// Describes a response: its status, header names, body and trailers, and whether the connection is
/// kept.
async fn exchange(method: &str, answer: &str, pipe_bytes: usize) -> String {
    let (near, mut far) = duplex(pipe_bytes);
    let answer = answer.to_owned();
    tokio::spawn(async move {
        far.read_exact(&mut [0; 5]).await?;
        let (mut rest, mut write) = tokio::io::split(far);
        let answer = async { write.write_all(answer.as_bytes()).await.and(write.shutdown().await) };
        tokio::join!(answer, async { rest.read_to_end(&mut Vec::new()).await }).0
    });
    let mut connection = Http1Connection::<Upload>::new(Box::new(near));
    let mut head = Request::builder().method(method).body(()).unwrap().into_parts().0;
    connection.begin(&head, Upload::default());
    let response =
        match poll_fn(|cx| connection.poll_head(&head.method, &mut head.headers, cx)).await {
            Ok(response) => response,
            Err(error) => return format!("{error:?}"),
        };
    let mut body = String::new();
    while let Some(frame) = poll_fn(|cx| connection.poll_body(cx)).await {
        match frame.map(Frame::into_data) {
            Ok(Ok(data)) => body += str::from_utf8(&data).unwrap(),
            Ok(Err(trailers)) => body += &format!("{:?}", trailers.trailers_ref().unwrap()),
            Err(error) => return format!("{:?}", error.kind()),
        }
    }
    format!(
        "{} {:?} {body} {}",
        response.status().as_u16(),
        Vec::from_iter(response.headers().keys()),
        connection.finish()
    )
}

#[tokio::test]
async fn a_response_is_read_the_same_however_its_bytes_are_cut() {
    let long = format!("200 OK\r\nA: {}\r\n\r\n", "a".repeat(70_000));
    for (method, answer, expected) in [
        (
            "GET",
            "200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nab",
            r#"200 ["content-length"] ab true"#,
        ),
        (
            "GET",
            "200 OK\nConnection: close, x-own\nX-Own: 1\nKeep-Alive: 1\nContent-Length: 0\n\n",
            r#"200 ["content-length"]  false"#,
        ),
        (
            "GET",
            "200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;x\r\nab\r\nA\r\n0123456789\r\n0\r\n\r\n",
            "200 [] ab0123456789 true",
        ),
        (
            "GET",
            "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nSum: 1\r\nHost: a\r\n\r\n",
            r#"200 [] {"sum": "1"} true"#,
        ),
        ("GET", "103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 204 None\r\n\r\n", "204 []  true"),
        ("GET", "200 OK\r\n\r\nto the end", "200 [] to the end false"),
        ("HEAD", "200 OK\r\nContent-Length: 9\r\n\r\n", r#"200 ["content-length"]  true"#),
        ("GET", "304 Same\r\nContent-Length: 9\r\n\r\n", r#"304 ["content-length"]  true"#),
        ("GET", "200 OK\r\nContent-Length: 3\r\n\r\nab", "UnexpectedEof"),
        ("GET", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "UnexpectedEof"),
        ("GET", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n", "InvalidData"),
        ("GET", "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n\r\n\r\n", "InvalidData"),
        ("GET", "200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "Malformed"),
        (
            "GET",
            "200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            "Malformed",
        ),
        ("GET", "200 OK\r\nTransfer-Encoding: gzip\r\n\r\n", "Malformed"),
        ("GET", "200 OK\r\nContent-Length: +1\r\n\r\na", "Malformed"),
        ("GET", "200 O", "Malformed"),
        ("GET", &long, "Malformed"),
    ] {
        for pipe_bytes in [1, 2, 3, 7, 30, 1 << 20] {
            assert_eq!(
                exchange(method, &format!("HTTP/1.1 {answer}"), pipe_bytes).await,
                expected,
                "{answer:.80} by {pipe_bytes}"
            );
        }
    }
    assert_eq!(exchange("GET", "", 100).await, "Unanswered");
    // What follows could be taken for the answer to another client's request.
    assert!(
        exchange(
            "GET",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 OK\r\n\r\n",
            100
        )
        .await
        .ends_with("a false")
    );
}

#[tokio::test]
async fn a_request_is_framed_by_its_body_alone_and_comes_back_if_it_never_left() {
    let whole = |text: &'static str| Full::new(Bytes::from(text)).map_err(io::Error::other).boxed();
    let pieces = StreamBody::new(futures_util::stream::iter(
        ["ab", "", "c"].map(|text| Ok(Frame::data(Bytes::from(text)))),
    ));
    let head = |method| {
        Request::builder()
            .method(method)
            .uri("/a?b")
            .header("content-length", "9")
            .body(())
            .unwrap()
            .into_parts()
            .0
    };
    for (body, framed) in [
        (whole(""), "content-length: 0\r\n\r\n"),
        (whole("abc"), "content-length: 3\r\n\r\nabc"),
        (
            BodyExt::boxed(pieces),
            "transfer-encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n",
        ),
    ] {
        let (near, mut far) = duplex(3);
        let mut head = head("PUT");
        let expected = format!("PUT /a?b HTTP/1.1\r\n{framed}");
        let mut connection = Http1Connection::new(Box::new(near));
        let mut sent = vec![0; expected.len()];
        connection.begin(&head, body);
        let read = async {
            far.read_exact(&mut sent).await.unwrap();
            drop(far);
        };
        assert_eq!(
            tokio::join!(
                poll_fn(|cx| connection.poll_head(&head.method, &mut head.headers, cx)),
                read
            )
            .0
            .err(),
            Some(ExchangeError::Unanswered)
        );
        assert_eq!(String::from_utf8(sent).unwrap(), expected);
    }
    let mut connection = Http1Connection::new(Box::new(duplex(9).0));
    let mut head = head("POST");
    connection.begin(&head, whole("abc"));
    assert_eq!(
        poll_fn(|cx| connection.poll_head(&head.method, &mut head.headers, cx)).await.err(),
        Some(ExchangeError::Unsent)
    );
    assert_eq!(connection.take_body().unwrap().size_hint().exact(), Some(3));
}
