//! The lock that admits one run at a time. The head names the holder, so a run that has lost the lock can no
//! longer change the inventory. Clocks need not agree: a waiter measures how long the head stays unchanged.

use std::cell::Cell;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use towline_api::Nonce;
use towline_kube::PartialObject;

use super::Inventory;
use super::head::Head;
use super::holder::{LIVE_RUNS, LockHolder};
use super::store::{InventoryRecord, InventoryStore, head_name};
use crate::api::ApiSession;
use crate::error::{Error, InventoryError};

const RENEW_INTERVAL: Duration = Duration::from_secs(3);
/// A holder that has not renewed for this long sends no more writes.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The time limit for storing the outcome, which applies even if the run's own deadline has passed.
const FINISH_TIMEOUT: Duration = Duration::from_secs(20);

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        LIVE_RUNS.lock().retain(|run| *run != self.run);
    }
}

struct LockedHead {
    head: Head,
    version: Option<String>,
}

pub(crate) struct Lock<'a> {
    store: InventoryStore<'a>,
    /// The run's own session, whose writes wait until the lock has been renewed recently enough.
    api: ApiSession<'a>,
    run: Nonce,
    held: Mutex<LockedHead>,
    is_lost: Cell<bool>,
}

impl<'a> InventoryStore<'a> {
    /// Waits until no live run holds the lock.
    pub(crate) async fn read_when_free(&self) -> Result<InventoryRecord, Error> {
        loop {
            if let Some(record) = self.read_unless_busy().await? {
                return Ok(record);
            }
        }
    }

    /// Reads the record if no live run holds the lock. Returns `None` as soon as the holder renews or
    /// releases it.
    pub(crate) async fn read_unless_busy(&self) -> Result<Option<InventoryRecord>, Error> {
        let record = self.read().await?;
        let Some(holder) = &record.head.holder else { return Ok(Some(record)) };
        let cause = format!("the addon is being changed by {}", holder.who);
        let since = Instant::now();
        let mut attempts = self.api.attempts();
        while self.is_unchanged(&record).await? {
            if holder.is_dead() || since.elapsed() >= LEASE_DURATION {
                return Ok(Some(record));
            }
            self.api.wait_to_retry(&mut attempts, &cause).await?;
        }
        Ok(None)
    }

    /// Takes the lock. Returns `None` if the head has changed since `record` was read.
    pub(crate) async fn lock(
        &self,
        api: &ApiSession<'a>,
        record: &InventoryRecord,
        run: Nonce,
    ) -> Result<Option<Lock<'a>>, Error> {
        let held = LockedHead { head: record.head.clone(), version: record.version.clone() }.into();
        LIVE_RUNS.lock().push(run);
        let lock = Lock { store: self.clone(), api: api.clone(), run, held, is_lost: false.into() };
        Ok(lock
            .try_write(&lock.store, |head| head.holder = Some(LockHolder::new(run)))
            .await?
            .then_some(lock))
    }
}

impl Lock<'_> {
    async fn try_write(
        &self,
        store: &InventoryStore<'_>,
        change: impl FnOnce(&mut Head),
    ) -> Result<bool, Error> {
        let mut held = self.held.lock().await;
        change(&mut held.head);
        held.head.writer = Some(self.run);
        loop {
            let began = Instant::now();
            let response = store.write_head(&held.head, held.version.as_deref()).await?;
            if response.code != StatusCode::CONFLICT
                && !(response.is_absence() && held.version.is_some())
            {
                let written: PartialObject =
                    response.decode().map_err(|source| store.access_error(source))?;
                held.version = Some(written.metadata.resource_version);
                self.api.fence.set(held.head.holder.as_ref().map(|_| began + RENEW_DEADLINE));
                return Ok(true);
            }
            // An earlier attempt of this run may have succeeded, with its response lost.
            match store.read_head().await? {
                Some((head, version)) if head.writer == Some(self.run) => {
                    held.version = Some(version)
                }
                _ => return Ok(false),
            }
        }
    }

    async fn write(
        &self,
        store: &InventoryStore<'_>,
        change: impl FnOnce(&mut Head),
    ) -> Result<(), Error> {
        self.is_lost.set(!self.try_write(store, change).await?);
        self.check()
    }

    fn check(&self) -> Result<(), Error> {
        match self.is_lost.get() {
            true => Err(InventoryError::LockLost.into()),
            false => Ok(()),
        }
    }

    /// Runs `work` for as long as the lock can be kept.
    pub(crate) async fn hold<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let renew = async {
            loop {
                sleep(RENEW_INTERVAL).await;
                self.write(&self.store, |head| {
                    head.holder.iter_mut().for_each(|holder| holder.beat += 1)
                })
                .await?;
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            lost = renew => lost,
        }
    }

    pub(crate) async fn commit(
        &self,
        inventory: &Inventory,
        change: impl FnOnce(&mut Head),
    ) -> Result<(), Error> {
        let blob = self.store.save_blob(&Vec::from_iter(inventory)).await?;
        self.write(&self.store, |head| {
            head.inventory = Some(blob);
            change(head);
        })
        .await
    }

    /// Commits and releases the lock. An addon with no revision and no object leaves nothing behind.
    pub(crate) async fn finish(
        self,
        inventory: &Inventory,
        change: impl FnOnce(&mut Head),
    ) -> Result<(), Error> {
        self.check()?;
        let store =
            InventoryStore { api: self.store.api.within(FINISH_TIMEOUT), ..self.store.clone() };
        let blob = if inventory.is_empty() {
            None
        } else {
            Some(store.save_blob(&Vec::from_iter(inventory)).await?)
        };
        // The parts are listed before a write that proves the lock is held, so none belongs to a later run.
        let parts = store.parts().await?;
        self.write(&store, |head| {
            head.inventory = blob;
            head.holder = None;
            change(head);
        })
        .await?;
        let LockedHead { head, version } = &*self.held.lock().await;
        store.delete_unreferenced(parts, head).await;
        if head.inventory.is_none() && head.revisions.is_empty() {
            let unchanged = Preconditions { uid: None, resource_version: version.clone() };
            store.api.delete(&store.path(&head_name(&store.addon.name)), unchanged, None).await?;
        }
        Ok(())
    }
}
