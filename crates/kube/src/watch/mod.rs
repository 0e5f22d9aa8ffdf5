//! Keeping track of a collection: a [`Reflector`] lists and watches it, and [`inform`] decodes what it reports.

mod definitions;
mod informer;
mod reflector;
mod upstream;

pub use definitions::DefinitionWatch;
pub use informer::{InformerEvent, inform, inform_versions};
pub use reflector::{Reflector, WatchEvent};
