//! Debian's BIRD or FRR, as the router of a network namespace. It needs root.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Netns, Process, Run, command, eventually};

/// The program that a [`Router`] runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RouterKind {
    /// BIRD 2.
    Bird,
    /// FRR, with zebra, bgpd and bfdd.
    Frr,
}

/// A node that may open a BGP session, for both families and with BFD.
#[derive(Clone, Copy, Default)]
pub struct Neighbour<'a> {
    /// The address that the node dials from.
    pub address: &'a str,
    /// The node's ASN.
    pub asn: u32,
    /// The session's password.
    pub password: Option<&'a str>,
    /// The router's own address, if the node reaches it through other routers.
    pub multihop_to: Option<&'a str>,
}

/// A running router. It spreads connections over equal routes, and helps with graceful restarts.
pub struct Router<'a> {
    kind: RouterKind,
    netns: &'a Netns,
    _processes: Vec<Process>,
    dir: TempDir,
}

fn bird_config(neighbours: &[Neighbour<'_>], more: &str) -> String {
    let mut config = format!(
        "router id 10.255.0.1; log stderr all; protocol device {{}} protocol direct {{ ipv4; ipv6; }}
        protocol bfd {{}}
        protocol kernel {{ merge paths on; ipv4 {{ export where source = RTS_BGP; }}; }}
        protocol kernel {{ merge paths on; ipv6 {{ export where source = RTS_BGP; }}; }}
        {more}\n"
    );
    for Neighbour { address, asn, password, multihop_to } in neighbours {
        let password = password.map(|text| format!("password \"{text}\";")).unwrap_or_default();
        let hops = multihop_to
            .map_or("direct;".to_owned(), |own| format!("multihop; source address {own};"));
        let channel = "import all; export where source = RTS_STATIC; extended next hop on;";
        config += &format!(
            "protocol bgp {{ local as {}; neighbor {address} as {asn}; passive; bfd on; graceful restart aware;
                error wait time 1, 1; {hops} {password} ipv4 {{ {channel} }}; ipv6 {{ {channel} }}; }}\n",
            Router::ASN
        );
    }
    config
}

