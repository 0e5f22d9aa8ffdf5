//! The log of a server, on stderr.

pub use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Text,
    /// One object a line, with `timestamp`, `level`, `message` and the event's own fields.
    Json,
}

/// Only towline's own crates are heard: below `info`, libraries log headers and frames.
pub fn init(level: Level, format: Format) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(Targets::new().with_target("towline", level)))
        .init();
}
