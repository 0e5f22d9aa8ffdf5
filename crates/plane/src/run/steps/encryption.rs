//! Encrypts the Secrets that a plane stored in plain text before its API server had encryption.

use crate::config::{Component, prefix};
use crate::encryption::{SECRETS, StorageKey};
use crate::error::StepError;
use crate::flow::Reporter;
use crate::run::FlowRun;

impl FlowRun<'_> {
    /// Rewrites the Secrets directly in etcd, so that none of the plane's webhooks can block the step.
    pub(crate) async fn encrypt_secrets(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let etcd = self.etcd()?;
        let key = StorageKey::of(&self.keys()?);
        let prefix = format!("{}/{SECRETS}", prefix(self.plane().status.etcd_prefix_index));
        // An earlier attempt may have ended while etcd was stopped.
        self.start(Component::Etcd, reporter).await?;
        etcd.reclaim_space().await?;
        let mut pages = etcd.pages(&prefix);
        while let Some(page) = pages.next().await? {
            for stored in page.iter().filter(|stored| !StorageKey::is_encrypted(&stored.entry.1)) {
                // If the Secret has changed meanwhile, the API server has encrypted it.
                etcd.replace(&prefix, stored, &key.encrypt(&stored.entry.1)).await?;
            }
        }
        etcd.forget_history().await?;
        self.stop(Component::Etcd, reporter).await?;
        self.start(Component::Etcd, reporter).await?;
        self.update(|status| status.is_encrypted = true);
        Ok(())
    }
}
