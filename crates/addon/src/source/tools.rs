//! Running the user's own kubectl and helm.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use towline_runtime::Failure;

use super::file::{MAX_MIB, SourceFile};

const MAX_STDERR_BYTES: u64 = 64 << 10;
const MAX_STDERR_LINES: usize = 20;

/// Prefixes a relative path with `./`, so that no tool reads it as a flag, a URL or a chart in a repository.
pub(super) fn local_path(path: &Path) -> std::path::PathBuf {
    Path::new(".").join(path)
}

pub(super) fn kustomize(folder: &Path, warn: &dyn Fn(&str)) -> Result<SourceFile, Failure> {
    let name = folder.to_string_lossy();
    let text = run_tool(
        Command::new("kubectl").arg("kustomize").arg(local_path(folder)),
        "",
        &name,
        warn,
    )?;
    Ok(SourceFile { name: format!("{name} (from kubectl)"), text: text.replace("\r\n", "\n") })
}

/// Returns what the tool prints for the source at `path`. If the tool succeeds, `warn` receives its stderr.
pub(super) fn run_tool(
    command: &mut Command,
    input: &str,
    path: &str,
    warn: &dyn Fn(&str),
) -> Result<String, Failure> {
    let tool = command.get_program().to_string_lossy().into_owned();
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
    let read = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        scope.spawn(|| {
            stderr.by_ref().take(MAX_STDERR_BYTES).read_to_end(&mut stderr_text)?;
            std::io::copy(&mut stderr, &mut std::io::sink())
        });
        stdout.take((MAX_MIB as u64) << 20).read_to_end(&mut output)
    });
    let status = child.wait().map_err(cannot)?;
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
