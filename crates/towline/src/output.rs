//! Results go to stdout, and all else to stderr.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use serde::Serialize;
use towline_api::printable;
use towline_runtime::Failure;

pub(crate) fn result(text: &str) -> Result<(), Failure> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn note(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&line.to_string(), 4000));
}

pub(crate) fn commas(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[derive(clap::Args)]
pub(crate) struct Format {
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Table,
    Json,
}

impl Format {
    pub(crate) fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        titles: [&str; N],
        row: fn(&T) -> [String; N],
    ) -> Result<(), Failure> {
        result(&match self.output {
            Form::Json => serde_json::to_string_pretty(items).map_err(Failure::failed)? + "\n",
            Form::Table => {
                table([titles.map(String::from)].into_iter().chain(items.iter().map(row)))
            }
        })
    }
}

fn table<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let shown = |cell: String| if cell.is_empty() { "-".to_owned() } else { printable(&cell, 300) };
    let rows: Vec<[String; N]> = rows.map(|row| row.map(shown)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect::<String>()
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}
