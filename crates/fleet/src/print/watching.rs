//! Printing a watch's changes as they come.

use std::io;

use serde_json::json;

use super::columns::Columns;
use super::format::{Format, PrintOptions, Row, name_line, template_lines};
use crate::list::Found;
use crate::watch::Change;

/// The most rows of the first lists that are held back, to be aligned and sorted together.
const MAX_HELD_ROWS: usize = 10_000;

/// Turns the changes of a watch into text.
pub struct WatchPrinter<'a> {
    options: &'a PrintOptions,
    /// Whether each change says whether it is an addition, a modification or a deletion.
    shows_events: bool,
    columns: Columns,
    /// The rows that wait for [`Self::release`]. It is `None` after that.
    held: Option<Vec<Row>>,
    needs_titles: bool,
}

impl<'a> WatchPrinter<'a> {
    /// Starts before the first change. `shows_events` is kubectl's `--output-watch-events`.
    pub fn new(options: &'a PrintOptions, shows_events: bool) -> Self {
        Self {
            options,
            shows_events,
            columns: Columns::default(),
            held: Some(Vec::new()),
            needs_titles: false,
        }
    }

    fn lines(&mut self, rows: &[Row]) -> String {
        let has_titles = std::mem::take(&mut self.needs_titles) && self.options.has_titles;
        let titles = has_titles.then(|| self.columns.titles());
        titles.into_iter().chain(rows.iter().map(|row| self.columns.line(row))).collect()
    }

    /// Returns the rows that were held back, and holds none from now on.
    pub fn release(&mut self) -> String {
        let mut rows = self.held.take().unwrap_or_default();
        let cluster = usize::from(self.shows_events);
        rows.sort_by(|a, b| a[cluster].cmp(&b[cluster]));
        self.lines(&rows)
    }

    /// Returns the text for one change, which is empty while it is held back.
    pub fn text(&mut self, change: Change, found: Found<'_>) -> io::Result<String> {
        let event = format!("{change:?}").to_uppercase();
        if self.options.is_table() {
            let first = self.shows_events.then(|| ("EVENT".to_owned(), event));
            let row = Row::from_iter(first.into_iter().chain(self.options.row(&found, false)?));
            self.needs_titles |= self.columns.fit(&row);
            let Some(held) = &mut self.held else { return Ok(self.lines(&[row])) };
            held.push(row);
            return Ok(if held.len() < MAX_HELD_ROWS { String::new() } else { self.release() });
        }
        if let Format::Name = self.options.format {
            return Ok(if self.shows_events { format!("{event} ") } else { String::new() }
                + &name_line(&found));
        }
        let object = self.options.object(found.item);
        let root =
            if self.shows_events { json!({"type": event, "object": object}) } else { object };
        match &self.options.format {
            Format::JsonPath(template) => template_lines(template, found.cluster, &root),
            Format::Yaml => Ok(format!("---\n{}", self.options.document(&root))),
            _ => Ok(self.options.document(&root)),
        }
    }
}
