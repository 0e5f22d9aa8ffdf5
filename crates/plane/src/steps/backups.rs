//! Copying a plane's objects out of etcd, and back in.
//!
//! A restore fills a new prefix while the API server still serves the old one, and then switches.
//! So it is whole or not at all, and every resourceVersion is higher than any that a client has seen.

use jiff::Timestamp;
use towline_api::{BackupId, ClusterName};

use crate::backup::{Entry, Etcd, Manifest, Shelf};
use crate::blueprint::prefix;
use crate::{Errand, Plane, Run, Setback, Stage};

const DEFAULT_KEPT: u16 = 14;

/// What belongs to the original's machines or keys, and must not pass into a clone.
fn is_the_originals((key, value): &Entry) -> bool {
    let of_nodes = ["minions/", "csinodes/", "leases/", "certificatesigningrequests/"];
    of_nodes.iter().any(|start| key.starts_with(start))
        || key == "configmaps/kube-system/extension-apiserver-authentication"
        || key.starts_with("secrets/")
            && memchr::memmem::find(value, b"kubernetes.io/service-account-token").is_some()
}

impl Run<'_> {
    fn shelf(&self) -> Result<&Shelf, Setback> {
        self.yard.shelf.as_ref().map_err(Setback::stop)
    }

    fn etcd(&self) -> Result<Etcd<'_>, Setback> {
        Etcd::new(
            self.fleet,
            self.secrets.borrow().keys.as_ref().ok_or_else(|| Setback::stop("it has no keys"))?,
        )
    }

    /// With the generation that it goes into.
    fn to_restore(&self) -> Result<(u64, ClusterName, BackupId), Setback> {
        match self.plane().wishes.errand {
            Some((asked, Errand::Restore { from, backup })) => Ok((asked, from, backup)),
            _ => Err(Setback::stop("no backup was named")),
        }
    }

    pub(crate) async fn write_backup(&self) -> Result<(), Setback> {
        let (Plane { name, id, spec, status, wishes, .. }, etcd) = (self.plane(), self.etcd()?);
        // A flow that is run again replaces its own backup.
        let backup = BackupId::at(status.running().map_or_else(Timestamp::now, |flow| flow.began));
        let (Some(version), Some(keys)) = (status.version, self.secrets.borrow().keys.clone())
        else {
            return Err(Setback::stop("it has never run"));
        };
        let mut pages = etcd.pages(&prefix(status.generation));
        self.shelf()?
            .write(&backup, &Manifest { name, id, spec, version, keys }, async || {
                pages.next().await
            })
            .await?;
        self.update(|status| {
            (status.last_backup, status.is_backed_up) = (Some(backup), wishes.asleep)
        });
        Ok(())
    }

    pub(crate) async fn delete_old_backups(&self) -> Result<(), Setback> {
        let (Plane { name, spec, .. }, shelf) = (self.plane(), self.shelf()?);
        for old in shelf
            .list(&name)
            .await?
            .iter()
            .rev()
            .skip(spec.backup.keep.map_or(DEFAULT_KEPT, Into::into).into())
        {
            shelf.delete(&name, &old.id).await?;
        }
        Ok(())
    }

    pub(crate) async fn load_backup(&self) -> Result<(), Setback> {
        let ((generation, from, backup), etcd) = (self.to_restore()?, self.etcd()?);
        let ((manifest, mut reader), prefix) =
            (self.shelf()?.open(&from, &backup).await?, prefix(generation));
        let is_clone = manifest.name != self.plane().name;
        etcd.delete(&format!("{prefix}/"), &format!("{prefix}0")).await?;
        while let Some(mut entries) = reader.next().await? {
            entries.retain(|entry| !(is_clone && is_the_originals(entry)));
            etcd.put(&prefix, &entries).await?;
        }
        Ok(())
    }

    pub(crate) async fn switch(&self) -> Result<(), Setback> {
        let (generation, from, backup) = self.to_restore()?;
        let (Manifest { name, version, keys, .. }, _) = self.shelf()?.open(&from, &backup).await?;
        let secrets = &mut *self.secrets.borrow_mut();
        if name == self.plane().name
            && secrets.keys.as_ref().is_none_or(|own| own.cluster.key != keys.cluster.key)
        {
            secrets.keys = Some(keys);
            secrets.hosts.clear();
        }
        self.update(|status| {
            (status.generation, status.version, status.stage, status.applied) =
                (generation, Some(version), Stage::Awake, None)
        });
        Ok(())
    }

    pub(crate) async fn sweep(&self) -> Result<(), Setback> {
        let (etcd, prefix) = (self.etcd()?, prefix(self.plane().status.generation));
        etcd.delete("/", &format!("{prefix}/")).await?;
        etcd.delete(&format!("{prefix}0"), "0").await
    }
}
