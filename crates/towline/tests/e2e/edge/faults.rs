//! The edge holds under loops, dead endpoints and slow clients.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::{Result, ensure};
use towline_testkit::{Crs, Run, command, eventually, scratch};

use super::{EdgeFixture, HttpResponse, rules};
use crate::{World, assert_says};

suite! {
    Root: [
        an_auth_url_that_leads_back_to_its_route_is_asked_once,
        the_endpoints_that_live_share_all_requests_evenly,
        a_client_that_never_opens_its_windows_is_let_go,
        slow_uploads_to_one_host_leave_room_for_another,
        the_firewall_reads_a_body_in_gzip,
    ],
}

fn an_auth_url_that_leads_back_to_its_route_is_asked_once(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let url = format!("http://localhost:{}/verdict", edge.http);
        let plain = fixture.site("shop", &[("n/auth-url", "https://$host/auth")]);
        fixture.serve(&[&edge], &[fixture.site("localhost", &[("n/auth-url", &url)]), plain])?;
        let response = edge.get("http://localhost/")?;
        assert!(response.status == 500 && response.body.contains("leads back"), "{response:?}");
        eventually("both requests are counted", || {
            let metrics = edge.probe("/metrics")?;
            let is_two = |line: &str| {
                line.contains(r#"ingress="localhost",code="5xx"} 2"#) && line.ends_with(" 2")
            };
            ensure!(metrics.lines().any(is_two), "{metrics}");
            Ok(())
        })?;
        fixture.events("shop", &["Warning AuthLoop"]).map(drop)
    })
}

fn the_endpoints_that_live_share_all_requests_evenly(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("ten", &["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"])?;
        // The edge orders endpoints by port, so the five that are stopped are adjacent.
        fixture.echoes.borrow_mut().sort_by_key(|echo| echo.port);
        fixture.echoes.borrow_mut().truncate(5);
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.object("shop", &[], rules(&["shop Prefix / ten"]))])?;
        let mut counts = BTreeMap::new();
        for _ in 0..1000 {
            let answer = edge.raw(
                "POST / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\nContent-Length: 1\r\n\r\na",
            )?;
            *counts.entry(HttpResponse::parse(&answer)?.by()).or_insert(0) += 1;
        }
        assert!(counts.len() == 5 && counts.values().all(|count| *count == 200), "{counts:?}");
        Ok(())
    })
}

fn a_client_that_never_opens_its_windows_is_let_go(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.site("shop", &[("read-timeout", "1h")])])?;
        let mut stream = edge.connect()?;
        // The settings give each stream a window of no bytes.
        stream
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0")?;
        // GET http://shop/ with `x-do: stream`, whose response does not end.
        let head = b"\x82\x86\x84\x01\x04shop\0\x04x-do\x06stream";
        for id in (1..200).step_by(2) {
            stream.write_all(
                &[&[0, 0, u8::try_from(head.len())?, 1, 5, 0, 0, 0, id], &head[..]].concat(),
            )?;
        }
        stream.read_to_end(&mut Vec::new())?;
        eventually("every request has ended", || {
            let metrics = edge.probe("/metrics")?;
            ensure!(metrics.contains(r#"ingress="shop",code="2xx"} 100"#), "{metrics}");
            ensure!(metrics.contains(r#"refusals_total{reason="Slow"} 1"#), "{metrics}");
            Ok(())
        })
    })
}

fn slow_uploads_to_one_host_leave_room_for_another(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let firewall = [
            ("firewall-snippet", r#"SecRule ARGS "@streq evil" "id:1,phase:2,deny""#),
            ("client-timeout", "1h"),
        ];
        fixture
            .serve(&[&edge], &[fixture.site("busy", &firewall), fixture.site("shop", &firewall)])?;
        let head = "POST / HTTP/1.1\r\nConnection: close\r\nContent-Type: image/png\r\nHost:";
        let part = "a".repeat(4 << 20);
        let mut open = Vec::new();
        for _ in 0..66 {
            open.push(edge.connect()?);
            // The edge refuses the uploads that exceed the host's share of memory.
            let _ = write!(
                open.last().unwrap(),
                "{head} busy\r\nContent-Length: 9000000\r\n\r\n{part}"
            );
        }
        assert_says(&edge.probe("/metrics")?, r#"reason="FirewallMemory""#);
        let answer = edge.raw(&format!(
            "{head} shop\r\nContent-Length: {}\r\n\r\n{part}{part}",
            2 * part.len()
        ))?;
        assert_eq!(HttpResponse::parse(&answer)?.seen()["bytes"], 2 * part.len());
        Ok(())
    })
}

fn the_firewall_reads_a_body_in_gzip(world: &World) -> Result<()> {
    const JSON: &str = "application/json";
    const FORM: &str = "application/x-www-form-urlencoded";
    EdgeFixture::shared(world, |fixture| {
        let crs = Crs::new(1, false)?;
        let dir = scratch("gzip")?;
        let edge = fixture.edge(&["--rules", &crs.path().to_string_lossy()])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.site("shop", &[])])?;
        let post = |media: &str, text: &str, cut: usize| {
            let plain = dir.path().join("body");
            let packed = dir.path().join("body.gz");
            std::fs::write(&plain, text)?;
            command("gzip").arg("-nf").arg(&plain).ok()?;
            let bytes = std::fs::read(&packed)?;
            std::fs::write(&packed, &bytes[..bytes.len() - cut])?;
            let media = format!("Content-Type: {media}");
            let file = format!("@{}", packed.display());
            edge.ask(
                "http://shop/",
                &["-H", &media, "-H", "Content-Encoding: gzip", "--data-binary", &file],
            )
        };
        let sound = r#"{"name": "Ann"}"#;
        let large = format!(r#"["{}"]"#, "a".repeat(50 << 20));
        for (media, text, cut, status) in [
            (JSON, sound, 0, 200),
            (JSON, r#"{"name": "../../etc/passwd"}"#, 0, 403),
            (FORM, "name=../../etc/passwd", 0, 403),
            (JSON, sound, 4, 400),
            (JSON, &large, 0, 413),
        ] {
            assert_eq!(post(media, text, cut)?.status, status, "{text:.40}");
        }
        assert_eq!(post(JSON, sound, 0)?.seen()["headers"]["content-encoding"], "gzip");
        let seen = post(FORM, "name=Ann", 0)?.seen();
        assert_eq!(
            (seen["headers"].get("content-encoding"), seen["bytes"].as_u64()),
            (None, Some(8))
        );
        Ok(())
    })
}
