//! The reference OCI registry, on loopback.

use std::fs;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use crate::{Process, Run, ServerCertificate, command, free_port, listening, scratch};

/// A running registry.
pub struct Registry {
    /// The registry's process, whose log has a line for each request.
    pub process: Process,
    /// The registry's `HOST:PORT`.
    pub address: String,
    /// The certificate that a private registry presents.
    pub tls: ServerCertificate,
    _dir: TempDir,
}

impl Registry {
    /// The user of a private registry.
    pub const USER: &str = "pusher";
    /// That user's password.
    pub const PASSWORD: &str = "hunter2-for-the-registry";

    /// Starts a registry. A private one has TLS and needs the password, and any other has neither.
    pub fn start(is_private: bool) -> Result<Self> {
        let dir = scratch("registry")?;
        let port = free_port()?;
        let address = format!("127.0.0.1:{port}");
        let tls = ServerCertificate::new("127.0.0.1")?;
        let mut config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": dir.path()}}, "http": {"addr": address}});
        if is_private {
            let users = dir.path().join("users");
            fs::write(
                &users,
                command("htpasswd").args(["-niB", Self::USER]).run_with(Self::PASSWORD)?.ok()?,
            )?;
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": users}});
            config["http"]["tls"] = json!({"certificate": tls.certificate(), "key": tls.key()});
        }
        let file = dir.path().join("config.yml");
        fs::write(&file, config.to_string())?;
        let mut process = Process::start(
            command("docker-registry").arg("serve").arg(file),
            &dir.path().join("log"),
        )?;
        listening(&mut process, "127.0.0.1", port)?;
        Ok(Self { process, address, tls, _dir: dir })
    }
}
