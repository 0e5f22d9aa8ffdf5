//! Data that earlier releases stored must open without loss. Each folder here holds the samples that one
//! release's binary wrote under `cargo xtask samples`, and every test runs over all of them.

pub(crate) mod addons;
pub(crate) mod buckets;
pub(crate) mod hubs;
mod installations;
pub(crate) mod planes;

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use towline_testkit::sample::{PASSPHRASE, Sample};
use towline_testkit::{Hub, KubeEnv, Postgres, Run, eventually, free_port, scratch};

use crate::{World, binary};

fn for_each_release(test: impl Fn(&Sample) -> Result<()>) -> Result<()> {
    let entries = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/formats"))?;
    let mut folders = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    folders.retain(|path| path.is_dir());
    ensure!(!folders.is_empty(), "there are no samples");
    for dir in folders {
        let sample = Sample { dir };
        test(&sample).with_context(|| format!("with the samples in {}", sample.dir.display()))?;
    }
    Ok(())
}

fn start_hub(dir: TempDir, database: Option<&str>) -> Result<Hub> {
    let port = free_port()?;
    let url = format!("https://127.0.0.1:{port}");
    // With --no-audit the hub deletes no event, however old the sample has become.
    Hub::start_in(binary(), dir, port, database, &["--url", &url, "--no-audit"])
}

fn hub_from_folder(sample: &Sample) -> Result<Hub> {
    start_hub(sample.unpack_hub()?, None)
}

fn hub_from_postgres(world: &World, sample: &Sample) -> Result<Hub> {
    let database = world.database()?;
    Postgres::load(&database, &std::fs::read_to_string(sample.file("postgres.sql"))?)?;
    start_hub(scratch("hub")?, Some(&database))
}

fn hub_from_backup(sample: &Sample) -> Result<Hub> {
    let dir = scratch("hub")?;
    let mut restore = Hub::command(binary(), dir.path(), None, &["restore"]);
    restore.arg(sample.file("hub.backup")).envs([PASSPHRASE]).ok()?;
    start_hub(dir, None)
}

/// A copy of the sample's hub, whose plane has been woken.
struct WokenPlane {
    hub: Hub,
    direct: KubeEnv,
}

impl WokenPlane {
    fn start(sample: &Sample) -> Result<Self> {
        // Every copy takes the stored ports if it finds them free, so only one may wake at a time.
        static WAKING: Mutex<()> = Mutex::new(());
        let hub = hub_from_folder(sample)?;
        let _turn = WAKING.lock().unwrap_or_else(PoisonError::into_inner);
        hub.cli("plane wake dev --timeout 120s").ok()?;
        Ok(Self { direct: sample.plane_client(&hub)?, hub })
    }

    /// Returns a command for the binary under test, with the plane's kubeconfig. `arguments` are split at spaces.
    fn towline(&self, arguments: &str) -> Command {
        let mut towline = self.direct.command(binary());
        towline.args(arguments.split_whitespace());
        towline
    }
}

/// Fails unless `shown` has every field and item of `recorded`. A later release may add more.
fn check_contains(shown: &Value, recorded: &Value) -> Result<()> {
    match recorded {
        Value::Object(fields) => {
            for (name, field) in fields {
                check_contains(&shown[name], field).with_context(|| format!("in {name:?}"))?;
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                let mut candidates = shown.as_array().into_iter().flatten();
                let is_there = candidates.any(|candidate| check_contains(candidate, item).is_ok());
                ensure!(is_there, "{item} is not among {shown}");
            }
        }
        _ => ensure!(shown == recorded, "it was {recorded}, and is now {shown}"),
    }
    Ok(())
}

/// `recorded` maps arguments to the JSON that they printed when the sample was written.
fn check_output(recorded: &Value, command: impl Fn(&str) -> Command) -> Result<()> {
    for (arguments, printed) in recorded.as_object().context("nothing is recorded")? {
        // On a busy machine, a hub's first calls to PostgreSQL may miss their deadline.
        let print = || command(&format!("{arguments} -o json")).ok();
        let shown = eventually(&format!("{arguments} succeeds"), print)?.parse()?;
        check_contains(&shown, printed).with_context(|| format!("in the output of {arguments}"))?;
    }
    Ok(())
}
