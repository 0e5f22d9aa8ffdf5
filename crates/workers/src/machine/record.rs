//! The record of an installation, which says whose node the machine is and which paths are the node's.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_api::{ClusterId, ClusterName, NodeName, RemoteUrl};
use towline_runtime::{Failure, files};

use super::layout::{DATA, data_file};
use super::system::{io_failure, require_root};

pub(super) const FILE: &str = "installation.json";
const FORMAT: u32 = 1;
const LOCK: &str = "/run/towline-node.lock";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    format: u32,
    pub(super) plane: ClusterName,
    pub(super) plane_id: ClusterId,
    pub(super) node: NodeName,
    pub(super) mirror: Option<RemoteUrl>,
    /// The paths outside the node's own directories that held nothing before the node used them.
    pub(super) owned: BTreeSet<PathBuf>,
}

/// Waits for any other installation, upgrade or uninstallation to end. The lock lasts as long as the file.
pub(super) fn lock() -> Result<File, Failure> {
    require_root()?;
    let file = files::touch_private(Path::new(LOCK))?;
    file.lock().map_err(io_failure("lock", LOCK))?;
    Ok(file)
}

/// The directory that a new file system already has.
pub(super) const LOST_AND_FOUND: &str = "lost+found";

/// Whether nothing is at `path` but an empty directory or an empty disk.
pub(super) fn is_vacant(path: &Path) -> bool {
    match path.read_dir() {
        Ok(mut entries) => {
            entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == LOST_AND_FOUND))
        }
        Err(_) => path.symlink_metadata().is_err(),
    }
}

impl Record {
    pub(super) fn new(plane: ClusterName, plane_id: ClusterId, node: NodeName) -> Self {
        Self { format: FORMAT, plane, plane_id, node, mirror: None, owned: BTreeSet::new() }
    }

    /// Returns `None` if no node is installed.
    pub(super) fn read() -> Result<Option<Self>, Failure> {
        let path = data_file(FILE);
        let Some(text) = files::read_optional(&path)? else { return Ok(None) };
        let record: Self =
            serde_json::from_str(&text).map_err(|error| files::Error::content(&path, error))?;
        match record.format {
            FORMAT => Ok(Some(record)),
            _ => Err(files::Error::content(&path, "a newer towline has written it").into()),
        }
    }

    pub(super) fn write(&self) -> Result<(), Failure> {
        let text = serde_json::to_string_pretty(self).map_err(Failure::failed)?;
        std::fs::create_dir_all(DATA).map_err(io_failure("make", DATA))?;
        Ok(files::write_private(&data_file(FILE), text)?)
    }

    /// Records `path` as the node's if it is vacant. Call this before anything is written there.
    pub(super) fn claim(&mut self, path: &Path) -> Result<(), Failure> {
        if is_vacant(path) && self.owned.insert(path.to_owned()) { self.write() } else { Ok(()) }
    }

    pub(super) fn owns(&self, path: &str) -> bool {
        self.owned.contains(Path::new(path))
    }
}
