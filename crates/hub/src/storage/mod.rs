//! Opening a hub's storage: its data directory, and either its own database or a shared one.

mod folder;
mod offline;
mod sealed;

use std::path::PathBuf;
use std::time::Duration;

use towline_api::HubUrl;
use towline_pki::{Authority, Passphrase};
use towline_runtime::{Failure, files};
use towline_store::{Location, PostgresUrl, Setting, Store};

pub(crate) use self::folder::{DataFolder, HubAddress};
pub(crate) use self::offline::OfflineStorage;
use self::sealed::HubSecret;
pub(crate) use self::sealed::{AuthorityPem, database_failure};
use crate::database::store_call;

pub(crate) const CA_NAME: &str = "towline hub";

/// How often a running hub looks for a new CA in its storage.
pub(crate) const CA_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Where a hub's data is.
pub struct Storage {
    /// The data directory.
    pub data_dir: PathBuf,
    /// The PostgreSQL database that replicas share. With `None`, the hub uses SQLite in the data directory.
    pub database: Option<PostgresUrl>,
    /// The secret that encrypts the CA in the shared database. The default is the secret in the data
    /// directory.
    pub secret: Option<Passphrase>,
}

/// The storage of a running hub, whose data directory is locked.
pub(crate) struct HubStorage {
    pub(crate) folder: DataFolder,
    /// The replicas' shared secret. Only a replica has one.
    pub(crate) secret: Option<HubSecret>,
}

impl Storage {
    /// Returns the replicas' shared secret. `may_make` allows generating one, for a database that holds no CA
    /// yet.
    pub(crate) fn secret(&self, folder: &DataFolder, may_make: bool) -> Result<HubSecret, Failure> {
        self.secret.clone().map_or_else(|| folder.secret(may_make), Ok).map(HubSecret)
    }
}

impl HubStorage {
    pub(crate) async fn open(storage: &Storage) -> Result<(Self, Store, Authority), Failure> {
        let folder = DataFolder::lock(&storage.data_dir)?;
        let Some(url) = &storage.database else {
            let authority = folder.own_authority()?;
            let location = folder.own_database()?;
            let store = Store::open(&location).await.map_err(database_failure(&location))?;
            return Ok((Self { folder, secret: None }, store, authority));
        };
        let location = Location::Postgres(url.clone());
        let failed = database_failure(&location);
        // A new CA would lock every agent out. The database is left unmigrated, so that it can still take a
        // restore.
        if folder.is_used()
            && !Store::open_without_migrating(&location)
                .await
                .map_err(&failed)?
                .is_used()
                .await
                .map_err(&failed)?
        {
            return Err(Failure::input(format!(
                "{} is a hub's folder, but {location} is empty; move the hub there with towline hub backup and restore, \
                 or give an empty --data-dir to start a new one",
                storage.data_dir.display()
            )));
        }
        let store = Store::open(&location).await.map_err(&failed)?;
        let (secret, sealed) = match store.setting(Setting::Authority).await.map_err(&failed)? {
            Some(sealed) => (storage.secret(&folder, false)?, sealed),
            None => {
                let secret = storage.secret(&folder, true)?;
                let made = secret.seal_authority(&Authority::generate(CA_NAME)?)?;
                (secret, store.set_setting_once(Setting::Authority, &made).await.map_err(&failed)?)
            }
        };
        let authority = secret.unseal_authority(&sealed, &location)?;
        folder.adopt(&authority, &location)?;
        Ok((Self { folder, secret: Some(secret) }, store, authority))
    }

    /// Stores a `given` URL, or else returns the URL that a replica was last given. A hub with its own
    /// database stores the URL only for its backups.
    pub(crate) async fn url(
        &self,
        store: &Store,
        given: Option<&HubUrl>,
    ) -> Result<Option<HubUrl>, Failure> {
        let failed = database_failure(store.location());
        match given {
            None if !store.is_shared() => Ok(None),
            Some(url) => store
                .set_setting(Setting::Url, &url.to_string())
                .await
                .map(|()| Some(url.clone()))
                .map_err(failed),
            None => Ok(store
                .setting(Setting::Url)
                .await
                .map_err(failed)?
                .and_then(|url| url.parse().ok())),
        }
    }

    pub(crate) fn admin_config_text(&self) -> Result<String, Failure> {
        Ok(files::read_text(&self.folder.admin_config())?)
    }

    /// Returns the stored CA, unless its text equals `seen`. Updates `seen`.
    pub(crate) async fn authority_if_changed(
        &self,
        store: &Store,
        is_database_up: bool,
        seen: &mut Option<String>,
    ) -> Result<Option<Authority>, Failure> {
        let text = match &self.secret {
            None => Some(self.folder.key_text()?),
            Some(_) if !is_database_up => None,
            Some(_) => {
                store_call(store.setting(Setting::Authority)).await.map_err(Failure::access)?
            }
        };
        let Some(text) = text.filter(|text| seen.as_ref() != Some(text)) else { return Ok(None) };
        let text = seen.insert(text);
        let read = |secret: &HubSecret| secret.unseal_authority(text, store.location());
        self.secret.as_ref().map_or_else(|| self.folder.read_authority(), read).map(Some)
    }
}
