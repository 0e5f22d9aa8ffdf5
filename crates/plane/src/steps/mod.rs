//! What each step does. Every one may be run again, from any point.

mod backups;
mod extensions;
mod nodes;
mod parts;

pub use extensions::ailment;
