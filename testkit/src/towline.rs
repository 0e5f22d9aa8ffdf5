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
use crate::{Http, KubeEnv, Process, Run, Signal, command, eventually, free_port, signal};

/// Waits for a server to exit by itself, and returns its exit code.
pub(crate) fn exit_code(process: &mut Process) -> Result<Option<i32>> {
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

/// A running `towline hub`.
pub struct Hub {
    /// The hub's process.
    pub process: Process,
    /// The port on which the hub listens.
    pub port: u16,
    binary: PathBuf,
    /// The URL of the shared database, if the hub is a replica.
    database: Option<String>,
    /// Environment variables for the next [`Self::restart`].
    pub variables: Vec<(&'static str, String)>,
    dir: TempDir,
}

impl Hub {
    /// The `TOWLINE_HUB_SECRET` of every replica.
    pub const SECRET: &str = "the-secret-of-every-replica";

    /// Starts a hub on a free loopback port, with an empty data directory.
    pub fn start(binary: &Path, flags: &[&str]) -> Result<Self> {
        Self::start_on(binary, free_port()?, flags)
    }

    /// Starts a hub on this loopback port, with an empty data directory.
    pub fn start_on(binary: &Path, port: u16, flags: &[&str]) -> Result<Self> {
        Self::start_in(binary, scratch("hub")?, port, None, flags)
    }

    /// Starts a replica on the database at this URL. All replicas have [`Self::SECRET`].
    pub fn replica(binary: &Path, database: &str, flags: &[&str]) -> Result<Self> {
        Self::start_in(binary, scratch("hub")?, free_port()?, Some(database), flags)
    }

    /// Starts a hub whose data directory is `data` in `dir`, which may already hold data.
    pub fn start_in(
        binary: &Path,
        dir: TempDir,
        port: u16,
        database: Option<&str>,
        flags: &[&str],
    ) -> Result<Self> {
        let process = Self::launch(binary, dir.path(), port, database, &[], flags)?;
        Ok(Self {
            process,
            port,
            binary: binary.to_owned(),
            database: database.map(str::to_owned),
            variables: Vec::new(),
            dir,
        })
    }

    /// Returns `towline hub` with these arguments, for the data directory in `dir` and this database.
    pub fn command(
        binary: &Path,
        dir: &Path,
        database: Option<&str>,
        arguments: &[&str],
    ) -> Command {
        let mut hub = command(binary);
        hub.arg("hub").args(arguments).args(["--data-dir", "data"]).current_dir(dir);
        hub.envs(
            database
                .into_iter()
                .flat_map(|url| [("TOWLINE_DATABASE", url), ("TOWLINE_HUB_SECRET", Self::SECRET)]),
        );
        hub
    }

    fn launch(
        binary: &Path,
        dir: &Path,
        port: u16,
        database: Option<&str>,
        variables: &[(&str, String)],
        flags: &[&str],
    ) -> Result<Process> {
        let mut hub = Self::command(binary, dir, database, &[]);
        if !flags.contains(&"--listen") {
            hub.args(["--listen", &format!("127.0.0.1:{port}")]);
        }
        // Loopback is too fast for the default to compress, so a run of the tests chooses these for every hub.
        for name in ["TOWLINE_LINK_COMPRESSION", "TOWLINE_DOCUMENT_CACHE_MIB", "TOWLINE_INNER_TLS"]
        {
            hub.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        hub.envs(variables.iter().cloned());
        // On a small machine the default is one thread, and then nothing would test a hub with several.
        hub.args(flags).envs(database.map(|_| ("TOWLINE_THREADS", "2")));
        std::fs::write(dir.join("log"), "")?;
        let mut process = Process::start(&mut hub, &dir.join("log"))?;
        eventually("the hub listens", || {
            ensure!(process.exit_status().is_some() || process.log().contains("listening on"));
            Ok(())
        })?;
        process.check()?;
        Ok(process)
    }

    /// Kills the hub if it is running, and starts it again from the same folder on [`Self::port`].
    pub fn restart(&mut self, flags: &[&str]) -> Result<()> {
        self.process.kill();
        self.process = Self::launch(
            &self.binary,
            self.dir.path(),
            self.port,
            self.database.as_deref(),
            &self.variables,
            flags,
        )?;
        Ok(())
    }

    /// Waits for the hub to exit, and returns its exit code, or `None` if a signal ended it.
    pub fn exit_code(&mut self) -> Result<Option<i32>> {
        exit_code(&mut self.process)
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(&mut self) -> Result<()> {
        signal(self.process.id(), Signal::TERM)?;
        ensure!(self.exit_code()? == Some(0), "{}", self.process.log());
        Ok(())
    }

    /// Returns `towline hub` with these arguments, for this hub's data directory and database.
    pub fn subcommand(&self, arguments: &[&str]) -> Command {
        Self::command(&self.binary, self.dir.path(), self.database.as_deref(), arguments)
    }

    /// Returns the value of one metric sample, such as `links{state="cut"}`.
    pub fn metric(&self, sample: &str) -> Result<u64> {
        let page = self.admin_http()?.get("/towline/metrics")?.text()?;
        let start = format!("towline_{sample} ");
        Ok(page
            .lines()
            .find_map(|line| line.strip_prefix(&start))
            .with_context(|| format!("no {start}in {page}"))?
            .parse()?)
    }

    /// Waits until a metric sample is `least` or more.
    pub fn metric_reaches(&self, sample: &str, least: u64) -> Result<()> {
        eventually(&format!("{sample} is {least} or more"), || {
            let value = self.metric(sample)?;
            ensure!(value >= least, "it is {value}");
            Ok(())
        })
    }

    /// Returns the hub's URL on loopback.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Waits until the hub's log contains `text`.
    pub fn logs(&self, text: &str) -> Result<()> {
        logs(&self.process, text, 1)
    }

    /// Returns the path of a file in the hub's data directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join("data").join(name)
    }

    /// Returns a CLI command that runs as the administrator. `arguments` are split at spaces.
    pub fn cli(&self, arguments: &str) -> Command {
        let mut cli = command(&self.binary);
        cli.env("TOWLINE_CONFIG", self.file("admin.yaml")).args(arguments.split_whitespace());
        cli
    }

    /// Returns an HTTP client that sends no credential.
    pub fn http(&self) -> Result<Http> {
        Http::new(self.port, &self.file("ca.crt"))
    }

    /// Returns the token in the hub's `admin.yaml`.
    pub fn admin_token(&self) -> Result<String> {
        let config: HubConfig =
            yaml::read(&files::read_text(&self.file("admin.yaml"))?).map_err(anyhow::Error::msg)?;
        Ok(config.token.expose())
    }

    /// Returns an HTTP client that sends the administrator's token.
    pub fn admin_http(&self) -> Result<Http> {
        Ok(self.http()?.bearer(&self.admin_token()?))
    }

    /// Adds a cluster, and returns its join token.
    pub fn add(&self, name: &str) -> Result<String> {
        Ok(self.cli(&format!("cluster add {name}")).ok()?.trim().to_owned())
    }

    /// Waits until a request passes to the cluster with this name.
    pub fn wait(&self, name: &str) -> Result<()> {
        self.cli(&format!("cluster wait {name} --timeout 90s")).ok().map(drop)
    }

    /// Like [`Self::wait`], but fails at once if `agent` exits. Any error includes the agent's log.
    pub fn wait_with(&self, name: &str, agent: &mut Agent) -> Result<()> {
        let waited = eventually("a request passes", || match agent.process.exit_status() {
            Some(_) => Ok(()),
            None => self.cli(&format!("cluster wait {name} --timeout 1s")).ok().map(drop),
        });
        agent.process.check()?;
        waited.with_context(|| agent.process.log())
    }

    /// Returns a cluster's entry in `cluster list -o json`.
    pub fn cluster(&self, name: &str) -> Result<Value> {
        let all: Vec<Value> = serde_json::from_str(&self.cli("cluster list -o json").ok()?)?;
        all.into_iter().find(|cluster| cluster["name"] == name).context("no such cluster")
    }

    /// Returns a client with the kubeconfig that `towline kubeconfig` prints for these arguments.
    pub fn kube_env(&self, arguments: &str) -> Result<KubeEnv> {
        KubeEnv::new(&self.cli(&format!("kubeconfig {arguments}")).ok()?)
    }

    /// Starts an agent for the cluster in `kubeconfig`, and does not wait for it.
    pub fn agent(
        &self,
        kubeconfig: &Path,
        variables: &[(&str, &OsStr)],
        flags: &[&str],
    ) -> Result<Agent> {
        self.agent_in(scratch("agent")?, kubeconfig, variables, flags)
    }

    /// Like [`Self::agent`], but the data directory is `data` in `dir`, which may already hold an identity.
    pub fn agent_in(
        &self,
        dir: TempDir,
        kubeconfig: &Path,
        variables: &[(&str, &OsStr)],
        flags: &[&str],
    ) -> Result<Agent> {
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

/// A running `towline agent`.
pub struct Agent {
    /// The agent's process.
    pub process: Process,
    /// The command that [`Self::restart`] runs.
    pub command: Command,
    dir: TempDir,
}

impl Agent {
    /// Kills the agent if it is running, and starts it again with an empty log.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill();
        std::fs::write(self.dir.path().join("log"), "")?;
        self.process = Process::start(&mut self.command, &self.dir.path().join("log"))?;
        Ok(())
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&self) -> Result<()> {
        signal(self.process.id(), Signal::TERM)
    }

    /// Waits for the agent to exit, and returns its exit code, or `None` if a signal ended it.
    pub fn exit_code(&mut self) -> Result<Option<i32>> {
        exit_code(&mut self.process)
    }

    /// Waits until the agent's log contains `text` this many times.
    pub fn logs(&self, text: &str, times: usize) -> Result<()> {
        logs(&self.process, text, times)
    }

    /// Returns the path of the agent's stored identity.
    pub fn identity_file(&self) -> PathBuf {
        self.dir.path().join("data/identity.json")
    }
}
