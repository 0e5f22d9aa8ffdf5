//! Why the files of a rule set cannot be read.

use std::io;
use std::path::PathBuf;

use towline_runtime::{causes, files};

use crate::diagnostic::Quoted;

/// What keeps a file, a folder or an `Include` from being read.
#[derive(Debug, thiserror::Error)]
pub(super) enum SourceError {
    #[error("these rules cannot read files; give the included text itself")]
    IncludeNotAllowed,
    #[error("these rules cannot read files, and no key {name} is beside them")]
    MissingDataKey { name: Quoted },
    #[error("the rules take over {max_files} files or {max_mib} MiB")]
    TooLarge { max_files: usize, max_mib: usize },
    #[error("cannot list {folder}: {error}")]
    ListFolder { folder: PathBuf, error: io::Error },
    #[error("the folder has no .conf file")]
    EmptyFolder,
    #[error("files include each other over {max} deep; one may include itself")]
    IncludedTooDeep { max: usize },
    #[error("{directive} takes one path")]
    IncludeArguments { directive: String },
    #[error("{name} is not fetched; save it beside the rules")]
    RemoteFile { name: Quoted },
    #[error("there is no file {path}")]
    MissingFile { path: PathBuf },
    #[error("{}", causes(.0))]
    Read(files::Error),
}
