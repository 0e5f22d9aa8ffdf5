//! Backing up and restoring a hub: the CA and all durable rows, in one encrypted file that can be restored to
//! either kind of database.
//!
//! A backup is read from the hub's storage and not through its API, so no token can fetch the CA's key.

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_pki::{DecryptError, Passphrase};
use towline_runtime::Failure;
use towline_store::{Dump, Location, Setting, Store};

use crate::storage::{AuthorityPem, DataFolder, OfflineStorage, Storage, database_failure};

const PURPOSE: &str = "backup";

#[derive(Serialize, Deserialize)]
struct Contents {
    made: Timestamp,
    authority: AuthorityPem,
    /// The stored URL, which replicas use when they have no `--url`.
    url: Option<String>,
    rows: Dump,
}

/// What a backup holds.
pub struct Summary {
    /// The database that the backup was read from, or restored to.
    pub database: String,
    /// When the backup was made.
    pub made: Timestamp,
    /// The number of clusters.
    pub clusters: usize,
    /// The number of stored tokens.
    pub tokens: usize,
    /// The number of objects, of all kinds.
    pub objects: usize,
}

impl Contents {
    fn summary(&self, database: &Location) -> Summary {
        Summary {
            database: database.to_string(),
            made: self.made,
            clusters: self.rows.count("clusters"),
            tokens: self.rows.count("tokens"),
            objects: self.rows.count("objects"),
        }
    }
}

/// Returns whether a file that begins with these bytes has the format of a backup.
pub fn is_backup(start: &[u8]) -> bool {
    towline_pki::is_sealed(start)
}

/// Returns the encrypted backup and its summary. The hub may be running or stopped.
pub fn back_up<'a>(
    storage: &'a Storage,
    passphrase: &'a Passphrase,
) -> LocalBoxFuture<'a, Result<(Vec<u8>, Summary), Failure>> {
    Box::pin(async move {
        let OfflineStorage { store, authority, .. } = OfflineStorage::open(storage).await?;
        let location = store.location();
        // A database in the first format has no settings.
        let url = store.setting(Setting::Url).await.ok().flatten();
        let rows = store.dump().await.map_err(database_failure(location))?;
        store.close().await;
        let contents =
            Contents { made: Timestamp::now(), authority: AuthorityPem::of(&authority), url, rows };
        Ok((
            passphrase.seal(PURPOSE, serde_json::to_vec(&contents).map_err(Failure::failed)?),
            contents.summary(location),
        ))
    })
}

/// Restores a backup into storage that no hub has used. Error messages refer to the backup as `name`.
pub fn restore<'a>(
    storage: &'a Storage,
    passphrase: &'a Passphrase,
    name: &'a str,
    sealed: &'a [u8],
) -> LocalBoxFuture<'a, Result<Summary, Failure>> {
    Box::pin(async move {
        let unreadable = |problem: &dyn std::fmt::Display| {
            Failure::input(format!("cannot restore {name}: {problem}"))
        };
        let plain = passphrase.unseal(PURPOSE, sealed).map_err(|problem| match problem {
            DecryptError::Wrong => unreadable(&"its passphrase is another, or it is damaged"),
            other => unreadable(&other),
        })?;
        let contents: Contents = serde_json::from_slice(&plain)
            .map_err(|_| unreadable(&"a newer towline wrote it, so upgrade towline"))?;
        let authority = contents.authority.read()?;

        let folder = DataFolder::lock(&storage.data_dir)?;
        if folder.is_used() || folder.admin_config().exists() {
            let folder = storage.data_dir.display();
            return Err(Failure::input(format!(
                "a hub has already used {folder}, and a restore never overwrites; give it an empty folder"
            )));
        }
        let (location, settings) = match &storage.database {
            None => (folder.own_database()?, Vec::new()),
            Some(url) => {
                let location = Location::Postgres(url.clone());
                let store = Store::open_without_migrating(&location)
                    .await
                    .map_err(database_failure(&location))?;
                // This is checked before a secret is generated, since that secret would not belong to a used
                // database.
                if store.is_used().await.map_err(database_failure(&location))? {
                    return Err(Failure::input(database_failure(&location)(
                        towline_store::Error::InUse,
                    )));
                }
                let mut settings = vec![(
                    Setting::Authority,
                    storage.secret(&folder, true)?.seal_authority(&authority)?,
                )];
                settings.extend(contents.url.clone().map(|url| (Setting::Url, url)));
                (location, settings)
            }
        };
        Store::restore(&location, &contents.rows, &settings)
            .await
            .map_err(database_failure(&location))?;
        match location {
            Location::Sqlite(_) => folder.write_authority(&authority)?,
            Location::Postgres(_) => folder.adopt(&authority, &location)?,
        }
        Ok(contents.summary(&location))
    })
}
