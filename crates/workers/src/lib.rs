//! Sets up the nodes of planes.
//!
//! [`write_node_dir`] writes the files that a kubelet and a worker start from. [`extension`] is an Extension
//! that runs such nodes on this machine, each in its own namespaces. This crate does not know the terminal.

pub mod extension;
mod folder;
mod node;
mod options;

pub use folder::{kubelet_flags, write_node_dir};
pub use node::{NODE_SCRIPT, containerd_settings, nested_kubelet_settings};
