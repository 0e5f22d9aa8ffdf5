//! Running commands and waiting on conditions, each with a deadline.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Seek, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal};

use crate::Process;

/// The time limit that ends a hang. It is far above what anything takes on a loaded machine.
pub(crate) const HANG_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(600);

/// Returns whether this process runs as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Returns a command with the pinned programs first on `PATH`, and no other variable but Go's `GOGC`.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let folders = [crate::programs::folder()]
        .into_iter()
        .chain(std::env::split_paths(&inherited))
        .chain(["/usr/sbin".into()]);
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::join_paths(folders).unwrap_or(inherited.clone()));
    command.envs(std::env::var_os("GOGC").map(|percent| ("GOGC", percent)));
    command
}

/// Retries `check` until it passes, for up to two minutes. `what` completes "gave up waiting until".
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let attempt = Instant::now();
        match check() {
            Err(_) if start.elapsed() < HANG_TIMEOUT => {
                let backoff = (start.elapsed() / 20).clamp(MIN_PAUSE, Duration::from_millis(100));
                // A check that starts a program must leave the CPU to whatever it waits for.
                std::thread::sleep(backoff.max((attempt.elapsed() * 3).min(MAX_PAUSE)));
            }
            result => return result.with_context(|| format!("gave up waiting until {what}")),
        }
    }
}

/// Waits until `process` accepts connections, and fails at once if it exits.
pub fn listening(process: &mut Process, host: &str, port: u16) -> Result<()> {
    eventually(&format!("{host}:{port} is open"), || {
        ensure!(process.exit_status().is_some() || TcpStream::connect((host, port)).is_ok());
        Ok(())
    })?;
    Ok(process.check()?)
}

/// Signals a child of this process.
pub fn signal(id: u32, signal: Signal) -> Result<()> {
    Ok(rustix::process::kill_process(Pid::from_raw(id.try_into()?).context("no process")?, signal)?)
}

/// Returns the resident memory of the process with this id.
pub fn resident_kib(id: u32) -> Result<u64> {
    memory_kib(id, "VmRSS:")
}

/// Returns the highest resident memory that the process with this id has had.
pub fn peak_resident_kib(id: u32) -> Result<u64> {
    memory_kib(id, "VmHWM:")
}

fn memory_kib(id: u32, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    let value =
        status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    Ok(value.with_context(|| format!("no {field}"))?.parse()?)
}

/// The result of a command that has exited.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    /// The standard output.
    pub stdout: String,
    /// The standard error.
    pub stderr: String,
}

impl Output {
    /// Returns the stdout. Fails, with both outputs, unless the exit code is 0.
    pub fn ok(self) -> Result<String> {
        ensure!(self.code == Some(0), "exit code {:?}\n{}{}", self.code, self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

/// Ways to run a [`Command`] that fail if the command hangs.
pub trait Run {
    /// Starts the command with this stdin. Its stdout can then be read line by line.
    fn start_with(&mut self, input: &[u8]) -> Result<RunningCommand>;

    /// Starts the command with an empty stdin.
    fn start(&mut self) -> Result<RunningCommand> {
        self.start_with(b"")
    }

    /// Runs the command to its end with this stdin. Any exit code is accepted.
    fn run_with(&mut self, input: &str) -> Result<Output> {
        self.start_with(input.as_bytes())?.finish()
    }

    /// Runs the command to its end with an empty stdin. Any exit code is accepted.
    fn run(&mut self) -> Result<Output> {
        self.run_with("")
    }

    /// Runs the command and returns its stdout. Fails unless the exit code is 0.
    fn ok(&mut self) -> Result<String> {
        self.run()?.ok()
    }
}

impl Run for Command {
    fn start_with(&mut self, input: &[u8]) -> Result<RunningCommand> {
        let name = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        let mut stdin = tempfile::tempfile()?;
        let stderr = tempfile::tempfile()?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        self.stdin(stdin).stdout(Stdio::piped()).stderr(stderr.try_clone()?);
        let mut child = self.spawn().with_context(|| format!("cannot start {name}"))?;
        let mut stdout = BufReader::new(child.stdout.take().context("no stdout")?);
        let (sender, lines) = sync_channel(1024);
        std::thread::spawn(move || {
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).is_ok_and(|count| count > 0)
                && sender.send(String::from_utf8_lossy(&line).into_owned()).is_ok()
            {
                line.clear();
            }
        });
        Ok(RunningCommand { name, child, lines, stderr })
    }
}

/// A command that has been started. It is killed when this value is dropped.
pub struct RunningCommand {
    name: String,
    child: Child,
    lines: Receiver<String>,
    stderr: std::fs::File,
}

impl RunningCommand {
    /// Returns the process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn next(&mut self) -> Result<Option<String>> {
        match self.lines.recv_timeout(HANG_TIMEOUT) {
            Ok(line) => Ok(Some(line)),
            Err(RecvTimeoutError::Disconnected) => Ok(None),
            Err(RecvTimeoutError::Timeout) => bail!("{} hangs\n{}", self.name, self.stderr()?),
        }
    }

    /// Returns the stderr so far. Reading does not move the offset that the child writes at.
    pub fn stderr(&self) -> Result<String> {
        let mut bytes = vec![0; self.stderr.metadata()?.len().try_into()?];
        self.stderr.read_exact_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns the next line of stdout, with its line end. Fails if stdout ends first.
    pub fn line(&mut self) -> Result<String> {
        match self.next()? {
            Some(line) => Ok(line),
            None => bail!("{} ended early\n{}", self.name, self.stderr()?),
        }
    }

    /// Kills the command if it is still running, and returns its output.
    pub fn interrupt(mut self) -> Result<Output> {
        self.child.kill()?;
        self.finish()
    }

    /// Waits for the command to exit. The stdout lacks the lines that [`Self::line`] has returned.
    pub fn finish(mut self) -> Result<Output> {
        let mut stdout = String::new();
        while let Some(line) = self.next()? {
            stdout.push_str(&line);
        }
        let status = eventually(&format!("{} exits", self.name), || {
            self.child.try_wait()?.context("it runs")
        })?;
        Ok(Output { code: status.code(), stdout, stderr: self.stderr()? })
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
