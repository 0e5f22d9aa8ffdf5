//! Runs cargo and other tools at the root of the checkout.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Returns the root of the checkout. It is read at run time, since a target folder may outlive the checkout
/// that it was built from.
pub(crate) fn root() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| ".".into(), |own| Path::new(&own).join(".."))
}

pub(crate) fn tool(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(root());
    // `cargo run` sets these variables for xtask itself. Some build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
        {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn cargo(arguments: &str) -> Command {
    tool(std::env::var_os("CARGO").unwrap_or("cargo".into()), arguments)
}

/// Runs `command` with its output shown, and fails if the command does.
pub(crate) fn show(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// Builds towline with these arguments, and returns the path of the binary.
pub(crate) fn build_towline(arguments: &str) -> Result<PathBuf> {
    build_towline_by("build", arguments)
}

pub(crate) fn build_towline_by(subcommand: &str, arguments: &str) -> Result<PathBuf> {
    let build = format!(
        "{subcommand} --locked --bin towline --message-format json-render-diagnostics {arguments}"
    );
    let output = cargo(&build).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok);
    messages
        .filter(|message| message["target"]["name"] == "towline")
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .last()
        .context("cargo built no binary")
}

/// Builds towline without optimisation, and returns the path of the binary.
///
/// Naming xtask too selects the features that xtask and the tests were built with, so no crate is built twice.
pub(crate) fn build_debug_towline() -> Result<PathBuf> {
    build_towline("--example xtask")
}
