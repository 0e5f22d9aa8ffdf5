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

pub struct PlaneOptions {
    pub programs: Vec<PathBuf>,
    /// By default the hub's own, if it listens at one that is not loopback.
    pub address: Option<Ipv4Addr>,
    pub max_local: Option<u16>,
    pub image: Image,
    /// A folder, or `s3://BUCKET/PREFIX`. By default a folder in the hub's.
    pub backups: Option<String>,
    /// By default one is made in the hub's folder.
    pub backup_key: Option<Passphrase>,
    pub certificate_ttl: Period,
    pub step_timeout: Period,
}

impl PlaneOptions {
    /// `listening` is where the hub does, and `outer_ca` what else agents trust at its URL.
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
        let shelf = if is_shared && (self.backups.is_none() || self.backup_key.is_none()) {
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
            backups: shelf,
            image: self.image.clone(),
            certificate_ttl: self.certificate_ttl,
            step_timeout: self.step_timeout,
            own_address,
            outer_ca,
        })
    }
}
