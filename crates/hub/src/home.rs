//! Opening what a hub keeps: its folder and its own database, or its folder and a shared one.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use towline_api::{HubToken, HubUrl};
use towline_pki::{Authority, Passphrase};
use towline_runtime::{Failure, files};
use towline_store::{Location, PostgresUrl, Setting, Store};

use crate::folder::{Address, Folder};
use crate::sealed::{HubSecret, unusable};
use crate::{Hub, access, stored};

/// Where a hub's data is.
pub struct Storage {
    pub data_dir: PathBuf,
    /// With none, it is all in the folder.
    pub database: Option<PostgresUrl>,
    /// What the CA is sealed with in that database. By default, the one in the folder.
    pub secret: Option<Passphrase>,
}

pub(crate) struct Home {
    folder: Folder,
    secret: Option<HubSecret>,
}

impl Storage {
    /// `may_make` is for a database that holds no CA yet.
    pub(crate) fn secret(&self, folder: &Folder, may_make: bool) -> Result<HubSecret, Failure> {
        self.secret.clone().map_or_else(|| folder.secret(may_make), Ok).map(HubSecret)
    }
}

impl Home {
    pub(crate) async fn open(storage: &Storage) -> Result<(Self, Store, Authority), Failure> {
        let folder = Folder::lock(&storage.data_dir)?;
        let Some(url) = &storage.database else {
            let (authority, location) = (folder.own_authority()?, folder.own_database()?);
            let store = Store::open(&location).await.map_err(unusable(&location))?;
            return Ok((Self { folder, secret: None }, store, authority));
        };
        let location = Location::Postgres(url.clone());
        let failed = unusable(&location);
        // A new CA would lock every agent out. And left untouched, the database can take a restore.
        if folder.is_used()
            && !Store::open_as_it_is(&location)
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
                let made =
                    secret.seal_authority(&Authority::generate(crate::rotation::CA_NAME)?)?;
                (secret, store.set_once(Setting::Authority, &made).await.map_err(&failed)?)
            }
        };
        let authority = secret.unseal_authority(&sealed, &location)?;
        folder.adopt(&authority, &location)?;
        Ok((Self { folder, secret: Some(secret) }, store, authority))
    }

    /// Replicas take the URL that one of them was last given. A hub on its own stores it for its backups.
    pub(crate) async fn url(
        &self,
        store: &Store,
        given: Option<&HubUrl>,
    ) -> Result<Option<HubUrl>, Failure> {
        let failed = unusable(store.location());
        match given {
            None if !store.is_shared() => Ok(None),
            Some(url) => store
                .set(Setting::Url, &url.to_string())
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

    /// The token stays for as long as it is valid.
    async fn admin_token(&self, hub: &Hub) -> Result<HubToken, Failure> {
        let is_valid = |token: &HubToken| hub.access.holder_of(token).is_ok();
        if let Some(token) = self.folder.admin_token()?.filter(is_valid) {
            return Ok(token);
        }
        if let Some(secret) = &self.secret
            && let Some(token) = secret.admin_token(&hub.store).await?
            && hub.catch_up().await.is_ok()
            && is_valid(&token)
        {
            return Ok(token);
        }
        let (record, token) = access::admin_token();
        stored(hub.store.add_token(&record)).await.map_err(Failure::failed)?;
        if let Some(secret) = &self.secret {
            secret.share_admin_token(&hub.store, &token).await?;
        }
        hub.catch_up().await.map_err(Failure::failed)?;
        let path = self.folder.admin_config();
        tracing::info!(
            "made an administrator's token; use it with: export TOWLINE_CONFIG={}",
            path.display()
        );
        Ok(token)
    }

    /// Brings the addresses and CAs up to date.
    pub(crate) async fn write_admin_config(&self, hub: &Hub) -> Result<(), Failure> {
        let token = self.admin_token(hub).await?;
        self.folder.write_admin_config(hub.address(), hub.certificates.about().ca, token)
    }

    pub(crate) fn admin_config_text(&self) -> Result<String, Failure> {
        Ok(files::read_text(&self.folder.admin_config())?)
    }

    /// The stored CA, unless its text is the one that was `seen`.
    pub(crate) async fn authority_if_changed(
        &self,
        hub: &Hub,
        seen: &mut Option<String>,
    ) -> Result<Option<Authority>, Failure> {
        let text = match &self.secret {
            None => Some(self.folder.key_text()?),
            Some(_) if hub.mirror.outage().is_some() => None,
            Some(_) => {
                stored(hub.store.setting(Setting::Authority)).await.map_err(Failure::access)?
            }
        };
        let Some(text) = text.filter(|text| seen.as_ref() != Some(text)) else { return Ok(None) };
        let text = seen.insert(text);
        let read = |secret: &HubSecret| secret.unseal_authority(text, hub.store.location());
        self.secret.as_ref().map_or_else(|| self.folder.read_authority(), read).map(Some)
    }
}

/// Where a listener is reached from its own machine.
pub(crate) fn reachable(mut listening: SocketAddr) -> SocketAddr {
    if listening.ip().is_unspecified() {
        listening.set_ip(if listening.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    listening
}

impl Hub {
    pub(crate) fn address(&self) -> Address {
        let (local_address, about) = (reachable(self.listening), self.certificates.about());
        let outer_ca = [about.outer_ca, about.given_chain_end]
            .into_iter()
            .flatten()
            .reduce(|all, next| all + &next);
        Address { url: about.url, local_address, outer_ca }
    }
}

/// A hub's storage as it is, for a command beside a hub that may be running.
pub(crate) struct Visit {
    pub(crate) folder: Folder,
    pub(crate) store: Store,
    pub(crate) authority: Authority,
    /// Of replicas.
    pub(crate) secret: Option<HubSecret>,
}

impl Visit {
    pub(crate) async fn to(storage: &Storage) -> Result<Self, Failure> {
        let folder = Folder::visit(&storage.data_dir);
        let no_hub = |place: &dyn std::fmt::Display| {
            Failure::input(format!("no hub has started from {place}"))
        };
        let (own, location) = match &storage.database {
            Some(url) => (None, Location::Postgres(url.clone())),
            None if folder.is_used() => (Some(folder.read_authority()?), folder.own_database()?),
            None => return Err(no_hub(&storage.data_dir.display())),
        };
        let failed = unusable(&location);
        let store = Store::open_as_it_is(&location).await.map_err(&failed)?;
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
        folder.check_is_of(&authority, &location)?;
        Ok(Self { folder, store, authority, secret })
    }
}
