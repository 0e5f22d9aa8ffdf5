//! Retries and mirrors, with the bodies that the official suite does not send.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Run, SingleNodeCluster};

use super::{listener, to};
use crate::World;
use crate::edge::{EdgeFixture, Front, HttpResponse};

suite! {
    Root: [a_retry_sends_the_whole_body_again, a_mirror_gets_the_body_and_holds_up_nothing],
}

/// What a backend does once it has read a request.
#[derive(Clone, Copy)]
enum Step {
    Answer(u16),
    HangUp,
    Stall,
}

fn read_body(stream: &TcpStream) -> Result<String> {
    let mut reader = BufReader::new(stream);
    let head = Vec::from_iter(
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok(String::from_utf8(body)?)
}

/// Creates a Service whose backend takes one step for each request, and returns the bodies that it reads.
fn scripted(fixture: &EdgeFixture<'_>, name: &str, steps: &[Step]) -> Result<Receiver<String>> {
    let listener = TcpListener::bind((SingleNodeCluster::NODE_IP, 0))?;
    fixture.service(name, &[listener.local_addr()?.port()])?;
    let (sender, bodies) = sync_channel(steps.len());
    let steps = steps.to_vec();
    std::thread::spawn(move || {
        for step in steps {
            let (mut stream, _) = listener.accept()?;
            sender.send(read_body(&stream)?)?;
            match step {
                Step::Answer(status) => write!(
                    stream,
                    "HTTP/1.1 {status} Any\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
                )?,
                Step::HangUp => {}
                Step::Stall => drop(std::thread::spawn(move || stream.read(&mut [0]))),
            }
        }
        anyhow::Ok(())
    });
    Ok(bodies)
}

fn text(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(7);
    (0..bytes).map(|_| random.alphanumeric()).collect()
}

fn put(front: &Front, host: &str, body: &str) -> Result<u16> {
    let mut curl =
        front.curl(&format!("http://{host}/"), &["--request", "PUT", "--data-binary", "@-"]);
    Ok(HttpResponse::parse(&curl.run_with(body)?.ok()?)?.status)
}

fn a_retry_sends_the_whole_body_again(world: &World) -> Result<()> {
    use Step::{Answer, HangUp, Stall};
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let front = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        let steps = [
            [Answer(503), HangUp, Stall, Answer(201)],
            [Answer(503); 4],
            [Answer(500), Answer(503), Answer(200), Answer(200)],
        ];
        let bodies = scripted(fixture, "flaky", steps.as_flattened())?;
        fixture.echoes("web", &["web"])?;
        let mut rule = to("flaky");
        rule["retry"] = json!({"codes": [503], "attempts": 3, "backoff": "1ms"});
        rule["timeouts"] = json!({"backendRequest": "3s"});
        fixture.apply(&[
            fixture.route("HTTPRoute", "flaky", rule),
            fixture.route("HTTPRoute", "ready", to("web")),
        ])?;
        front.until("http://ready/", &[], "web")?;

        let small = text(300_000);
        // A body over 1 MiB is not kept, and so is sent once.
        for (body, status, tries) in
            [(&small, 201, 4), (&small, 503, 4), (&small, 500, 1), (&text(2 << 20), 503, 1)]
        {
            assert_eq!(put(&front, "flaky", body)?, status);
            let seen = Vec::from_iter(bodies.try_iter());
            assert!(
                seen.len() == tries && seen.iter().all(|one| one == body),
                "{status} took {} tries",
                seen.len()
            );
        }
        Ok(())
    })
}

fn a_mirror_gets_the_body_and_holds_up_nothing(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let front = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        let mirrored =
            scripted(fixture, "shadow", &[Step::Stall, Step::HangUp, Step::Answer(500)])?;
        let bodies = scripted(fixture, "shop", &[Step::Answer(201); 5])?;
        fixture.echoes("web", &["web"])?;
        let mut rule = to("shop");
        rule["filters"] = json!([{"type": "RequestMirror", "requestMirror": {"backendRef": {"name": "shadow", "port": 80}}}]);
        fixture.apply(&[
            fixture.route("HTTPRoute", "shop", rule),
            fixture.route("HTTPRoute", "ready", to("web")),
        ])?;
        front.until("http://ready/", &[], "web")?;

        for bytes in [300_000, 1, 70_000] {
            let body = text(bytes);
            assert_eq!(put(&front, "shop", &body)?, 201);
            assert!(
                bodies.recv()? == body && mirrored.recv_timeout(Duration::from_secs(100))? == body
            );
        }
        // The mirror's backend has now gone, and the second body is too large to be kept.
        for body in [text(10), text(2 << 20)] {
            assert_eq!(put(&front, "shop", &body)?, 201);
            assert!(bodies.recv()? == body);
        }
        Ok(())
    })
}
