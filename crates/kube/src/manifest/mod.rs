//! Manifests, which mean here what they mean to kubectl.
//!
//! That is YAML 1.1 or a stream of JSON, with empty documents passed over and lists opened.

mod budget;
mod scalar;
mod tree;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;
use towline_runtime::{Failure, files};

use self::budget::{Budget, json_bytes};
use self::tree::{Fault, Node, build};

pub const MAX_FILE_MIB: u64 = 64;
pub const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// `FILE:LINE`
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A text's name and, if it was made from another, which line there each of its own came from.
#[derive(Debug, Clone)]
struct Origin {
    file: Arc<str>,
    lines: Arc<[usize]>,
}

impl Origin {
    fn at(&self, line: usize) -> Place {
        let own = self.lines.get(line.saturating_sub(1)).or(self.lines.last());
        Place { file: self.file.clone(), line: own.copied().unwrap_or(line) }
    }

    fn locate(&self, Fault { line, problem }: Fault) -> Failure {
        Failure::input(format!("{}: {}", self.at(line), towline_api::printable(&problem, 300)))
    }
}

impl Place {
    pub fn file(&self) -> &str {
        &self.file
    }
}

/// One object, which has a `kind`.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    origin: Origin,
    tree: Arc<Node>,
}

impl Document {
    fn at(&self, line: usize) -> Place {
        self.origin.at(line)
    }

    /// Where the field at these keys and indexes is, or else the nearest one around it.
    pub fn place(&self, path: &[impl AsRef<str>]) -> Place {
        self.at(self.tree.follow(path).0)
    }

    /// A key that is given again. The last one counts.
    pub fn repeated_key(&self) -> Option<(Place, &str)> {
        self.tree.repeated_key().map(|(line, key)| (self.at(line), key))
    }

    /// Returns an error for text that starts with `!` and has no quotes. YAML takes its first word
    /// for a tag, and drops it.
    pub fn check_tags(&self) -> Result<(), String> {
        self.tree.dropped_tag().map_or(Ok(()), |line| {
            Err(format!(
                "{}: YAML drops a first word that starts with !; put the text in quotes",
                self.at(line)
            ))
        })
    }

    /// A value under `path` that was not read as it is spelt, such as `no` or `010`.
    pub fn respelt(&self, path: &[&str]) -> Option<(Place, &str, &Value)> {
        let (line, spelling, value) = self.tree.follow(path).1?.respelt()?;
        Some((self.at(line), spelling, value))
    }
}

/// Reads several files within one limit on their memory.
#[derive(Default)]
pub struct Reader(Budget);

/// As [`Reader::read`], for all the files of a command.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Failure> {
    let mut reader = Reader::default();
    let each = paths.iter().map(|path| reader.read(path));
    Ok(each.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// As [`Reader::parse`], for a single text.
pub fn parse(name: &str, text: &str) -> Result<Vec<Document>, Failure> {
    Reader::default().parse(name, text)
}

/// As [`Reader::values`], for a single text.
pub fn values(name: &str, text: &str) -> Result<Vec<Value>, Failure> {
    Reader::default().values(name, text)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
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
    /// The path is a file, `-` for the standard input, or a folder of `.yaml`, `.yml` and `.json` files.
    pub fn read(&mut self, path: &Path) -> Result<Vec<Document>, Failure> {
        let mut documents = Vec::new();
        for file in if path.is_dir() { files_in(path)? } else { vec![path.to_owned()] } {
            let name = if file == Path::new("-") { "stdin".into() } else { file.to_string_lossy() };
            documents.extend(self.parse(&name, &files::read_input(&file, MAX_FILE_MIB)?)?);
        }
        Ok(documents)
    }

    /// `text` has `\n` for line ends. Errors call it `name`.
    pub fn parse(&mut self, name: &str, text: &str) -> Result<Vec<Document>, Failure> {
        self.parse_made(name, text, &[])
    }

    /// As [`Self::parse`], for a text that was made from the file `name`. `lines` has the line there of each of its own.
    pub fn parse_made(
        &mut self,
        name: &str,
        text: &str,
        lines: &[usize],
    ) -> Result<Vec<Document>, Failure> {
        let (origin, mut documents) =
            (Origin { file: name.into(), lines: lines.into() }, Vec::new());
        for (value, tree) in split(text, &mut self.0).map_err(|fault| origin.locate(fault))? {
            open(Document { value, origin: origin.clone(), tree }, &mut documents)
                .map_err(|fault| origin.locate(fault))?;
        }
        Ok(documents)
    }

    /// As [`Self::parse`], for documents that need not be objects of any kind.
    pub fn values(&mut self, name: &str, text: &str) -> Result<Vec<Value>, Failure> {
        Ok(split(text, &mut self.0)
            .map_err(|fault| Origin { file: name.into(), lines: Arc::default() }.locate(fault))?
            .into_iter()
            .map(|(value, _)| value)
            .filter(|value| !value.is_null())
            .collect())
    }
}

fn split(text: &str, budget: &mut Budget) -> Result<Found, Fault> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml(text, budget);
    }
    let before = budget.clone();
    json(text, budget).or_else(|fault| match budget.spend(0) {
        Err(_) => Err(fault),
        // YAML can start so too.
        Ok(()) => {
            *budget = before;
            yaml(text, budget).map_err(|other| if budget.spend(0).is_ok() { fault } else { other })
        }
    })
}

