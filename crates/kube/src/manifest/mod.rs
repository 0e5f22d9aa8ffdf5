//! Reading manifests with the meaning that kubectl gives them.
//!
//! A manifest is YAML 1.1 or a stream of JSON. Empty documents are skipped, and lists are flattened into
//! their items.

mod budget;
mod error;
mod scalar;
mod split;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use towline_runtime::{Failure, files};

use self::budget::Budget;
use self::error::{ParseError, Problem};
use self::split::split;
use self::tree::Node;

/// The size limit of one manifest file.
pub const MAX_FILE_MIB: u64 = 64;
/// The extensions of the files that are read from a folder.
pub const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// A place in a manifest, which is displayed as `FILE:LINE`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    file: Arc<str>,
    /// The line's number, from 1.
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A text's name and, if the text was rendered from a source file, the source line of each of its lines.
#[derive(Debug, Clone)]
struct SourceMap {
    file: Arc<str>,
    lines: Arc<[usize]>,
}

impl SourceMap {
    fn at(&self, line: usize) -> Location {
        let own = self.lines.get(line.saturating_sub(1)).or(self.lines.last());
        Location { file: self.file.clone(), line: own.copied().unwrap_or(line) }
    }

    fn locate(&self, ParseError { line, problem }: ParseError) -> Failure {
        Failure::input(format!(
            "{}: {}",
            self.at(line),
            towline_api::printable(&problem.to_string(), 300)
        ))
    }
}

impl Location {
    /// Returns the name of the file or text.
    pub fn file(&self) -> &str {
        &self.file
    }
}

/// An unquoted text starts with `!`, so YAML takes its first word for a tag.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{location}: YAML drops a first word that starts with !; put the text in quotes")]
pub struct DroppedTag {
    location: Location,
}

/// A way of writing one of the hub's objects that could silently change who is admitted.
#[derive(Debug, thiserror::Error)]
pub enum Misspelling {
    /// A map has the same key twice.
    #[error("{0}: the key \"{1}\" is given twice, and only the last would count")]
    RepeatedKey(Location, String),
    /// YAML would drop a word that it takes for a tag.
    #[error(transparent)]
    DroppedTag(#[from] DroppedTag),
    /// YAML reads an unquoted claim, given as it is spelt, as this other value.
    #[error("{0}: YAML reads {1} as {2}; put it in quotes")]
    Unquoted(Location, String, Value),
}

/// One object, which has a `kind`.
#[derive(Debug)]
pub struct Document {
    /// The object, as JSON.
    pub value: Value,
    source_map: SourceMap,
    tree: Arc<Node>,
}

impl Document {
    fn at(&self, line: usize) -> Location {
        self.source_map.at(line)
    }

    /// Returns the location of the field at these keys and indexes, or else of the nearest field that
    /// encloses it.
    pub fn location(&self, path: &[impl AsRef<str>]) -> Location {
        self.at(self.tree.follow(path).0)
    }

    /// Returns a key that a map has more than once. The last occurrence is the one that counts.
    pub fn repeated_key(&self) -> Option<(Location, &str)> {
        self.tree.repeated_key().map(|(line, key)| (self.at(line), key))
    }

    /// Returns an error for text that starts with `!` and has no quotes. YAML takes its first word
    /// for a tag, and drops it.
    pub fn check_tags(&self) -> Result<(), DroppedTag> {
        self.tree.dropped_tag().map_or(Ok(()), |line| Err(DroppedTag { location: self.at(line) }))
    }

    /// Checks one of the hub's objects for the mistakes that only its file can show.
    pub fn check_spelling(&self) -> Result<(), Misspelling> {
        if let Some((location, key)) = self.repeated_key() {
            return Err(Misspelling::RepeatedKey(location, towline_api::printable(key, 80)));
        }
        self.check_tags()?;
        self.coerced_scalar(&["spec", "claims"]).map_or(Ok(()), |(location, spelling, value)| {
            Err(Misspelling::Unquoted(location, spelling.to_owned(), value.clone()))
        })
    }

