//! Sets up the nodes of planes.
//!
//! [`write_node_dir`] writes the files that a kubelet and a worker start from. [`machine`] installs such a
//! node under systemd. Two Extensions provide nodes: [`extension`] runs them on this machine, each in its own
//! namespaces, and [`pool`] lends machines over SSH. This crate does not know the terminal.

pub mod extension;
mod folder;
pub mod machine;
mod node;
mod options;
pub mod pool;

pub use folder::{kubelet_flags, write_node_dir};
pub use node::{NODE_SCRIPT, containerd_settings, nested_kubelet_settings};
