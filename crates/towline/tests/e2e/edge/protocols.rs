//! HTTP/2, WebSocket, gRPC and streams pass, and a request is sent twice only where that is safe.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_websockets::{ClientBuilder, Message, WebSocketStream};
use towline_testkit::{
    Nginx, Process, Run, Signal, SingleNodeCluster, command, eventually, free_port, listening,
    scratch, signal,
};

use super::{Edge, EdgeFixture, backend, rules};
use crate::{World, assert_says};

suite! {
    Root: [every_protocol_passes_as_it_comes, grpc_calls_and_streams_reach_a_real_etcd, only_what_is_safe_is_sent_again, a_stop_lets_open_requests_end_and_logs_them],
}

pub(super) struct Socket(WebSocketStream<tokio::net::TcpStream>, tokio::runtime::Runtime);

impl Socket {
    pub(super) fn open(edge: &Edge, host: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let open = async {
            let stream = tokio::net::TcpStream::connect(("127.0.0.1", edge.http)).await?;
            anyhow::Ok(
                ClientBuilder::new().uri(&format!("ws://{host}/"))?.connect_on(stream).await?.0,
            )
        };
        Ok(Self(runtime.block_on(open)?, runtime))
    }

    pub(super) fn echoes(&mut self, text: &str) -> Result<()> {
        self.1.block_on(async {
            self.0.send(Message::text(text.to_owned())).await?;
            ensure!(
                self.0.next().await.context("the WebSocket has ended")??.as_text() == Some(text)
            );
            Ok(())
        })
    }
}

/// Starts a streamed response and waits for its first piece, which the backend sends before it is released.
fn start_stream(edge: &Edge, url: &str, more: &[&str]) -> Result<towline_testkit::RunningCommand> {
    let mut stream =
        edge.curl(url, &[more, &["--no-buffer", "-H", "x-do: stream"]].concat()).start()?;
    while stream.line()? != "first\n" {}
    Ok(stream)
}

fn every_protocol_passes_as_it_comes(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("body")?;
        let nginx = Nginx::start(
            SingleNodeCluster::NODE_IP,
            free_port()?,
            "ssl",
            "",
            "location / { return 200 '$ssl_server_name $server_protocol'; }",
        )?;
        fixture.service("safe", &[nginx.port])?;
        fixture.echoes("web", &["web"])?;
        let secure = fixture.object(
            "secure",
            &[("n/backend-protocol", "HTTPS"), ("backend-host", "inner.test")],
            rules(&["secure Prefix / safe"]),
        );
        let quick = fixture.site("quick", &[("read-timeout", "3")]);
        fixture.serve(
            &[&edge],
            &[
                fixture.site("plain", &[]),
                fixture.site("two", &[("backend-protocol", "h2c")]),
                fixture.site("packed", &[("compression", "true")]),
                secure,
                quick,
            ],
        )?;
        assert_eq!(edge.get("http://secure/")?.body, "inner.test HTTP/1.1");

        let file = dir.path().join("large");
        let large = "0123456789".repeat(600_000);
        std::fs::write(&file, &large)?;
        let file = format!("@{}", file.display());
        for (scheme, client, version) in [
            ("http", "--http1.1", "HTTP/1.1"),
            ("http", "--http2-prior-knowledge", "HTTP/2"),
            ("https", "--http1.1", "HTTP/1.1"),
            ("https", "--http2", "HTTP/2"),
        ] {
            for (host, inner) in [("plain", "HTTP/1.1"), ("two", "HTTP/2.0")] {
                let url = format!("{scheme}://{host}/");
                let how = ["--insecure", client];
                let response = edge.ask(&url, &[&how[..], &["--data-binary", &file]].concat())?;
                assert_says(&response.head[0], version);
                assert_eq!(
                    [&response.seen()["version"], &response.seen()["bytes"]],
                    [&json!(inner), &json!(large.len())]
                );
                let stream = start_stream(&edge, &url, &how)?;
                edge.ask(&url, &["--insecure", "-H", "x-do: release"])?;
                assert_eq!(stream.finish()?.ok()?, "last\n");
            }
        }
        assert!(
            edge.ask(
                "http://plain/",
                &["-H", "x-do: mirror", "-H", "Transfer-Encoding: chunked", "--data-binary", &file]
            )?
            .body
                == large
        );
        assert_eq!(
            edge.ask(
                "http://plain/",
                &["-X", "GET", "-H", "Transfer-Encoding: chunked", "-d", "abc"]
            )?
            .seen()["bytes"],
            3
        );
        assert_eq!(
            edge.ask("https://plain/", &["--insecure", "-H", "cookie: a=1", "-H", "cookie: b=2"])?
                .seen()["headers"]["cookie"],
            "a=1; b=2"
        );
        assert_eq!(edge.ask("http://plain/", &["--http1.0"])?.by(), "web");
        let head = edge.ask("http://plain/", &["--head"])?;
        assert!(
            head.body.is_empty()
                && head.header("content-length").is_some_and(|length| length != "0"),
            "{head:?}"
        );
        // An upgrade to h2c would carry requests past every rule.
        assert_eq!(edge.ask("http://plain/", &["--http2"])?.seen()["headers"].get("upgrade"), None);

        let stream = start_stream(&edge, "http://packed/", &["--compressed"])?;
        edge.ask("http://packed/", &["-H", "x-do: release"])?;
        assert_eq!(stream.finish()?.ok()?, "last\n");

        // The read timeout ends a request and cuts a stream, but does not apply to a WebSocket.
        let mut socket = Socket::open(&edge, "quick")?;
        socket.echoes("before")?;
        assert_eq!(edge.ask("http://quick/", &["-H", "x-do: nothing"])?.status, 504);
        assert!(start_stream(&edge, "http://quick/", &[])?.finish()?.ok().is_err());
        socket.echoes(&large)
    })
}

