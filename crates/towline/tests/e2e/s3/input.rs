//! Requests that are wrong, cut short or odd.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use anyhow::Result;
use towline_testkit::{S3Client, S3Service};

use super::{content, files, has_chunks, with_bucket};
use crate::{World, assert_says};

suite! {
    Unprivileged: [a_bad_write_stores_nothing_and_harms_nothing, any_key_stays_a_key],
    Conformance: [a_sender_that_stalls_is_cut_off],
}

/// Sends the head of a PUT that announces a million bytes, and only some of them.
fn start_upload(service: &S3Service, client: &S3Client, bytes: usize) -> Result<TcpStream> {
    let head = client.head("PUT /box/kept", &[("content-length", "1000000")])?;
    let headers =
        head.headers.iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
    let mut socket = TcpStream::connect(("127.0.0.1", service.port))?;
    write!(socket, "PUT /box/kept HTTP/1.1\r\n{}\r\n", headers.collect::<String>())?;
    socket.write_all(&content(1, bytes))?;
    Ok(socket)
}

fn answer(mut socket: TcpStream) -> Result<String> {
    let mut text = String::new();
    socket.read_to_string(&mut text)?;
    Ok(text)
}

fn a_bad_write_stores_nothing_and_harms_nothing(_: &World) -> Result<()> {
    let (service, client) = with_bucket("--plain-http")?;
    client.put("/box/kept", "the earlier version")?;
    let large = content(1, 600_000);
    let zeros = "0".repeat(64);
    let metadata = "m".repeat(9000);
    for (header, code) in [
        (("content-md5", "1B2M2Y8AsgTpgAmY7PhCfg=="), "BadDigest"),
        (("content-md5", "short"), "InvalidDigest"),
        (("x-amz-checksum-crc64nvme", "AAAAAAAAAAA="), "BadDigest"),
        (("x-amz-content-sha256", &zeros), "XAmzContentSHA256Mismatch"),
        (("x-amz-checksum-xxhash3", "AAAAAAAAAAA="), "NotImplemented"),
        (("x-amz-storage-class", "GLACIER"), "InvalidStorageClass"),
        (("x-amz-meta-long", &metadata), "MetadataTooLarge"),
    ] {
        assert_eq!(client.send("PUT /box/kept", &[header], &large)?.code(), code, "{}", header.0);
    }
    let chunked = [
        ("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"),
        ("x-amz-decoded-content-length", "9"),
        ("x-amz-trailer", "x-amz-checksum-crc32"),
    ];
    for (body, code) in [
        ("9\r\n123456789\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n", "BadDigest"),
        ("9\r\n123456789\r\n0\r\n\r\n", "BadDigest"),
        ("9\r\n123456789\r\n", "IncompleteBody"),
        ("4\r\n1234\r\n0\r\n\r\n", "IncompleteBody"),
        ("123456789 and no chunk\r\n", "InvalidRequest"),
    ] {
        assert_eq!(client.send("PUT /box/kept", &chunked, body)?.code(), code, "{body:?}");
    }
    let mut forged = client.clone();
    forged.key.as_mut().unwrap().1.push('x');
    assert_eq!(forged.send("PUT /box/kept", &[], &large)?.code(), "SignatureDoesNotMatch");
    let mut extended = client.head("PUT /box/kept", &[])?;
    extended.headers.insert("x-amz-tagging", "added=later".parse()?);
    assert_eq!(client.finish(extended, "x")?.code(), "AccessDenied");
    let cut = start_upload(&service, &client, 700_000)?;
    cut.shutdown(Shutdown::Write)?;
    assert!(!answer(cut)?.contains("200 OK"));

    let delete = "<Delete><Object><Key>kept</Key></Object></Delete>";
    assert_eq!(
        client
            .send("POST /box?delete", &[("content-md5", "1B2M2Y8AsgTpgAmY7PhCfg==")], delete)?
            .code(),
        "BadDigest"
    );
    assert_eq!(client.send("POST /box?delete", &[], &delete[..30])?.code(), "MalformedXML");
    assert_eq!(
        client.send("POST /box?delete", &[], " ".repeat(5 << 20))?.code(),
        "MaxMessageLengthExceeded"
    );
    assert_eq!(client.get("/box/kept")?, b"the earlier version");
    has_chunks(&service.path("data/store"), 1)?;

    client
        .send(
            "PUT /box/kept",
            &chunked,
            "9\r\n123456789\r\n0\r\nx-amz-checksum-crc32:y/Q5Jg==\r\n\r\n",
        )?
        .ok()?;
    assert_eq!(client.get("/box/kept")?, b"123456789");
    Ok(())
}

fn any_key_stays_a_key(_: &World) -> Result<()> {
    let (service, client) = with_bucket("")?;
    let longest = "é".repeat(512);
    client.send("PUT /box/a", &[("x-amz-meta-name", "Zoë")], "")?.ok()?;
    let described = client.ask("GET /box/a")?.ok()?;
    assert_eq!(described.headers["x-amz-meta-name"].as_bytes(), "Zoë".as_bytes());
    let keys = [
        "../../../escaped",
        "/",
        "//",
        "a",
        "a/",
        "a//b",
        ".",
        "..",
        "nul\0",
        "\r\n",
        "%2F",
        "\\",
        " ",
        "\u{10ffff}",
        &longest,
    ];
    let path = |key: &str| format!("/box/{}", S3Client::escape(key, true));
    keys.iter().try_for_each(|key| client.put(&path(key), key).map(drop))?;
    for key in keys {
        assert_eq!(client.get(&path(key))?, key.as_bytes());
    }
    assert_eq!(
        client.send(&format!("PUT {}a", path(&longest)), &[], [])?.code(),
        "KeyTooLongError"
    );
    assert_eq!(client.anonymous().ask("GET /box/%FF")?.code(), "InvalidURI");
    assert!(files(&service.path(""), "escaped").is_empty());
    Ok(())
}

fn a_sender_that_stalls_is_cut_off(_: &World) -> Result<()> {
    let (service, client) = with_bucket("--plain-http")?;
    assert_says(&answer(start_upload(&service, &client, 600_000)?)?, "<Code>RequestTimeout</Code>");
    has_chunks(&service.path("data/store"), 0)
}