type Found = Vec<(Value, Arc<Node>)>;

fn json(text: &str, budget: &mut Budget) -> Result<Found, Fault> {
    let invalid = |lines_before: usize, error: serde_json::Error| {
        Fault::new(lines_before + error.line(), format!("it is not valid JSON: {error}"))
    };
    // This finds where each document ends, and allocates nothing.
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut found, mut start, mut line) = (Vec::new(), 0, 1);
    while let Some(checked) = stream.next() {
        checked.map_err(|error| invalid(0, error))?;
        let part = &text[start..stream.byte_offset()];
        budget.spend(json_bytes(part)).map_err(|problem| Fault::new(line, problem))?;
        // JSON is YAML too, but for rare escapes, and only its lines are wanted of that.
        let tree = build(part, line, &mut Budget::default()).ok().flatten();
        let value = serde_json::from_str(part).map_err(|error| invalid(line - 1, error))?;
        found.push((value, tree.unwrap_or_else(|| Node::blank(line))));
        (start, line) = (stream.byte_offset(), line + part.matches('\n').count());
    }
    Ok(found)
}

/// kubectl cuts a file at its `---` lines before it parses, so an anchor ends with its document.
fn yaml(text: &str, budget: &mut Budget) -> Result<Found, Fault> {
    let mut found = Vec::new();
    let (mut start, mut first_line, mut end) = (0, 1, 0);
    let mut take = |part: &str, line| {
        // Files that are joined keep their byte-order marks.
        let part = part.trim_start_matches('\u{feff}');
        if !part.lines().all(|line| line.starts_with('%') || is_blank(line)) {
            found.extend(build(part, line, budget)?.map(|tree| (tree.to_value(), tree)));
        }
        Ok(())
    };
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if line.trim_start_matches('\u{feff}').strip_prefix("---").is_some_and(is_blank) {
            take(&text[start..end], first_line)?;
            (start, first_line) = (end + line.len(), index + 2);
        }
        end += line.len();
    }
    take(&text[start..], first_line).map(|()| found)
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with('#')
}

