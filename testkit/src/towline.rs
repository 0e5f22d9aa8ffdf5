//! The real binary, as a hub and as an agent.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use towline_api::HubConfig;
use towline_runtime::{files, yaml};

use crate::cluster::scratch;
use crate::{Http, Process, Run, Signal, Via, command, eventually, free_port, signal};

/// Waits for a server to exit by itself, and returns its exit code.
fn exit_code(process: &mut Process) -> Result<Option<i32>> {
    let status = eventually("it exits", || process.exit_status().context("it runs"));
    Ok(status.with_context(|| process.log())?.code())
}

fn logs(process: &Process, text: &str, times: usize) -> Result<()> {
    eventually(&format!("the log says {text:?}"), || {
        let log = process.log();
        ensure!(log.matches(text).count() >= times, "it says:\n{log}");
        Ok(())
    })
}

pub struct Hub {
    pub process: Process,
    pub port: u16,
    binary: PathBuf,
    dir: TempDir,
}

impl Hub {
    /// On a free loopback port, from an empty folder.
    pub fn start(binary: &Path, flags: &[&str]) -> Result<Self> {
        Self::start_on(binary, free_port()?, flags)
    }

    pub fn start_on(binary: &Path, port: u16, flags: &[&str]) -> Result<Self> {
        let dir = scratch("hub")?;
        let process = Self::launch(binary, dir.path(), port, flags)?;
        Ok(Self { process, port, binary: binary.to_owned(), dir })
    }

    fn launch(binary: &Path, dir: &Path, port: u16, flags: &[&str]) -> Result<Process> {
        let mut hub = command(binary);
        hub.args(["hub", "--data-dir", "data", "--listen", &format!("127.0.0.1:{port}")])
            .args(flags)
            .current_dir(dir);
        std::fs::write(dir.join("log"), "")?;
        let mut process = Process::start(&mut hub, &dir.join("log"))?;
        eventually("the hub listens", || {
            ensure!(process.exit_status().is_some() || process.log().contains("listening on"));
            Ok(())
        })?;
        process.check()?;
        Ok(process)
    }

    /// Kills it, if it still runs, and starts it again from the same folder on [`Self::port`].
    pub fn restart(&mut self, flags: &[&str]) -> Result<()> {
        self.process.kill();
        self.process = Self::launch(&self.binary, self.dir.path(), self.port, flags)?;
        Ok(())
    }

    pub fn exit_code(&mut self) -> Result<Option<i32>> {
        exit_code(&mut self.process)
    }

    pub fn logs(&self, text: &str) -> Result<()> {
        logs(&self.process, text, 1)
    }

    /// A file in its data folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join("data").join(name)
    }

    /// The CLI, as the administrator. `arguments` are split at spaces.
    pub fn cli(&self, arguments: &str) -> Command {
        let mut cli = command(&self.binary);
        cli.env("TOWLINE_CONFIG", self.file("admin.yaml")).args(arguments.split_whitespace());
        cli
    }

    /// With no credential.
    pub fn http(&self) -> Result<Http> {
        Http::new(self.port, &self.file("ca.crt"))
    }

    pub fn admin_token(&self) -> Result<String> {
        let config: HubConfig =
            yaml::read(&files::read_text(&self.file("admin.yaml"))?).map_err(anyhow::Error::msg)?;
        Ok(config.token.expose())
    }

    pub fn admin_http(&self) -> Result<Http> {
        Ok(self.http()?.bearer(&self.admin_token()?))
    }

    /// Returns the join token.
    pub fn add(&self, name: &str) -> Result<String> {
        Ok(self.cli(&format!("cluster add {name}")).ok()?.trim().to_owned())
    }

    pub fn wait(&self, name: &str) -> Result<()> {
        self.cli(&format!("cluster wait {name} --timeout 90s")).ok().map(drop)
    }

    /// As [`Self::wait`], but it fails at once if `agent` exits, and always with the agent's log.
    pub fn wait_with(&self, name: &str, agent: &mut Agent) -> Result<()> {
        let waited = eventually("a request passes", || match agent.process.exit_status() {
            Some(_) => Ok(()),
            None => self.cli(&format!("cluster wait {name} --timeout 1s")).ok().map(drop),
        });
        agent.process.check()?;
        waited.with_context(|| agent.process.log())
    }

    /// Its entry in `cluster list -o json`.
    pub fn cluster(&self, name: &str) -> Result<Value> {
        let all: Vec<Value> = serde_json::from_str(&self.cli("cluster list -o json").ok()?)?;
        all.into_iter().find(|cluster| cluster["name"] == name).context("no such cluster")
    }

    /// What `towline kubeconfig` prints for these arguments.
    pub fn via(&self, arguments: &str) -> Result<Via> {
        Via::new(&self.cli(&format!("kubeconfig {arguments}")).ok()?)
    }

    /// Starts an agent for the cluster in `kubeconfig`, and does not wait for it.
    pub fn agent(
        &self,
        kubeconfig: &Path,
        variables: &[(&str, &OsStr)],
        flags: &[&str],
    ) -> Result<Agent> {
        let dir = scratch("agent")?;
        let mut agent = command(&self.binary);
        agent
            .args(["agent", "--data-dir", "data", "--kubeconfig"])
            .arg(kubeconfig)
            .current_dir(&dir);
        agent.args(flags).envs(variables.iter().copied());
        Ok(Agent {
            process: Process::start(&mut agent, &dir.path().join("log"))?,
            command: agent,
            dir,
        })
    }

    /// Adds a cluster, starts its agent, and waits until a request passes.
    pub fn connect(&self, name: &str, kubeconfig: &Path, flags: &[&str]) -> Result<Agent> {
        let mut agent =
            self.agent(kubeconfig, &[("TOWLINE_JOIN", self.add(name)?.as_ref())], flags)?;
        self.wait_with(name, &mut agent)?;
        Ok(agent)
    }
}

pub struct Agent {
    pub process: Process,
    /// What [`Self::restart`] runs.
    pub command: Command,
    dir: TempDir,
}

impl Agent {
    /// Kills it, if it still runs, and starts it again with an empty log.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill();
        std::fs::write(self.dir.path().join("log"), "")?;
        self.process = Process::start(&mut self.command, &self.dir.path().join("log"))?;
        Ok(())
    }

    pub fn terminate(&self) -> Result<()> {
        signal(self.process.id(), Signal::TERM)
    }

    pub fn exit_code(&mut self) -> Result<Option<i32>> {
        exit_code(&mut self.process)
    }

    /// Waits until its log has said `text` this many times.
    pub fn logs(&self, text: &str, times: usize) -> Result<()> {
        logs(&self.process, text, times)
    }

    pub fn identity_file(&self) -> PathBuf {
        self.dir.path().join("data/identity.json")
    }
}
