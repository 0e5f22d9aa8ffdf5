//! Requests and responses through the firewall.

use std::fs;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_testkit::{DEBIAN_CRS, eventually, scratch};

use super::INJECTION;
use crate::edge::{EdgeFixture, rules};
use crate::{World, assert_says};

suite! {
    Root: [a_block_is_explained_and_counts_toward_a_ban, bodies_arrive_whole_or_are_refused_for_a_stated_cause, responses_are_inspected_and_streams_are_not_held_up],
}

fn a_block_is_explained_and_counts_toward_a_ban(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let dir = scratch("firewall")?;
        let log = dir.path().join("access.log");
        let edge =
            fixture.edge(&["--rules", DEBIAN_CRS, "--access-log", &log.to_string_lossy()])?;
        fixture.echoes("web", &["web"])?;
        let ingresses = [
            fixture.site("shop", &[]),
            fixture.site("watched", &[("firewall", "detect")]),
            fixture.site("strict", &[("ban-statuses", "404"), ("ban-threshold", "2")]),
            fixture.object(
                "raw",
                &[("n/enable-modsecurity", "false")],
                rules(&["shop Prefix /raw web"]),
            ),
        ];
        fixture.serve(&[&edge], &ingresses)?;
        let logged = |id: &str| {
            eventually("the request is in the access log", || {
                let text = fs::read_to_string(&log)?;
                Ok(serde_json::from_str::<Value>(
                    text.lines().find(|line| line.contains(id)).context("it is not")?,
                )?["firewall"]
                    .take())
            })
        };

        let response = edge.ask(
            &format!("http://shop/{INJECTION}&zq=%3Cscript%3Ehunter2"),
            &["--http2-prior-knowledge"],
        )?;
        let id = response.header("x-request-id").unwrap();
        assert!(response.status == 403 && response.body.contains(id), "{response:?}");
        let report = logged(id)?;
        assert_eq!(
            (&report["score"], &report["refusal"]),
            (&json!(20), &json!({"status": 403, "by": 949_110}))
        );
        assert_says(&report.to_string(), r#"[{"name":"ARGS:q","value":"(hidden)"}]"#);
        edge.until_logged(&format!("the firewall blocked request {id} from 127.0.0.1 (GET shop/, Ingress {}/shop) with score 20", fixture.class))?;
        edge.until_logged("rule 942100 (+5) on ARGS:q: SQL Injection")?;
        assert!(!(edge.process.log() + &fs::read_to_string(&log)?).contains("hunter2"));

        let verbose_edge = fixture.edge(&[
            "--rules",
            DEBIAN_CRS,
            "--access-log",
            &log.to_string_lossy(),
            "--log-matched-values",
        ])?;
        fixture.serve(&[&verbose_edge], &ingresses)?;
        let response =
            verbose_edge.get(&format!("http://shop/{INJECTION}&password=%3Cscript%3Ehunter2"))?;
        let report = logged(response.header("x-request-id").unwrap())?.to_string();
        assert_says(&report, r#"[{"name":"ARGS:q","value":"1' or '1'='1"}]"#);
        assert!(!(verbose_edge.process.log() + &report).contains("hunter2"));
        drop(verbose_edge);

        let seen = edge.get(&format!("http://watched/{INJECTION}"))?.seen();
        let report = logged(seen["headers"]["x-request-id"].as_str().unwrap())?;
        assert_eq!(
            (&report["isBlocked"], &report["refusal"]["by"]),
            (&json!(false), &json!(949_110))
        );
        for (path, by) in [("/raw", "web"), ("/raw/..", "403"), ("/raw/..;/a", "400")] {
            assert_eq!(edge.get(&format!("http://shop{path}{INJECTION}"))?.by(), by, "{path}");
        }

        assert_eq!(edge.get("http://strict/?q=it%27s+fine")?.by(), "web");
        for _ in 0..3 {
            assert_eq!(edge.get(&format!("http://strict/{INJECTION}"))?.status, 403);
        }
        assert_says(&edge.get("http://strict/")?.body, "banned");
        assert_says(
            &edge.probe("/metrics")?,
            "towline_edge_firewall_requests_total{verdict=\"Detected\"} 1",
        );
        Ok(())
    })
}

