//! A router on the LAN, and a client behind it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use towline_testkit::{Netns, Router, eventually};

use super::Lan;

/// The router's addresses on the LAN.
pub(super) const ROUTER: [&str; 2] = ["10.203.0.8", "fd00:203::8"];
/// The first address of each of the pools, which lie outside the LAN.
pub(super) const BOTH: [&str; 2] = ["198.51.100.1", "2001:db8:7::1"];
pub(super) const POOLS: &str = "198.51.100.0/28,2001:db8:7::/120";
const PORT: u16 = 7;
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Routed {
    pub(super) gateway: Netns,
    pub(super) client: Netns,
}

impl Routed {
    pub(super) fn new(lan: &Lan) -> Result<Self> {
        let gateway = lan.host(8)?;
        let client = Netns::new()?;
        gateway.shell(&format!(
            "ip link add wan up type veth peer name wan netns {}
            ip address add 10.204.0.1/24 dev wan; ip address add fd00:204::1/64 dev wan nodad",
            client.id()
        ))?;
        client.shell(
            "ip link set wan up; ip address add 10.204.0.9/24 dev wan; ip address add fd00:204::9/64 dev wan nodad
            ip route add default via 10.204.0.1; ip route add default via fd00:204::1",
        )?;
        Ok(Self { gateway, client })
    }

    /// Lets `host` answer the client.
    pub(super) fn add_way_back(host: &Netns) -> Result<()> {
        let [v4, v6] = ROUTER;
        host.shell(&format!(
            "ip route add 10.204.0.0/24 via {v4}; ip route add fd00:204::/64 via {v6}"
        ))
        .map(drop)
    }

    /// Opens connections to each address until both nodes have some, and returns them all.
    pub(super) fn connections_to_both_nodes(&self) -> Result<Vec<TcpStream>> {
        let mut streams = Vec::new();
        for address in BOTH {
            let mut nodes = BTreeSet::new();
            eventually(&format!("{address} is reached on two nodes"), || {
                let target = (address.parse::<IpAddr>()?, PORT).into();
                let mut stream =
                    self.client.enter(|| Ok(TcpStream::connect_timeout(&target, PATIENCE)?))?;
                stream.set_read_timeout(Some(PATIENCE))?;
                nodes.insert(answering_node(&mut stream)?);
                streams.push(stream);
                ensure!(nodes.len() == 2, "only {nodes:?} answered");
                Ok(())
            })?;
        }
        Ok(streams)
    }
}

/// Adds a host that takes the traffic for both addresses, and answers each byte with its own number.
pub(super) fn node(lan: &Lan, number: u8) -> Result<Netns> {
    let host = lan.host(number)?;
    Routed::add_way_back(&host)?;
    let [v4, v6] = BOTH;
    host.shell(&format!("ip address add {v4}/32 dev lo; ip address add {v6}/128 dev lo"))?;
    let listener = host.enter(|| Ok(TcpListener::bind(("::", PORT))?))?;
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                while stream.read_exact(&mut [0]).and_then(|()| stream.write_all(&[number])).is_ok()
                {
                }
            });
        }
    });
    Ok(host)
}

pub(super) fn answering_node(stream: &mut TcpStream) -> Result<u8> {
    let mut number = [0];
    stream.write_all(&number)?;
    stream.read_exact(&mut number)?;
    Ok(number[0])
}

/// Returns the numbers of the hosts to which the router's kernel sends the traffic for `prefix`.
pub(super) fn hosts_for(router: &Router<'_>, prefix: &str) -> Result<Vec<u8>> {
    let number = |hop: IpAddr| match hop {
        IpAddr::V4(hop) => hop.octets()[3],
        IpAddr::V6(hop) => hop.octets()[15],
    };
    let mut numbers: Vec<_> = router.next_hops(prefix)?.into_iter().map(number).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub(super) fn wait_for_hosts(
    router: &Router<'_>,
    prefixes: &[&str],
    expected: &[u8],
) -> Result<()> {
    prefixes.iter().try_for_each(|prefix| {
        eventually(&format!("{prefix} goes to the hosts {expected:?}"), || {
            let hosts = hosts_for(router, prefix)?;
            ensure!(hosts == expected, "it goes to {hosts:?}; the router said:\n{}", router.log());
            Ok(())
        })
    })
}
