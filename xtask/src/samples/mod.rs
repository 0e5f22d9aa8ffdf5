//! `cargo xtask samples`: a release's binary writes a sample of every stored format.
//!
//! The tests in `crates/towline/tests/e2e/formats` expect the same names and values in every release's
//! folder. So add to what is written here, and do not change it.

mod cluster;
mod hub;
mod record;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use towline_testkit::sample::{self, PASSPHRASE, Sample};
use towline_testkit::{Hub, KubeEnv, Postgres, Run, free_port, is_root, programs, scratch};

use crate::cargo::{root, show, tool};
use crate::debian;

/// Leases and locks name their host, so the samples are written under this name.
const HOST_NAME: &str = "towline-sample";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The release's towline
    #[arg(long, value_name = "FILE")]
    binary: PathBuf,
    /// A new folder, such as crates/towline/tests/e2e/formats/RELEASE
    dir: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let binary = args.binary.canonicalize()?;
    let dir = std::path::absolute(&args.dir)?;
    ensure!(!dir.exists(), "{} exists, and a release's samples never change", dir.display());
    if fs::read_to_string("/proc/sys/kernel/hostname")?.trim() == HOST_NAME {
        fs::create_dir_all(&dir)?;
        return write(&binary, &Sample { dir });
    }
    ensure!(is_root(), "run this as root, since it needs a host name and a network of its own");
    debian::install(&["iproute2"])?;
    programs::fetch(programs::ALL)?;
    Postgres::fetch()?;
    let script = format!("hostname {HOST_NAME} && ip link set lo up && exec \"$0\" \"$@\"");
    let mut isolated = tool("unshare", "--uts --net sh -c");
    isolated.arg(script).arg(std::env::current_exe()?);
    show(isolated.args(["samples", "--binary"]).args([binary, dir]))
}

fn input(name: &str) -> Result<PathBuf> {
    Ok(root().join("xtask/src/samples/input").join(name).canonicalize()?)
}

fn write(binary: &Path, sample: &Sample) -> Result<()> {
    let mut hub = hub::start(binary)?;
    hub::fill(&hub, sample)?;
    let plane = sample.plane_client(&hub)?;
    hub::roll_out_addons(&hub, &plane, sample)?;
    cluster::fill(binary, &hub, &plane, sample)?;
    hub.cli("plane backup dev").ok()?;
    hub.cli("plane hibernate dev").ok()?;

    hub::restart(&mut hub)?;
    hub.subcommand(&["backup"]).arg(sample.file("hub.backup")).envs([PASSPHRASE]).ok()?;
    sample.write_json("backup.json", &record::lasting_state(&hub)?)?;

    hub.cli("plane wake dev").ok()?;
    write_postgres(binary, &sample.plane_client(&hub)?, sample)?;
    hub.cli("plane hibernate dev").ok()?;

    hub::restart(&mut hub)?;
    sample.write_json("sqlite.json", &record::whole_state(&hub)?)?;
    hub.stop()?;
    sample.pack_hub(&hub)
}

/// Moves the hub to PostgreSQL by restoring its backup, and then adds what a backup lacks: reports and
/// audit events.
fn write_postgres(binary: &Path, plane: &KubeEnv, sample: &Sample) -> Result<()> {
    let postgres = Postgres::start()?;
    let database = postgres.database()?;
    let dir = scratch("hub")?;
    let mut restore = Hub::command(binary, dir.path(), Some(&database), &["restore"]);
    restore.arg(sample.file("hub.backup")).envs([PASSPHRASE]).ok()?;
    let mut hub = Hub::start_in(binary, dir, free_port()?, Some(&database), hub::FLAGS)?;

    let mut agent = sample.start_agent(&hub, &plane.kubeconfig())?;
    hub::apply_addons(&hub)?;
    hub::make_audited_requests(&hub, sample)?;
    sample::stop(&mut agent.process)?;

    hub::restart(&mut hub)?;
    sample.write_json("postgres.json", &record::whole_state(&hub)?)?;
    hub.stop()?;
    Ok(fs::write(sample.file("postgres.sql"), Postgres::dump(&database)?)?)
}
