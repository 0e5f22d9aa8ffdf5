//! Finding and opening what a restore request names.

use std::time::Duration;

use jiff::Timestamp;
use towline_api::{BackupId, ClusterName, Status};
use towline_plane::StepError;
use towline_plane::backup::{BackupManifest, RestorePoint, RestoreSource};

use super::{PlaneController, backup_error};
use crate::limits;

/// A second that is more recent than this may still be on its way to the store.
const RECORDING_LAG: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const TRIES: usize = 3;

impl PlaneController {
    /// Returns a plane's latest backup. A plane that exists is not given those of an earlier plane of its name.
    pub(crate) async fn latest_backup(&self, name: &ClusterName) -> Result<BackupId, Status> {
        let all = self.backup_store()?.list(name).await.map_err(backup_error)?;
        let latest = all.into_iter().rfind(|backup| !backup.is_before_restore);
        let latest = latest
            .ok_or_else(|| {
                Status::not_found(format!(
                    "plane \"{name}\" has no backup; if it has a history, give --at latest"
                ))
            })?
            .id;
        if self.predates_plane(name, &latest) {
            return Err(Status::conflict(format!(
                "plane \"{name}\" has no backup of its own; to restore one of an earlier plane of that name, give --backup {latest}"
            )));
        }
        Ok(latest)
    }

    /// Whether what was stored at this time is from an earlier plane of the name, which the present one does not
    /// continue. A plane continues the one that it was restored from, even if that restore failed.
    fn predates_plane(&self, name: &ClusterName, stored: &BackupId) -> bool {
        self.cache.by_name(name.as_str()).map(|handle| handle.plane()).is_some_and(|plane| {
            plane.status.etcd_prefix_index == 0
                && !plane.status.is_unrestored()
                && *stored < BackupId::at(plane.created)
        })
    }

    /// Fails if a second is from before the plane that it would replace.
    pub(crate) fn check_own_second(&self, name: &ClusterName, at: Timestamp) -> Result<(), Status> {
        if !self.predates_plane(name, &BackupId::at(at)) {
            return Ok(());
        }
        Err(Status::conflict(format!(
            "plane \"{name}\" did not exist at {at}; to restore an earlier plane of that name, delete this one first, or restore under another name with --from {name}"
        )))
    }

    /// Waits for a recent second to reach the store. Whether it did is found when the second is opened.
    pub(crate) async fn await_recording(
        &self,
        name: &ClusterName,
        at: Timestamp,
    ) -> Result<(), Status> {
        let now = Timestamp::now();
        if at > now {
            return Err(Status::bad_request(format!(
                "{at} is in the future; the hub's time is {now:.0}"
            )));
        }
        let is_recorded = || {
            let plane = self.cache.by_name(name.as_str()).map(|handle| handle.plane());
            plane.is_some_and(|plane| plane.history().is_some() && !plane.desired.hibernated)
        };
        while is_recorded()
            && Timestamp::now() - RECORDING_LAG < at
            && !self.backup_store()?.has_recorded(name, at).await.map_err(backup_error)?
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub(crate) async fn open_restore_point(
        &self,
        name: &ClusterName,
        point: RestorePoint<'_>,
    ) -> Result<(BackupManifest, RestoreSource), Status> {
        let store = self.backup_store()?;
        let opening = async {
            // A recording's last file may be replaced between the listing and the read.
            for _ in 1..TRIES {
                match store.open(name, point).await {
                    Err(StepError::Transient(_)) => {}
                    outcome => return outcome,
                }
            }
            store.open(name, point).await
        };
        let opened = tokio::time::timeout(limits::BACKUP_OPENING, opening).await;
        opened
            .map_err(|_| Status::bad_gateway("the store of backups stopped answering"))?
            .map_err(backup_error)
    }
}
