//! Debian's Knot, an authoritative DNS server on loopback that takes signed updates.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{Process, Run, command, eventually, free_port, listening, scratch};

/// A running Knot, which has the zones `test` and `arpa`.
pub struct Knot {
    /// The server's port, for UDP and TCP.
    pub port: u16,
    _process: Process,
    _dir: TempDir,
}

impl Knot {
    /// The TSIG key that may update the zones, as `nsupdate -y` takes it.
    pub const KEY: &str = "hmac-sha256:edge:dGhlIGtleSBvZiB0aGUgdGVzdHMnIG93biB6b25lcyE=";

    /// Starts a server with these records, each a line of a zone file with an absolute name.
    pub fn start(records: &[&str]) -> Result<Self> {
        let dir = scratch("knot")?;
        let port = free_port()?;
        for zone in ["test", "arpa"] {
            let suffix = format!(".{zone}.");
            let own = records
                .iter()
                .filter(|line| line.split(' ').next().is_some_and(|name| name.ends_with(&suffix)));
            let own = String::from_iter(own.flat_map(|line| [line, "\n"]));
            let text = format!(
                "$TTL 60\n@ SOA ns.invalid. ops.invalid. 1 60 60 60 60\n@ NS ns.invalid.\n{own}"
            );
            fs::write(dir.path().join(format!("{zone}.zone")), text)?;
        }
        let folder = dir.path().display();
        let secret = Self::KEY.rsplit(':').next().unwrap_or_default();
        let config = format!(
            "server:\n  listen: 127.0.0.1@{port}\n  rundir: {folder}\n  udp-workers: 1\n  tcp-workers: 1\n\
             database:\n  storage: {folder}\n\
             key:\n  - id: edge\n    algorithm: hmac-sha256\n    secret: {secret}\n\
             acl:\n  - id: update\n    key: edge\n    action: update\n\
             template:\n  - id: default\n    storage: {folder}\n    acl: update\n\
             zone:\n  - domain: test\n  - domain: arpa\n"
        );
        fs::write(dir.path().join("knot.conf"), config)?;
        let mut knotd = command("/usr/sbin/knotd");
        let mut process = Process::start(
            knotd.arg("-c").arg(dir.path().join("knot.conf")),
            &dir.path().join("log"),
        )?;
        listening(&mut process, "127.0.0.1", port)?;
        let knot = Self { port, _process: process, _dir: dir };
        eventually("Knot has loaded its zones", || {
            ensure!(
                !knot.lookup("test", "SOA")?.is_empty() && !knot.lookup("arpa", "SOA")?.is_empty()
            );
            Ok(())
        })?;
        Ok(knot)
    }

    /// Returns the data of a name's records of one type, one on each line.
    pub fn lookup(&self, name: &str, kind: &str) -> Result<String> {
        command("kdig")
            .args(["@127.0.0.1", "-p", &self.port.to_string(), "+short", name, kind])
            .ok()
    }

    /// Returns a `knsupdate` for the server on `port`, which reads its changes from stdin.
    pub fn updater(port: u16) -> Command {
        let mut update = command("knsupdate");
        update.args(["-y", Self::KEY, "-p", &port.to_string()]);
        update
    }
}
