//! Points client programs, such as kubectl and towline, at one cluster.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Netns, Run, command, scratch};

/// An environment for client programs: a kubeconfig, and a home folder of its own for their caches.
pub struct KubeEnv {
    home: TempDir,
    netns: Option<u32>,
}

impl KubeEnv {
    /// Writes the text of a kubeconfig to a new home folder.
    pub fn new(kubeconfig: &str) -> Result<Self> {
        let env = Self { home: scratch("client")?, netns: None };
        towline_runtime::files::write_private(&env.kubeconfig(), kubeconfig)?;
        Ok(env)
    }

    /// Makes all later commands run in `netns`.
    pub fn move_into(&mut self, netns: &Netns) {
        self.netns = Some(netns.id());
    }

    /// Returns the home folder, which is also the commands' working directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Returns the path of the kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.home().join("kubeconfig")
    }

    /// Returns the first token in the kubeconfig, as it is sent.
    pub fn token(&self) -> Result<String> {
        self.kubectl("config view --raw -o jsonpath={.users[0].user.token}").ok()
    }

    /// Returns a command that runs `program` with this kubeconfig and home folder.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = match self.netns {
            Some(id) => {
                let mut nsenter = command("nsenter");
                nsenter.args(["--net", "--target", &id.to_string()]).arg(program);
                nsenter
            }
            None => command(program),
        };
        command
            .env("HOME", self.home())
            .env("KUBECONFIG", self.kubeconfig())
            .current_dir(self.home());
        command
    }

    /// Returns a kubectl command. `arguments` are split at spaces.
    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut kubectl = self.command("kubectl");
        kubectl.args(arguments.split_whitespace());
        kubectl
    }
}
