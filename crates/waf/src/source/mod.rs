//! Gathers a rule set's text: the only part of the crate that touches files.

mod bundle;
mod error;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use towline_runtime::files;

use self::error::SourceError;
use crate::diagnostic::{Diagnostic, Diagnostics, Location, MAX_DIAGNOSTICS, quoted};
use crate::lexer::{Statement, statements};

const MAX_FILE_MIB: u64 = 8;
const MAX_TOTAL_BYTES: usize = 32 << 20;
const MAX_FILES: usize = 2000;
const MAX_INCLUDE_DEPTH: usize = 10;

/// A statement, and the text of each data file that it names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SourceEntry {
    pub(crate) statement: Statement,
    pub(crate) data: Vec<String>,
}

type FileVersion = Option<(SystemTime, u64, PathBuf)>;

/// Returns the file's time, size and real path. The real path counts, because a mounted ConfigMap is
/// updated by moving a symbolic link.
fn file_version(path: &Path) -> FileVersion {
    let found = path.metadata().ok()?;
    Some((found.modified().ok()?, found.len(), path.canonicalize().ok()?))
}

/// The statements of a rule set in order, with nothing left to read.
#[derive(Debug, Clone, Default)]
pub struct RuleSources {
    pub(crate) entries: Vec<SourceEntry>,
    pub(crate) diagnostics: Vec<Diagnostic>,
    versions: BTreeMap<PathBuf, FileVersion>,
    files: usize,
    bytes: usize,
}

fn matches_glob(name: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    !name.starts_with('.') && rest.is_some_and(|rest| rest.ends_with(last))
}

fn is_include(word: &str) -> Option<bool> {
    let kinds = [("Include", false), ("IncludeOptional", true)];
    kinds.into_iter().find(|kind| kind.0.eq_ignore_ascii_case(word)).map(|kind| kind.1)
}

