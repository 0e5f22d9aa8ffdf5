//! Requests that are malformed, too large or too slow, and paths that try to step around a rule.

use std::io::{Read, Write};

use anyhow::Result;

use super::{EdgeFixture, HttpResponse, rules};
use crate::{World, assert_says};

suite! {
    Root: [what_is_ambiguous_or_too_large_is_refused, slow_senders_are_let_go, a_refusal_reaches_a_client_that_is_still_sending, no_spelling_of_a_path_steps_around_its_rules],
}

fn what_is_ambiguous_or_too_large_is_refused(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.site("shop", &[])])?;
        let long = format!("X: {}\r\n", "a".repeat(70_000));
        let many = "X: a\r\n".repeat(101);
        for (headers, status) in [
            ("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n", 400),
            ("Transfer-Encoding: chunked\r\nContent-Length: 5\r\n", 400),
            ("Content-Length: 5\r\nContent-Length: 6\r\n", 400),
            ("Content-Length: +5\r\n", 400),
            ("Transfer-Encoding: gzip, chunked\r\n", 400),
            ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n", 400),
            ("Transfer-Encoding : chunked\r\n", 400),
            ("X: a\r\n b\r\n", 400),
            ("Host: other\r\n", 400),
            (&long, 431),
            (&many, 431),
        ] {
            let all = edge.raw(&format!("POST / HTTP/1.1\r\nHost: shop\r\n{headers}\r\n0\r\n\r\nGET /next HTTP/1.1\r\nHost: shop\r\n\r\n"))?;
            assert!(
                HttpResponse::parse(&all)?.status == status && !all.contains("\"target\""),
                "{headers:.80}: {all}"
            );
        }
        for (request, status) in [
            ("GET / HTTP/1.1\r\n\r\n", 400),
            ("GET / HTTP/1.1\r\nHost: shop/a\r\n\r\n", 400),
            ("GET / HTTP/1.1\r\nHost: a@shop\r\n\r\n", 400),
            ("CONNECT shop:80 HTTP/1.1\r\nHost: shop\r\n\r\n", 405),
            ("POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
            ("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 999999999999\r\n\r\n", 413),
        ] {
            assert_eq!(HttpResponse::parse(&edge.raw(request)?)?.status, status, "{request}");
        }
        let both = edge.raw("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 1\r\n\r\naGET http://shop/two HTTP/1.1\r\nHost: other\r\nConnection: close\r\n\r\n")?;
        assert_eq!(
            (both.matches(r#""host":"shop""#).count(), both.contains(r#""target":"/two""#)),
            (2, true),
            "{both}"
        );
        assert_eq!(
            edge.ask("http://shop/", &["-H", &format!("Cookie: {}", "a".repeat(32_000))])?.by(),
            "web"
        );
        Ok(())
    })
}

fn slow_senders_are_let_go(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.site("shop", &[("client-timeout", "2s")])])?;
        // The client sends a byte whenever a read times out, so the connection is never idle for long.
        let trickle = |start: &str| {
            let mut stream = edge.connect()?;
            let mut received = Vec::new();
            stream.write_all(start.as_bytes())?;
            stream.set_read_timeout(Some(std::time::Duration::from_millis(300)))?;
            for _ in 0..300 {
                if !stream
                    .read_to_end(&mut received)
                    .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
                    || stream.write_all(b"a").is_err()
                {
                    return Ok(String::from_utf8(received)?);
                }
            }
            anyhow::bail!("the edge still listens to {start:?}")
        };
        let mut silent = std::net::TcpStream::connect(("127.0.0.1", edge.https))?;
        assert_says(
            &trickle("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 100000\r\n\r\n")?,
            " 408 ",
        );
        assert_eq!(trickle("GET / HTTP/1.1\r\nHost: shop\r\nX: ")?, "");
        assert_eq!(silent.read(&mut [0])?, 0);
        assert_says(&edge.probe("/metrics")?, "towline_edge_refusals_total{reason=\"Slow\"} 2");
        Ok(())
    })
}

fn a_refusal_reaches_a_client_that_is_still_sending(world: &World) -> Result<()> {
    const RESET: u8 = 3;
    const PING: u8 = 6;
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.site("shop", &[("max-body-size", "1k")])])?;
        for (host, status) in [("shop", 413), ("nobody", 404)] {
            let body = "a".repeat(8 << 20);
            let mut stream = edge.connect()?;
            let mut start = [0; 12];
            write!(
                stream,
                "POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )?;
            stream.write_all(body.as_bytes())?;
            stream.read_exact(&mut start)?;
            assert_eq!(start, format!("HTTP/1.1 {status}").as_bytes());
        }

        let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
            [
                &[0, 0, u8::try_from(payload.len()).unwrap_or(0), kind, flags, 0, 0, 0, stream],
                payload,
            ]
            .concat()
        };
        let mut stream = edge.connect()?;
        stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")?;
        stream.write_all(&frame(4, 0, 0, &[]))?;
        // POST http://shop/ with a Content-Length of 9999.
        stream.write_all(&frame(1, 4, 1, b"\x83\x86\x84\x01\x04shop\x0f\x0d\x049999"))?;
        // A reset would follow the response's end, and come before the answer to a later ping.
        let mut kinds = Vec::new();
        while !kinds.contains(&PING) {
            let mut head = [0; 9];
            stream.read_exact(&mut head)?;
            stream.read_exact(&mut vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))])?;
            kinds.push(head[3]);
            if head[8] == 1 && head[4] & 1 == 1 {
                stream.write_all(&frame(PING, 0, 0, &[0; 8]))?;
            }
        }
        assert!(!kinds.contains(&RESET), "{kinds:?}");
        Ok(())
    })
}

fn no_spelling_of_a_path_steps_around_its_rules(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(
            &[&edge],
            &[
                fixture.site("shop", &[]),
                fixture.object(
                    "admin",
                    &[("allow-from", "192.0.2.0/24")],
                    rules(&["shop Prefix /admin web"]),
                ),
                fixture.object(
                    "files",
                    &[("rewrite", "/public/$1")],
                    rules(&["shop ImplementationSpecific /files(.*) web"]),
                ),
            ],
        )?;
        for (path, status) in [
            ("/admin", 403),
            ("/%61dmin/", 403),
            ("/a/../admin", 403),
            ("/a/%2e%2E/admin/x", 403),
            ("/./admin", 403),
            ("//admin", 400),
            ("/admin%2Fx", 400),
            ("/%2fadmin", 400),
            ("/admin;a/x", 400),
            ("/admin%5Cx", 400),
            ("/a/..%2Fadmin", 400),
            ("/a/..;/admin", 400),
            ("/a/%252e%252e/admin", 400),
            ("/../admin", 400),
            ("/files../admin", 400),
        ] {
            assert_eq!(edge.get(&format!("http://shop{path}"))?.status, status, "{path}");
        }
        for (path, sent) in [
            ("/admin/../a%20b?c=../d", "/a%20b?c=../d"),
            ("/projects/a%2Fb", "/projects/a%2Fb"),
            ("/a//b;c", "/a//b;c"),
        ] {
            assert_eq!(edge.get(&format!("http://shop{path}"))?.seen()["target"], sent);
        }
        Ok(())
    })
}
