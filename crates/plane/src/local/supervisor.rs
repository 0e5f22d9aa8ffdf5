//! Keeps one program running for as long as the hub runs, and no longer.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_api::{ClusterName, printable};
use towline_runtime::{Backoff, Failure, files};

use crate::config::Program;
use crate::error::StepError;

const STOP_TIMEOUT: Duration = Duration::from_secs(8);
/// A program that has run this long is considered healthy again.
const STABLE_RUN_TIME: Duration = Duration::from_secs(30);
/// A log that exceeds this size is moved to `NAME.log.1`.
const MAX_LOG_BYTES: u64 = 16 << 20;
const TAIL_BYTES: u64 = 8 << 10;
const TAIL_LINES: usize = 8;

/// Implements `towline plane run-part`: asks the kernel to kill this process when `parent` exits, and then
/// executes `program` in its place. Returns only on failure.
pub fn exec_component(parent: i32, program: &Path, flags: &[OsString]) -> Failure {
    if set_parent_process_death_signal(Some(Signal::KILL)).is_err()
        || getppid() != Pid::from_raw(parent)
    {
        return Failure::failed("the hub has ended");
    }
    let name = if program == "/proc/self/exe" { "towline".as_ref() } else { program };
    let error = std::process::Command::new(program).arg0(name).args(flags).exec();
    Failure::failed(format!("cannot run {}: {error}", program.display()))
}

pub(super) struct ProcessSpec {
    pub(super) plane: ClusterName,
    pub(super) launcher: PathBuf,
    pub(super) path: PathBuf,
    pub(super) program: Program,
    pub(super) folder: PathBuf,
    pub(super) log: PathBuf,
}

/// A program's crashes since it last ran steadily.
#[derive(Clone)]
pub(super) struct Crashes {
    pub(super) count: u32,
    pub(super) cause: String,
    pub(super) last_lines: Vec<String>,
}

#[derive(Default)]
struct ProcessState {
    has_started: bool,
    crashes: Option<Crashes>,
}

pub(super) struct SupervisedProcess {
    stop: CancellationToken,
    /// The sender is dropped when the program has stopped for good.
    state: watch::Receiver<ProcessState>,
    _stop_on_drop: DropGuard,
}

impl ProcessSpec {
    /// Spawns the program outside the terminal's process group, and without the hub's environment, which
    /// holds secrets.
    fn spawn(&self) -> std::io::Result<Child> {
        let log = || files::touch_private(&self.log).map_err(std::io::Error::other);
        let mut command = Command::new(&self.launcher);
        command
            .args(["plane", "run-part", &std::process::id().to_string()])
            .arg(&self.path)
            .args(&self.program.flags);
        command
            .env_clear()
            .envs(self.program.variables.iter().copied())
            .current_dir(&self.folder)
            .process_group(0);
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?).kill_on_drop(true).spawn()
    }

    fn last_lines(&self) -> std::io::Result<Vec<String>> {
        let mut file = std::fs::File::open(&self.log)?;
        let mut tail = Vec::new();
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.take(TAIL_BYTES).read_to_end(&mut tail)?;
        let lines: Vec<_> = String::from_utf8_lossy(&tail).lines().map(str::to_owned).collect();
        Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].to_vec())
    }

    /// Runs a program that exits by itself. Fails with the end of its log unless it succeeds.
    pub(super) async fn run_once(&self) -> Result<(), StepError> {
        let exit = async { self.spawn()?.wait().await }.await.map_err(StepError::permanent)?;
        if exit.success() {
            return Ok(());
        }
        let last_lines = self.last_lines().unwrap_or_default();
        let cause = last_lines.last().map_or("", String::as_str);
        Err(StepError::permanent(format!("{} ended ({exit}): {cause}", self.program.name)))
    }

    async fn monitor(&self, state: &watch::Sender<ProcessState>) -> Infallible {
        loop {
            tokio::time::sleep(STABLE_RUN_TIME).await;
            state.send_modify(|state| state.crashes = None);
            if self.log.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
                let _ = std::fs::copy(&self.log, self.log.with_extension("log.1"))
                    .and_then(|_| std::fs::File::create(&self.log));
            }
        }
    }

    async fn supervise(self, stop: CancellationToken, state: watch::Sender<ProcessState>) {
        let mut backoff = Backoff::new(Duration::from_millis(250), STABLE_RUN_TIME);
        let name = self.program.name;
        while stop.run_until_cancelled(backoff.wait()).await.is_some() {
            let started = Instant::now();
            let exit = match self.spawn() {
                Err(error) => error.to_string(),
                Ok(mut child) => {
                    state.send_modify(|state| state.has_started = true);
                    tokio::select! {
                        status = child.wait() => status.map_or_else(|error| error.to_string(), |status| status.to_string()),
                        never = self.monitor(&state) => match never {},
                        () = stop.cancelled() => return terminate(child).await,
                    }
                }
            };
            if started.elapsed() >= STABLE_RUN_TIME {
                backoff.reset();
            }
            let cause = printable(
                &format!("{name} ended ({exit}); its log is {}", self.log.display()),
                1000,
            );
            tracing::warn!("plane \"{}\": {cause}; starting it again", self.plane);
            let last_lines = self.last_lines().unwrap_or_default();
            state.send_modify(|state| {
                let count = state.crashes.as_ref().map_or(1, |earlier| earlier.count + 1);
                state.crashes = Some(Crashes { count, cause, last_lines });
            });
        }
    }
}

async fn terminate(mut child: Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = kill_process(pid, Signal::TERM);
    }
    if timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

impl SupervisedProcess {
    /// Spawns from one of the runtime's worker threads, because the kernel sends the parent-death signal when
    /// the spawning thread exits.
    pub(super) fn start(spec: ProcessSpec) -> Self {
        let stop = CancellationToken::new();
        let (sender, state) = watch::channel(ProcessState::default());
        tokio::spawn(spec.supervise(stop.clone(), sender));
        Self { _stop_on_drop: stop.clone().drop_guard(), stop, state }
    }

    pub(super) fn has_started(&self) -> bool {
        self.state.borrow().has_started
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(super) fn crashes(&self) -> Option<Crashes> {
        self.state.borrow().crashes.clone()
    }

    pub(super) async fn stop(&self) {
        self.stop.cancel();
        let _ = self.state.clone().wait_for(|_| false).await;
    }
}
