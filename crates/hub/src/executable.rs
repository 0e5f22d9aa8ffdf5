//! Finding the hub's own binary, which it serves, renders addons with, and runs planes' agents from.

use std::path::PathBuf;

/// Returns a path to the running binary. The installed file may have been replaced by another release since
/// this process began, so `/proc/self/exe` is preferred.
pub(crate) fn own_binary() -> std::io::Result<PathBuf> {
    Some(PathBuf::from("/proc/self/exe"))
        .filter(|own| own.exists())
        .map_or_else(std::env::current_exe, Ok)
}
