//! Encrypting the Secrets that a plane stored in plain text, before its API server encrypted them.

use crate::blueprint::prefix;
use crate::encryption::{SECRETS, StorageKey};
use crate::flow::Tell;
use crate::{Part, Run, Setback};

impl Run<'_> {
    /// It writes to etcd itself, so no webhook of the plane's can hold it up.
    pub(crate) async fn encrypt_secrets(&self, tell: Tell<'_>) -> Result<(), Setback> {
        let (etcd, key) = (self.etcd()?, StorageKey::of(&self.keys()?));
        let prefix = format!("{}/{SECRETS}", prefix(self.plane().status.generation));
        // An earlier try may have ended while etcd was stopped.
        self.start(Part::Etcd, tell).await?;
        etcd.make_room().await?;
        let mut pages = etcd.pages(&prefix);
        while let Some(page) = pages.next().await? {
            for stored in page.iter().filter(|stored| !StorageKey::is_encrypted(&stored.entry.1)) {
                // If the Secret has changed meanwhile, the API server has encrypted it.
                etcd.replace(&prefix, stored, &key.encrypt(&stored.entry.1)).await?;
            }
        }
        etcd.forget_history().await?;
        self.stop(Part::Etcd, tell).await?;
        self.start(Part::Etcd, tell).await?;
        self.update(|status| status.is_encrypted = true);
        Ok(())
    }
}
