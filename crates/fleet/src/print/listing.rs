//! The result of a list, kept in a temporary file until every cluster has answered or failed.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use serde_json::{Value, json};
use tempfile::SpooledTempFile;
use towline_api::{ClusterName, escape_controls_in_json};

use super::columns::Columns;
use super::format::{Format, PrintOptions, Row, name_line, template_lines, too_costly};
use super::sort_key::SortKey;
use crate::list::{Found, Report};
use crate::query::{Query, Target};

/// A larger result goes to a temporary file that has no name.
const UNSPOOLED_BYTES: usize = 8 << 20;

/// Where one object's text is, and where it sorts.
struct Entry {
    /// The position of the first target that has the object's kind. Each kind has a table of its own.
    section: usize,
    key: SortKey,
    cluster: usize,
    target: usize,
    offset: u64,
    length: usize,
}

/// Collects the objects of one query, and prints them by kind and then by cluster.
pub struct Listing<'a> {
    options: &'a PrintOptions,
    targets: &'a [Target],
    spool: BufWriter<SpooledTempFile>,
    spooled_bytes: u64,
    entries: Vec<Entry>,
    clusters: Vec<ClusterName>,
    cluster_places: HashMap<ClusterName, usize>,
    has_secrets: bool,
    error: Option<io::Error>,
}

impl<'a> Listing<'a> {
    /// Starts an empty result.
    pub fn new(query: &'a Query, options: &'a PrintOptions) -> Self {
        Self {
            options,
            targets: &query.targets,
            spool: BufWriter::new(SpooledTempFile::new(UNSPOOLED_BYTES)),
            spooled_bytes: 0,
            entries: Vec::new(),
            clusters: Vec::new(),
            cluster_places: HashMap::new(),
            has_secrets: false,
            error: None,
        }
    }

    /// Adds an object. A failure shows in [`Self::print`].
    pub fn add(&mut self, found: Found<'_>) {
        if self.error.is_none() {
            self.error = self.try_add(found).err();
        }
    }

    fn try_add(&mut self, found: Found<'_>) -> io::Result<()> {
        let kind = &self.targets[found.target].kind;
        let section = self.targets.iter().position(|target| target.kind == *kind).unwrap_or(0);
        let key = match &self.options.sort_by {
            Some(path) => SortKey::of(
                path.select(&found.item.object).ok_or_else(too_costly)?.first().copied(),
            ),
            None => SortKey::Missing,
        };
        let cluster = *self.cluster_places.entry(found.cluster.clone()).or_insert_with(|| {
            self.clusters.push(found.cluster.clone());
            self.clusters.len() - 1
        });
        self.has_secrets |= found.resource.kind == "Secret";
        let target = found.target;
        let with_kind = self.targets.iter().any(|target| target.kind != *kind);
        let text = match self.options.format {
            _ if self.options.is_table() => json!(self.options.row(&found, with_kind)?).to_string(),
            Format::Name => name_line(&found),
            _ => self.options.object(found.item).to_string(),
        };
        self.spool.write_all(text.as_bytes())?;
        self.entries.push(Entry {
            section,
            key,
            cluster,
            target,
            offset: self.spooled_bytes,
            length: text.len(),
        });
        self.spooled_bytes += text.len() as u64;
        Ok(())
    }

    /// Drops the objects of answers that broke off, and returns the targets that have an object left.
    pub fn finish(&mut self, report: &Report) -> BTreeSet<usize> {
        let clusters = &self.clusters;
        let failed =
            BTreeSet::from_iter(report.unanswered.iter().map(|it| (&it.cluster, it.target)));
        self.entries.retain(|entry| !failed.contains(&(&clusters[entry.cluster], entry.target)));
        let is_by_cluster = matches!(self.options.format, Format::JsonPath(_));
        self.entries.sort_by(|a, b| {
            let by_cluster = clusters[a.cluster].cmp(&clusters[b.cluster]);
            let by_key = a.key.partial_cmp(&b.key).unwrap_or(Ordering::Equal);
            let first = if is_by_cluster { by_cluster } else { Ordering::Equal };
            first
                .then(a.section.cmp(&b.section))
                .then(by_key)
                .then(by_cluster)
                .then(a.target.cmp(&b.target))
        });
        self.entries.iter().map(|entry| entry.target).collect()
    }

