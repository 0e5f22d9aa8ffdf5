//! Turns a Service and its EndpointSlices into the endpoints of a backend.

use std::net::{IpAddr, SocketAddr};

use towline_proxy::{Backend, Protocol, Target};

use crate::objects::{EndpointSlice, Port, Service, ServicePort};

pub(crate) fn port_of<'a>(service: &'a Service, port: &Port) -> Option<&'a ServicePort> {
    let protocol = if port.is_udp { "UDP" } else { "TCP" };
    service
        .spec
        .ports
        .iter()
        .filter(|candidate| candidate.protocol.as_deref().unwrap_or("TCP") == protocol)
        .find(|candidate| {
            // A port with neither a name nor a number stands for the Service's first.
            if port.name.is_empty() {
                candidate.port == port.number || port.number == 0
            } else {
                candidate.name == port.name
            }
        })
}

/// Returns the ready endpoints, or if there are none, the terminating endpoints that still serve.
fn targets<'a>(port_name: &str, slices: impl Iterator<Item = &'a EndpointSlice>) -> Vec<Target> {
    let mut ready = Vec::new();
    let mut terminating = Vec::new();
    for slice in slices {
        let Some(port) = slice.ports.iter().find(|port| port.name == port_name) else { continue };
        for endpoint in &slice.endpoints {
            let Some(ip) = endpoint.addresses.first().and_then(|text| text.parse::<IpAddr>().ok())
            else {
                continue;
            };
            match (endpoint.conditions.ready, endpoint.conditions.serving) {
                (None | Some(true), _) => ready.push(SocketAddr::new(ip, port.port)),
                (_, Some(true)) => terminating.push(SocketAddr::new(ip, port.port)),
                _ => {}
            }
        }
    }
    let mut all = if ready.is_empty() { terminating } else { ready };
    // A dual-stack Service lists each pod twice.
    if all.iter().any(SocketAddr::is_ipv4) {
        all.retain(SocketAddr::is_ipv4);
    }
    all.sort_unstable();
    all.dedup();
    all.into_iter().map(Target::Address).collect()
}

/// Gives `backend` the present endpoints of one port of `service`.
pub(crate) fn refresh<'a>(
    backend: &Backend,
    service: Option<&Service>,
    port: &Port,
    slices: impl Iterator<Item = &'a EndpointSlice>,
) {
    let found = service.and_then(|service| port_of(service, port));
    // A headless Service has no address of its own.
    let cluster_ip = service
        .filter(|_| port.is_cluster_ip)
        .and_then(|service| service.spec.cluster_ip.parse().ok());
    let targets =
        match (service.map(|service| service.spec.external_name.trim_end_matches('.')), found) {
            (Some(""), Some(found)) => match cluster_ip {
                Some(ip) => vec![Target::Address(SocketAddr::new(ip, found.port))],
                None => targets(&found.name, slices),
            },
            (Some("") | None, _) => Vec::new(),
            (Some(name), _) => {
                vec![Target::Name(name.into(), found.map_or(port.number, |found| found.port))]
            }
        };
    let protocol = found.and_then(|found| match found.app_protocol.as_deref()? {
        "kubernetes.io/h2c" | "h2c" | "grpc" => Some(Protocol { is_http2: true, is_tls: false }),
        "https" | "kubernetes.io/wss" => Some(Protocol { is_http2: false, is_tls: true }),
        _ => None,
    });
    backend.set_endpoints(targets, protocol);
}
