//! The process's signals, resource limits and environment variables.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The handlers for SIGTERM and SIGINT.
pub struct Signals([Signal; 2]);

impl Signals {
    /// Installs the handlers. From then on, neither signal ends the process.
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for either signal.
    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Returns an environment variable's trimmed value. An empty value counts as unset, because templates leave
/// variables empty.
pub fn env_var(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

/// Raises the limit on open files to the hard limit. The usual 1,024 are too few for a server.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

/// Limits the process's data memory to `bytes`, past which the process ends. It also turns off core files,
/// which would expose what the process held.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    for (resource, max) in [(Resource::Data, bytes), (Resource::Core, 0)] {
        let limit = Some(getrlimit(resource).maximum.map_or(max, |given| given.min(max)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// Keeps glibc from handing the top of the heap back to the kernel after every large buffer, only to fault
/// it in again for the next. glibc sets that threshold from the largest block that has been freed, so this
/// function frees a large block.
pub fn raise_malloc_trim_threshold() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 << 20)));
}
