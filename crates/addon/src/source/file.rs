//! A loaded source, in the form that a recipe and an Addon carry it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use towline_kube::manifest::MAX_FILE_MIB;
use towline_runtime::{Failure, files};

/// The most that an addon's sources may take, and its objects as JSON.
pub(crate) const MAX_MIB: usize = 64;

/// One file of an addon's source. Its name tells its kind.
#[derive(Clone, Serialize, Deserialize)]
pub struct SourceFile {
    pub name: String,
    /// For a name that ends in `.tgz`, this is a chart's archive in base64.
    pub text: String,
}

impl SourceFile {
    /// Reads a text file, or stdin for `-`.
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let name =
            if path == "-" { "stdin".to_owned() } else { path.to_string_lossy().into_owned() };
        let text = files::read_input(path, MAX_FILE_MIB)?;
        // Whatever was to write the file may have failed, and all that it held would be pruned.
        if text.trim().is_empty() {
            return Err(Failure::input(format!(
                "{name} is empty, so the render may be partial; if it is meant to be, put a comment in it"
            )));
        }
        Ok(Self { name, text })
    }
}
