//! Opens a service's index and stores, and brings the index up to date with the journal.
//!
//! A service starts empty only if nothing shows that it has ever had data. An index that is missing or old is
//! made good from the stores, at an ordinary start as well as by [`rebuild`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::LocalBoxFuture;
use s3s::S3Error;
use towline_api::ObjectName;
use towline_pki::Authority;
use towline_postgres::PostgresUrl;
use towline_runtime::Failure;
use towline_runtime::files::{self, DataDir};

use super::master_key;
use crate::admin::{self, Notices};
use crate::catalog::{buckets, keys, layout};
use crate::crypto::MasterKey;
use crate::database::{Database, DatabaseError, Location};
use crate::index::{CommitError, Committer, Index, Transaction};
use crate::journal::ReplayError;
use crate::maintenance::describe;
use crate::metrics::Metrics;
use crate::names::{KeyName, StoreName};
use crate::records::local::Head;
use crate::records::{AccessKey, Layout, Records};
use crate::storage::Storage;
use crate::store::{Store, Stores};
use crate::store_url::{StoreSpec, StoreUrl};

const INDEX_FILE: &str = "index.db";
const LOCAL_STORE: &str = "store";
/// The name under which the CA is sealed.
pub(super) const AUTHORITY: &str = "authority";

/// Where a service's data is.
pub struct StorageOptions {
    /// The directory of the SQLite index, the master key, `admin.env` and the default store.
    pub data_dir: PathBuf,
    /// The database of the index. With `None`, it is SQLite in the data directory.
    pub database: Option<PostgresUrl>,
    /// The stores that were named. The service remembers all that it has had.
    pub stores: Vec<StoreSpec>,
    /// The master key, if it was given.
    pub master_key: Option<MasterKey>,
    /// The Secret, in this pod's namespace, that holds the master key.
    pub master_key_secret: Option<ObjectName>,
}

/// What a rebuilt index holds.
pub struct Rebuilt {
    /// The number of buckets.
    pub buckets: usize,
    /// The number of versions in all buckets.
    pub objects: u64,
    /// The bytes in all buckets.
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Serve,
    Rebuild { allows_missing: bool },
}

pub(super) fn failure(error: S3Error) -> Failure {
    Failure::failed(describe(&error))
}

fn commit_failure(location: &Location, error: CommitError) -> Failure {
    match error {
        CommitError::Database(cause) | CommitError::Replay(ReplayError::Database(cause)) => {
            match cause {
                DatabaseError::Postgres(_) | DatabaseError::TimedOut => {
                    Failure::access(format!("cannot use {location}: {cause}"))
                }
                DatabaseError::Newer(_) => {
                    Failure::failed(format!("cannot use {location}: {cause}"))
                }
                _ => Failure::failed(format!(
                    "cannot use {location}: {cause}; if it is damaged, run: towline s3 rebuild"
                )),
            }
        }
        CommitError::OtherService => {
            Failure::input(format!("{location} belongs to a service with another master key"))
        }
        CommitError::Replay(cause) => Failure::failed(format!(
            "the index cannot be brought up to date, because {cause}; bring back or name the missing stores, or else accept the loss with: towline s3 rebuild --allow-missing"
        )),
        CommitError::Journal(cause) => Failure::failed(cause),
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::failed)
}

/// Opens the database, and returns whether it has an index in it.
async fn open_database(
    location: &Location,
) -> Result<Result<(Arc<dyn Database>, bool), DatabaseError>, Failure> {
    if let Location::Sqlite(path) = location {
        files::touch_private(path)?;
    }
    let location = location.clone();
    blocking(move || {
        let database: Arc<dyn Database> = location.open()?.into();
        let has_index = database.view()?.get(&Head::key())?.is_some();
        Ok((database, has_index))
    })
    .await
}

