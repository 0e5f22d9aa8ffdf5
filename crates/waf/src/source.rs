//! Gathers a rule set's text: the only part of the crate that touches files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use towline_runtime::files;

use crate::problem::{MAX_PROBLEMS, Place, Problem, Problems, quoted};
use crate::syntax::{Statement, statements};

const MAX_FILE_MIB: u64 = 8;
const MAX_TOTAL_BYTES: usize = 32 << 20;
const MAX_FILES: usize = 2000;
const MAX_INCLUDE_DEPTH: usize = 10;

/// A statement, and the text of each data file that it names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) statement: Statement,
    pub(crate) data: Vec<String>,
}

type Stamp = Option<(SystemTime, u64, PathBuf)>;

/// A mounted ConfigMap changes by a link that moves.
fn stamp(path: &Path) -> Stamp {
    let found = path.metadata().ok()?;
    Some((found.modified().ok()?, found.len(), path.canonicalize().ok()?))
}

/// The statements of a rule set in order, with nothing left to read.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub(crate) entries: Vec<Entry>,
    pub(crate) problems: Vec<Problem>,
    stamps: BTreeMap<PathBuf, Stamp>,
    files: usize,
    bytes: usize,
}

fn fits(name: &str, pattern: &str) -> bool {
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

impl Sources {
    /// Files and folders, in order. What is wrong with them is reported when they are compiled.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut sources = Self::default();
        for path in paths {
            if let Err(cause) = sources.take(path, 0) {
                sources
                    .problems
                    .push(Place { file: path.to_string_lossy().into(), line: 0 }.problem(cause));
            }
        }
        sources
    }

    /// Adds text that may read no file. `data` gives those that it names.
    pub fn add(&mut self, name: &str, text: &str, data: &dyn Fn(&str) -> Option<String>) {
        let text = files::decode(text.as_bytes()).unwrap_or_default();
        for statement in statements(&name.into(), &text) {
            self.enter(statement, |this, statement| {
                if is_include(&statement.words[0]).is_some() {
                    return Err(
                        "these rules cannot read files; give the included text itself".to_owned()
                    );
                }
                let mut read = |name: &str| {
                    let text = data(name).and_then(|text| files::decode(text.as_bytes()));
                    let name = quoted(name);
                    this.count(text.ok_or(format!(
                        "these rules cannot read files, and no key {name} is beside them"
                    ))?)
                };
                statement.files().into_iter().map(&mut read).collect::<Result<_, _>>().map(Some)
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.problems.is_empty()
    }

    /// Whether reading them again may give something else.
    pub fn has_changed(&self) -> bool {
        self.stamps.iter().any(|(path, old)| stamp(path) != *old)
    }

    pub(crate) fn check(&self) -> Result<(), Problems> {
        Problems::unless_empty(self.problems.clone())
    }

    /// `resolve` gives the statement's data, or None if it has dealt with the statement.
    fn enter(
        &mut self,
        statement: Result<Statement, Problem>,
        resolve: impl FnOnce(&mut Self, &Statement) -> Result<Option<Vec<String>>, String>,
    ) {
        if self.problems.len() >= MAX_PROBLEMS {
            return;
        }
        match statement.map(|statement| (resolve(self, &statement), statement)) {
            Ok((Ok(data), statement)) => {
                self.entries.extend(data.map(|data| Entry { statement, data }))
            }
            Ok((Err(cause), statement)) => self.problems.push(statement.place.problem(cause)),
            Err(problem) => self.problems.push(problem),
        }
    }

    fn count(&mut self, text: String) -> Result<String, String> {
        (self.files, self.bytes) = (self.files + 1, self.bytes + text.len());
        match self.files > MAX_FILES || self.bytes > MAX_TOTAL_BYTES {
            true => Err(format!(
                "the rules take over {MAX_FILES} files or {} MiB",
                MAX_TOTAL_BYTES >> 20
            )),
            false => Ok(text),
        }
    }

    fn watch(&mut self, path: &Path) {
        self.stamps.entry(path.to_owned()).or_insert_with(|| stamp(path));
    }

    fn text(&mut self, path: &Path) -> Result<String, String> {
        self.watch(path);
        // So that `-` is a file's name.
        let path = if path == Path::new("-") { Path::new("./-") } else { path };
        let text = files::read_input(path, MAX_FILE_MIB);
        self.count(text.map_err(|error| towline_runtime::causes(&error))?)
    }

    /// In the order of their names, whatever their case, so that `crs-setup.conf` precedes `REQUEST-901`.
    fn list(&mut self, folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
        let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        self.watch(listed);
        if !listed.exists() {
            return Ok(Vec::new());
        }
        let entries = listed.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries =
            entries.map_err(|error| format!("cannot list {}: {error}", listed.display()))?;
        let mut names: Vec<_> = entries.iter().map(|entry| entry.file_name()).collect();
        names.retain(|name| fits(&name.to_string_lossy(), pattern));
        names.sort_by_key(|name| (name.to_ascii_lowercase(), name.clone()));
        Ok(names.iter().map(|name| folder.join(name)).collect())
    }

    /// As a CRS release is laid out.
    fn folder(&mut self, folder: &Path) -> Result<Vec<PathBuf>, String> {
        let plugins = folder.join("plugins");
        let lists = [
            self.list(folder, "*.conf")?,
            self.list(&plugins, "*-config.conf")?,
            self.list(&plugins, "*-before.conf")?,
            self.list(&folder.join("rules"), "*.conf")?,
            self.list(&plugins, "*-after.conf")?,
        ];
        Some(lists.concat())
            .filter(|all| !all.is_empty())
            .ok_or_else(|| "the folder has no .conf file".to_owned())
    }

    fn take(&mut self, path: &Path, depth: usize) -> Result<(), String> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(format!(
                "files include each other over {MAX_INCLUDE_DEPTH} deep; one may include itself"
            ));
        } else if path.is_dir() {
            return self.folder(path)?.iter().try_for_each(|path| self.take(path, depth + 1));
        }
        let (name, folder) = (Arc::from(path.to_string_lossy()), path.parent().unwrap_or(path));
        for statement in statements(&name, &self.text(path)?) {
            self.enter(statement, |this, statement| {
                match (is_include(&statement.words[0]), &statement.words[1..]) {
                    (Some(is_optional), [path]) => {
                        this.include(&folder.join(path), is_optional, depth).map(|()| None)
                    }
                    (Some(_), _) => Err(format!("{} takes one path", statement.words[0])),
                    (None, _) => {
                        let read = |name: &str| match name.contains("://") {
                            true => Err(format!(
                                "{} is not fetched; save it beside the rules",
                                quoted(name)
                            )),
                            false => this.text(&folder.join(name)),
                        };
                        statement.files().into_iter().map(read).collect::<Result<_, _>>().map(Some)
                    }
                }
            });
        }
        Ok(())
    }

    fn include(&mut self, path: &Path, is_optional: bool, depth: usize) -> Result<(), String> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let paths = match path.parent().filter(|_| name.contains('*')) {
            Some(folder) => self.list(folder, &name)?,
            None => {
                self.watch(path);
                path.exists().then(|| path.to_owned()).into_iter().collect()
            }
        };
        if paths.is_empty() && !is_optional {
            return Err(format!("there is no file {}", path.display()));
        }
        paths.iter().try_for_each(|path| self.take(path, depth + 1))
    }
}
