//! Makes the machine that it runs on a plane's node, under systemd, and cleans that machine again.
//!
//! The node has its own containerd, so it can share a machine with other containers. The first file that an
//! installation writes is its record, which lists all that an uninstallation may delete. Every call blocks,
//! and can be repeated after a crash.

mod checks;
mod firewall;
mod install;
mod layout;
mod programs;
mod record;
mod settings;
mod system;
mod ticket;
mod uninstall;

pub use install::{InstallOptions, install, upgrade};
pub use ticket::{read_ticket, write_ticket};
pub use uninstall::{UninstallOptions, uninstall};

/// Takes one line for the user about what is being done.
pub type Progress<'a> = &'a dyn Fn(&str);
