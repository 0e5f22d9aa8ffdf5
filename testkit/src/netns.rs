//! Network namespaces. They need root.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Run, command};

/// It has no name, and is held by a process that ends with this one, so a crash leaves nothing.
pub struct Netns {
    holder: Child,
}

impl Netns {
    pub fn new() -> Result<Self> {
        let mut unshare = command("unshare");
        unshare.args(["--net", "sh", "-c", "ip link set lo up && echo && exec cat"]);
        let mut netns =
            Self { holder: unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()? };
        let mut ready = netns.holder.stdout.take().context("no stdout")?;
        ready.read_exact(&mut [0]).context("cannot make a network namespace")?;
        Ok(netns)
    }

    /// The process id by which `ip` and `nsenter` know it.
    pub fn id(&self) -> u32 {
        self.holder.id()
    }

    /// Runs `work` on a thread inside. Its sockets, threads and children stay inside.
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

    pub fn shell(&self, script: &str) -> Result<String> {
        self.enter(|| command("sh").args(["-ec", script]).ok())
    }
}

impl Drop for Netns {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.holder.wait();
    }
}
