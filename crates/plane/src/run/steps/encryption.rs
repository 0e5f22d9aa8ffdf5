//! Encrypts the Secrets that a plane stored in plain text, or under an earlier key.

use crate::config::{Component, prefix};
use crate::encryption::{SECRETS, StorageKey};
use crate::error::StepError;
use crate::flow::Reporter;
use crate::run::FlowRun;

impl FlowRun<'_> {
    /// Rewrites each Secret that is not under the key in use. It does so directly in etcd, so that none of the
    /// plane's webhooks can block the step.
    pub(crate) async fn reencrypt_secrets(&self) -> Result<(), StepError> {
        let etcd = self.etcd()?;
        let key = StorageKey::of(&self.keys()?);
        let prefix = format!("{}/{SECRETS}", prefix(self.plane().status.etcd_prefix_index));
        let mut pages = etcd.pages(&prefix);
        while let Some(page) = pages.next().await? {
            for mut stored in page.into_iter().filter(|stored| !key.has_encrypted(&stored.entry.1))
            {
                key.decrypt(&mut stored.entry)?;
                // If the Secret has changed meanwhile, the API server has encrypted it.
                etcd.replace(&prefix, &stored, &key.encrypt(&stored.entry.1)).await?;
                self.bytes_transferred.update(|bytes| bytes + stored.entry.1.len() as u64);
            }
        }
        Ok(())
    }

    /// Encrypts the Secrets, and removes their plain text from etcd's files.
    pub(crate) async fn encrypt_secrets(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let etcd = self.etcd()?;
        // An earlier attempt may have ended while etcd was stopped.
        self.start(Component::Etcd, reporter).await?;
        etcd.reclaim_space().await?;
        self.reencrypt_secrets().await?;
        etcd.forget_history().await?;
        self.stop(Component::Etcd, reporter).await?;
        self.start(Component::Etcd, reporter).await?;
        self.update(|status| status.is_encrypted = true);
        Ok(())
    }
}
