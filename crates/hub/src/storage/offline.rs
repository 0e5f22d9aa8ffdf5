//! A hub's storage, opened by a command that runs beside the hub or while it is stopped.

use towline_pki::Authority;
use towline_runtime::Failure;
use towline_store::{Location, Setting, Store};

use super::Storage;
use super::folder::DataFolder;
use super::sealed::{HubSecret, database_failure};

/// A hub's storage, opened with no lock and no migration, for a command beside a hub that may be running.
pub(crate) struct OfflineStorage {
    pub(crate) folder: DataFolder,
    pub(crate) store: Store,
    pub(crate) authority: Authority,
    /// The replicas' shared secret, if the database is shared.
    pub(crate) secret: Option<HubSecret>,
}

impl OfflineStorage {
    pub(crate) async fn open(storage: &Storage) -> Result<Self, Failure> {
        let folder = DataFolder::unlocked(&storage.data_dir);
        let no_hub = |place: &dyn std::fmt::Display| {
            Failure::input(format!("no hub has started from {place}"))
        };
        let (own, location) = match &storage.database {
            Some(url) => (None, Location::Postgres(url.clone())),
            None if folder.is_used() => (Some(folder.read_authority()?), folder.own_database()?),
            None => return Err(no_hub(&storage.data_dir.display())),
        };
        let failed = database_failure(&location);
        let store = Store::open_without_migrating(&location).await.map_err(&failed)?;
        if !store.is_used().await.map_err(&failed)? {
            return Err(no_hub(&location));
        }
        let (authority, secret) = match own {
            Some(authority) => (authority, None),
            None => {
                let sealed = store
                    .setting(Setting::Authority)
                    .await
                    .map_err(&failed)?
                    .ok_or_else(|| no_hub(&location))?;
                let secret = storage.secret(&folder, false)?;
                (secret.unseal_authority(&sealed, &location)?, Some(secret))
            }
        };
        folder.check_belongs_to(&authority, &location)?;
        Ok(Self { folder, store, authority, secret })
    }

    pub(crate) async fn replace_authority(&self, new: &Authority) -> Result<(), Failure> {
        let raced = || Failure::failed("another command has just changed the CA; run this again");
        let Some(secret) = &self.secret else {
            let _lock = self.folder.lock_authority()?;
            if self.folder.read_authority()?.trusted() != self.authority.trusted() {
                return Err(raced());
            }
            return self.folder.write_authority(new);
        };
        let location = self.store.location();
        let failed = database_failure(self.store.location());
        let sealed =
            self.store.setting(Setting::Authority).await.map_err(&failed)?.ok_or_else(raced)?;
        let is_replaced = secret.unseal_authority(&sealed, location)?.trusted()
            == self.authority.trusted()
            && self
                .store
                .replace_setting(Setting::Authority, &sealed, &secret.seal_authority(new)?)
                .await
                .map_err(&failed)?;
        if is_replaced { Ok(()) } else { Err(raced()) }
    }
}
