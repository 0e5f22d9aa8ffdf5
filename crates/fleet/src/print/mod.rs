//! kubectl's output formats, each with the cluster added. All text from a cluster is made printable.

mod columns;
mod format;
mod listing;
mod sort_key;
mod watching;

pub use self::format::{Format, PrintOptions};
pub use self::listing::Listing;
pub use self::watching::WatchPrinter;
