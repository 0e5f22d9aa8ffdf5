//! The tables that the CLI prints.

use std::fmt;

use serde_json::Value;

use super::Selector;
use crate::printable;

const MAX_CELL_CHARS: usize = 300;

/// Rows of text under a row of titles. `Display` aligns the columns and makes each cell printable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    /// The first row holds the titles, and all rows are equally long.
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Makes a table with one cell for each title in each row.
    pub fn new<const N: usize>(
        titles: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows = [titles.map(String::from)].into_iter().chain(rows);
        Self { rows: rows.map(Vec::from).collect() }
    }

    /// Makes a table from pairs of a title and a JSON pointer, such as `("URL", "/spec/url")`.
    pub fn of_fields<const N: usize>(objects: &[Value], columns: [(&str, &str); N]) -> Self {
        let row = |object| columns.map(|(_, pointer)| cell(object, pointer));
        Self::new(columns.map(|(title, _)| title), objects.iter().map(row))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |cell: &String| match cell.is_empty() {
            true => "-".to_owned(),
            false => printable(cell, MAX_CELL_CHARS),
        };
        let rows: Vec<Vec<String>> =
            self.rows.iter().map(|row| row.iter().map(shown).collect()).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
        for row in &rows {
            let line: String =
                row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Returns the field at a JSON pointer as the text of a cell. A missing field is empty.
pub fn cell(object: &Value, pointer: &str) -> String {
    object.pointer(pointer).map(|value| text(value, ",")).unwrap_or_default()
}

/// Returns `spec.clusters` as kubectl spells a selector, or field by field if it cannot be read.
pub(super) fn selector_cell(object: &Value) -> String {
    let clusters = &object["spec"]["clusters"];
    serde_json::from_value::<Selector>(clusters.clone())
        .map_or_else(|_| text(clusters, ","), |selector| selector.to_string())
}

fn text(value: &Value, separator: &str) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            Vec::from_iter(items.iter().map(|item| text(item, separator))).join(separator)
        }
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(name, value)| format!("{name}={}", text(value, "|")));
            Vec::from_iter(pairs).join(",")
        }
        other => other.to_string(),
    }
}
