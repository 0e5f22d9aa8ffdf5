//! Running the user's own kubectl and helm.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use towline_api::objects::Values;
use towline_api::{AddonName, Namespace};
use towline_runtime::Failure;

use crate::render::{File, MAX_MIB};

const MAX_SAID_BYTES: u64 = 64 << 10;
const MAX_SAID_LINES: usize = 20;

/// What a chart is told.
pub struct Installation<'a> {
    pub name: &'a AddonName,
    pub namespace: &'a Namespace,
    pub values: &'a Values,
    pub version: Option<&'a str>,
    /// Each as `GROUP/VERSION` or `GROUP/VERSION/KIND`.
    pub api_versions: &'a [String],
}

/// So that no path passes for a flag, a URL or a chart in a repository.
fn local(path: &Path) -> std::path::PathBuf {
    Path::new(".").join(path)
}

pub(super) fn kustomize(folder: &Path, warn: impl Fn(&str)) -> Result<File, Failure> {
    run(Command::new("kubectl").arg("kustomize").arg(local(folder)), "", folder, warn)
}

pub(super) fn helm(
    chart: &Path,
    installation: &Installation<'_>,
    warn: impl Fn(&str),
) -> Result<File, Failure> {
    let Installation { name, namespace, values, version, api_versions } = installation;
    let mut helm = Command::new("helm");
    helm.args(["template", name.as_str()]).arg(local(chart));
    helm.args(["--namespace", namespace.as_str(), "--include-crds", "--values", "-"]);
    helm.args(version.map(|version| format!("--kube-version={version}")));
    helm.args(api_versions.iter().map(|served| format!("--api-versions={served}")));
    // Values may be secrets, and so are no arguments.
    run(&mut helm, &serde_json::json!(values).to_string(), chart, warn)
}

fn run(
    command: &mut Command,
    input: &str,
    path: &Path,
    warn: impl Fn(&str),
) -> Result<File, Failure> {
    let (tool, path) = (command.get_program().to_string_lossy().into_owned(), path.display());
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
    let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped")
    };
    let (mut output, mut said) = (Vec::new(), Vec::new());
    let read = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        scope.spawn(|| {
            stderr.by_ref().take(MAX_SAID_BYTES).read_to_end(&mut said)?;
            std::io::copy(&mut stderr, &mut std::io::sink())
        });
        stdout.take((MAX_MIB as u64) << 20).read_to_end(&mut output)
    });
    let status = child.wait().map_err(cannot)?;
    if read.map_err(cannot)? == MAX_MIB << 20 {
        return Err(Failure::input(format!("{tool} prints over {MAX_MIB} MiB for {path}")));
    }
    let said = String::from_utf8_lossy(&said);
    let said = said.lines().filter(|line| !line.trim().is_empty()).take(MAX_SAID_LINES);
    if !status.success() {
        return Err(Failure {
            excerpt: said.map(str::to_owned).collect(),
            ..Failure::input(format!("{tool} could not expand {path}:"))
        });
    }
    said.for_each(|line| warn(&format!("{tool}: {line}")));
    let text = String::from_utf8(output)
        .map_err(|_| Failure::input(format!("what {tool} prints for {path} is not UTF-8")))?;
    Ok(File { name: format!("{path} (from {tool})"), text: text.replace("\r\n", "\n") })
}
