//! A loaded source, in the form in which a render's input and an Addon carry it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use towline_kube::manifest::MAX_FILE_MIB;
use towline_runtime::{Failure, files};

/// The size limit of an addon's sources, and also of its objects as JSON.
pub(crate) const MAX_MIB: usize = 64;

/// One file of an addon's source.
#[derive(Clone, Serialize, Deserialize)]
pub struct SourceFile {
    /// The file's name in errors. Its ending says whether the file is a template, a chart or plain manifests.
    pub name: String,
    /// The file's content. For a name that ends in `.tgz`, this is a chart's archive in base64.
    pub text: String,
}

impl SourceFile {
    /// Reads a text file, or stdin for `-`.
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let name =
            if path == "-" { "stdin".to_owned() } else { path.to_string_lossy().into_owned() };
        let text = files::read_input(path, MAX_FILE_MIB)?;
        // The program that was to write the file may have failed, and all the file's objects would be pruned.
        if text.trim().is_empty() {
            return Err(Failure::input(format!(
                "{name} is empty, so the render may be partial; if it is meant to be, put a comment in it"
            )));
        }
        Ok(Self { name, text })
    }
}
