//! The network paths from wrk to one upstream.

use std::any::Any;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use towline_testkit::{FakeApiServer, Hub, Nginx, Process, Sshd, command, free_port, listening};

/// A URL for wrk to load, and the processes that carry its requests.
pub(super) struct Endpoint {
    pub(super) name: &'static str,
    pub(super) url: String,
    pub(super) token: String,
    /// The processes between wrk and the upstream, nearest to wrk first.
    roots: Vec<u32>,
    _alive: Box<dyn Any>,
}

impl Endpoint {
    pub(super) fn new(name: &'static str, url: String, roots: Vec<u32>, alive: impl Any) -> Self {
        Self { name, url, token: FakeApiServer::TOKEN.to_owned(), roots, _alive: Box::new(alive) }
    }

    pub(super) fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Returns the ids of those processes and of their descendants.
    pub(super) fn processes(&self) -> Result<Vec<u32>> {
        let ids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
        let parents: Vec<(u32, u32)> =
            ids.filter_map(|id| Some((id, stat(id).ok()?.get(1)?.parse().ok()?))).collect();
        let mut all = self.roots.clone();
        let mut next = 0;
        while let Some(&parent) = all.get(next) {
            all.extend(
                parents.iter().filter(|(_, its_parent)| *its_parent == parent).map(|(id, _)| id),
            );
            next += 1;
        }
        Ok(all)
    }
}

/// Returns the user and system time that these processes have used.
pub(super) fn cpu_seconds(processes: &[u32]) -> Result<f64> {
    let mut ticks = 0.0;
    for id in processes {
        ticks +=
            stat(*id)?[11..13].iter().map(|field| field.parse::<f64>()).sum::<Result<f64, _>>()?;
    }
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// Returns the fields of `/proc/ID/stat`, starting at the state.
fn stat(id: u32) -> Result<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{id}/stat"))?;
    Ok(text.rsplit_once(") ").context("no name")?.1.split(' ').map(String::from).collect())
}

fn https(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

pub(super) fn direct(upstream: &FakeApiServer) -> Endpoint {
    Endpoint::new("direct", https(upstream.nginx.port), Vec::new(), ())
}

/// Starts `kubectl proxy`, which serves plain HTTP, as it does in real use.
pub(super) fn kubectl_proxy(upstream: &FakeApiServer) -> Result<Endpoint> {
    let port = free_port()?;
    let mut process = Process::start(
        &mut upstream.direct.kubectl(&format!("proxy --port {port}")),
        &upstream.direct.home().join("log"),
    )?;
    listening(&mut process, "127.0.0.1", port)?;
    Ok(Endpoint::new(
        "kubectl proxy",
        format!("http://127.0.0.1:{port}"),
        vec![process.id()],
        process,
    ))
}

/// Starts two nginx in a row. All three legs use TLS and reuse connections, and responses are streamed as
/// in a tunnel.
pub(super) fn two_nginx(upstream: &FakeApiServer) -> Result<Endpoint> {
    let before = |port: u16| {
        let http = format!(
            "upstream next {{ server 127.0.0.1:{port}; keepalive 256; keepalive_requests 100000000; }}"
        );
        let server = "location / { proxy_pass https://next; proxy_ssl_protocols TLSv1.3; proxy_http_version 1.1;
            proxy_set_header Connection ''; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; }";
        Nginx::start("127.0.0.1", free_port()?, "", &http, server)
    };
    let far = before(upstream.nginx.port)?;
    let near = before(far.port)?;
    Ok(Endpoint::new(
        "two nginx",
        https(near.port),
        vec![near.process.id(), far.process.id()],
        (near, far),
    ))
}

/// Starts `ssh -R`. The caller's own TLS passes through, so no process on the path reads a request.
pub(super) fn reverse_ssh(upstream: &FakeApiServer) -> Result<Endpoint> {
    let server = Sshd::start("")?;
    let port = free_port()?;
    let forward = format!(
        "-N {} -c aes128-gcm@openssh.com -p {} -R 127.0.0.1:{port}:127.0.0.1:{} 127.0.0.1",
        server.options(),
        server.port,
        upstream.nginx.port
    );
    let mut client =
        Process::start(command("ssh").args(forward.split(' ')), &server.file("ssh.log"))?;
    listening(&mut client, "127.0.0.1", port)?;
    Ok(Endpoint::new(
        "ssh -R",
        https(port),
        vec![server.process.id(), client.id()],
        (client, server),
    ))
}

/// Starts a hub and an agent, which is the endpoint's last process. Keep the hub while the endpoint is used.
pub(super) fn towline(binary: &Path, upstream: &FakeApiServer) -> Result<(Endpoint, Hub)> {
    let hub = Hub::start(binary, &[])?;
    Ok((through(&hub, upstream, &[])?, hub))
}

/// Starts an agent with these flags, and returns the endpoint through `hub` and that agent.
pub(super) fn through(hub: &Hub, upstream: &FakeApiServer, flags: &[&str]) -> Result<Endpoint> {
    let agent = hub.connect(
        "bench",
        &upstream.direct.kubeconfig(),
        &[&["--no-admin-binding"], flags].concat(),
    )?;
    let url = format!("{}/clusters/bench", https(hub.port));
    let endpoint = Endpoint::new("towline", url, vec![hub.process.id(), agent.process.id()], agent);
    Ok(Endpoint { token: hub.kube_env("bench")?.token()?, ..endpoint })
}
