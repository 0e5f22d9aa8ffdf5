//! The local API of Debian's CrowdSec, on loopback and with no central API.
//!
//! The package is unpacked and not installed, because installing it registers with the central API.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use crate::{Process, Run, command, free_port, listening, programs, scratch};

/// A running local API.
pub struct CrowdSec {
    /// The server's process.
    pub process: Process,
    /// The API's URL.
    pub url: String,
    dir: TempDir,
}

fn cscli(dir: &TempDir, arguments: &str) -> Result<String> {
    let mut cscli = command(CrowdSec::fetch()?.join("cscli"));
    cscli.arg("-c").arg(dir.path().join("config.yaml")).args(arguments.split(' ')).ok()
}

impl CrowdSec {
    /// The key of the one bouncer.
    pub const KEY: &str = "key-of-the-bouncer";

    /// Unpacks the package unless it is already in the cache, and returns the folder of its programs.
    pub fn fetch() -> Result<PathBuf> {
        let folder = programs::pinned_folder("crowdsec", ["debian"].into_iter());
        let _lock = programs::lock()?;
        if !folder.join("complete").exists() {
            let download = scratch("crowdsec")?;
            let get =
                || command("apt-get").args(["download", "crowdsec"]).current_dir(&download).ok();
            get().or_else(|_| command("apt-get").arg("update").ok().and_then(|_| get()))?;
            for package in download.path().read_dir()? {
                command("dpkg-deb").arg("--extract").arg(package?.path()).arg(&folder).ok()?;
            }
            fs::write(folder.join("complete"), "")?;
        }
        Ok(folder.join("usr/bin"))
    }

    /// Starts the API on a free loopback port. It reads no logs, and has no hub.
    pub fn start() -> Result<Self> {
        let dir = scratch("crowdsec")?;
        let port = free_port()?;
        let url = format!("http://127.0.0.1:{port}");
        let file = |name: &str| dir.path().join(name);
        let config = json!({
            "common": {"log_media": "stdout", "log_level": "info"},
            "config_paths": {"config_dir": dir.path(), "data_dir": dir.path(), "hub_dir": dir.path(), "simulation_path": file("simulation.yaml")},
            "db_config": {"type": "sqlite", "db_path": file("db"), "use_wal": true},
            "api": {
                "client": {"credentials_path": file("machine.yaml")},
                "server": {"listen_uri": format!("127.0.0.1:{port}"), "profiles_path": file("profiles.yaml"), "console_path": file("console.yaml")},
            },
            "prometheus": {"enabled": false},
        });
        let profile = json!({"name": "all", "filters": ["Alert.Remediation == true"], "decisions": [{"type": "ban", "duration": "4h"}]});
        for (name, content) in
            [("config.yaml", config), ("profiles.yaml", profile), ("simulation.yaml", json!({}))]
        {
            fs::write(file(name), content.to_string())?;
        }
        let credentials = file("machine.yaml").display().to_string();
        cscli(
            &dir,
            &format!("machines add tests --password password --url {url} --file {credentials}"),
        )?;
        cscli(&dir, &format!("bouncers add edge --key {}", Self::KEY))?;
        let mut server = command(Self::fetch()?.join("crowdsec"));
        let mut process =
            Process::start(server.arg("-no-cs").arg("-c").arg(file("config.yaml")), &file("log"))?;
        listening(&mut process, "127.0.0.1", port)?;
        Ok(Self { process, url, dir })
    }

    /// Runs `cscli decisions` with these arguments, which spaces separate.
    pub fn decisions(&self, arguments: &str) -> Result<String> {
        cscli(&self.dir, &format!("decisions {arguments}"))
    }
}
