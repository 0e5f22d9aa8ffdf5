//! Who holds an addon's lock, and whether that process is known to be dead.

use serde::{Deserialize, Serialize};
use towline_api::Nonce;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LockHolder {
    run: Nonce,
    /// Describes the holder in messages.
    pub(super) who: String,
    /// The holder's PID namespace and PID, by which a waiter on the same machine sees at once that it is dead.
    process: Option<(String, u32)>,
    /// The number of renewals. Raising it changes the head, which shows that the holder is alive.
    pub(super) beat: u32,
}

/// Returns an identifier that two processes share only if they see the same process ids.
fn pid_namespace_id() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

impl LockHolder {
    pub(super) fn new(run: Nonce) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let id = std::process::id();
        let host = Some(host.trim()).filter(|host| !host.is_empty()).unwrap_or("another machine");
        Self {
            run,
            who: format!("process {id} on {host}"),
            process: pid_namespace_id().map(|pid_namespace_id| (pid_namespace_id, id)),
            beat: 0,
        }
    }

    pub(super) fn is_dead(&self) -> bool {
        let is_gone = |id: u32| {
            i32::try_from(id).ok().and_then(rustix::process::Pid::from_raw).is_some_and(|id| {
                rustix::process::test_kill_process(id) == Err(rustix::io::Errno::SRCH)
            })
        };
        let is_over = |id: u32| {
            if id == std::process::id() {
                !LIVE_RUNS.lock().contains(&self.run)
            } else {
                is_gone(id)
            }
        };
        self.process
            .as_ref()
            .is_some_and(|(its, id)| Some(its) == pid_namespace_id().as_ref() && is_over(*id))
    }
}

/// The runs of this process that have a lock. A cancelled run cannot release its lock in the cluster, but
/// the next run sees here that it has ended.
pub(super) static LIVE_RUNS: parking_lot::Mutex<Vec<Nonce>> = parking_lot::Mutex::new(Vec::new());
