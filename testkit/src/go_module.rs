//! The Go modules in `conformance/`, whose programs are built once into the cache.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::programs;

/// One of the checkout's Go modules.
pub struct GoModule {
    /// The module's folder.
    pub folder: &'static str,
    /// The text of the files on which the module's programs depend.
    pub(crate) sources: [&'static str; 2],
}

/// Runs Go with no time limit, since a first build takes minutes.
pub(crate) fn output_of(go: &mut Command) -> Result<Vec<u8>> {
    let output = go.output().context("cannot run go; install Go 1.26 or later")?;
    ensure!(output.status.success(), "{go:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

impl GoModule {
    /// Returns a `go` command in the module's folder. It keeps the caller's variables, which say where modules
    /// are.
    pub fn go(&self, arguments: &str) -> Command {
        let mut go = Command::new("go");
        go.args(arguments.split(' ')).current_dir(self.folder).env("CGO_ENABLED", "0");
        go
    }

    /// Returns the path of the program `name`, which is built from `package` if it is missing.
    pub(crate) fn built(&self, name: &str, arguments: &str, package: &str) -> Result<PathBuf> {
        let folder = programs::pinned_folder("go", self.sources.into_iter());
        let _lock = programs::lock()?;
        if !folder.join(name).exists() {
            std::fs::create_dir_all(&folder)?;
            output_of(self.go(arguments).arg("-o").arg(folder.join("partial")).arg(package))?;
            std::fs::rename(folder.join("partial"), folder.join(name))?;
        }
        Ok(folder.join(name))
    }
}
