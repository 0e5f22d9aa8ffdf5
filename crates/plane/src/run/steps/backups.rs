//! Copies a plane's objects out of etcd, and back in.
//!
//! A restore fills a new prefix while the API server still serves the old one, and then switches. So a
//! restore is atomic, and every resourceVersion is higher than any that a client has seen.

use jiff::Timestamp;
use towline_api::BackupId;
use towline_api::v1::Phase;

use crate::backup::{BackupManifest, BackupStore, RestorePoint, RestoreSource, clone};
use crate::config::{Component, prefix};
use crate::encryption::StorageKey;
use crate::error::StepError;
use crate::etcd::{self, Etcd};
use crate::flow::{Reporter, StepRunner};
use crate::keys::Keys;
use crate::run::FlowRun;
use crate::state::{BackupCause, Health, Operation, Plane, PlanePhase};
use crate::step::StepKind;

const DEFAULT_KEPT: u16 = 14;

/// Whether all of a backup went into etcd.
#[derive(PartialEq, Eq)]
enum Loaded {
    Complete,
    OutOfSpace,
}

impl FlowRun<'_> {
    fn backup_store(&self) -> Result<&BackupStore, StepError> {
        self.context.backups.as_ref().map_err(StepError::permanent)
    }

    pub(super) fn keys(&self) -> Result<Keys, StepError> {
        self.secrets.borrow().keys.clone().ok_or_else(|| StepError::permanent("it has no keys"))
    }

    pub(super) fn etcd(&self) -> Result<Etcd<'_>, StepError> {
        Etcd::new(self.hub, &self.plane.borrow().status, &self.keys()?)
    }

    /// Returns a counter for the bytes of one attempt. A step that gets further than before is given more
    /// time.
    fn progress_counter(&self) -> impl FnMut(usize) {
        let mut total = 0;
        move |bytes| {
            total += bytes as u64;
            self.bytes_transferred.set(self.bytes_transferred.get().max(total));
        }
    }

    /// Opens what is to be restored, and returns it with the index of the etcd prefix to restore into.
    async fn open_restore_point(&self) -> Result<(u64, BackupManifest, RestoreSource), StepError> {
        let Some((requested_at, Operation::Restore { from, backup, at })) =
            self.plane().desired.operation
        else {
            return Err(StepError::permanent("no backup was named"));
        };
        let point = at.map_or(RestorePoint::Backup(&backup), RestorePoint::Second);
        let (manifest, source) = self.backup_store()?.open(&from, point).await?;
        Ok((requested_at, manifest, source))
    }

    async fn back_up(&self, cause: BackupCause) -> Result<BackupId, StepError> {
        let plane = self.plane();
        let status = &plane.status;
        let etcd = self.etcd()?;
        let keys = self.keys()?;
        // A flow that is run again replaces its own backup.
        let backup =
            BackupId::at(status.running().map_or_else(Timestamp::now, |flow| flow.started));
        let mut pages = etcd.pages(&prefix(status.etcd_prefix_index));
        let key = StorageKey::of(&keys);
        let next = async || pages.next_decrypted(&key).await;
        let manifest = BackupManifest::of(&plane, &keys)?;
        self.backup_store()?
            .write(&backup, cause == BackupCause::Restore, &manifest, next, self.progress_counter())
            .await?;
        self.update(|status| {
            status.backups.retain(|(other, _)| *other != backup);
            status.backups.push((backup.clone(), cause));
        });
        Ok(backup)
    }

    pub(crate) async fn write_backup(&self) -> Result<(), StepError> {
        let desired = self.plane().desired;
        let is_scheduled = desired
            .operation
            .is_some_and(|(requested_at, _)| requested_at == desired.scheduled_operation);
        let backup = self
            .back_up(if is_scheduled { BackupCause::Schedule } else { BackupCause::Request })
            .await?;
        self.update(|status| {
            status.last_backup = Some(backup);
            status.is_backed_up = desired.hibernated;
        });
        Ok(())
    }

    /// Makes a backup with which the restore can be undone. A plane that was created for the restore has
    /// nothing to back up.
    pub(crate) async fn back_up_before_restore(&self) -> Result<(), StepError> {
        let has_switched = self.with_step(StepKind::Switch, |step| step.state == Phase::Done);
        if has_switched || self.plane().status.phase == PlanePhase::New {
            return Ok(());
        }
        self.back_up(BackupCause::Restore).await.map(drop)
    }

    /// Applies the retention limit. Only backups that the plane's status records as its own are deleted.
    pub(crate) async fn delete_old_backups(&self) -> Result<(), StepError> {
        let Plane { name, spec, status, .. } = self.plane();
        let store = self.backup_store()?;
        let kept = usize::from(spec.backup.keep.map_or(DEFAULT_KEPT, Into::into));
        for cause in [BackupCause::Request, BackupCause::Schedule, BackupCause::Restore] {
            let with_cause = status.backups.iter().filter(|(_, other)| *other == cause);
            for (old, _) in with_cause.rev().skip(kept) {
                store.delete(&name, old, cause == BackupCause::Restore).await?;
                self.update(|status| status.backups.retain(|(other, _)| other != old));
            }
        }
        Ok(())
    }

    /// A plane takes the keys of an earlier plane of its name. It keeps its own if it is a clone, and if the
    /// backup is its own, whose keys a rotation may have retired.
    fn keys_after(&self, manifest: BackupManifest) -> Result<Keys, StepError> {
        let Plane { name, id, status, .. } = self.plane();
        let is_predecessor = manifest.name == name && manifest.id != id && status.rotated.is_none();
        if is_predecessor { Ok(manifest.keys) } else { self.keys() }
    }

    pub(crate) async fn load_backup(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        // An earlier restore may have failed half way.
        self.delete_other_prefixes().await?;
        while self.load_once().await? == Loaded::OutOfSpace {
            let was_doubled =
                self.update(|status| std::mem::replace(&mut status.is_quota_doubled, true));
            if !was_doubled {
                self.start(Component::Etcd, reporter).await?;
            }
            self.etcd()?.reclaim_space().await?;
            self.delete_other_prefixes().await?;
            self.etcd()?.reclaim_space().await?;
            if was_doubled {
                return Err(StepError::permanent(
                    "the backup does not fit in its etcd; raise the plane's spec.quota",
                ));
            }
        }
        Ok(())
    }

    async fn load_once(&self) -> Result<Loaded, StepError> {
        let (prefix_index, manifest, mut reader) = self.open_restore_point().await?;
        let etcd = self.etcd()?;
        let original = Some(manifest.name.clone()).filter(|name| *name != self.plane().name);
        let key = StorageKey::of(&self.keys_after(manifest)?);
        let mut on_progress = self.progress_counter();
        while let Some(mut entries) = reader.next().await? {
            if let Some(original) = &original {
                let adapted = entries
                    .into_iter()
                    .filter_map(|entry| clone::adapt(entry, original).transpose());
                entries = adapted.collect::<Result<_, _>>()?;
            }
            entries.iter_mut().for_each(|entry| key.encrypt_if_secret(entry));
            match etcd.put(&prefix(prefix_index), &entries).await {
                Err(etcd::Error::Full) => return Ok(Loaded::OutOfSpace),
                outcome => outcome?,
            }
            on_progress(entries.iter().map(|(_, value)| value.len()).sum());
        }
        Ok(Loaded::Complete)
    }

    pub(crate) async fn switch(&self) -> Result<(), StepError> {
        let (prefix_index, manifest, _) = self.open_restore_point().await?;
        let version = manifest.version;
        let keys = self.keys_after(manifest)?;
        if keys.cluster.key != self.keys()?.cluster.key {
            self.update(|status| status.rotation = keys.rotation());
            let secrets = &mut *self.secrets.borrow_mut();
            secrets.keys = Some(keys);
            secrets.hosts.clear();
        }
        self.update(|status| {
            status.etcd_prefix_index = prefix_index;
            status.version = Some(version);
            status.phase = PlanePhase::Running;
            status.applied = None;
            status.is_api_stale = true;
        });
        Ok(())
    }

    async fn delete_other_prefixes(&self) -> Result<(), StepError> {
        let etcd = self.etcd()?;
        let prefix = prefix(self.plane().status.etcd_prefix_index);
        etcd.delete("/", &format!("{prefix}/")).await?;
        Ok(etcd.delete(&format!("{prefix}0"), "0").await?)
    }

    pub(crate) async fn delete_old_prefixes(
        &self,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.delete_other_prefixes().await?;
        self.etcd()?.reclaim_space().await?;
        self.update(|status| status.health = Health::default());
        if self.update(|status| std::mem::take(&mut status.is_quota_doubled)) {
            self.start(Component::Etcd, reporter).await?;
        }
        Ok(())
    }
}