/// Moves a SQLite index out of the way, with its side files.
fn set_aside(path: &Path) -> Result<(), Failure> {
    for suffix in ["", "-wal", "-shm"] {
        let [from, to] = ["", ".damaged"].map(|mark| format!("{}{mark}{suffix}", path.display()));
        match std::fs::rename(&from, &to) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                return Err(Failure::failed(format!("cannot rename {from}: {error}")));
            }
            _ => {}
        }
    }
    tracing::warn!("the index was damaged, and is kept as {}.damaged", path.display());
    Ok(())
}

/// Opens the stores that the flags name. With no flag, a new service gets the store in its data directory.
async fn open_stores(
    options: &StorageOptions,
    local: &Path,
    stores: &Stores,
    has_index: bool,
) -> Result<Vec<Arc<Store>>, Failure> {
    let mut named: Vec<Arc<Store>> = Vec::new();
    for StoreSpec { name, url } in &options.stores {
        if named.iter().any(|store| store.name == *name) {
            return Err(Failure::input(format!("the store {name} is given twice")));
        }
        named.push(stores.open(name, url));
    }
    if named.iter().all(|store| store.name != StoreName::local()) {
        let store = stores.open(&StoreName::local(), &StoreUrl::folder(local));
        if named.is_empty() && !has_index || store.verify_marker().await.is_ok() {
            named.push(store);
        }
    }
    if !has_index {
        let mut origins = BTreeSet::new();
        for store in &named {
            origins.extend(store.read_origin().await.ok());
        }
        if origins.len() > 1 {
            return Err(Failure::input(
                "these stores belong to different services that have the same master key; name the stores of only one, and use an empty data directory",
            ));
        }
    }
    named.iter().cloned().for_each(|store| stores.insert(store));
    Ok(named)
}

async fn no_journal(stores: &[Arc<Store>]) -> Failure {
    let mut excerpt = Vec::new();
    for store in stores {
        let health = store.known_health().await;
        let why = health.problem().map_or("it has no journal".to_owned(), ToString::to_string);
        excerpt.push(format!("{} at {}: {why}", store.name, store.url));
    }
    let message = "there is no index, and no store has the journal of this master key; mount the service's stores, and name one with --store";
    Failure { excerpt, ..Failure::failed(message) }
}

/// Adds the named stores that are new, and follows those that have moved.
async fn adopt_stores(
    storage: &Storage,
    named: &[Arc<Store>],
    given: &[StoreSpec],
) -> Result<(), Failure> {
    let known = storage.stores.layout();
    if known.stores.is_empty() {
        storage.stores.set_origin(storage.index.write(layout::origin).await.map_err(failure)?);
    }
    let mut added = Vec::new();
    let mut moved = Vec::new();
    for store in named {
        let Store { name, url, .. } = &**store;
        let is_given = given.iter().any(|spec| spec.name == *name);
        match known.stores.get(name) {
            Some(entry) if entry.url == *url => {}
            Some(entry) => {
                store.verify_marker().await.map_err(|cause| {
                    Failure::input(format!(
                        "the store {name} is at {}, and cannot have moved to {url}: {cause}",
                        entry.url
                    ))
                })?;
                moved.push((name.clone(), url.clone()));
            }
            None if known.removed.contains(name) && is_given => {
                tracing::warn!(
                    "the store {name} has been drained, so --store {name}=… does nothing and can be left out"
                );
            }
            None if is_given || known.stores.is_empty() && given.is_empty() => {
                store.mark().await.map_err(|cause| {
                    Failure::input(format!("cannot use the store {name} at {url}: {cause}"))
                })?;
                added.push((name.clone(), url.clone()));
            }
            None => {}
        }
    }
    let authority = Authority::generate("towline S3")?;
    let pem = authority.certificate().to_pem() + &authority.expose_key_pem();
    let sealed = STANDARD.encode(storage.key.seal(AUTHORITY, pem.as_bytes()));
    let set_up = move |transaction: &mut Transaction<'_>| {
        moved
            .into_iter()
            .try_for_each(|(name, url)| layout::move_store(transaction, &name, url))?;
        added.into_iter().try_for_each(|(name, url)| layout::add_store(transaction, name, url))?;
        if transaction.get(&Layout::authority_key())?.is_none() {
            transaction.put(Layout::authority_key(), &sealed);
        }
        if transaction.get(&AccessKey::key(&KeyName::admin()))?.is_none() {
            keys::create(transaction, KeyName::admin(), |key| key.is_admin = true)?;
        }
        Ok(())
    };
    storage.index.write(set_up).await.map_err(failure)
}

