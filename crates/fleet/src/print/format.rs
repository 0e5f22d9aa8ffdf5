//! The value of `-o`, and what each format keeps of an object.

use std::io;

use serde_json::Value;
use towline_api::{ClusterName, escape_controls_in_json, printable};
use towline_ready::{FieldPath, Template};
use towline_runtime::{Failure, yaml};

use crate::item::{Item, value_text};
use crate::list::Found;
use crate::query::Detail;

const MAX_CELL_CHARS: usize = 10_000;

/// One of kubectl's output formats.
#[derive(Debug, Clone)]
pub enum Format {
    /// The columns that each cluster gives.
    Table,
    /// Those columns, and the further ones of `-o wide`.
    Wide,
    /// The user's own columns, each with its title.
    CustomColumns(Vec<(String, FieldPath)>),
    /// A line for each object: its cluster, a space, and `KIND/NAME`.
    Name,
    /// A List, as JSON.
    Json,
    /// A List, as YAML.
    Yaml,
    /// A template that is filled in for each cluster. Each line starts with the cluster and a space.
    JsonPath(Template),
}

impl std::str::FromStr for Format {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let column = |column: &str| {
            let form = || Failure::input("in -o custom-columns, write each column as TITLE:PATH");
            let (title, path) = column.split_once(':').ok_or_else(form)?;
            let path = path
                .parse::<FieldPath>()
                .map_err(|error| error.into_failure(format_args!("in the column {title}")));
            Ok((title.to_owned(), path?))
        };
        match text.split_once('=').unwrap_or((text, "")) {
            ("table", "") => Ok(Self::Table),
            ("wide", "") => Ok(Self::Wide),
            ("name", "") => Ok(Self::Name),
            ("json", "") => Ok(Self::Json),
            ("yaml", "") => Ok(Self::Yaml),
            ("custom-columns", columns) => columns
                .split(',')
                .map(column)
                .collect::<Result<_, Failure>>()
                .map(Self::CustomColumns),
            ("jsonpath", template) if !template.is_empty() => template
                .parse::<Template>()
                .map(Self::JsonPath)
                .map_err(|error| error.into_failure("in -o jsonpath")),
            _ => Err(Failure::input(format!(
                "-o {} is not known; use wide, name, json, yaml, jsonpath=TEMPLATE or custom-columns=TITLE:PATH,...",
                printable(text, 40)
            ))),
        }
    }
}

/// How objects are printed.
#[derive(Debug, Clone)]
pub struct PrintOptions {
    /// The format.
    pub format: Format,
    /// Whether a table has a row of titles.
    pub has_titles: bool,
    /// Whether a table has a column for the namespace.
    pub shows_namespaces: bool,
    /// Whether a table has a column with all labels.
    pub shows_labels: bool,
    /// The labels that get a column each.
    pub label_columns: Vec<String>,
    /// Whether objects keep `metadata.managedFields`.
    pub shows_managed_fields: bool,
    /// The field to sort by. With `None`, objects are in the order of their clusters.
    pub sort_by: Option<FieldPath>,
}

/// The cells of one line of a table, each with its column's title.
pub(super) type Row = Vec<(String, String)>;

pub(super) fn too_costly() -> io::Error {
    io::Error::other("a JSONPath visits over a million values; narrow the path or the query")
}

/// Returns an object's kind as kubectl's `-o name` writes it, such as `deployment.apps`.
pub(super) fn kind_name(found: &Found<'_>) -> String {
    let resource = found.resource;
    let dot = if resource.group.is_empty() { "" } else { "." };
    printable(&format!("{}{dot}{}", resource.kind.to_lowercase(), resource.group), 400)
}

impl PrintOptions {
    /// Returns how much of each object these options need.
    pub fn detail(&self) -> Detail {
        match self.format {
            Format::Table | Format::Wide | Format::Name if self.sort_by.is_some() => {
                Detail::ColumnsAndObject
            }
            Format::Table | Format::Wide | Format::Name => Detail::Columns,
            _ => Detail::Object,
        }
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.format, Format::Table | Format::Wide | Format::CustomColumns(_))
    }

    fn standard_cells(&self, found: &Found<'_>, with_kind: bool) -> Row {
        let item = &found.item;
        let labels = &item.object["metadata"]["labels"];
        let mut row = Row::new();
        if self.shows_namespaces && found.resource.is_namespaced {
            row.push(("NAMESPACE".to_owned(), item.metadata("namespace").to_owned()));
        }
        let kind = if with_kind { format!("{}/", kind_name(found)) } else { String::new() };
        row.push(("NAME".to_owned(), format!("{kind}{}", item.metadata("name"))));
        let shown =
            item.cells.iter().filter(|cell| !cell.is_wide || matches!(self.format, Format::Wide));
        row.extend(shown.map(|cell| (cell.title.clone(), cell.text.clone())));
        for key in &self.label_columns {
            let title = key.rsplit('/').next().unwrap_or_default().to_uppercase();
            row.push((title, value_text(&labels[key])));
        }
        if self.shows_labels {
            let pairs = labels.as_object().into_iter().flatten();
            let pairs = pairs.map(|(key, value)| format!("{key}={}", value_text(value)));
            row.push(("LABELS".to_owned(), or_none(Vec::from_iter(pairs))));
        }
        row
    }

    /// Returns an object's line of a table. `with_kind` puts the kind before the name.
    pub(super) fn row(&self, found: &Found<'_>, with_kind: bool) -> io::Result<Row> {
        let mut row = vec![("CLUSTER".to_owned(), found.cluster.to_string())];
        match &self.format {
            Format::CustomColumns(columns) => {
                for (title, path) in columns {
                    let values = path.select(&found.item.object).ok_or_else(too_costly)?;
                    row.push((
                        title.clone(),
                        or_none(values.into_iter().map(value_text).collect()),
                    ));
                }
            }
            _ => row.extend(self.standard_cells(found, with_kind)),
        }
        let shown = |text: &str| printable(text, MAX_CELL_CHARS);
        Ok(row.iter().map(|(title, text)| (shown(title), shown(text))).collect())
    }

    pub(super) fn object(&self, Item { mut object, .. }: Item) -> Value {
        if let Some(metadata) =
            object["metadata"].as_object_mut().filter(|_| !self.shows_managed_fields)
        {
            metadata.remove("managedFields");
        }
        object
    }

    /// Writes a value as JSON or as YAML, with a line end.
    pub(super) fn document(&self, value: &Value) -> String {
        match self.format {
            Format::Yaml => yaml::write_for_kubectl(value),
            _ => format!("{}\n", escape_controls_in_json(&format!("{value:#}"))),
        }
    }
}

fn or_none(texts: Vec<String>) -> String {
    if texts.is_empty() { "<none>".to_owned() } else { texts.join(",") }
}

pub(super) fn name_line(found: &Found<'_>) -> String {
    format!(
        "{} {}/{}\n",
        found.cluster,
        kind_name(found),
        printable(found.item.metadata("name"), 1000)
    )
}

/// Fills a template in, and starts each of its lines with the cluster.
pub(super) fn template_lines(
    template: &Template,
    cluster: &ClusterName,
    root: &Value,
) -> io::Result<String> {
    let show = |value: &Value| {
        let escape = |c: char| match c.is_control() && !"\n\t".contains(c) {
            true => c.escape_default().to_string(),
            false => c.to_string(),
        };
        value_text(value).chars().map(escape).collect()
    };
    let text = template.render(root, &show).ok_or_else(too_costly)?;
    Ok(text.lines().map(|line| format!("{cluster} {line}\n")).collect())
}
