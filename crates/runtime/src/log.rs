//! The log of a server, on stderr.

pub use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The format of log lines.
#[derive(Debug, Clone, Copy)]
pub enum Format {
    /// Plain text, for people to read.
    Text,
    /// One JSON object a line, with `timestamp`, `level`, `message` and the event's own fields.
    Json,
}

/// Installs the global logger. Only towline's own crates are logged, because below `info` libraries log
/// headers and frames.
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