fn bodies_arrive_whole_or_are_refused_for_a_stated_cause(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let dir = scratch("bodies")?;
        let strict = "SecRequestBodyNoFilesLimit 200000\nSecRule ARGS evil id:1,deny";
        let lenient = format!("{strict}\nSecRequestBodyLimitAction ProcessPartial");
        fixture.serve(
            &[&edge],
            &[
                fixture.site("strict", &[("firewall-snippet", strict)]),
                fixture.site("lenient", &[("firewall-snippet", &lenient)]),
            ],
        )?;
        let list = |count: usize, last: &str| {
            format!(
                "[{}\"{last}\"]",
                String::from_iter((0..count).map(|number| format!("\"{number:097}\",")))
            )
        };
        let flag_sets: [&[&str]; 4] = [
            &[],
            &["-H", "Transfer-Encoding: chunked"],
            &["--http2-prior-knowledge"],
            &["-H", "Expect: 100-continue"],
        ];
        for (host, body, status) in [
            ("strict", list(1, "good"), 200),
            ("strict", list(1900, "good"), 200),
            ("strict", list(1900, "evil"), 403),
            ("strict", list(9000, "good"), 413),
            ("strict", "[1,".to_owned(), 400),
            ("lenient", list(9000, "evil"), 200),
        ] {
            let file = dir.path().join("body");
            fs::write(&file, &body)?;
            for client_flags in flag_sets {
                let data = format!("@{}", file.display());
                let more = [
                    &[
                        "-H",
                        "Content-Type: application/json",
                        "-H",
                        "x-do: mirror",
                        "--data-binary",
                        &data,
                    ],
                    client_flags,
                ]
                .concat();
                let response = edge.ask(&format!("http://{host}/"), &more)?;
                assert!(
                    response.status == status && (status != 200 || response.body == body),
                    "{host} {client_flags:?} {}: {:?}",
                    body.len(),
                    response.head
                );
            }
        }
        edge.until_logged("the JSON body is malformed: it ends too early")?;
        edge.until_logged(
            "the body is over 200000 bytes (SecRequestBodyNoFilesLimit); the rest is not inspected",
        )
    })
}

fn responses_are_inspected_and_streams_are_not_held_up(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let snippet = "SecResponseBodyAccess On\nSecResponseBodyMimeType application/json\nSecRule RESPONSE_HEADERS:x-debug . id:1,phase:3,deny,status:502\n\
            SecRule RESPONSE_BODY \"leak\" id:2,phase:4,deny\nSecRule RESPONSE_BODY last id:3,phase:4,deny,chain\nSecRule ARGS:cut .";
        fixture.serve(
            &[&edge],
            &[fixture.site("shop", &[("firewall-snippet", snippet), ("compression", "true")])],
        )?;
        let padding = "a".repeat(40_000);
        for more in [&[][..], &["--compressed"], &["--http2-prior-knowledge"]] {
            let mirrored = |text: &str| {
                edge.ask(
                    "http://shop/",
                    &[more, &["-H", "x-do: mirror", "-d", &format!("{padding}{text}")]].concat(),
                )
            };
            assert_eq!(mirrored("sound")?.body, format!("{padding}sound"));
            let response = mirrored("leak")?;
            assert!(
                response.status == 403 && !response.body.contains("leak"),
                "{:?}",
                response.head
            );
        }
        assert_eq!(edge.ask("http://shop/", &["-H", "x-say-x-debug: 1"])?.status, 502);
        assert_eq!(edge.ask("http://shop/", &["--head"])?.status, 200);

        for (query, is_whole) in [("", true), ("?cut=1", false)] {
            let mut stream = edge.connect()?;
            let mut received = Vec::new();
            write!(
                stream,
                "GET /{query} HTTP/1.1\r\nHost: shop\r\nx-do: stream\r\nConnection: close\r\n\r\n"
            )?;
            // The backend sends the rest only once the first piece is here.
            while !received.ends_with(b"first\n") {
                received.push(0);
                stream.read_exact(received.last_chunk_mut::<1>().unwrap())?;
            }
            edge.ask("http://shop/", &["-H", "x-do: release"])?;
            let _ = stream.read_to_end(&mut received);
            assert_eq!(
                received.ends_with(b"last\n\r\n0\r\n\r\n"),
                is_whole,
                "{}",
                received.escape_ascii()
            );
        }
        edge.until_logged("rule 3 on RESPONSE_BODY")
    })
}
