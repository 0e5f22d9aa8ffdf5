//! Rates and bans, in one replica's memory and shared through Valkey.

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use towline_testkit::{Run, Valkey, eventually};

use super::{Edge, EdgeFixture};
use crate::{World, assert_says};

suite! {
    Root: [one_replica_limits_and_bans_by_itself, replicas_share_their_counts_and_serve_on_without_valkey],
}

const BANS: [(&str, &str); 3] = [
    ("b/USE_BAD_BEHAVIOR", "yes"),
    ("b/BAD_BEHAVIOR_THRESHOLD", "3"),
    ("b/WHITELIST_IP", "127.0.0.9"),
];

fn status(edge: &Edge, url: &str, from: &str) -> u16 {
    edge.ask(url, &["--interface", from]).unwrap().status
}

/// Checks rate limits and bans across two edges, which may be the same. The backend answers `/verdict` with 401.
fn limits_hold(fixture: &EdgeFixture<'_>, [first, second]: [&Edge; 2]) -> Result<()> {
    fixture.echoes("web", &["web"])?;
    let brief = [("ban-threshold", "1"), ("ban-time", "2s")];
    fixture.serve(
        &[first, second],
        &[
            fixture.site("rated", &[("b/LIMIT_REQ_RATE", "3r/h")]),
            fixture.site("strict", &BANS),
            fixture.site("brief", &brief),
        ],
    )?;
    assert_eq!(
        [first, second, first, second, first].map(|edge| status(
            edge,
            "http://rated/",
            "127.0.0.1"
        )),
        [200, 200, 200, 429, 429]
    );
    let wait: u32 = second.get("http://rated/")?.header("retry-after").unwrap().parse()?;
    assert!((1000..=1200).contains(&wait), "{wait}");
    assert_eq!(status(second, "http://rated/", "127.0.0.2"), 200);

    for (from, afterwards) in [("127.0.0.1", 403), ("127.0.0.9", 200)] {
        assert_eq!(
            [first, second, first].map(|edge| status(edge, "http://strict/verdict", from)),
            [401; 3]
        );
        assert_eq!(
            [second, first].map(|edge| status(edge, "http://strict/", from)),
            [afterwards; 2]
        );
    }
    assert_eq!(
        [status(first, "http://strict/", "127.0.0.2"), status(first, "http://brief/", "127.0.0.1")],
        [200; 2]
    );
    first.get("http://brief/verdict")?;
    second.until("http://brief/", &[], "web")?;
    assert_says(&first.process.log(), "127.0.0.1 is banned from brief for 2s");
    Ok(())
}

fn one_replica_limits_and_bans_by_itself(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        limits_hold(fixture, [&edge, &edge])?;

        fixture.serve(&[&edge], &[fixture.site("few", &[("n/limit-connections", "1")])])?;
        let mut open = edge.curl("http://few/", &["--no-buffer", "-H", "x-do: stream"]).start()?;
        open.line()?;
        assert_eq!(
            [status(&edge, "http://few/", "127.0.0.1"), status(&edge, "http://few/", "127.0.0.2")],
            [429, 200]
        );
        drop(open);
        edge.until("http://few/", &[], "web")?;

        for flag in ["--connections-per-address", "--max-connections", "--connection-rate"] {
            let edge = fixture.edge(&[flag, "2"])?;
            let open = || {
                let mut stream = edge.connect()?;
                stream.write_all(b"GET / HTTP/1.1\r\nHost: nowhere\r\n\r\n")?;
                stream.read_exact(&mut [0]).map(|()| stream).map_err(anyhow::Error::from)
            };
            let held = Vec::from_iter(std::iter::repeat_with(open).take(500).map_while(Result::ok));
            assert!(
                held.len() == 2 || flag == "--connection-rate" && (2..500).contains(&held.len()),
                "{flag}: {}",
                held.len()
            );
            drop(held);
            eventually("there is room again", open)?;
        }
        Ok(())
    })
}

fn replicas_share_their_counts_and_serve_on_without_valkey(world: &World) -> Result<()> {
    // The cluster's network namespace has no route out, so Valkey is fetched first.
    Valkey::fetch()?;
    EdgeFixture::shared(world, |fixture| {
        let mut valkey = Valkey::start()?;
        let url = valkey.url();
        let [first, second] = [(); 2]
            .map(|()| fixture.edge_with(&["--threads", "1"], &[("TOWLINE_REDIS", &url)]).unwrap());
        limits_hold(fixture, [&first, &second])?;

        valkey.process.kill();
        assert_eq!(
            [(); 4].map(|()| status(&first, "http://rated/", "127.0.0.3")),
            [200, 200, 200, 429]
        );
        let log = first.process.log();
        assert!(log.contains("cannot use Redis") && !log.contains(Valkey::PASSWORD), "{log}");
        valkey.restart()?;
        let mut addresses = (10..250).map(|last| format!("127.0.0.{last}")).cycle();
        eventually("they share again", || {
            let from = addresses.next().unwrap();
            ensure!(
                [&first, &second, &first, &second].map(|edge| status(edge, "http://rated/", &from))
                    == [200, 200, 200, 429]
            );
            Ok(())
        })
    })
}
