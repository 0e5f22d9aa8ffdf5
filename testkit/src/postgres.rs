//! A real PostgreSQL server from conda-forge, on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::cluster::scratch;
use crate::{
    Process, Run, ServerCertificate, Signal, command, eventually, free_port, is_root, programs,
    signal,
};

/// The server and its clients, and the libraries that they load.
const PACKAGES: &[(&str, &str)] = &[
    (
        "postgresql-18.6-hcb5e64f_3.conda",
        "e764d45ed304b00810b66aed3dda1cabfe81e724455ad91217fcb83fc3f9f5c5",
    ),
    (
        "libpq-18.6-h3883810_3.conda",
        "60fa3b973f6f68a367171336382d801404ee7b38c987c3b6a55c207086f736de",
    ),
    (
        "cyrus-sasl-2.1.28-hac629b4_1.conda",
        "7684da83306bb69686c0506fb09aa7074e1a55ade50c3a879e4e5df6eebb1009",
    ),
    (
        "icu-78.3-py310h44b86e0_2.conda",
        "9f07834f0c546ab14d885ce0366285f61f44e326c0edd1fc63b8294e113ae432",
    ),
    (
        "keyutils-1.6.3-h7cc23a3_1.conda",
        "dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963",
    ),
    (
        "krb5-1.22.2-hbc21106_2.conda",
        "2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4",
    ),
    (
        "libgcc-16.2.0-ha9f2e26_7.conda",
        "e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea",
    ),
    (
        "libiconv-1.18-h0cb94f2_3.conda",
        "f943117edb9cd4d9c61cc972eee5a34291dc55ea7a6e9e38da104995841cbcb6",
    ),
    (
        "libstdcxx-16.2.0-h934c35e_7.conda",
        "fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745",
    ),
    (
        "liburing-2.14-hb700be7_0.conda",
        "3d17b7aa90610afc65356e9e6149aeac0b2df19deda73a51f0a09cf04fd89286",
    ),
    (
        "libxml2-16-2.15.4-hf3af7cc_1.conda",
        "d1906463070c21f3215cd5de93164f31c44d5bac6ae9b5d8f5adf42b1e304039",
    ),
    (
        "libzlib-1.3.2-h25fd6f3_3.conda",
        "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736",
    ),
    (
        "lz4-c-1.10.0-hee9eb32_2.conda",
        "b8c0e930183e6b7f83cd35ace102f2b8c2f0faae41dc05255dc72f247dfc556a",
    ),
    (
        "ncurses-6.6-hdb14827_1.conda",
        "5d46557214ed184381dafe835b7c94a474a1c3b307a08a250b1ea4779b44ffb3",
    ),
    (
        "openldap-2.6.13-hbde042b_0.conda",
        "21c4f6c7f41dc9bec2ea2f9c80440d9a4d45a6f2ac13243e658f10dcf1044146",
    ),
    programs::OPENSSL,
    (
        "readline-8.3-hd6e31c0_1.conda",
        "01b3fe073a66e321970d09e04b388708f8cbdca5cdfbfcb7c9eeb470ad10383d",
    ),
    (
        "zstd-1.5.7-hb78ec9c_7.conda",
        "47d682b9f6d6ec9eb1a6e6c3e75ea6273e899e78fb7fc59f81d39745009fbc60",
    ),
    (
        "noarch/tzdata-2026c-h151e31d_0.conda",
        "b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8",
    ),
];

/// A running PostgreSQL server, whose superuser is `towline`.
pub struct Postgres {
    process: Process,
    /// The port on which the server listens.
    pub port: u16,
    /// The server's certificate, for `127.0.0.1`. A standby does not serve TLS.
    pub tls: ServerCertificate,
    dir: TempDir,
}

/// Patches the path of the time zones into the server's binary. The server finds all other files relative
/// to itself, but that path is built in. conda packages leave room there for the real path.
fn relocate(prefix: &Path) -> Result<()> {
    const ZONES: &str = "/share/zoneinfo";
    let server = prefix.join("bin/postgres");
    let path = format!("{}{ZONES}", prefix.display());
    let mut bytes = fs::read(&server)?;
    let mut strings = bytes.split_mut(|byte| *byte == 0);
    let room = strings.find(|text| text.ends_with(ZONES.as_bytes()) && text.len() >= path.len());
    let room =
        room.context("PostgreSQL has no room for the cache's path; set a shorter TOWLINE_CACHE")?;
    room.fill(0);
    room[..path.len()].copy_from_slice(path.as_bytes());
    Ok(fs::write(server, bytes)?)
}

/// Returns a command that does not run as root, which PostgreSQL refuses. In a user namespace, root
/// becomes another user who owns the same files.
pub(crate) fn unprivileged(path: PathBuf) -> Command {
    if !is_root() {
        return command(path);
    }
    let mut unshare = command("unshare");
    unshare.arg("--user").arg(path);
    unshare
}

