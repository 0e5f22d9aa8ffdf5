//! OpenSSH's server on loopback, which admits the current user by a key.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Process, Run, command, free_port, is_root, listening, scratch};

/// A running sshd. It has a key of each kind in [`Self::KINDS`], which is both a host key and a user's key.
pub struct Sshd {
    /// The server's process.
    pub process: Process,
    /// The port on which it listens.
    pub port: u16,
    dir: TempDir,
}

impl Sshd {
    /// The kinds of key, as `ssh-keygen -t` names them.
    pub const KINDS: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

    /// Starts a server. `settings` holds further lines for its configuration.
    pub fn start(settings: &str) -> Result<Self> {
        let dir = scratch("sshd")?;
        let port = free_port()?;
        let mut config = format!(
            "ListenAddress 127.0.0.1:{port}\nAuthenticationMethods publickey\nStrictModes no\nPidFile none\n{settings}\n"
        );
        let mut public_keys = String::new();
        for key in Self::KINDS.map(|kind| (kind, dir.path().join(kind))) {
            command("ssh-keygen").args(["-q", "-t", key.0, "-N", "", "-f"]).arg(&key.1).ok()?;
            public_keys += &fs::read_to_string(key.1.with_extension("pub"))?;
            config += &format!("HostKey {}\n", key.1.display());
        }
        let file = |name: &str| dir.path().join(name);
        fs::write(
            file("known_hosts"),
            public_keys
                .lines()
                .map(|key| format!("[127.0.0.1]:{port} {key}\n"))
                .collect::<String>(),
        )?;
        fs::write(file("authorized"), public_keys)?;
        fs::write(
            file("config"),
            format!("{config}AuthorizedKeysFile {}\n", file("authorized").display()),
        )?;
        if is_root() {
            fs::create_dir_all("/run/sshd")?;
        }
        let mut process = Process::start(
            command("/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(file("config")),
            &file("log"),
        )?;
        listening(&mut process, "127.0.0.1", port)?;
        Ok(Self { process, port, dir })
    }

    /// Returns the path of `known_hosts`, of the private key of a kind, or of `KIND.pub`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Returns the options with which `ssh` logs in, and reads no configuration.
    pub fn options(&self) -> String {
        let [key, known] =
            ["ed25519", "known_hosts"].map(|name| self.file(name).display().to_string());
        format!("-F none -o BatchMode=yes -o UserKnownHostsFile={known} -i {key}")
    }
}
