//! Checks the manual: its examples run, its links lead somewhere, and its reference is current.

pub(crate) mod guides;
pub(crate) mod links;
pub(crate) mod reference;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use towline_testkit::{Run, command};

use crate::{binary, repository};

/// Returns the Markdown files in a folder and below it, sorted.
fn pages_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut pages = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            pages.extend(pages_in(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages.sort();
    Ok(pages)
}

/// Returns the hub's kinds, as `towline schema` names them.
pub(crate) fn kinds() -> Result<Vec<String>> {
    let help = command(binary()).args(["schema", "--help"]).ok()?;
    let (_, rest) = help.split_once("[possible values:").context("the help lists no values")?;
    let names = rest.split(']').next().unwrap_or_default().split(',').map(str::trim);
    Ok(names.filter(|name| *name != "openapi").map(str::to_owned).collect())
}

/// Fails unless the checked-in file holds `generated`. With `TOWLINE_GENERATE` set, it writes the file.
pub(crate) fn check_generated(file: &str, generated: &str) -> Result<()> {
    if std::env::var_os("TOWLINE_GENERATE").is_some() {
        fs::write(repository(file), generated)?;
    }
    ensure!(
        fs::read_to_string(repository(file))? == generated,
        "{file} is out of date; run: cargo xtask generate"
    );
    Ok(())
}
