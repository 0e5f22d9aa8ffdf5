//! Valkey on loopback, from conda-forge.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use crate::postgres::OPENSSL;
use crate::{Process, command, free_port, listening, programs, scratch};

const VALKEY: (&str, &str) = (
    "valkey-server-9.1.0-h519b1b1_0.conda",
    "0246587170f378baf8f72175e680b049abe39cf5ce412b6f1635fa12f93a1806",
);

pub struct Valkey {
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
    pub const PASSWORD: &str = "password-of-valkey";

    pub fn fetch() -> Result<PathBuf> {
        programs::prefix("valkey", &[VALKEY, OPENSSL], |_| Ok(()))
    }

    pub fn start() -> Result<Self> {
        let (dir, port) = (scratch("valkey")?, free_port()?);
        let settings =
            format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrequirepass {}\n", Self::PASSWORD);
        std::fs::write(dir.path().join("valkey.conf"), settings)?;
        Ok(Self { process: launch(dir.path(), port)?, port, dir })
    }

    pub fn url(&self) -> String {
        format!("redis://:{}@127.0.0.1:{}", Self::PASSWORD, self.port)
    }

    /// With nothing of what it held.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill();
        launch(self.dir.path(), self.port).map(|process| self.process = process)
    }
}