/// Adds an object, or the items of a list.
fn open(mut document: Document, documents: &mut Vec<Document>) -> Result<(), Fault> {
    let line = document.tree.line;
    let kind = document.value["kind"].as_str().unwrap_or_default().to_owned();
    let version = document.value["apiVersion"].clone();
    let (items, step) = match &mut document.value {
        Value::Null => return Ok(()),
        // kubectl takes no bare array, but towline's own listings are such.
        Value::Array(items) => (std::mem::take(items), None),
        Value::Object(_) if kind.is_empty() => {
            return Err(Fault::new(line, "the object has no kind"));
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
        _ => return Err(Fault::new(line, "this is not an object with an apiVersion and a kind")),
    };
    let list = document.tree.follow(step.as_slice()).1;
    for (index, mut value) in items.into_iter().enumerate() {
        // The API server leaves these out of a typed list's items.
        if step.is_some()
            && value.is_object()
            && value["kind"].is_null()
            && value["apiVersion"].is_null()
        {
            (value["kind"], value["apiVersion"]) =
                (kind.strip_suffix("List").unwrap_or(&kind).into(), version.clone());
        }
        let tree = list.and_then(|list| list.item(index)).unwrap_or_else(|| Node::blank(line));
        open(Document { value, origin: document.origin.clone(), tree }, documents)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(text: &str) -> Document {
        let [document] = parse("f", text).unwrap().try_into().unwrap();
        document
    }

    #[test]
    fn a_field_is_found_at_its_line() {
        let yaml = "# top\n---\n---\nkind: List\nitems:\n- kind: A\n  spec:\n    list:\n    - a\n    - b\n";
        let json = "\n\n\n{\"kind\": \"List\",\n\t\"items\":\n[{\"kind\": \"A\",\n\"spec\":\n{\"list\":\n[\"a\",\n\"b\"]}}]}";
        for document in [only(yaml), only(json)] {
            let lines =
                [&["kind"][..], &["spec", "absent"], &["spec", "list"], &["spec", "list", "1"]]
                    .map(|path| document.place(path).line);
            assert_eq!(lines, [6, 7, 8, 10]);
        }
    }

    #[test]
    fn what_may_surprise_its_author_can_be_asked_for() {
        let document = only(
            "kind: A\nbase: &base {a: 1}\nover: {<<: *base, a: true, b: '010'}\nspec:\n  id: 010\n  id: [no]\n",
        );
        assert_eq!(
            document.repeated_key().map(|(place, key)| format!("{place} {key}")).unwrap(),
            "f:6 id"
        );
        assert_eq!(document.respelt(&["over"]), None);
        let (place, spelling, value) = document.respelt(&["spec"]).unwrap();
        assert_eq!((place.line, spelling, value), (5, "010", &8.into()));
    }

    #[test]
    fn a_word_that_yaml_takes_for_a_tag_is_found() {
        for (text, is_dropped) in
            [("!has(a) && b", true), ("! a", true), ("'!a'", false), ("!!str 1", false)]
        {
            assert_eq!(
                only(&format!("kind: A\nrule: {text}\n")).check_tags().is_err(),
                is_dropped,
                "{text}"
            );
        }
    }

    #[test]
    fn what_towline_writes_for_kubectl_reads_back() {
        let texts = [
            "no",
            "y",
            "On",
            "010",
            "1_000",
            "0x1F",
            "1e3",
            "~",
            "",
            "<<",
            "a: b",
            "- a",
            " a ",
            "a\nb\n",
            "---",
            "*",
            "é\t'\"",
            "2026-01-02",
        ];
        let value: Value = texts
            .into_iter()
            .map(|text| (text, serde_json::json!([text, {text: 1.5}, null, true])))
            .collect();
        let written = towline_runtime::yaml::write_for_kubectl(&value);
        assert_eq!(values("f", &written).unwrap(), [value], "{written}");
    }

    #[test]
    fn all_files_of_a_command_share_one_limit() {
        let anchored =
            format!("kind: A\na: &a [{}]\nb: [{}]\n", "{a: 1},".repeat(1000), "*a,".repeat(150));
        let json = format!("{{\"kind\": \"A\", \"a\": [{}{{}}]}}", "{},".repeat(200_000));
        for second in [&anchored, &json] {
            let mut reader = Reader::default();
            reader.parse("first", &anchored).unwrap();
            let said = reader.parse("second", second).unwrap_err().message;
            assert!(said.starts_with("second:") && said.contains("too many values"), "{said}");
        }
    }

    #[test]
    fn an_error_names_its_line() {
        let bomb: String =
            (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        let tower: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
        for (text, expected) in [
            ("kind: A\n---\nkind: B\n  x: 1\n", "f:4: it is not valid YAML"),
            ("kind: A\n---\n\nname: b\n", "f:4: the object has no kind"),
            ("kind: A\na: &x 1\n---\nkind: B\nb: *x\n", "f:5: "),
            ("kind: A\na: &x [*x]\n", "f:2: an alias"),
            ("kind: A\n...\nkind: B\n", "f:3: put --- on a line of its own"),
            ("kind: A\nname: {{ .Values.name }}\n", "f:2: a key must be"),
            ("{\"kind\": \"A\"}\n{\"kind\": }", "f:2: it is not valid JSON"),
            ("just words", "f:1: this is not an object"),
            (&format!("a0: &a0 x\n{bomb}"), "too many values"),
            (&format!("a0: &a0 x\n{tower}"), "nested"),
            (&format!("a: {}", "[".repeat(100_000)), "f:1: "),
        ] {
            let said = parse("f", text).unwrap_err().message;
            assert!(said.contains(expected), "{said}");
        }
    }
}
