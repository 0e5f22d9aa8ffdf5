//! Running kustomize and helm, and collecting what they print.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use towline_runtime::Failure;

use super::file::MAX_MIB;

const MAX_STDERR_BYTES: u64 = 64 << 10;
const MAX_STDERR_LINES: usize = 20;
const CONFINED_TIME: Duration = Duration::from_secs(60);
const CONFINED_MIB: u64 = 1024;

/// Prefixes a relative path with `./`, so that no tool reads it as a flag, a URL or a chart in a repository.
pub(super) fn local_path(path: &Path) -> std::path::PathBuf {
    Path::new(".").join(path)
}

/// Returns what the tool prints for the source at `path`. If the tool succeeds, `warn` receives its stderr.
pub(super) fn run_tool(
    command: &mut Command,
    input: &str,
    path: &str,
    warn: &dyn Fn(&str),
) -> Result<String, Failure> {
    run(command, input, path, warn, false)
}

/// Like [`run_tool`], with limits on the tool's time and memory.
pub(super) fn run_confined(command: &mut Command, path: &str) -> Result<String, Failure> {
    command.env("GOMEMLIMIT", format!("{}MiB", CONFINED_MIB / 2)).env("GOMAXPROCS", "2");
    run(command, "", path, &|_| (), true)
}

/// Limits a tool's memory, and kills it unless `ended` closes in time. Returns whether it was killed.
fn confine(tool: Pid, ended: &Receiver<()>) -> bool {
    let bytes = Some(CONFINED_MIB << 20);
    let _ = prlimit(Some(tool), Resource::Data, Rlimit { current: bytes, maximum: bytes });
    let is_late = ended.recv_timeout(CONFINED_TIME) == Err(RecvTimeoutError::Timeout);
    is_late && kill_process(tool, Signal::KILL).is_ok()
}

fn run(
    command: &mut Command,
    input: &str,
    path: &str,
    warn: &dyn Fn(&str),
    is_confined: bool,
) -> Result<String, Failure> {
    let tool = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let cannot = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => Failure::input(format!("{path} needs {tool}, which is not on PATH")),
        _ => Failure::failed(format!("cannot run {tool} for {path}: {error}")),
    };
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot)?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let stdout = child.stdout.take().expect("stdout is piped");
    let mut stderr = child.stderr.take().expect("stderr is piped");
    let mut output = Vec::new();
    let mut stderr_text = Vec::new();
    let pid = Pid::from_child(&child);
    let (read, is_late) = std::thread::scope(|scope| {
        let (is_running, ended) = mpsc::sync_channel(0);
        let watchdog = is_confined.then(|| scope.spawn(move || confine(pid, &ended)));
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        scope.spawn(|| {
            stderr.by_ref().take(MAX_STDERR_BYTES).read_to_end(&mut stderr_text)?;
            std::io::copy(&mut stderr, &mut std::io::sink())
        });
        let read = stdout.take((MAX_MIB as u64) << 20).read_to_end(&mut output);
        drop(is_running);
        (read, watchdog.is_some_and(|watchdog| watchdog.join().unwrap_or_default()))
    });
    let status = child.wait().map_err(cannot)?;
    if is_late {
        return Err(Failure::input(format!(
            "{tool} takes over {CONFINED_TIME:?} for {path}, which is the limit"
        )));
    }
    if read.map_err(cannot)? == MAX_MIB << 20 {
        return Err(Failure::input(format!("{tool} prints over {MAX_MIB} MiB for {path}")));
    }
    let stderr_text = String::from_utf8_lossy(&stderr_text);
    let stderr_text =
        stderr_text.lines().filter(|line| !line.trim().is_empty()).take(MAX_STDERR_LINES);
    if !status.success() {
        return Err(Failure {
            excerpt: stderr_text.map(str::to_owned).collect(),
            ..Failure::input(format!("{tool} could not expand {path}:"))
        });
    }
    stderr_text.for_each(|line| warn(&format!("{tool}: {line}")));
    String::from_utf8(output)
        .map_err(|_| Failure::input(format!("what {tool} prints for {path} is not UTF-8")))
}
