//! The commands with which a loader runs kustomize and helm.

use std::path::{Path, PathBuf};
use std::process::Command;

use towline_runtime::Failure;

use super::loader::{Host, Loader};
use super::tools::{run_confined, run_tool};

/// The variables through which Go's programs find a proxy.
const PROXY_VARIABLES: [&str; 2] = ["HTTP_PROXY", "HTTPS_PROXY"];
/// No server can listen on this port, so a program that tries to reach the network fails.
const DEAD_PROXY: &str = "http://127.0.0.1:0";

/// Returns the path of a program that a hub runs: beside the hub's binary, or else the first on `PATH`.
pub fn hub_program(name: &str) -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|own| Some(own.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(std::env::split_paths(&path));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// Returns the failure of a hub that lacks a program.
pub fn missing_on_hub(name: &str) -> Failure {
    Failure::input(format!(
        "this hub has no {name}. towline's image and release archive carry one; or install it beside the hub's binary, or on its PATH"
    ))
}

impl Loader {
    fn run(&self, mut command: Command, name: &str) -> Result<String, Failure> {
        if self.host != Host::Hub {
            return run_tool(&mut command, "", name, &self.warn);
        }
        let home = tempfile::tempdir().map_err(Failure::failed)?;
        command.env_clear().current_dir(home.path());
        command.envs(["HOME", "TMPDIR", "PATH"].map(|variable| (variable, home.path())));
        command.envs(PROXY_VARIABLES.map(|variable| (variable, DEAD_PROXY)));
        run_confined(&mut command, name)
    }

    /// Returns what kustomize builds from `folder`. Errors call the folder `name`.
    pub(super) fn kustomize(&self, folder: &Path, name: &str) -> Result<String, Failure> {
        let (program, verb) = match self.host {
            Host::Hub => (hub_program("kustomize").map(|program| (program, "build")))
                .or_else(|| Some((hub_program("kubectl")?, "kustomize")))
                .ok_or_else(|| missing_on_hub("kustomize"))?,
            Host::Local | Host::Upload => ("kubectl".into(), "kustomize"),
        };
        let mut command = Command::new(program);
        command.arg(verb).arg(folder);
        self.run(command, name)
    }

    /// Returns the archive that helm packs from `folder`, by its `.helmignore`.
    pub(super) fn package(&self, folder: &Path, name: &str) -> Result<Vec<u8>, Failure> {
        let program = match self.host {
            Host::Hub => hub_program("helm").ok_or_else(|| missing_on_hub("helm"))?,
            Host::Local | Host::Upload => "helm".into(),
        };
        let output = tempfile::tempdir().map_err(Failure::failed)?;
        let mut command = Command::new(program);
        command.arg("package").arg(folder).arg("--destination").arg(output.path());
        self.run(command, name)?;
        let packed = output.path().read_dir().map_err(Failure::failed)?.flatten().next();
        let packed = packed.ok_or_else(|| Failure::failed(format!("helm did not pack {name}")))?;
        std::fs::read(packed.path()).map_err(Failure::failed)
    }
}