    /// Returns the location, spelling and value of a scalar under `path` that was not read as it is spelt,
    /// such as `no` or `010`.
    pub fn coerced_scalar(&self, path: &[&str]) -> Option<(Location, &str, &Value)> {
        let (line, spelling, value) = self.tree.follow(path).1?.coerced_scalar()?;
        Some((self.at(line), spelling, value))
    }
}

/// Reads several files within one limit on their memory.
#[derive(Default)]
pub struct Reader(Budget);

/// Reads all the files of a command with one [`Reader`].
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Failure> {
    let mut reader = Reader::default();
    let each = paths.iter().map(|path| reader.read(path));
    Ok(each.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// Parses a single text, as [`Reader::parse`] does.
pub fn parse(name: &str, text: &str) -> Result<Vec<Document>, Failure> {
    Reader::default().parse(name, text)
}

/// Parses a single text, as [`Reader::values`] does.
pub fn values(name: &str, text: &str) -> Result<Vec<Value>, Failure> {
    Reader::default().values(name, text)
}

/// Lists the manifests in a folder, sorted by name. Subfolders are not read.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let entries =
        folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut found: Vec<PathBuf> = entries
        .map_err(|error| Failure::input(format!("cannot read {}: {error}", folder.display())))?;
    found.retain(|path| {
        !path.is_dir()
            && path
                .extension()
                .is_some_and(|end| EXTENSIONS.iter().any(|known| end.eq_ignore_ascii_case(known)))
    });
    found.sort();
    Ok(found)
}

impl Reader {
    /// Reads the objects at `path`, which is a file, `-` for the standard input, or a folder of `.yaml`,
    /// `.yml` and `.json` files.
    pub fn read(&mut self, path: &Path) -> Result<Vec<Document>, Failure> {
        let mut documents = Vec::new();
        for file in if path.is_dir() { files_in(path)? } else { vec![path.to_owned()] } {
            let name = if file == Path::new("-") { "stdin".into() } else { file.to_string_lossy() };
            documents.extend(self.parse(&name, &files::read_input(&file, MAX_FILE_MIB)?)?);
        }
        Ok(documents)
    }

    /// Parses the objects in `text`, whose line ends must be `\n`. Errors call the text `name`.
    pub fn parse(&mut self, name: &str, text: &str) -> Result<Vec<Document>, Failure> {
        self.parse_rendered(name, text, &[])
    }

    /// Parses a text that was rendered from the file `name`. `lines` has the source line of each of the
    /// text's lines.
    pub fn parse_rendered(
        &mut self,
        name: &str,
        text: &str,
        lines: &[usize],
    ) -> Result<Vec<Document>, Failure> {
        let source_map = SourceMap { file: name.into(), lines: lines.into() };
        let mut documents = Vec::new();
        for (value, tree) in split(text, &mut self.0).map_err(|error| source_map.locate(error))? {
            flatten_into(Document { value, source_map: source_map.clone(), tree }, &mut documents)
                .map_err(|error| source_map.locate(error))?;
        }
        Ok(documents)
    }

    /// Parses documents that need not be Kubernetes objects. Null documents are skipped.
    pub fn values(&mut self, name: &str, text: &str) -> Result<Vec<Value>, Failure> {
        Ok(split(text, &mut self.0)
            .map_err(|error| SourceMap { file: name.into(), lines: Arc::default() }.locate(error))?
            .into_iter()
            .map(|(value, _)| value)
            .filter(|value| !value.is_null())
            .collect())
    }
}

/// Adds an object, or the items of a list, to `documents`.
fn flatten_into(mut document: Document, documents: &mut Vec<Document>) -> Result<(), ParseError> {
    let line = document.tree.line;
    let kind = document.value["kind"].as_str().unwrap_or_default().to_owned();
    let version = document.value["apiVersion"].clone();
    let (items, step) = match &mut document.value {
        Value::Null => return Ok(()),
        // kubectl accepts no bare array, but towline's own listings are bare arrays.
        Value::Array(items) => (std::mem::take(items), None),
        Value::Object(_) if kind.is_empty() => {
            return Err(ParseError::new(line, Problem::NoKind));
        }
        Value::Object(fields) => match fields.get_mut("items") {
            Some(Value::Array(items)) => (std::mem::take(items), Some("items")),
            Some(Value::Null) | None if kind == "List" => return Ok(()),
            Some(Value::Null) if kind.ends_with("List") => return Ok(()),
            _ => {
                documents.push(document);
                return Ok(());
            }
        },
        _ => return Err(ParseError::new(line, Problem::NotAnObject)),
    };
    let list = document.tree.follow(step.as_slice()).1;
    for (index, mut value) in items.into_iter().enumerate() {
        // The API server leaves the kind and the apiVersion out of a typed list's items.
        if step.is_some()
            && value.is_object()
            && value["kind"].is_null()
            && value["apiVersion"].is_null()
        {
            value["kind"] = kind.strip_suffix("List").unwrap_or(&kind).into();
            value["apiVersion"] = version.clone();
        }
        let tree = list.and_then(|list| list.item(index)).unwrap_or_else(|| Node::blank(line));
        flatten_into(Document { value, source_map: document.source_map.clone(), tree }, documents)?;
    }
    Ok(())
}
