//! TCP and UDP routes with their allow lists, and what metrics and the access log say of all routes.

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{SingleNodeCluster, eventually, scratch};

use super::{listener, policy, secure_listener, to};
use crate::World;
use crate::edge::{EdgeFixture, Front};

suite! {
    Root: [streams_are_guarded_counted_and_logged, a_tcp_route_gets_what_a_tls_listener_decrypts],
}

/// Creates the Service `dns`, whose backend returns each datagram in upper case.
fn shouting(fixture: &EdgeFixture<'_>) -> Result<()> {
    let socket = UdpSocket::bind((SingleNodeCluster::NODE_IP, 0))?;
    fixture.apply(&[
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "dns"}, "spec": {"clusterIP": "None", "ports": [{"port": 80, "protocol": "UDP"}]}}),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "dns", "labels": {"kubernetes.io/service-name": "dns"}},
            "ports": [{"port": socket.local_addr()?.port(), "protocol": "UDP"}], "endpoints": [{"addresses": [SingleNodeCluster::NODE_IP]}],
        }),
    ])?;
    std::thread::spawn(move || {
        let mut datagram = vec![0; 65_535];
        while let Ok((length, peer)) = socket.recv_from(&mut datagram) {
            let _ = socket.send_to(&datagram[..length].to_ascii_uppercase(), peer);
        }
    });
    Ok(())
}

fn ask(from: &str, front: &Front, text: &str) -> Result<String> {
    let socket = UdpSocket::bind((from, 0))?;
    socket.connect((front.address, 53))?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.send(text.as_bytes())?;
    let mut datagram = vec![0; 65_535];
    let length = socket.recv(&mut datagram)?;
    Ok(String::from_utf8(datagram[..length].to_vec())?)
}

fn streams_are_guarded_counted_and_logged(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let dir = scratch("streams")?;
        let log = dir.path().join("access.log");
        let edge = fixture.edge(&["--access-log", &log.to_string_lossy()])?;
        fixture.echoes("web", &["web"])?;
        shouting(fixture)?;
        let front = fixture.main_gateway(
            &edge,
            json!([listener("HTTP", 80), listener("TCP", 53), listener("UDP", 53)]),
        )?;
        let tcp = Front { http: 53, log: front.log.clone(), ..front };
        fixture.until_policies_are_known()?;
        fixture.apply(&[
            policy(
                "office",
                "Gateway/main",
                json!({"allowFrom": ["127.0.0.1"], "compression": true}),
            ),
            fixture.route("HTTPRoute", "shop", to("web")),
            fixture.route("TCPRoute", "raw", to("web")),
            fixture.route("UDPRoute", "dns", to("dns")),
        ])?;
        fixture.until_status("edgepolicy/office", &["Accepted=True"])?;
        front.until("http://shop/", &[], "web")?;
        tcp.until("http://any/", &[], "web")?;
        for text in ["x".repeat(60_000), String::new()] {
            assert!(
                eventually("a datagram returns", || ask("127.0.0.1", &front, &text))?
                    == text.to_uppercase()
            );
        }
        assert!(
            ask("127.0.0.9", &front, "x").is_err()
                && tcp.ask("http://any/", &["--interface", "127.0.0.9"]).is_err()
        );

        let namespace = &fixture.class;
        let logged = |kind: &str, client: &str| {
            eventually(&format!("a {kind} is logged"), || {
                let text = std::fs::read_to_string(&log)?;
                let mut lines = text.lines().filter_map(|line| line.parse::<Value>().ok());
                lines
                    .rfind(|line| line["kind"] == kind && line["client"] == client)
                    .context(text.clone())
            })
        };
        let request = logged("HTTPRoute", "127.0.0.1")?;
        assert_eq!(
            [&request["gateway"], &request["route"]],
            [&json!(format!("{namespace}/main")), &json!("shop")],
            "{request}"
        );
        assert!(logged("TCPRoute", "127.0.0.1")?["receivedBytes"].as_u64() > Some(0));
        assert!(logged("TCPRoute", "127.0.0.9")?["cause"].is_string());
        eventually("all are counted", || {
            let metrics = edge.probe("/metrics")?;
            for line in [
                format!(
                    "towline_edge_route_requests_total{{kind=\"HTTPRoute\",namespace=\"{namespace}\",route=\"shop\",code=\"2xx\"}} 1"
                ),
                format!(
                    "towline_edge_route_streams_total{{kind=\"TCPRoute\",namespace=\"{namespace}\",route=\"raw\"}}"
                ),
                "towline_edge_gateways 1".to_owned(),
                "towline_edge_routes 3".to_owned(),
            ] {
                ensure!(metrics.contains(&line), "{line} is not in:\n{metrics}");
            }
            Ok(())
        })
    })
}

fn a_tcp_route_gets_what_a_tls_listener_decrypts(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let (_files, ca) = fixture.certificate("db", "db.test")?;
        let mut ending = secure_listener("db.test", json!({"name": "db"}));
        ending["protocol"] = "TLS".into();
        let front = fixture.main_gateway(&edge, json!([ending]))?;
        fixture.apply(&[fixture.route("TCPRoute", "db", to("web"))])?;
        let seen = front.until("https://db.test/", &["--cacert", &ca], "web")?.seen();
        assert_eq!(seen["headers"].get("x-forwarded-for"), None);
        Ok(())
    })
}