async fn open_in(
    options: &StorageOptions,
    data_dir: &DataDir,
    mode: Mode,
) -> Result<Arc<Storage>, Failure> {
    let location = options
        .database
        .clone()
        .map_or(Location::Sqlite(data_dir.file(INDEX_FILE)), Location::Postgres);
    let local = std::path::absolute(data_dir.file(LOCAL_STORE)).map_err(Failure::failed)?;
    let has_served = data_dir.file(admin::FILE_NAME).exists();
    let mut may_set_aside = mode != Mode::Serve;
    let (committer, key, stores, named, changes) = loop {
        let opened = match open_database(&location).await? {
            Ok((database, has_index)) => {
                let is_first = mode == Mode::Serve && !has_index && !has_served && !local.exists();
                let key = Arc::new(master_key::find(options, data_dir, is_first).await?);
                let stores = Arc::new(Stores::new(key.clone()));
                let named = open_stores(options, &local, &stores, has_index).await?;
                let mut committer = Committer::new(database, stores.clone(), key.clone());
                let allows_missing = mode == Mode::Rebuild { allows_missing: true };
                blocking(move || {
                    let changes = committer.catch_up(mode != Mode::Serve, allows_missing)?;
                    Ok((committer, key, stores, named, changes))
                })
                .await?
            }
            Err(cause) => Err(CommitError::Database(cause)),
        };
        match (opened, &location) {
            (Ok(opened), _) => break opened,
            (Err(error), Location::Sqlite(path)) if may_set_aside && error.is_damaged_index() => {
                may_set_aside = false;
                set_aside(path)?;
            }
            (Err(error), _) => return Err(commit_failure(&location, error)),
        }
    };
    if changes == 0 && (has_served || mode != Mode::Serve) {
        return Err(no_journal(&stores.all()).await);
    }
    if changes == 0 {
        tracing::warn!(
            "this is a new service, with no buckets; to recover an earlier one, stop it, and run `towline s3 rebuild` with an empty data directory"
        );
    }
    let storage = Arc::new(Storage {
        key,
        stores,
        index: Index::start(committer),
        is_shared: location.is_shared(),
        pins: Arc::default(),
        metrics: Metrics::new(),
    });
    adopt_stores(&storage, &named, &options.stores).await?;
    storage.stores.follow_layout_alone();
    for store in storage.stores.all() {
        // The first check may have ended before the service's origin was known.
        if store.known_health().await.is_readable() {
            store.check(true).await;
        }
        if let Some(cause) = store.health().problem() {
            tracing::error!("cannot use the store {} at {}: {cause}", store.name, store.url);
        }
    }
    Ok(storage)
}

pub(crate) async fn open(
    options: &StorageOptions,
    data_dir: &DataDir,
) -> Result<Arc<Storage>, Failure> {
    open_in(options, data_dir, Mode::Serve).await
}

/// Makes the index again from the stores and the master key. If that fails, the index stays as it was. With
/// `allows_missing`, changes that no readable store has are skipped.
pub fn rebuild(
    options: &StorageOptions,
    allows_missing: bool,
) -> LocalBoxFuture<'_, Result<Rebuilt, Failure>> {
    Box::pin(async move {
        let data_dir = DataDir::open(&options.data_dir)?;
        let storage = open_in(options, &data_dir, Mode::Rebuild { allows_missing }).await?;
        if allows_missing {
            for name in storage.index.write(buckets::recover).await.map_err(failure)? {
                tracing::warn!(
                    "a bucket's name and settings are lost, and its objects are now in {name}"
                );
            }
        }
        let status = admin::status(&storage, &Notices::default()).await.map_err(failure)?;
        storage.index.close().await;
        Ok(Rebuilt { buckets: status.buckets, objects: status.objects, bytes: status.bytes })
    })
}
