//! Valkey on loopback, from conda-forge.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use crate::programs::OPENSSL;
use crate::{Process, command, free_port, listening, programs, scratch};

const VALKEY: (&str, &str) = (
    "valkey-server-9.1.0-h519b1b1_0.conda",
    "0246587170f378baf8f72175e680b049abe39cf5ce412b6f1635fa12f93a1806",
);

/// A running Valkey server that stores nothing on disk.
pub struct Valkey {
    /// The server's process.
    pub process: Process,
    port: u16,
    dir: TempDir,
}

fn launch(dir: &Path, port: u16) -> Result<Process> {
    let mut server = command(Valkey::fetch()?.join("bin/valkey-server"));
    let mut process = Process::start(server.arg("valkey.conf").current_dir(dir), &dir.join("log"))?;
    listening(&mut process, "127.0.0.1", port).map(|()| process)
}

impl Valkey {
    /// The password that the server requires.
    pub const PASSWORD: &str = "password-of-valkey";

    /// Downloads Valkey unless it is already in the cache, and returns its folder.
    pub fn fetch() -> Result<PathBuf> {
        programs::prefix("valkey", &[VALKEY, OPENSSL], |_| Ok(()))
    }

    /// Starts a server on a free loopback port.
    pub fn start() -> Result<Self> {
        let dir = scratch("valkey")?;
        let port = free_port()?;
        let settings =
            format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrequirepass {}\n", Self::PASSWORD);
        std::fs::write(dir.path().join("valkey.conf"), settings)?;
        Ok(Self { process: launch(dir.path(), port)?, port, dir })
    }

    /// Returns the server's `redis://` URL, with the password.
    pub fn url(&self) -> String {
        format!("redis://:{}@127.0.0.1:{}", Self::PASSWORD, self.port)
    }

    /// Kills the server and starts it again, which loses all its data.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill();
        launch(self.dir.path(), self.port).map(|process| self.process = process)
    }
}
