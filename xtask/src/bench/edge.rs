//! The edge, with its routes from a real API server, in a network namespace of its own.

mod cpu;
mod firewall;
mod gateway;
mod loads;
mod peers;
mod scale;

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{
    Cluster, Netns, Nginx, Process, Run, free_port, gateway_api, listening, programs,
};

/// The backend's address. An EndpointSlice may not hold a loopback address.
const BACKEND_IP: &str = "10.204.0.1";
const BACKEND_PORT: u16 = 8080;
const BODY_BYTES: usize = 1024;
const LARGE_BYTES: usize = 1 << 20;

/// A proxy on two ports of loopback.
struct Proxy {
    name: &'static str,
    process: Rc<Process>,
    http: u16,
    https: u16,
}

impl Proxy {
    fn once_listening(
        name: &'static str,
        mut process: Process,
        [http, https]: [u16; 2],
    ) -> Result<Self> {
        [http, https].iter().try_for_each(|port| listening(&mut process, "127.0.0.1", *port))?;
        Ok(Self { name, process: Rc::new(process), http, https })
    }
}

fn two_ports() -> Result<[u16; 2]> {
    Ok([free_port()?, free_port()?])
}

fn edge(binary: &Path, cluster: &Cluster, flags: &[&str]) -> Result<Proxy> {
    let ports = two_ports()?;
    let mut edge = cluster.direct.command(binary);
    let [http, https] = ports.map(|port| format!("127.0.0.1:{port}"));
    edge.args(["edge", "--http", &http, "--https", &https]).args(flags);
    let process = Process::start(&mut edge, &cluster.direct.home().join("edge.log"))?;
    Proxy::once_listening("towline edge", process, ports)
}

/// Starts the backend. `/seen` returns the headers that a proxy sent, and the connection's request count.
/// `/large/up` reads a whole body before it answers, which nginx does only for a request that it passes on.
fn backend() -> Result<Nginx> {
    let plain = format!(
        "upstream itself {{ server {BACKEND_IP}:{BACKEND_PORT}; keepalive 64; }}
        server {{
            listen {BACKEND_IP}:{BACKEND_PORT}; client_max_body_size 0;
            location / {{ return 200 {}; }}
            location = /large/down {{ alias $root/large; }}
            location = /large/up {{
                client_body_buffer_size 2m; proxy_pass_request_body off; proxy_pass http://itself/;
                proxy_http_version 1.1; proxy_set_header Connection ''; proxy_set_header Content-Length '';
            }}
            location = /seen {{
                return 200 '$http_x_forwarded_for $http_x_forwarded_proto $http_x_forwarded_host $connection_requests';
            }}
        }}",
        "x".repeat(BODY_BYTES)
    );
    let nginx = Nginx::start("127.0.0.1", free_port()?, "", &plain, "")?;
    std::fs::write(nginx.root().join("large"), vec![b'x'; LARGE_BYTES])?;
    Ok(nginx)
}

fn rules(name: &str, host: &str) -> Value {
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    json!([{"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}])
}

/// Returns a Service, its EndpointSlice and its Ingress, which route `host` to the backend.
fn site(name: &str, host: &str) -> [Value; 3] {
    [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
            "spec": {"clusterIP": "None", "ports": [{"name": "http", "port": 80}]}}),
        json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "endpoints": [{"addresses": [BACKEND_IP], "conditions": {"ready": true}}],
            "ports": [{"name": "http", "port": BACKEND_PORT}]}),
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name},
            "spec": {"ingressClassName": "towline", "rules": rules(name, host)}}),
    ]
}

fn create(cluster: &Cluster, object: &Value) -> Result<()> {
    cluster.direct.kubectl("create -f -").run_with(&object.to_string())?.ok().map(drop)
}

fn with_cluster(work: impl FnOnce(&Cluster) -> Result<()> + Send) -> Result<()> {
    let netns = Netns::new()?;
    netns.shell(&format!("ip address add {BACKEND_IP}/32 dev lo"))?;
    netns.enter(|| {
        let cluster = Cluster::start()?;
        let _backend = backend()?;
        let class = json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass",
            "metadata": {"name": "towline"}, "spec": {"controller": "towline.dev/edge"}});
        create(&cluster, &class)?;
        work(&cluster)
    })
}

pub(super) fn run(binary: &Path, rounds: u8, duration: Duration, ingresses: usize) -> Result<()> {
    // Traefik is fetched first, since the namespace has no network.
    let traefik = programs::traefik()?;
    with_cluster(|cluster| {
        cpu::run(binary, &traefik, cluster, rounds, duration)?;
        scale::run(binary, cluster, ingresses)
    })
}

pub(super) fn run_beside(
    binary: &Path,
    baseline: &Path,
    rounds: u8,
    duration: Duration,
) -> Result<()> {
    with_cluster(|cluster| cpu::run_beside(binary, baseline, cluster, rounds, duration))
}

pub(super) fn run_gateway(
    binary: &Path,
    rounds: u8,
    duration: Duration,
    routes: usize,
) -> Result<()> {
    let traefik = programs::traefik()?;
    let definitions = gateway_api::definitions("standard", None)?;
    with_cluster(|cluster| {
        gateway_api::install(&cluster.direct, &definitions)?;
        gateway::cpu(binary, &traefik, cluster, rounds, duration)?;
        gateway::scale(binary, cluster, routes)
    })
}

pub(super) fn run_firewall(binary: &Path, rounds: u8, duration: Duration) -> Result<()> {
    with_cluster(|cluster| firewall::run(binary, cluster, rounds, duration))
}
