//! Finds the programs of a version of Kubernetes on this machine.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use towline_api::objects::KubernetesVersion;
use towline_api::printable;

const API_SERVER: &str = "kube-apiserver";
const REQUIRED_PROGRAMS: [&str; 4] =
    [API_SERVER, "kube-controller-manager", "kube-scheduler", "etcd"];
const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

/// Says why this machine cannot run a version of Kubernetes.
#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    /// A program is not in its folder or, if no folder was named, on `PATH`.
    #[error(
        "there is no {name} {}; install it, give the hub --plane-programs, or host the plane in a cluster",
        folder.as_ref().map_or("on the hub's PATH".to_owned(), |folder| format!("in {}", folder.display()))
    )]
    Missing {
        /// The name of the program.
        name: &'static str,
        /// The directory that was searched, or `None` for `PATH`.
        folder: Option<PathBuf>,
    },
    /// The API server could not be asked for its version.
    #[error("cannot tell the version of {}: {cause}", path.display())]
    CannotRun {
        /// The path of the API server.
        path: PathBuf,
        /// Why `--version` failed or timed out.
        cause: std::io::Error,
    },
    /// The API server's answer names no version.
    #[error("cannot tell the version of {}: it says \"{output}\"", path.display())]
    UnknownVersion {
        /// The path of the API server.
        path: PathBuf,
        /// The start of what `--version` printed.
        output: String,
    },
    /// None of the available versions matches the wanted one.
    #[error(
        "the hub has no programs of Kubernetes {}, only of {}; give it their folder with --plane-programs",
        wanted.map(|wanted| wanted.to_string()).unwrap_or_default(),
        Vec::from_iter(available.iter().map(ToString::to_string)).join(" and ")
    )]
    NoSuchVersion {
        /// The version that was requested.
        wanted: Option<KubernetesVersion>,
        /// The versions whose programs the hub has.
        available: Vec<KubernetesVersion>,
    },
    /// The version that was found is one that towline does not support.
    #[error(transparent)]
    Unsupported(Box<dyn std::error::Error + Send + Sync>),
}

pub(super) struct Programs {
    folders: Vec<PathBuf>,
    /// What each program prints as its version, cached until the file's modification time changes.
    versions: Mutex<HashMap<PathBuf, (SystemTime, String)>>,
}

fn look_in(folders: impl IntoIterator<Item = PathBuf>, name: &str) -> Option<PathBuf> {
    let can_run = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    std::path::absolute(folders.into_iter().map(|folder| folder.join(name)).find(can_run)?).ok()
}

fn on_path(name: &str) -> Option<PathBuf> {
    look_in(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()), name)
}

/// Reads the output of `etcd --version`. The API server asks for progress from 3.4.31 and 3.5.13 on.
fn answers_progress_requests(output: &str) -> bool {
    let number = output.strip_prefix("etcd Version: ").unwrap_or_default().split(['.', '-', '\n']);
    let number: Vec<u32> = number.map_while(|part| part.parse().ok()).collect();
    number >= vec![3, 5, 13] || (vec![3, 4, 31]..vec![3, 5]).contains(&number)
}

impl Programs {
    pub(super) fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, versions: Mutex::default() }
    }

    /// Returns what a program prints for `--version`.
    async fn version_text(&self, path: &Path) -> Result<String, ProgramError> {
        let cannot_run = |cause| ProgramError::CannotRun { path: path.to_owned(), cause };
        let changed = path.metadata().and_then(|file| file.modified()).map_err(cannot_run)?;
        if let Some((_, text)) = self.versions.lock().get(path).filter(|(then, _)| *then == changed)
        {
            return Ok(text.clone());
        }
        let command = tokio::process::Command::new(path)
            .arg("--version")
            .env_clear()
            .kill_on_drop(true)
            .output();
        let output = tokio::time::timeout(VERSION_TIMEOUT, command)
            .await
            .map_err(|elapsed| cannot_run(std::io::Error::other(elapsed)))?
            .map_err(cannot_run)?;
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        self.versions.lock().insert(path.to_owned(), (changed, text.clone()));
        Ok(text)
    }

    async fn version_of(&self, path: &Path) -> Result<KubernetesVersion, ProgramError> {
        let output = self.version_text(path).await?;
        let number = output
            .strip_prefix("Kubernetes ")
            .and_then(|rest| rest.split(['-', '+', '\n']).next()?.parse().ok());
        number.ok_or_else(|| ProgramError::UnknownVersion {
            path: path.to_owned(),
            output: printable(output.trim(), 100),
        })
    }

    /// Whether the etcd that goes with this version of Kubernetes cannot be asked for its progress.
    pub(super) async fn has_old_etcd(
        &self,
        version: KubernetesVersion,
    ) -> Result<bool, ProgramError> {
        let (_, paths) = self.find(Some(version)).await?;
        Ok(!answers_progress_requests(&self.version_text(&paths["etcd"]).await?))
    }

    /// Returns the newest version that matches, with the path of each program. If directories were named,
    /// only etcd may come from `PATH` instead.
    pub(super) async fn find(
        &self,
        wanted: Option<KubernetesVersion>,
    ) -> Result<(KubernetesVersion, HashMap<&'static str, PathBuf>), ProgramError> {
        let sources: Vec<Option<&PathBuf>> = if self.folders.is_empty() {
            vec![None]
        } else {
            self.folders.iter().map(Some).collect()
        };
        let locate = |source: Option<&PathBuf>, name: &'static str| {
            let found = look_in(source.cloned(), name)
                .or_else(|| (source.is_none() || name == "etcd").then(|| on_path(name))?);
            found.ok_or_else(|| ProgramError::Missing { name, folder: source.cloned() })
        };
        let mut all = Vec::new();
        for source in sources {
            all.push((self.version_of(&locate(source, API_SERVER)?).await?, source));
        }
        let Some((version, source)) = all
            .iter()
            .filter(|(version, _)| wanted.is_none_or(|wanted| wanted.matches(*version)))
            .max()
        else {
            let available = all.iter().map(|(version, _)| *version).collect();
            return Err(ProgramError::NoSuchVersion { wanted, available });
        };
        version.check_supported().map_err(|error| ProgramError::Unsupported(error.into()))?;
        Ok((
            *version,
            REQUIRED_PROGRAMS
                .into_iter()
                .map(|name| Ok((name, locate(*source, name)?)))
                .collect::<Result<_, ProgramError>>()?,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_etcd_of_unknown_version_counts_as_old() {
        let answers =
            |number| answers_progress_requests(&format!("etcd Version: {number}\nGit SHA: 1\n"));
        assert!(["3.4.31", "3.5.13", "3.6.0", "3.7.0-rc.0"].into_iter().all(answers));
        assert!(!["3.4.16", "3.5.12", "3.3.40", "unknown"].into_iter().any(answers));
    }
}