fn program(name: &str) -> Result<Command> {
    Ok(unprivileged(programs::prefix("postgres", PACKAGES, relocate)?.join("bin").join(name)))
}

impl Postgres {
    /// The password of the user `towline`.
    pub const PASSWORD: &str = "password-of-the-database";

    /// Downloads PostgreSQL, unless it is already in the cache.
    pub fn fetch() -> Result<()> {
        program("postgres").map(drop)
    }

    /// Starts a server on a free loopback port.
    pub fn start() -> Result<Self> {
        Self::start_on("127.0.0.1")
    }

    /// Starts a server that pods can reach, since it also listens on the node's address. Call this inside the
    /// network namespace of a [`SingleNodeCluster`](crate::SingleNodeCluster).
    pub fn start_on_node() -> Result<Self> {
        Self::start_on(&format!("127.0.0.1,{}", crate::node::NODE_IP))
    }

    fn start_on(addresses: &str) -> Result<Self> {
        let dir = scratch("postgres")?;
        let port = free_port()?;
        let tls = ServerCertificate::new("127.0.0.1")?;
        fs::write(dir.path().join("password"), Self::PASSWORD)?;
        let flags =
            "--no-sync --no-locale -E UTF8 -U towline -A scram-sha-256 --pwfile password data";
        program("initdb")?.args(flags.split(' ')).current_dir(&dir).ok()?;
        towline_runtime::files::make_private(&tls.key())?;
        let settings = format!(
            "listen_addresses = '{addresses}'\nport = {port}\nunix_socket_directories = ''\nfsync = off
            max_connections = 200\nshared_buffers = 16MB\njit = off\ndynamic_shared_memory_type = mmap
            ssl = on\nssl_cert_file = '{}'\nssl_key_file = '{}'\n",
            tls.certificate().display(),
            tls.key().display()
        );
        fs::write(dir.path().join("data/postgresql.conf"), settings)?;
        fs::write(
            dir.path().join("data/pg_hba.conf"),
            "host all all all scram-sha-256\nhost replication all all scram-sha-256\n",
        )?;
        Ok(Self { process: Self::launch(&dir)?, port, tls, dir })
    }

    fn launch(dir: &TempDir) -> Result<Process> {
        fs::write(dir.path().join("log"), "")?;
        let mut process = Process::start(
            program("postgres")?.args(["-D", "data"]).current_dir(dir),
            &dir.path().join("log"),
        )?;
        eventually("PostgreSQL is ready", || {
            ensure!(process.exit_status().is_some() || process.log().contains("ready to accept"));
            Ok(())
        })?;
        process.check()?;
        Ok(process)
    }

    /// Starts a hot standby that streams from this server.
    pub fn standby(&self) -> Result<Self> {
        let dir = scratch("postgres")?;
        let port = free_port()?;
        let flags = ["--no-sync", "--checkpoint=fast", "--write-recovery-conf", "-D", "data", "-d"];
        program("pg_basebackup")?.args(flags).arg(self.url("postgres")).current_dir(&dir).ok()?;
        let path = dir.path().join("data/postgresql.conf");
        fs::write(&path, format!("{}port = {port}\nssl = off\n", fs::read_to_string(&path)?))?;
        Ok(Self {
            process: Self::launch(&dir)?,
            port,
            tls: ServerCertificate::new("127.0.0.1")?,
            dir,
        })
    }

    /// Turns a standby into a primary.
    pub fn promote(&self) -> Result<()> {
        Self::load(&self.url("postgres"), "SELECT pg_promote()")
    }

    /// Stops the server as a crash would.
    pub fn stop(&mut self) -> Result<()> {
        if self.process.exit_status().is_none() {
            signal(self.process.id(), Signal::QUIT)?;
        }
        crate::towline::exit_code(&mut self.process).map(drop)
    }

    /// Stops the server if it is running, and starts it again with the same data and port.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.process = Self::launch(&self.dir)?;
        Ok(())
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://towline:{}@127.0.0.1:{}/{database}", Self::PASSWORD, self.port)
    }

    /// Makes an empty database, and returns its URL.
    pub fn database(&self) -> Result<String> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("hub{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut create = program("createdb")?;
        create.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-U", "towline", &name]);
        create.env("PGPASSWORD", Self::PASSWORD).ok()?;
        Ok(self.url(&name))
    }

    /// Returns the database at this URL as plain SQL.
    pub fn dump(url: &str) -> Result<String> {
        program("pg_dump")?.args(["--no-owner", "--no-privileges", url]).ok()
    }

    /// Runs the SQL of a [dump](Self::dump) in the empty database at this URL.
    pub fn load(url: &str, sql: &str) -> Result<()> {
        Self::psql(url)?.run_with(sql)?.ok().map(drop)
    }

    /// Returns a `psql` command for the database at this URL. It reads SQL from its stdin.
    pub fn psql(url: &str) -> Result<Command> {
        let mut psql = program("psql")?;
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", url]);
        Ok(psql)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
