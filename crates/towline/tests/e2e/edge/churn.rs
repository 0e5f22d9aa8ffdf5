//! The cluster changes and the API server goes away, while clients notice nothing.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use towline_testkit::{FaultProxy, KubeEnv, Run, SingleNodeCluster, eventually};

use super::protocols::Socket;
use super::{Edge, Stand, rules};
use crate::{World, binary};

suite! {
    Root: [no_request_fails_and_no_websocket_drops, no_change_is_missed_with_the_watches_cut_every_second],
}

/// Requests on one connection, until `is_over`. It returns how many.
fn load(edge: &Edge, is_over: &AtomicBool) -> Result<u32> {
    let (mut stream, mut count) = (BufReader::new(edge.connect()?), 0);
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
        // It paces the load, and waits for nothing.
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(count)
}

/// Points `host` at the Service `to`, through a client that is quicker to start than `kubectl apply`.
fn point(stand: &Stand<'_>, host: &str, to: &str) -> Result<()> {
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{}/ingresses/{host}", stand.class);
    let ingress = stand.object(host, &[], rules(&[&format!("{host} Prefix / {to}")]));
    stand
        .space
        .kubectl(&format!("replace --raw {path} -f -"))
        .run_with(&ingress.to_string())?
        .ok()
        .map(drop)
}

fn no_request_fails_and_no_websocket_drops(_: &World) -> Result<()> {
    let island = SingleNodeCluster::start(binary(), "corp.example")?;
    Stand::on(&island, |stand| {
        stand.pods("web", 2)?;
        stand.pods("chat", 1)?;
        let edge = stand.edge(&[])?;
        stand.serve(
            &[&edge],
            &[
                stand.site("shop", &[]),
                stand.object("chat", &[], rules(&["chat Prefix / chat"])),
                stand.site("moving", &[]),
            ],
        )?;
        edge.until("http://chat/", &[], "chat")?;
        let (is_over, mut socket) = (AtomicBool::new(false), Socket::open(&edge, "chat")?);
        let disturb = || {
            let before = edge.get("http://shop/")?.seen()["pod"].clone();
            stand.space.kubectl("rollout restart deployment web").ok()?;
            for number in 0..100 {
                let to = ["chat", "web"][number % 2];
                point(stand, "moving", to)?;
                edge.until("http://moving/", &[], to)?;
            }
            stand.space.kubectl("rollout status deployment web --timeout 100s").ok()?;
            stand
                .space
                .kubectl(&format!(
                    "wait --timeout 100s --for delete pod/{}",
                    before.as_str().unwrap()
                ))
                .ok()?;
            island.cluster.restart_api_server()?;
            // The WebSocket's own route goes too.
            point(stand, "chat", "web")?;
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
    Stand::shared(world, |stand| {
        let (port, kubeconfig) =
            (cluster.port()?, std::fs::read_to_string(cluster.direct.kubeconfig())?);
        let wire = FaultProxy::to(&[port])?;
        let via = KubeEnv::new(
            &kubeconfig.replace(&format!("127.0.0.1:{port}"), &format!("127.0.0.1:{}", wire.port)),
        )?;
        let edge = stand.edge(&["--kubeconfig", &via.kubeconfig().to_string_lossy()])?;
        stand.echoes("web", &["web"])?;
        stand.serve(&[&edge], &[stand.site("moving", &[])])?;
        wire.cut_every(Duration::from_secs(1));
        let before = wire.connections();
        for number in 0.. {
            // An Ingress is made and another deleted, a route moves, and a Service gets another endpoint.
            let (name, last) = (format!("n{number}"), format!("n{}", number - 1));
            stand.echoes("other", &[&name])?;
            stand.apply(&[stand.object(
                &name,
                &[],
                rules(&[&format!("{name} Prefix / other")]),
            )])?;
            stand.space.kubectl(&format!("delete ingress {last} --ignore-not-found")).ok()?;
            let (to, by) = [("other", &*name), ("web", "web")][usize::from(number % 2 == 1)];
            point(stand, "moving", to)?;
            for (host, by) in [(&*name, &*name), (&last, "404"), ("moving", by)] {
                edge.until(&format!("http://{host}/"), &[], by)?;
            }
            // Five watches, each cut eight times.
            if number >= 10 && wire.connections() >= before + 40 {
                break;
            }
        }
        wire.set_targets(&[]);
        wire.cut();
        stand.apply(&[stand.site("meanwhile", &[])])?;
        eventually("it says so", || {
            ensure!(edge.probe("/metrics")?.contains("towline_edge_api_server_away 1"));
            Ok(())
        })?;
        assert_eq!(
            (edge.get("http://moving/")?.status, edge.probe("/readyz")?),
            (200, "ok\n".to_owned())
        );
        wire.set_targets(&[port]);
        edge.until("http://meanwhile/", &[], "web").map(drop)
    })
}