fn grpc_calls_and_streams_reach_a_real_etcd(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("etcd")?;
        let port = free_port()?;
        let url = format!("http://{}:{port}", SingleNodeCluster::NODE_IP);
        let peer = format!("http://127.0.0.1:{}", free_port()?);
        let mut etcd = command("etcd");
        etcd.args([
            "--listen-client-urls",
            &url,
            "--advertise-client-urls",
            &url,
            "--listen-peer-urls",
            &peer,
        ])
        .current_dir(&dir);
        let mut etcd = Process::start(&mut etcd, &dir.path().join("log"))?;
        listening(&mut etcd, SingleNodeCluster::NODE_IP, port)?;
        fixture.service("etcd", &[port])?;
        fixture.apply(&[fixture.object(
            "etcd",
            &[("n/backend-protocol", "GRPC")],
            json!({"defaultBackend": backend("etcd")}),
        )])?;

        let secure = format!(
            "--insecure-transport=false --insecure-skip-tls-verify --endpoints https://127.0.0.1:{}",
            edge.https
        );
        for client_flags in [format!("--endpoints 127.0.0.1:{}", edge.http), secure] {
            let etcdctl = |arguments: &str| {
                let mut etcdctl = command("etcdctl");
                etcdctl.args(client_flags.split(' ')).args(arguments.split(' '));
                etcdctl
            };
            let put: Value = serde_json::from_str(&eventually("a call passes", || {
                etcdctl("put key first -w json").ok()
            })?)?;
            let mut watch =
                etcdctl(&format!("watch key --rev {}", put["header"]["revision"])).start()?;
            assert_eq!(
                [watch.line()?, watch.line()?, watch.line()?],
                ["PUT\n", "key\n", "first\n"]
            );
            etcdctl("put key second").ok()?;
            assert_eq!(
                [watch.line()?, watch.line()?, watch.line()?],
                ["PUT\n", "key\n", "second\n"]
            );
            // gRPC reports this error in a trailer.
            assert_says(&etcdctl("get key --rev 9999").run()?.stderr, "is a future revision");
        }
        Ok(())
    })
}

