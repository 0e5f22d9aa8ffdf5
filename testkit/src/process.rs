//! A child process with a log file.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use towline_runtime::{Failure, files};

/// A child process, which is killed when this value is dropped.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, with its stdout and stderr appended to the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self, Failure> {
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        command
            .stdin(Stdio::null())
            .stdout(files::touch_private(log)?)
            .stderr(files::touch_private(log)?);
        let child = command
            .spawn()
            .map_err(|error| Failure::failed(format!("cannot start {name}: {error}")))?;
        Ok(Self { name, child, log: log.to_owned() })
    }

    /// Returns the process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns the whole log so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Returns the exit status, or `None` while the process runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Fails, with the end of the log, if the process has exited.
    pub fn check(&mut self) -> Result<(), Failure> {
        let Some(status) = self.exit_status() else { return Ok(()) };
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(5)..].join("\n");
        Err(Failure::failed(format!("{} ended ({status}); its log ends:\n{last}", self.name)))
    }

    /// Sends SIGKILL, and waits for the process to exit.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
