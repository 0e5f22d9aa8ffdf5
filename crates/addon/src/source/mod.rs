//! An addon's sources: plain manifests, templates, kustomize folders and Helm charts.
//!
//! [`Sources`] finds them on this machine and loads each into a [`SourceFile`]. `kind` holds all that
//! differs between the kinds of source.

pub(crate) mod chart;
pub(crate) mod file;
pub(crate) mod helm;
pub(crate) mod kind;
pub(crate) mod overrides;
pub(crate) mod template;
mod tools;
mod upload;

use std::path::{Path, PathBuf};

use towline_api::objects::is_template;
use towline_kube::manifest::EXTENSIONS;
use towline_runtime::Failure;

use self::file::{MAX_MIB, SourceFile};
use self::kind::SourceKind;
pub use self::overrides::{read_patches, read_values};
pub use self::upload::expand_addon;

const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 10_000;

enum Source {
    Loaded(SourceFile),
    /// A tool has to load this source, which is put off until all other input has been checked.
    Pending(SourceKind, PathBuf),
}

/// Files that have been read, and folders that a tool has yet to expand.
#[derive(Default)]
pub struct Sources {
    found: Vec<Source>,
    bytes: usize,
}

impl Sources {
    /// Finds the sources in `paths` and their subfolders. With `all_templates`, every file is a template,
    /// whatever its name.
    pub fn find(paths: &[PathBuf], all_templates: bool) -> Result<Self, Failure> {
        let mut sources = Self::default();
        for path in paths {
            let before = sources.found.len();
            sources.add(path, 0)?;
            if sources.found.len() == before {
                return Err(Failure::input(format!(
                    "{} has no .yaml, .yml, .json or .j2 file",
                    path.display()
                )));
            }
        }
        for source in sources.found.iter_mut().filter(|_| all_templates) {
            match source {
                Source::Loaded(file) if !is_template(&file.name) => file.name.push_str(".j2"),
                _ => {}
            }
        }
        Ok(sources)
    }

    fn add(&mut self, path: &Path, depth: usize) -> Result<(), Failure> {
        let over = |limit: String| {
            Failure::input(format!(
                "at {}, the source is over its limit of {limit}",
                path.display()
            ))
        };
        if self.found.len() == MAX_FILES {
            return Err(over(format!("{MAX_FILES} files")));
        }
        if path.to_string_lossy().contains("://") {
            return Err(Failure::input(format!(
                "{} is no file or folder; fetch a remote chart with: helm pull",
                path.display()
            )));
        }
        match SourceKind::of_path(path)? {
            Some(kind) if kind.needs_tool() => {
                self.found.push(Source::Pending(kind, path.to_owned()))
            }
            Some(kind) => {
                let file = kind.load(path, &|_| ())?;
                self.bytes += file.text.len();
                if self.bytes > MAX_MIB << 20 {
                    return Err(over(format!("{MAX_MIB} MiB")));
                }
                self.found.push(Source::Loaded(file));
            }
            None if depth == MAX_DEPTH => {
                return Err(over(format!("{MAX_DEPTH} folders in each other")));
            }
            None => {
                for entry in entries(path)? {
                    self.add(&entry, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    /// Whether any source is a Helm chart.
    pub fn has_chart(&self) -> bool {
        self.found.iter().any(|source| matches!(source, Source::Pending(SourceKind::Chart, _)))
    }

    /// Whether the text of any template contains `word`.
    pub fn has_template_with(&self, word: &str) -> bool {
        self.found.iter().any(|source| matches!(source, Source::Loaded(file) if is_template(&file.name) && file.text.contains(word)))
    }

    /// Has kubectl expand kustomize folders, and helm pack charts. `warn` receives the tools' warnings.
    pub fn into_files(self, warn: &dyn Fn(&str)) -> Result<Vec<SourceFile>, Failure> {
        let expand = |source| match source {
            Source::Loaded(file) => Ok(file),
            Source::Pending(kind, path) => kind.load(&path, warn),
        };
        self.found.into_iter().map(expand).collect()
    }
}

/// Lists a folder's subfolders and source files, sorted by name. Hidden entries are skipped.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let listed =
        folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut found: Vec<PathBuf> = listed
        .map_err(|error| Failure::input(format!("cannot read {}: {error}", folder.display())))?;
    found.retain(|path| {
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_known = |end: &std::ffi::OsStr| {
            EXTENSIONS.iter().chain(&["j2", "tgz"]).any(|known| end.eq_ignore_ascii_case(known))
        };
        !is_hidden && (path.is_dir() || path.extension().is_some_and(is_known))
    });
    found.sort();
    Ok(found)
}