fn only_what_is_safe_is_sent_again(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&["--threads", "1"])?;
        let live = fixture.echoes("web", &["web"])?[0];
        fixture.service("half", &[free_port()?, live, free_port()?])?;
        fixture.echoes("fresh", &["fresh"])?;
        fixture.service("dead", &[free_port()?])?;
        fixture.serve(
            &[&edge],
            &[fixture.object(
                "all",
                &[],
                rules(&[
                    "web Prefix / web",
                    "half Prefix / half",
                    "fresh Prefix / fresh",
                    "dead Prefix / dead",
                ]),
            )],
        )?;
        edge.until("http://dead/", &[], "502")?;
        for _ in 0..6 {
            assert_eq!(edge.ask("http://half/", &["-d", "never left"])?.seen()["bytes"], 10);
        }
        let port = || edge.get("http://web/").unwrap().seen()["port"].clone();
        let dropped = || edge.get("http://web/").unwrap().seen()["dropped"].as_u64();
        assert_eq!(port(), port(), "the connection is used again");
        for (count, more) in [(1, &["-X", "POST"][..]), (2, &["-X", "PUT", "-d", "body"])] {
            assert_eq!(
                edge.ask("http://web/", &[more, &["-H", "x-do: hang up"]].concat())?.status,
                502
            );
            assert_eq!(dropped(), Some(count));
        }
        edge.until("http://fresh/", &[], "fresh")?;
        assert_eq!(edge.ask("http://fresh/", &["-H", "x-do: hang up"])?.status, 502);
        assert_eq!(
            edge.get("http://fresh/")?.seen()["dropped"],
            2,
            "once on the pooled connection, and once on a new one"
        );
        Ok(())
    })
}

fn a_stop_lets_open_requests_end_and_logs_them(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let dir = scratch("log")?;
        let backend = fixture.echoes("web", &["web"])?[0];
        let log = dir.path().join("access");
        let mut edge =
            fixture.edge(&["--access-log", &log.to_string_lossy(), "--drain-timeout", "100s"])?;
        fixture.serve(
            &[&edge],
            &[
                fixture.site("shop", &[]),
                fixture.site("quiet", &[("n/enable-access-log", "false")]),
            ],
        )?;
        edge.get("http://quiet/")?;
        let id = edge
            .ask(
                "http://shop/a\"b?token=hunter2",
                &["-A", "x\", \"status\": 1", "-u", "me:hunter2"],
            )?
            .seen()["headers"]["x-request-id"]
            .clone();
        edge.get("http://nowhere/")?;
        let metrics = edge.probe("/metrics")?;
        assert_says(
            &metrics,
            &format!(
                "towline_edge_requests_total{{namespace=\"{}\",ingress=\"shop\",code=\"2xx\"}} 1\n",
                fixture.class
            ),
        );
        assert_says(&metrics, "towline_edge_ingresses 3\n");

        let stream = start_stream(&edge, "http://shop/open", &[])?;
        let mut idle = edge.connect()?;
        idle.write_all(b"GET /idle HTTP/1.1\r\nHost: shop\r\n\r\n")?;
        idle.read_exact(&mut [0])?;
        signal(edge.process.id(), Signal::TERM)?;
        idle.read_to_end(&mut Vec::new())?;
        assert!(edge.probe("/readyz").is_err() && edge.connect().is_err());
        command("curl")
            .args([
                "-s",
                "-H",
                "x-do: release",
                &format!("http://{}:{backend}/", SingleNodeCluster::NODE_IP),
            ])
            .ok()?;
        assert_eq!(stream.finish()?.ok()?, "last\n");
        assert!(
            eventually("it has ended", || edge.process.exit_status().context("it runs"))?.success()
        );

        let text = std::fs::read_to_string(log)?;
        let line = |key: &str, value: &str| {
            text.lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap())
                .find(|line| line[key] == value)
        };
        let first = line("path", "/a%22b").context(text.clone())?;
        assert_eq!(
            [&first["status"], &first["ingress"], &first["requestId"], &first["client"]],
            [&json!(200), &json!("shop"), &id, &json!("127.0.0.1")]
        );
        assert_eq!(line("path", "/open").unwrap()["bytes"], 11);
        assert_eq!(line("host", "nowhere").unwrap()["cause"], "no Ingress has this host and path");
        assert!(line("host", "quiet").is_none() && !text.contains("hunter2"));
        Ok(())
    })
}
