//! What each step does. Every one may be run again, from any point.

mod backups;
mod components;
mod encryption;
mod extensions;
mod nodes;
mod webhooks;

pub use extensions::extension_problem;
