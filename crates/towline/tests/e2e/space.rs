//! A Kubernetes namespace for one test.

use std::process::Command;

use anyhow::{Result, ensure};
use towline_testkit::{KubeEnv, Run, RunningCommand, eventually};

use crate::namespace;

pub(crate) struct Space<'a> {
    pub(crate) via: &'a KubeEnv,
    pub(crate) name: String,
}

impl<'a> Space<'a> {
    pub(crate) fn new(via: &'a KubeEnv) -> Result<Self> {
        Ok(Self { via, name: namespace(via)? })
    }

    pub(crate) fn kubectl(&self, arguments: &str) -> Command {
        self.via.kubectl(&format!("-n {} {arguments}", self.name))
    }

    pub(crate) fn apply(&self, manifest: &str) -> Result<()> {
        self.kubectl("apply -f -").run_with(manifest)?.ok().map(drop)
    }
}

/// Returns once the command has printed `expected` on stderr, which it does only while it waits.
pub(crate) fn hear(waiting: &RunningCommand, expected: &str) -> Result<()> {
    eventually(&format!("it says {expected:?}"), || {
        let said = waiting.stderr()?;
        ensure!(said.contains(expected), "it said:\n{said}");
        Ok(())
    })
}
