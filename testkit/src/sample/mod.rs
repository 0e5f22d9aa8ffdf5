//! One release's samples of the stored formats. `cargo xtask samples` writes them, and tests open them.

mod controllers;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser};
use towline_runtime::yaml;

pub use self::controllers::{Edge, start_balancer, stop};
use crate::{Agent, Hub, KubeEnv, scratch};

/// The name and value of the variable that holds the passphrase of `hub.backup`.
pub const PASSPHRASE: (&str, &str) = ("TOWLINE_PASSPHRASE", "the passphrase of the sample");

const HUB_ARCHIVE: &str = "hub.tar.zst";
const COMPRESSION_LEVEL: i32 = 19;

/// The samples that one release wrote.
pub struct Sample {
    /// The folder that holds the samples.
    pub dir: PathBuf,
}

impl Sample {
    /// Returns the path of a file in the sample's folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Writes a file of the sample as indented JSON.
    pub fn write_json(&self, name: &str, value: &Value) -> Result<()> {
        Ok(fs::write(self.file(name), format!("{value:#}\n"))?)
    }

    /// Reads a JSON file of the sample.
    pub fn read_json(&self, name: &str) -> Result<Value> {
        Ok(fs::read_to_string(self.file(name)).context(name.to_owned())?.parse()?)
    }

    /// Returns the text at this JSON pointer in `credentials.json`.
    pub fn credential(&self, pointer: &str) -> Result<String> {
        let credentials = self.read_json("credentials.json")?;
        let text = credentials.pointer(pointer).and_then(Value::as_str);
        Ok(text.with_context(|| format!("credentials.json has no {pointer}"))?.to_owned())
    }

    /// Stores the folder of a hub that has stopped. The plane's logs are deleted first, since they hold paths.
    pub fn pack_hub(&self, hub: &Hub) -> Result<()> {
        for entry in plane_folder(hub)?.read_dir()? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "log") {
                fs::remove_file(path)?;
            }
        }
        let encoder = zstd::Encoder::new(File::create(self.file(HUB_ARCHIVE))?, COMPRESSION_LEVEL)?;
        let mut archive = tar::Builder::new(encoder);
        archive.append_dir_all("data", hub.file(""))?;
        archive.into_inner()?.finish()?;
        Ok(())
    }

    /// Returns a new folder for [`Hub::start_in`], which holds a copy of the stored data directory.
    pub fn unpack_hub(&self) -> Result<TempDir> {
        let dir = scratch("hub")?;
        tar::Archive::new(zstd::Decoder::new(File::open(self.file(HUB_ARCHIVE))?)?).unpack(&dir)?;
        Ok(dir)
    }

    /// Starts an agent from a copy of the stored identity, and waits until a request passes to the cluster `prod`.
    pub fn start_agent(&self, hub: &Hub, kubeconfig: &Path) -> Result<Agent> {
        let dir = scratch("agent")?;
        fs::create_dir(dir.path().join("data"))?;
        fs::copy(self.file("identity.json"), dir.path().join("data/identity.json"))?;
        let mut agent = hub.agent_in(dir, kubeconfig, &[], &["--hub", &hub.url()])?;
        hub.wait_with("prod", &mut agent)?;
        Ok(agent)
    }

    /// Returns a client that reaches the hub's running plane directly, with the stored CA and token.
    pub fn plane_client(&self, hub: &Hub) -> Result<KubeEnv> {
        let port = fs::read_to_string(plane_folder(hub)?.join("port"))?;
        let ca = self.credential("/plane/ca")?;
        let cluster = KubeconfigCluster::new(format!("https://127.0.0.1:{port}"), Some(&ca));
        let user = KubeconfigUser::Token { token: self.credential("/plane/token")? };
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.add("dev", None, cluster, user);
        KubeEnv::new(&yaml::write_for_kubectl(&kubeconfig))
    }
}

/// Returns the folder of the only plane that a sample's hub has.
fn plane_folder(hub: &Hub) -> Result<PathBuf> {
    Ok(hub.file("planes").read_dir()?.next().context("the hub has no plane")??.path())
}
