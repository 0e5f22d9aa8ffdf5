//! The cluster changes and the API server goes away, while clients notice nothing.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use towline_testkit::{FaultProxy, KubeEnv, Run, SingleNodeCluster, eventually};

use super::protocols::Socket;
use super::{EdgeFixture, Front, rules};
use crate::{World, binary};

suite! {
    Root: [no_change_is_missed_with_the_watches_cut_every_second],
    Conformance: [no_request_fails_and_no_websocket_drops],
}

/// Sends requests on one connection until `is_over` is set, and returns how many it sent.
pub(super) fn load(edge: &Front, is_over: &AtomicBool) -> Result<u32> {
    let mut stream = BufReader::new(edge.connect()?);
    let mut count = 0;
    while !is_over.load(Ordering::Relaxed) {
        stream.get_mut().write_all(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n")?;
        let head = Vec::from_iter(
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body)?;
        ensure!(
            head.first().is_some_and(|line| line == "HTTP/1.1 200 OK"),
            "request {count}: {head:?} {}",
            String::from_utf8_lossy(&body)
        );
        count += 1;
        // This sleep only paces the load. It does not wait for a condition.
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(count)
}

/// Points `host` at the Service `to`, through a client that is quicker to start than `kubectl apply`.
fn point(fixture: &EdgeFixture<'_>, host: &str, to: &str) -> Result<()> {
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{}/ingresses/{host}", fixture.class);
    let ingress = fixture.object(host, &[], rules(&[&format!("{host} Prefix / {to}")]));
    fixture
        .space
        .kubectl(&format!("replace --raw {path} -f -"))
        .run_with(&ingress.to_string())?
        .ok()
        .map(drop)
}

fn no_request_fails_and_no_websocket_drops(_: &World) -> Result<()> {
    let single_node = SingleNodeCluster::start(binary(), "corp.example")?;
    EdgeFixture::on(&single_node, |fixture| {
        fixture.pods("web", 2)?;
        fixture.pods("chat", 1)?;
        let edge = fixture.edge(&[])?;
        fixture.serve(
            &[&edge],
            &[
                fixture.site("shop", &[]),
                fixture.object("chat", &[], rules(&["chat Prefix / chat"])),
                fixture.site("moving", &[]),
            ],
        )?;
        edge.until("http://chat/", &[], "chat")?;
        let is_over = AtomicBool::new(false);
        let mut socket = Socket::open(&edge, "chat")?;
        let disturb = || {
            let before = edge.get("http://shop/")?.seen()["pod"].clone();
            fixture.space.kubectl("rollout restart deployment web").ok()?;
            for number in 0..100 {
                let to = ["chat", "web"][number % 2];
                point(fixture, "moving", to)?;
                edge.until("http://moving/", &[], to)?;
            }
            fixture.space.kubectl("rollout status deployment web --timeout 100s").ok()?;
            fixture
                .space
                .kubectl(&format!(
                    "wait --timeout 100s --for delete pod/{}",
                    before.as_str().unwrap()
                ))
                .ok()?;
            single_node.cluster.restart_api_server()?;
            // The WebSocket's own route goes too.
            point(fixture, "chat", "web")?;
            edge.until("http://chat/", &[], "web").map(drop)
        };
        std::thread::scope(|scope| {
            let loads = [(); 4].map(|()| scope.spawn(|| load(&edge, &is_over)));
            let chat = scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    socket.echoes("still here")?;
                    std::thread::sleep(Duration::from_millis(50));
                }
                socket.echoes("to the end")
            });
            let disturbed = disturb();
            is_over.store(true, Ordering::Relaxed);
            disturbed?;
            chat.join().unwrap()?;
            let count = loads.into_iter().map(|load| load.join().unwrap()).sum::<Result<u32>>()?;
            ensure!(count > 400, "only {count} requests were sent");
            eprintln!("{count} requests passed the edge, and none failed");
            Ok(())
        })
    })
}

fn no_change_is_missed_with_the_watches_cut_every_second(world: &World) -> Result<()> {
    let cluster = &world.site()?.single_node.cluster;
    EdgeFixture::shared(world, |fixture| {
        let port = cluster.port()?;
        let kubeconfig = std::fs::read_to_string(cluster.direct.kubeconfig())?;
        let proxy = FaultProxy::to(&[port])?;
        let kube_env = KubeEnv::new(
            &kubeconfig.replace(&format!("127.0.0.1:{port}"), &format!("127.0.0.1:{}", proxy.port)),
        )?;
        let edge = fixture.edge(&["--kubeconfig", &kube_env.kubeconfig().to_string_lossy()])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.site("moving", &[])])?;
        proxy.cut_every(Duration::from_secs(1));
        let before = proxy.connections();
        for number in 0.. {
            // An Ingress is made and another deleted, a route moves, and a Service gets another endpoint.
            let name = format!("n{number}");
            let last = format!("n{}", number - 1);
            fixture.echoes("other", &[&name])?;
            fixture.apply(&[fixture.object(
                &name,
                &[],
                rules(&[&format!("{name} Prefix / other")]),
            )])?;
            fixture.space.kubectl(&format!("delete ingress {last} --ignore-not-found")).ok()?;
            let (to, by) = [("other", &*name), ("web", "web")][usize::from(number % 2 == 1)];
            point(fixture, "moving", to)?;
            for (host, by) in [(&*name, &*name), (&last, "404"), ("moving", by)] {
                edge.until(&format!("http://{host}/"), &[], by)?;
            }
            // The edge has five watches, and each should be cut eight times.
            if number >= 10 && proxy.connections() >= before + 40 {
                break;
            }
        }
        proxy.set_targets(&[]);
        proxy.cut();
        fixture.apply(&[fixture.site("meanwhile", &[])])?;
        eventually("it says so", || {
            ensure!(edge.probe("/metrics")?.contains("towline_edge_api_server_away 1"));
            Ok(())
        })?;
        assert_eq!(
            (edge.get("http://moving/")?.status, edge.probe("/readyz")?),
            (200, "ok\n".to_owned())
        );
        proxy.set_targets(&[port]);
        edge.until("http://meanwhile/", &[], "web").map(drop)
    })
}
