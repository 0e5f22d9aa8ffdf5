//! Whether a store can be used, and the file that proves which store a place is.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::{Backend, JOURNAL_FOLDER, Result, Store, StoreError};
use crate::names::Time;

const MARKER: &str = "store";
/// The folder of an empty file that is named for the origin. A name outlives damage to the marker's content.
const ORIGIN: &str = "origin";
const CHECK_TIME: Duration = Duration::from_secs(10);
/// The least time between two checks, which is also how often an unusable store is checked.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const FOLDER_INTERVAL: Duration = Duration::from_secs(2);
/// Each request to a cloud has a price.
const CLOUD_INTERVAL: Duration = Duration::from_secs(60);
/// A store with less room than this is passed over, if a class has a choice.
const MIN_FREE_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone)]
pub(crate) enum Health {
    /// The first check has not ended.
    Unknown,
    /// The store answers. A folder also says how much room it has.
    Online {
        free_bytes: Option<u64>,
    },
    /// The store can be read, but not written.
    ReadOnly(Arc<StoreError>),
    Offline(Arc<StoreError>),
}

impl Health {
    pub(crate) fn problem(&self) -> Option<&StoreError> {
        match self {
            Self::ReadOnly(cause) | Self::Offline(cause) => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn is_readable(&self) -> bool {
        !matches!(self, Self::Offline(_))
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.problem().is_none()
    }

    pub(crate) fn is_full(&self) -> bool {
        matches!(self, Self::Online { free_bytes: Some(free) } if *free < MIN_FREE_BYTES)
    }
}

impl Store {
    pub(crate) fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    /// Returns the store's health, once its first check has ended.
    pub(crate) async fn known_health(&self) -> Health {
        if matches!(*self.health.borrow(), Health::Unknown) {
            let mut changes = self.health.subscribe();
            let _ = changes.wait_for(|health| !matches!(health, Health::Unknown)).await;
        }
        self.health()
    }

    /// Returns the name and the origin with which the place has been marked.
    async fn read_marker(&self) -> Result<(String, Option<Time>)> {
        let sealed = self.read(MARKER, None).await.map_err(|error| match error {
            StoreError::NotFound => StoreError::Unmarked,
            error => error,
        })?;
        let content = self.key.open(MARKER, &sealed).map_err(StoreError::BadMarker)?;
        let text = String::from_utf8_lossy(&content);
        let (name, origin) = text.split_once('\n').unwrap_or((&text, ""));
        Ok((name.to_owned(), Time::from_id(origin)))
    }

    /// Returns the origin with which the place has been marked, also if the marker is damaged.
    pub(crate) async fn read_origin(&self) -> Result<Option<Time>> {
        match self.read_marker().await {
            Err(StoreError::BadMarker(_)) => self.named_origin().await,
            marker => marker.map(|(_, origin)| origin),
        }
    }

    async fn named_origin(&self) -> Result<Option<Time>> {
        Ok(self.list(ORIGIN, "").await?.iter().find_map(|name| Time::from_id(name)))
    }

    /// Fails unless the place has been marked as this store. A damaged marker is reported as such only if the
    /// place is this service's.
    pub(crate) async fn verify_marker(&self) -> Result<()> {
        let marker = self.read_marker().await;
        let origin = match marker {
            Ok((_, origin)) => origin,
            Err(StoreError::BadMarker(_)) => self.named_origin().await?,
            Err(error) => return Err(error),
        };
        if self.origin.lock().is_some_and(|own| origin != Some(own)) {
            return Err(StoreError::OtherOrigin);
        }
        let (name, _) = marker?;
        if name == self.name.as_str() { Ok(()) } else { Err(StoreError::OtherStore(name)) }
    }

    /// Writes the marker, unless the service's origin is not known yet.
    async fn write_marker(&self) -> Result<()> {
        let Some(origin) = *self.origin.lock() else { return Ok(()) };
        let sealed = self.key.seal(MARKER, format!("{}\n{origin}", self.name).as_bytes());
        self.put(MARKER, sealed.into(), true).await
    }

    /// Writes the file that is named for the origin, unless that is not known yet.
    async fn name_origin(&self) -> Result<()> {
        let Some(origin) = *self.origin.lock() else { return Ok(()) };
        self.put(&format!("{ORIGIN}/{origin}"), Bytes::new(), true).await
    }

    /// Marks the place as this store, unless it is another of the service's stores or has another's journal.
    pub(crate) async fn mark(&self) -> Result<()> {
        match self.verify_marker().await {
            Ok(()) | Err(StoreError::BadMarker(_)) => {}
            Err(StoreError::Unmarked) if self.is_own_or_unused().await => {}
            Err(StoreError::Unmarked) => return Err(StoreError::OtherOrigin),
            // A first start that failed has left only its marker.
            Err(StoreError::OtherOrigin) if self.list(JOURNAL_FOLDER, "").await?.is_empty() => {}
            Err(error) => return Err(error),
        }
        if let Backend::Folder(folder) = self.backend()? {
            self.call(folder.create()).await?;
        }
        for name in self.list(ORIGIN, "").await? {
            self.delete(&format!("{ORIGIN}/{name}")).await?;
        }
        self.write_marker().await?;
        self.name_origin().await?;
        self.check(false).await;
        Ok(())
    }

    /// Returns whether a place that has lost its marker, or has never had one, holds no other service's journal.
    async fn is_own_or_unused(&self) -> bool {
        let has_journal = self.list(JOURNAL_FOLDER, "").await.is_ok_and(|files| !files.is_empty());
        !has_journal || self.named_origin().await.ok() == Some(*self.origin.lock())
    }

    async fn examine(&self, tries_writing: bool) -> Result<Health> {
        match self.verify_marker().await {
            // The service's folder is there, so the disk is mounted. A flipped bit must not put all of its
            // data out of reach.
            Err(StoreError::BadMarker(_)) => drop(self.write_marker().await),
            other => other?,
        }
        if tries_writing {
            match self.name_origin().await {
                Ok(()) | Err(StoreError::Full) => {}
                Err(cause) => return Ok(Health::ReadOnly(Arc::new(cause))),
            }
        }
        let free_bytes = match self.backend()? {
            Backend::Folder(folder) => Some(folder.free_bytes().await?),
            Backend::Cloud(_) => None,
        };
        Ok(Health::Online { free_bytes })
    }

    pub(crate) async fn check(&self, tries_writing: bool) {
        let found = timeout(CHECK_TIME, self.examine(tries_writing)).await;
        let health = found
            .unwrap_or(Err(StoreError::TimedOut))
            .unwrap_or_else(|cause| Health::Offline(Arc::new(cause)));
        let before = self.health.send_replace(health.clone());
        match (&before, health.problem()) {
            // Whoever opens a store reports its first state.
            (Health::Unknown, _) => {}
            (Health::Online { .. }, Some(cause)) => {
                tracing::error!("cannot use the store {} at {}: {cause}", self.name, self.url);
            }
            (Health::Offline(_) | Health::ReadOnly(_), None) => {
                tracing::info!("the store {} is online", self.name);
            }
            _ => {}
        }
    }

    /// Checks a store at intervals and after each failed call, until the store is dropped.
    pub(super) async fn monitor(store: Weak<Self>) {
        let mut is_suspect = false;
        while let Some(store) = store.upgrade() {
            store.check(is_suspect).await;
            let suspicion = store.suspicion.clone();
            let is_online = store.health().is_writable();
            let interval = if store.url.is_folder() { FOLDER_INTERVAL } else { CLOUD_INTERVAL };
            drop(store);
            sleep(RETRY_INTERVAL).await;
            is_suspect = !is_online || timeout(interval, suspicion.notified()).await.is_ok();
        }
    }
}