    /// Returns whether the output will hold the values of Secrets.
    pub fn has_secrets(&self) -> bool {
        self.has_secrets && self.options.detail() == crate::query::Detail::Object
    }

    /// Prints the result, after [`Self::finish`].
    pub fn print(self, report: &Report, out: &mut dyn Write) -> io::Result<()> {
        self.error.map_or(Ok(()), Err)?;
        let spool = self.spool.into_inner().map_err(io::IntoInnerError::into_error)?;
        let mut printer = Printer { options: self.options, spool, out };
        match &self.options.format {
            Format::Json | Format::Yaml => printer.list(&self.entries, report),
            Format::Name => self.entries.iter().try_for_each(|entry| {
                let line = printer.read(entry)?;
                printer.out.write_all(&line)
            }),
            Format::JsonPath(template) => {
                let is_one_object = matches!(self.targets, [Target { name: Some(_), .. }]);
                for entries in self.entries.chunk_by(|a, b| a.cluster == b.cluster) {
                    let items = entries
                        .iter()
                        .map(|entry| printer.parsed(entry))
                        .collect::<io::Result<Vec<Value>>>()?;
                    let roots = match is_one_object {
                        true => items,
                        false => vec![Value::from_iter([
                            ("apiVersion", "v1".into()),
                            ("kind", "List".into()),
                            ("items", Value::Array(items)),
                        ])],
                    };
                    for root in roots {
                        let lines =
                            template_lines(template, &self.clusters[entries[0].cluster], &root)?;
                        printer.out.write_all(lines.as_bytes())?;
                    }
                }
                Ok(())
            }
            _ => printer.tables(&self.entries),
        }
    }
}

struct Printer<'a> {
    options: &'a PrintOptions,
    spool: SpooledTempFile,
    out: &'a mut dyn Write,
}

impl Printer<'_> {
    fn read(&mut self, entry: &Entry) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; entry.length];
        self.spool.seek(SeekFrom::Start(entry.offset))?;
        self.spool.read_exact(&mut bytes).map(|()| bytes)
    }

    fn parsed<T: serde::de::DeserializeOwned>(&mut self, entry: &Entry) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.read(entry)?)?)
    }

    fn tables(&mut self, entries: &[Entry]) -> io::Result<()> {
        for (index, section) in entries.chunk_by(|a, b| a.section == b.section).enumerate() {
            let mut columns = Columns::default();
            for entry in section {
                columns.fit(&self.parsed(entry)?);
            }
            if self.options.has_titles {
                write!(self.out, "{}{}", if index > 0 { "\n" } else { "" }, columns.titles())?;
            }
            for entry in section {
                let row: Row = self.parsed(entry)?;
                self.out.write_all(columns.line(&row).as_bytes())?;
            }
        }
        Ok(())
    }

    /// Writes a List one object at a time. Its field `unanswered` is there only if some cluster did not answer.
    fn list(&mut self, entries: &[Entry], report: &Report) -> io::Result<()> {
        let is_yaml = matches!(self.options.format, Format::Yaml);
        let mut head = json!({"apiVersion": "v1", "kind": "List"});
        if !report.unanswered.is_empty() {
            head["unanswered"] = json!(report.unanswered);
        }
        if entries.is_empty() {
            head["items"] = json!([]);
            return self.out.write_all(self.options.document(&head).as_bytes());
        }
        match is_yaml {
            true => writeln!(self.out, "{}items:", self.options.document(&head))?,
            false => {
                let fields = format!("{head:#}");
                write!(
                    self.out,
                    "{},\n  \"items\": [",
                    escape_controls_in_json(fields.trim_end_matches(['}', '\n']))
                )?;
            }
        }
        for (index, entry) in entries.iter().enumerate() {
            let text = self.options.document(&self.parsed(entry)?);
            for (number, line) in text.lines().enumerate() {
                match (is_yaml, number) {
                    (true, 0) => writeln!(self.out, "- {line}")?,
                    (true, _) => writeln!(self.out, "  {line}")?,
                    (false, 0) if index > 0 => write!(self.out, ",\n    {line}")?,
                    (false, _) => write!(self.out, "\n    {line}")?,
                }
            }
        }
        if is_yaml { Ok(()) } else { self.out.write_all(b"\n  ]\n}\n") }
    }
}
