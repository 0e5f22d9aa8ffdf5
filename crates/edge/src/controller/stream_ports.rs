//! Keeps a socket open for each port in the ConfigMaps of TCP and UDP services.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};

use tokio::time::sleep;
use towline_proxy::Proxy;

use super::Controller;
use super::open_sockets::{OpenSockets, RETRY_INTERVAL, SocketKey};
use crate::snapshot::Snapshot;
use crate::stream_services::StreamPorts;

/// Opens and closes sockets until they match `ports`, and returns why some could not be opened.
fn apply(sockets: &mut OpenSockets<'_>, ports: &StreamPorts, address: IpAddr) -> Vec<String> {
    let mut wanted = Vec::new();
    let mut failures = Vec::new();
    for (is_udp, table) in &ports.tables {
        let key = SocketKey { address: SocketAddr::new(address, table.number), is_udp: *is_udp };
        if let Err(error) = sockets.serve(key, table) {
            let protocol = if *is_udp { "UDP" } else { "TCP" };
            failures.push(format!("cannot listen for {protocol} on {}: {error}", key.address));
        }
        wanted.push(key);
    }
    sockets.retain(|key| wanted.contains(key));
    failures
}

impl Controller {
    /// Serves the ports at `address` until the future is dropped. The first route table must have been built.
    pub(crate) async fn serve_stream_ports(&self, proxy: &Proxy, address: IpAddr) -> Infallible {
        let mut sockets = OpenSockets::new(proxy);
        let mut changes = self.settled.subscribe();
        let mut ports = StreamPorts::default();
        let mut version = None;
        let mut logged = Vec::new();
        loop {
            {
                let Snapshot { stream_services, selection, cluster, .. } =
                    &mut *self.watches.snapshot.lock();
                if version.replace(stream_services.version) != version {
                    ports = stream_services.ports(&selection.stream_services, cluster);
                }
            }
            let failures = apply(&mut sockets, &ports, address);
            let has_failures = !failures.is_empty();
            let problems = [failures, ports.problems.clone()].concat();
            for problem in problems.iter().filter(|problem| !logged.contains(*problem)) {
                tracing::warn!("{}", towline_api::printable(problem, 1000));
            }
            logged = problems;
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(RETRY_INTERVAL), if has_failures => {}
                never = sockets.accept() => match never {},
            }
        }
    }
}
