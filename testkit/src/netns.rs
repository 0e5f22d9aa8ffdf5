//! Network namespaces. They need root.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Run, command};

/// An unnamed network namespace. A child that exits with this process holds it, so a crash leaves nothing.
pub struct Netns {
    holder: Child,
}

impl Netns {
    /// Creates a namespace that has only loopback.
    pub fn new() -> Result<Self> {
        let mut unshare = command("unshare");
        unshare.args(["--net", "sh", "-c", "ip link set lo up && echo && exec cat"]);
        let mut netns =
            Self { holder: unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()? };
        let mut ready = netns.holder.stdout.take().context("no stdout")?;
        ready.read_exact(&mut [0]).context("cannot make a network namespace")?;
        Ok(netns)
    }

    /// Returns the process id by which `ip` and `nsenter` find the namespace.
    pub fn id(&self) -> u32 {
        self.holder.id()
    }

    /// Runs `work` on a thread inside the namespace. The thread's sockets, threads and children stay inside.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let handle = File::open(format!("/proc/{}/ns/net", self.id()))?;
        std::thread::scope(|scope| {
            let inside = scope.spawn(|| {
                move_into_link_name_space(handle.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            inside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Runs a script with `sh -e` inside the namespace, and returns its stdout.
    pub fn shell(&self, script: &str) -> Result<String> {
        self.enter(|| command("sh").args(["-ec", script]).ok())
    }
}

impl Drop for Netns {
    fn drop(&mut self) {
        // Waiting closes the holder's stdin, which makes the holder exit.
        let _ = self.holder.wait();
    }
}
