//! Copying a plane's objects out of etcd, and back in.
//!
//! A restore fills a new prefix while the API server still serves the old one, and then switches.
//! So it is whole or not at all, and every resourceVersion is higher than any that a client has seen.

use jiff::Timestamp;
use towline_api::v1::Phase;
use towline_api::{BackupId, ClusterName};

use crate::backup::{BackupManifest, BackupStore, clone};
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
    Whole,
    OutOfRoom,
}

impl FlowRun<'_> {
    fn backup_store(&self) -> Result<&BackupStore, StepError> {
        self.context.backups.as_ref().map_err(StepError::permanent)
    }

    pub(super) fn keys(&self) -> Result<Keys, StepError> {
        self.secrets.borrow().keys.clone().ok_or_else(|| StepError::permanent("it has no keys"))
    }

    pub(super) fn etcd(&self) -> Result<Etcd<'_>, StepError> {
        Etcd::new(self.hub, &self.keys()?)
    }

    /// Returns a counter for the bytes of one try. A step that goes further than ever gets more time.
    fn meter(&self) -> impl FnMut(usize) {
        let mut total = 0;
        move |bytes| {
            total += bytes as u64;
            self.moved.set(self.moved.get().max(total));
        }
    }

    /// With the generation that it goes into.
    fn to_restore(&self) -> Result<(u64, ClusterName, BackupId), StepError> {
        match self.plane().desired.operation {
            Some((asked, Operation::Restore { from, backup })) => Ok((asked, from, backup)),
            _ => Err(StepError::permanent("no backup was named")),
        }
    }

    async fn back_up(&self, cause: BackupCause) -> Result<BackupId, StepError> {
        let Plane { name, id, spec, status, .. } = self.plane();
        let etcd = self.etcd()?;
        let keys = self.keys()?;
        // A flow that is run again replaces its own backup.
        let backup =
            BackupId::at(status.running().map_or_else(Timestamp::now, |flow| flow.started));
        let version = status.version.ok_or_else(|| StepError::permanent("it has never run"))?;
        let mut pages = etcd.pages(&prefix(status.etcd_prefix_index));
        let key = StorageKey::of(&keys);
        let next = async || {
            let Some(page) = pages.next().await? else { return Ok(None) };
            let mut entries: Vec<_> = page.into_iter().map(|stored| stored.entry).collect();
            entries.iter_mut().try_for_each(|entry| key.decrypt(entry)).map(|()| Some(entries))
        };
        let manifest = BackupManifest { name, id, spec, version, keys };
        self.backup_store()?
            .write(&backup, cause == BackupCause::Restore, &manifest, next, self.meter())
            .await?;
        self.update(|status| {
            status.backups.retain(|(other, _)| *other != backup);
            status.backups.push((backup.clone(), cause));
        });
        Ok(backup)
    }

    pub(crate) async fn write_backup(&self) -> Result<(), StepError> {
        let desired = self.plane().desired;
        let is_scheduled =
            desired.operation.is_some_and(|(asked, _)| asked == desired.scheduled_operation);
        let backup = self
            .back_up(if is_scheduled { BackupCause::Schedule } else { BackupCause::Request })
            .await?;
        self.update(|status| {
            status.last_backup = Some(backup);
            status.is_backed_up = desired.hibernated;
        });
        Ok(())
    }

    /// Keeps a way back from a restore. A plane that is made for the restore has nothing to keep.
    pub(crate) async fn back_up_before_restore(&self) -> Result<(), StepError> {
        let has_switched = self.with_step(StepKind::Switch, |step| step.state == Phase::Done);
        if has_switched || self.plane().status.phase == PlanePhase::New {
            return Ok(());
        }
        self.back_up(BackupCause::Restore).await.map(drop)
    }

    /// It deletes only backups that the plane has on record as its own.
    pub(crate) async fn delete_old_backups(&self) -> Result<(), StepError> {
        let Plane { name, spec, status, .. } = self.plane();
        let shelf = self.backup_store()?;
        let kept = usize::from(spec.backup.keep.map_or(DEFAULT_KEPT, Into::into));
        for cause in [BackupCause::Request, BackupCause::Schedule, BackupCause::Restore] {
            let alike = status.backups.iter().filter(|(_, its)| *its == cause);
            for (old, _) in alike.rev().skip(kept) {
                shelf.delete(&name, old, cause == BackupCause::Restore).await?;
                self.update(|status| status.backups.retain(|(other, _)| other != old));
            }
        }
        Ok(())
    }

    /// The backup's keys replace the plane's, unless the plane is a clone.
    fn keys_after(&self, manifest: BackupManifest) -> Result<Keys, StepError> {
        if manifest.name == self.plane().name { Ok(manifest.keys) } else { self.keys() }
    }

    pub(crate) async fn load_backup(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        // An earlier restore may have failed half way.
        self.delete_other_prefixes().await?;
        while self.load_once().await? == Loaded::OutOfRoom {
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
        let (generation, from, backup) = self.to_restore()?;
        let etcd = self.etcd()?;
        let (manifest, mut reader) = self.backup_store()?.open(&from, &backup).await?;
        let original = Some(manifest.name.clone()).filter(|name| *name != self.plane().name);
        let key = StorageKey::of(&self.keys_after(manifest)?);
        let mut moved = self.meter();
        while let Some(mut entries) = reader.next().await? {
            if let Some(original) = &original {
                let adapted = entries
                    .into_iter()
                    .filter_map(|entry| clone::adapt(entry, original).transpose());
                entries = adapted.collect::<Result<_, _>>()?;
            }
            entries.iter_mut().for_each(|entry| key.encrypt_if_secret(entry));
            match etcd.put(&prefix(generation), &entries).await {
                Err(etcd::Error::Full) => return Ok(Loaded::OutOfRoom),
                outcome => outcome?,
            }
            moved(entries.iter().map(|(_, value)| value.len()).sum());
        }
        Ok(Loaded::Whole)
    }

    pub(crate) async fn switch(&self) -> Result<(), StepError> {
        let (generation, from, backup) = self.to_restore()?;
        let (manifest, _) = self.backup_store()?.open(&from, &backup).await?;
        let version = manifest.version;
        let keys = self.keys_after(manifest)?;
        if keys.cluster.key != self.keys()?.cluster.key {
            let secrets = &mut *self.secrets.borrow_mut();
            secrets.keys = Some(keys);
            secrets.hosts.clear();
        }
        self.update(|status| {
            status.etcd_prefix_index = generation;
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