impl RuleSources {
    /// Reads files and directories, in order. Errors are reported when the sources are compiled.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut sources = Self::default();
        for path in paths {
            if let Err(cause) = sources.read_path(path, 0) {
                sources.diagnostics.push(
                    Location { file: path.to_string_lossy().into(), line: 0 }.diagnostic(cause),
                );
            }
        }
        sources
    }

    /// Adds rules that are not allowed to read files. `data` returns the text of each data file that they
    /// name.
    pub fn add(&mut self, name: &str, text: &str, data: &dyn Fn(&str) -> Option<String>) {
        let text = files::decode(text.as_bytes()).unwrap_or_default();
        for statement in statements(&name.into(), &text) {
            self.add_statement(statement, |this, statement| {
                if is_include(&statement.words[0]).is_some() {
                    return Err(SourceError::IncludeNotAllowed);
                }
                let mut read = |name: &str| {
                    let text = data(name).and_then(|text| files::decode(text.as_bytes()));
                    this.count(
                        text.ok_or_else(|| SourceError::MissingDataKey { name: quoted(name) })?,
                    )
                };
                statement.files().into_iter().map(&mut read).collect::<Result<_, _>>().map(Some)
            });
        }
    }

    /// Returns whether the sources hold no statement and no error.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.diagnostics.is_empty()
    }

    /// Returns whether any file or directory that was read has changed since.
    pub fn has_changed(&self) -> bool {
        self.versions.iter().any(|(path, old)| file_version(path) != *old)
    }

    pub(crate) fn check(&self) -> Result<(), Diagnostics> {
        Diagnostics::unless_empty(self.diagnostics.clone())
    }

    /// Adds a statement, or records its error. `resolve` returns the text of the statement's data files,
    /// or `None` if it has handled the statement itself.
    fn add_statement(
        &mut self,
        statement: Result<Statement, Diagnostic>,
        resolve: impl FnOnce(&mut Self, &Statement) -> Result<Option<Vec<String>>, SourceError>,
    ) {
        if self.diagnostics.len() >= MAX_DIAGNOSTICS {
            return;
        }
        match statement.map(|statement| (resolve(self, &statement), statement)) {
            Ok((Ok(data), statement)) => {
                self.entries.extend(data.map(|data| SourceEntry { statement, data }))
            }
            Ok((Err(cause), statement)) => {
                self.diagnostics.push(statement.location.diagnostic(cause))
            }
            Err(diagnostic) => self.diagnostics.push(diagnostic),
        }
    }

    fn count(&mut self, text: String) -> Result<String, SourceError> {
        self.files += 1;
        self.bytes += text.len();
        match self.files > MAX_FILES || self.bytes > MAX_TOTAL_BYTES {
            true => {
                Err(SourceError::TooLarge { max_mib: MAX_TOTAL_BYTES >> 20, max_files: MAX_FILES })
            }
            false => Ok(text),
        }
    }

    fn watch(&mut self, path: &Path) {
        self.versions.entry(path.to_owned()).or_insert_with(|| file_version(path));
    }

    fn text(&mut self, path: &Path) -> Result<String, SourceError> {
        self.watch(path);
        // `-` is a file name here, and does not mean stdin.
        let path = if path == Path::new("-") { Path::new("./-") } else { path };
        let text = files::read_input(path, MAX_FILE_MIB);
        self.count(text.map_err(SourceError::Read)?)
    }

    /// Lists the files that match `pattern`, sorted by name regardless of case, so that `crs-setup.conf`
    /// precedes `REQUEST-901`.
    fn list(&mut self, folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, SourceError> {
        let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        self.watch(listed);
        if !listed.exists() {
            return Ok(Vec::new());
        }
        let entries = listed.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries
            .map_err(|error| SourceError::ListFolder { folder: listed.to_owned(), error })?;
        let mut names: Vec<_> = entries.iter().map(|entry| entry.file_name()).collect();
        names.retain(|name| matches_glob(&name.to_string_lossy(), pattern));
        names.sort_by_key(|name| (name.to_ascii_lowercase(), name.clone()));
        Ok(names.iter().map(|name| folder.join(name)).collect())
    }

    /// Lists a directory's rule files in the order in which a CRS release loads them.
    fn folder(&mut self, folder: &Path) -> Result<Vec<PathBuf>, SourceError> {
        let plugins = folder.join("plugins");
        let lists = [
            self.list(folder, "*.conf")?,
            self.list(&plugins, "*-config.conf")?,
            self.list(&plugins, "*-before.conf")?,
            self.list(&folder.join("rules"), "*.conf")?,
            self.list(&plugins, "*-after.conf")?,
        ];
        Some(lists.concat()).filter(|all| !all.is_empty()).ok_or(SourceError::EmptyFolder)
    }

    fn read_path(&mut self, path: &Path, depth: usize) -> Result<(), SourceError> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(SourceError::IncludedTooDeep { max: MAX_INCLUDE_DEPTH });
        } else if path.is_dir() {
            return self.folder(path)?.iter().try_for_each(|path| self.read_path(path, depth + 1));
        }
        let name = Arc::from(path.to_string_lossy());
        let folder = path.parent().unwrap_or(path);
        for statement in statements(&name, &self.text(path)?) {
            self.add_statement(statement, |this, statement| {
                match (is_include(&statement.words[0]), &statement.words[1..]) {
                    (Some(is_optional), [path]) => {
                        this.include(&folder.join(path), is_optional, depth).map(|()| None)
                    }
                    (Some(_), _) => {
                        Err(SourceError::IncludeArguments { directive: statement.words[0].clone() })
                    }
                    (None, _) => {
                        let read = |name: &str| match name.contains("://") {
                            true => Err(SourceError::RemoteFile { name: quoted(name) }),
                            false => this.text(&folder.join(name)),
                        };
                        statement.files().into_iter().map(read).collect::<Result<_, _>>().map(Some)
                    }
                }
            });
        }
        Ok(())
    }

    fn include(&mut self, path: &Path, is_optional: bool, depth: usize) -> Result<(), SourceError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let paths = match path.parent().filter(|_| name.contains('*')) {
            Some(folder) => self.list(folder, &name)?,
            None => {
                self.watch(path);
                path.exists().then(|| path.to_owned()).into_iter().collect()
            }
        };
        if paths.is_empty() && !is_optional {
            return Err(SourceError::MissingFile { path: path.to_owned() });
        }
        paths.iter().try_for_each(|path| self.read_path(path, depth + 1))
    }
}
