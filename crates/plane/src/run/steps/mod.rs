//! Implements the steps of flows. Each step can be interrupted at any point and run again.

mod backups;
mod components;
mod encryption;
mod extensions;
mod members;
mod nodes;
mod rotation;
mod webhooks;

pub use extensions::extension_problem;
