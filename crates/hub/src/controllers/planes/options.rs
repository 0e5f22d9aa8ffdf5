//! The flags for planes, and the context that flows run in.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use towline_api::{HubUrl, Image, Period};
use towline_pki::Passphrase;
use towline_plane::backup::{BackupStore, KeySource};
use towline_plane::{LocalOptions, LocalProvider, PlaneContext};
use towline_runtime::Failure;

use crate::executable::own_binary;
use crate::inbound::reachable;
use crate::storage::Storage;

/// The settings for the planes that a hub runs.
pub struct PlaneOptions {
    /// Directories that each hold one version's programs for local planes. If empty, `PATH` is searched.
    pub programs: Vec<PathBuf>,
    /// The address at which local planes' API servers listen. The default is the hub's own, if the hub
    /// listens at one IPv4 address that is not loopback.
    pub address: Option<Ipv4Addr>,
    /// The most local planes that may be awake at once. The default depends on the machine's memory.
    pub max_local: Option<u16>,
    /// The towline image for hosted planes' agents.
    pub image: Image,
    /// Where backups go: a directory, or `s3://BUCKET/PREFIX`. The default is in the hub's data directory.
    pub backups: Option<String>,
    /// The key that encrypts backups. By default a key is generated in the hub's data directory.
    pub backup_key: Option<Passphrase>,
    /// The lifetime of the certificates of a plane's components.
    pub certificate_ttl: Period,
    /// How long one step of a flow may take.
    pub step_timeout: Period,
}

impl PlaneOptions {
    /// Builds the context for flows. `listening` is the hub's bound address, and `outer_ca` is the further CA
    /// that agents trust at the hub's URL.
    pub(crate) fn context(
        &self,
        storage: &Storage,
        listening: SocketAddr,
        outer_ca: Option<String>,
    ) -> Result<PlaneContext, Failure> {
        let is_shared = storage.database.is_some();
        let folder = std::path::absolute(&storage.data_dir).map_err(Failure::input)?;
        let own_address = HubUrl::from(reachable(listening));
        let address = self.address.or(match listening.ip() {
            IpAddr::V4(ip) if !ip.is_unspecified() && !ip.is_loopback() => Some(ip),
            _ => None,
        });
        if let Some(address) = self.address {
            std::net::TcpListener::bind((address, 0)).map_err(|error| {
                Failure::input(format!("--plane-address {address} is not this machine's: {error}"))
            })?;
        }
        let local = match is_shared {
            true => Err(towline_plane::LocalUnavailable),
            false => Ok(LocalProvider::new(LocalOptions {
                dir: folder.join("planes"),
                programs: self.programs.clone(),
                address,
                max_running: self.max_local,
                binary: own_binary().map_err(Failure::failed)?,
                hub: own_address.clone(),
            })),
        };
        let backup_store = if is_shared && (self.backups.is_none() || self.backup_key.is_none()) {
            Err(towline_plane::BackupsUnavailable)
        } else {
            let key = self.backup_key.clone().map_or_else(
                || KeySource::InFile(folder.join("plane-backup.key")),
                KeySource::Given,
            );
            let name = self
                .backups
                .clone()
                .unwrap_or_else(|| folder.join("plane-backups").to_string_lossy().into_owned());
            Ok(BackupStore::new(&name, key, folder).map_err(|problem| {
                Failure::input(format!("cannot use --plane-backups: {problem}"))
            })?)
        };
        Ok(PlaneContext {
            local,
            backups: backup_store,
            image: self.image.clone(),
            certificate_ttl: self.certificate_ttl,
            step_timeout: self.step_timeout,
            own_address,
            outer_ca,
        })
    }
}
