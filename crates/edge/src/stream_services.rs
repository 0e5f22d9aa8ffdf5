//! Reads ingress-nginx's ConfigMaps of TCP and UDP services into port tables. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_proxy::{
    Backends, Host, HostMap, ListenerRoutes, PortListener, PortTable, Protection, ProxyProtocol,
    Route, RouteId, StreamRule, UpstreamOptions, WeightedBackend,
};

use crate::ingress::References;
use crate::objects::{ConfigMap, Port};

/// The limit on the ports of one ConfigMap.
const MAX_PORTS: usize = 1000;

/// The ConfigMaps whose keys are ports, and whose values are `NAMESPACE/SERVICE:PORT[:PROXY][:PROXY]`.
#[derive(Debug, Clone, Default)]
pub struct StreamConfigMaps {
    /// The ConfigMap of TCP ports.
    pub tcp: Option<ObjectKey>,
    /// The ConfigMap of UDP ports.
    pub udp: Option<ObjectKey>,
}

/// Why an entry of a ConfigMap of ports is not served.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum InvalidStreamEntry {
    /// The key is not a port.
    #[error("the port to listen on must be a number from 1 to 65535")]
    Port,
    /// The value does not name a Service's port.
    #[error(
        "write the target as NAMESPACE/SERVICE:PORT, which for TCP may be followed by :PROXY, ::PROXY or :PROXY:PROXY"
    )]
    Value,
    /// The ConfigMap has too many entries.
    #[error("only the first 1,000 ports are served")]
    OverLimit,
}

struct Entry {
    number: u16,
    service: ObjectKey,
    port: Port,
    proxy_protocol: ProxyProtocol,
}

fn entry(key: &str, value: &str, is_udp: bool) -> Result<Entry, InvalidStreamEntry> {
    let number = key.parse().ok().filter(|number| *number > 0).ok_or(InvalidStreamEntry::Port)?;
    let parts = Vec::from_iter(value.trim().split(':'));
    let [service, port, flags @ ..] = &parts[..] else { return Err(InvalidStreamEntry::Value) };
    let is_proxy = |flag: &&str| flag.eq_ignore_ascii_case("proxy") && !is_udp;
    if port.is_empty()
        || flags.len() > 2
        || !flags.iter().all(|flag| flag.is_empty() || is_proxy(flag))
    {
        return Err(InvalidStreamEntry::Value);
    }
    let port = match port.parse() {
        Ok(number) => Port { number, is_udp, ..Port::default() },
        Err(_) => Port { name: (*port).to_owned(), is_udp, ..Port::default() },
    };
    let [from_clients, to_backends] =
        [0, 1].map(|position| flags.get(position).is_some_and(is_proxy));
    let service = service.parse().map_err(|_| InvalidStreamEntry::Value)?;
    Ok(Entry { number, service, port, proxy_protocol: ProxyProtocol { from_clients, to_backends } })
}

/// Checks one entry of a ConfigMap of ports, and returns the port to listen on.
pub fn check_stream_entry(key: &str, value: &str, is_udp: bool) -> Result<u16, InvalidStreamEntry> {
    entry(key, value, is_udp).map(|entry| entry.number)
}

impl Entry {
    fn table(&self, references: &mut impl References) -> PortTable {
        let ObjectKey { namespace, name } = self.service.clone();
        let route = Route {
            id: RouteId { kind: "Service", namespace, name, gateway: None },
            host: Host::default(),
            upstream: UpstreamOptions::default(),
            protection: Protection::default(),
            stats: Arc::default(),
            is_logged: true,
        };
        let weighted =
            [WeightedBackend::new(Some(references.backend(&self.service, &self.port)), 1)].into();
        let backends = Backends { weighted, affinity_cookie: None };
        let rule = Arc::new(StreamRule { route: Arc::new(route), access: Vec::new(), backends });
        let routes = ListenerRoutes::Stream(HostMap::from_iter([(Host::default(), rule)]));
        PortTable {
            number: self.number,
            listeners: HostMap::from_iter([(Host::default(), PortListener { tls: None, routes })]),
            proxy_protocol: Some(self.proxy_protocol),
            ..PortTable::default()
        }
    }
}

/// The ports to serve, each with whether it is for UDP, and what is wrong with the other entries.
#[derive(Default)]
pub(crate) struct StreamPorts {
    pub(crate) tables: Vec<(bool, Arc<PortTable>)>,
    pub(crate) problems: Vec<String>,
}

#[derive(Default)]
pub(crate) struct StreamServices {
    /// The data of the ConfigMap for TCP, and of that for UDP.
    data: [Option<BTreeMap<String, String>>; 2],
    /// Counts the changes to `data`.
    pub(crate) version: u64,
}

impl StreamServices {
    pub(crate) fn set(
        &mut self,
        names: &StreamConfigMaps,
        key: &ObjectKey,
        map: Option<&ConfigMap>,
    ) {
        for (name, data) in [&names.tcp, &names.udp].into_iter().zip(&mut self.data) {
            if name.as_ref() == Some(key) {
                *data = map.map(|map| map.data.clone());
                self.version += 1;
            }
        }
    }

    pub(crate) fn ports(
        &self,
        names: &StreamConfigMaps,
        references: &mut impl References,
    ) -> StreamPorts {
        let mut ports = StreamPorts::default();
        for (name, is_udp) in [(&names.tcp, false), (&names.udp, true)] {
            let Some(name) = name else { continue };
            let Some(data) = &self.data[usize::from(is_udp)] else {
                ports.problems.push(format!("the ConfigMap {name} of ports does not exist"));
                continue;
            };
            for (position, (key, value)) in data.iter().enumerate().take(MAX_PORTS + 1) {
                match if position < MAX_PORTS {
                    entry(key, value, is_udp)
                } else {
                    Err(InvalidStreamEntry::OverLimit)
                } {
                    Ok(entry) => ports.tables.push((is_udp, Arc::new(entry.table(references)))),
                    Err(cause) => ports.problems.push(format!(
                        "the key {key} of the ConfigMap {name} is not served: {cause}"
                    )),
                }
            }
        }
        ports
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_have_the_forms_of_ingress_nginx() {
        let flags = |value| {
            entry("22", value, false)
                .map(|it| (it.proxy_protocol.from_clients, it.proxy_protocol.to_backends))
        };
        assert_eq!(flags("a/git:ssh\n"), Ok((false, false)));
        assert_eq!(flags("a/git:22:PROXY"), Ok((true, false)));
        assert_eq!(flags("a/git:22::PROXY"), Ok((false, true)));
        for value in ["git:22", "a/git", "a/git:", "a/git:22:PROXI", "a/git:22:::"] {
            assert_eq!(flags(value), Err(InvalidStreamEntry::Value), "{value}");
        }
        assert!(entry("0", "a/b:1", false).is_err() && entry("53", "a/b:53:PROXY", true).is_err());
    }
}