fn frr_config(neighbours: &[Neighbour<'_>]) -> String {
    let mut lines = vec![format!(
        "router bgp {}\nbgp router-id 10.255.0.1\nno bgp ebgp-requires-policy\nbgp bestpath as-path multipath-relax",
        Router::ASN
    )];
    for Neighbour { address, asn, password, multihop_to } in neighbours {
        let mut settings = vec![format!("remote-as {asn}"), "passive".to_owned(), "bfd".to_owned()];
        settings.extend(address.contains(':').then(|| "capability extended-nexthop".to_owned()));
        settings.extend(password.map(|text| format!("password {text}")));
        settings.extend(
            multihop_to
                .iter()
                .flat_map(|own| ["ebgp-multihop".to_owned(), format!("update-source {own}")]),
        );
        lines.extend(settings.iter().map(|setting| format!("neighbor {address} {setting}")));
    }
    lines.push("address-family ipv6 unicast".to_owned());
    lines.extend(neighbours.iter().map(|one| format!("neighbor {} activate", one.address)));
    lines.join("\n") + "\n"
}

impl<'a> Router<'a> {
    /// The router's own ASN.
    pub const ASN: u32 = 64501;

    /// Starts a router in `netns`.
    pub fn start(kind: RouterKind, netns: &'a Netns, neighbours: &[Neighbour<'_>]) -> Result<Self> {
        match kind {
            RouterKind::Bird => Self::bird_with(netns, neighbours, ""),
            RouterKind::Frr => Self::frr(netns, neighbours),
        }
    }

    /// Starts BIRD with `more` in its configuration. It sends its static routes to every neighbour.
    pub fn bird_with(netns: &'a Netns, neighbours: &[Neighbour<'_>], more: &str) -> Result<Self> {
        let dir = Self::prepare(netns, &bird_config(neighbours, more))?;
        let mut bird = command("bird");
        bird.args(["-f", "-c", "config", "-s", "control"]).current_dir(&dir);
        let process = netns.enter(|| Ok(Process::start(&mut bird, &dir.path().join("log"))?))?;
        Self { kind: RouterKind::Bird, netns, _processes: vec![process], dir }.listening()
    }

    fn frr(netns: &'a Netns, neighbours: &[Neighbour<'_>]) -> Result<Self> {
        let dir = Self::prepare(netns, &frr_config(neighbours))?;
        let file = |name: &str| dir.path().join(name);
        let mut processes = Vec::new();
        for (daemon, socket) in [("zebra", "zebra.vty"), ("bfdd", "bfdd.vty"), ("bgpd", "bgpd.vty")]
        {
            let mut start = command(format!("/usr/lib/frr/{daemon}"));
            start.args(["--log", "stdout", "--vty_port", "0", "--vty_socket"]).arg(dir.path());
            start.arg("-z").arg(file("zserv")).arg("-i").arg(file(&format!("{daemon}.pid")));
            start.arg("-f").arg(if daemon == "bgpd" { file("config") } else { "/dev/null".into() });
            if daemon == "bfdd" {
                start.arg("--bfdctl").arg(file("bfdctl"));
            }
            let mut process = netns.enter(|| Ok(Process::start(&mut start, &file("log"))?))?;
            eventually(&format!("{daemon} has started"), || {
                ensure!(process.exit_status().is_some() || file(socket).exists());
                Ok(())
            })?;
            process.check()?;
            processes.push(process);
        }
        Self { kind: RouterKind::Frr, netns, _processes: processes, dir }.listening()
    }

    fn prepare(netns: &Netns, config: &str) -> Result<TempDir> {
        netns.shell(
            "cd /proc/sys/net; echo 1 > ipv4/ip_forward; echo 1 > ipv6/conf/all/forwarding
            echo 1 > ipv4/fib_multipath_hash_policy; echo 1 > ipv6/fib_multipath_hash_policy",
        )?;
        // FRR runs as a user of its own.
        let dir = tempfile::Builder::new().prefix("router").tempdir_in("/tmp")?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777))?;
        fs::write(dir.path().join("config"), config)?;
        Ok(dir)
    }

    fn listening(self) -> Result<Self> {
        eventually("the router listens", || {
            ensure!(!self.netns.shell("ss -Hltn sport = 179")?.is_empty(), "{}", self.log());
            Ok(())
        })?;
        Ok(self)
    }

    /// Returns the router's log so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// Runs a command of the router's own shell.
    pub fn ask(&self, question: &str) -> Result<String> {
        match self.kind {
            RouterKind::Bird => {
                command("birdc").arg("-s").arg(self.dir.path().join("control")).arg(question).ok()
            }
            RouterKind::Frr => command("vtysh")
                .arg("--vty_socket")
                .arg(self.dir.path())
                .args(["-c", question])
                .ok(),
        }
    }

    /// Returns the router's own description of its routes for `prefix`, with their attributes.
    pub fn describe(&self, prefix: &str) -> Result<String> {
        let family = if prefix.contains(':') { "ipv6" } else { "ipv4" };
        match self.kind {
            RouterKind::Bird => self.ask(&format!("show route all {prefix}")),
            RouterKind::Frr => self.ask(&format!("show bgp {family} unicast {prefix}")),
        }
    }

    /// Returns the next hops of exactly `prefix` in the kernel's table, in order.
    pub fn next_hops(&self, prefix: &str) -> Result<Vec<IpAddr>> {
        let family = if prefix.contains(':') { "-6" } else { "-4" };
        let routes = self
            .netns
            .enter(|| command("ip").args([family, "-j", "route", "show", prefix]).ok())?;
        let routes: Vec<Value> = serde_json::from_str(&routes)?;
        let hops = routes
            .iter()
            .flat_map(|route| route["nexthops"].as_array().cloned().unwrap_or(vec![route.clone()]));
        let gateway =
            |hop: Value| hop["gateway"].as_str().or(hop["via"]["host"].as_str())?.parse().ok();
        let mut gateways: Vec<_> = hops.filter_map(gateway).collect();
        gateways.sort();
        Ok(gateways)
    }
}
