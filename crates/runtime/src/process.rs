//! The process's signals, limits and variables.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM and SIGINT, caught from the moment that this is made.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Templates leave variables empty, which then count as unset.
pub fn env_var(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

/// Takes all the file descriptors that the system allows; the usual 1,024 are too few for a server.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

/// Past this, the process ends, and leaves no core file with what it held.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    for (resource, max) in [(Resource::Data, bytes), (Resource::Core, 0)] {
        let limit = Some(getrlimit(resource).maximum.map_or(max, |given| given.min(max)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// Keeps glibc from handing the heap's top back to the kernel after every large buffer, only to
/// fault it in again for the next. It tunes itself by the largest block that has been freed.
pub fn raise_malloc_trim_threshold() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 << 20)));
}
