//! Debian's Pebble, an ACME CA on loopback that resolves every name to loopback, or asks a given DNS server.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use crate::{Process, Run, ServerCertificate, command, free_port, listening, scratch};

/// A running Pebble, with its DNS server.
pub struct Pebble {
    /// The certificate of Pebble's own HTTPS server.
    pub tls: ServerCertificate,
    port: u16,
    management: u16,
    _processes: Vec<Process>,
    dir: TempDir,
}

fn at(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

impl Pebble {
    /// Starts a CA that validates challenges on `http_port`, and whose certificates last `seconds`.
    pub fn start(http_port: u16, seconds: u32) -> Result<Self> {
        let dir = scratch("pebble")?;
        let [dns, dns_management] = [free_port()?, free_port()?];
        let mut names = command("pebble-challtestsrv");
        names.args([
            "-dns01",
            &at(dns),
            "-management",
            &at(dns_management),
            "-defaultIPv6=",
            "-http01=",
            "-https01=",
            "-tlsalpn01=",
        ]);
        let mut names = Process::start(&mut names, &dir.path().join("dns.log"))?;
        listening(&mut names, "127.0.0.1", dns)?;
        Self::launch(dir, vec![names], dns, http_port, seconds)
    }

    /// Starts a CA that asks the DNS server on the loopback port `dns`, and otherwise is as in [`Self::start`].
    pub fn with_dns(dns: u16, http_port: u16, seconds: u32) -> Result<Self> {
        Self::launch(scratch("pebble")?, Vec::new(), dns, http_port, seconds)
    }

    fn launch(
        dir: TempDir,
        mut processes: Vec<Process>,
        dns: u16,
        http_port: u16,
        seconds: u32,
    ) -> Result<Self> {
        let tls = ServerCertificate::new("127.0.0.1")?;
        let [port, management] = [free_port()?, free_port()?];
        let settings = json!({"pebble": {
            "listenAddress": at(port), "managementListenAddress": at(management), "certificate": tls.certificate(), "privateKey": tls.key(),
            "httpPort": http_port, "tlsPort": free_port()?, "certificateValidityPeriod": seconds,
        }});
        std::fs::write(dir.path().join("pebble.json"), settings.to_string())?;
        let mut pebble = command("pebble");
        pebble.args(["-config", "pebble.json", "-dnsserver", &at(dns)]).current_dir(&dir);
        // Every order is then validated anew, and at once.
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_AUTHZREUSE", "0")]);
        let mut pebble = Process::start(&mut pebble, &dir.path().join("log"))?;
        [port, management]
            .into_iter()
            .try_for_each(|port| listening(&mut pebble, "127.0.0.1", port))?;
        processes.push(pebble);
        Ok(Self { tls, port, management, _processes: processes, dir })
    }

    /// Returns the URL of the ACME directory.
    pub fn directory(&self) -> String {
        format!("https://127.0.0.1:{}/dir", self.port)
    }

    /// Fetches the root of the certificates that Pebble issues, and returns the file's path.
    pub fn root(&self) -> Result<PathBuf> {
        let file = self.dir.path().join("root.crt");
        let url = format!("https://127.0.0.1:{}/roots/0", self.management);
        command("curl")
            .args(["--silent", "--fail", &url, "--cacert"])
            .arg(self.tls.ca())
            .arg("--output")
            .arg(&file)
            .ok()
            .map(|_| file)
    }
}
