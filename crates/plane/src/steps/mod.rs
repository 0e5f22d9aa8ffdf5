//! What each step does. Every one may be run again, from any point.

mod backups;
mod encryption;
mod extensions;
pub(crate) mod nodes;
mod parts;

pub use extensions::ailment;
