//! Debian's PgBouncer on loopback, with its stock settings but for the pool mode.

use std::fs;

use anyhow::Result;
use tempfile::TempDir;

use crate::cluster::scratch;
use crate::postgres::unprivileged;
use crate::{Postgres, Process, free_port, listening};

/// A running PgBouncer.
pub struct PgBouncer {
    _process: Process,
    /// The loopback port that clients connect to.
    pub port: u16,
    _dir: TempDir,
}

impl PgBouncer {
    /// Starts a pooler for all of `server`'s databases. `mode` is `session` or `transaction`.
    pub fn in_front_of(server: &Postgres, mode: &str) -> Result<Self> {
        let dir = scratch("pgbouncer")?;
        let port = free_port()?;
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\n",
            server.port
        );
        fs::write(dir.path().join("settings.ini"), settings)?;
        fs::write(dir.path().join("users"), format!("\"towline\" \"{}\"\n", Postgres::PASSWORD))?;
        let mut command = unprivileged("pgbouncer".into());
        let mut process =
            Process::start(command.arg("settings.ini").current_dir(&dir), &dir.path().join("log"))?;
        listening(&mut process, "127.0.0.1", port)?;
        Ok(Self { _process: process, port, _dir: dir })
    }
}
