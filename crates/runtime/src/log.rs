//! The log of a server, on stderr.

pub use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Only towline's own crates are heard: below `info`, libraries log headers and frames.
pub fn init(level: Level) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(lines.with_filter(Targets::new().with_target("towline", level)))
        .init();
}
