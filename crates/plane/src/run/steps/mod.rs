//! Implements the steps of flows. Each step can be interrupted at any point and run again.

mod backups;
mod components;
mod default_addons;
mod encryption;
mod extensions;
mod hibernation_lease;
mod members;
mod nodes;
mod rotation;
mod webhooks;

pub use extensions::extension_problem;
