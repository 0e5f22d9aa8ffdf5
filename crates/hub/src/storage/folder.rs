//! The files in the hub's data directory.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_api::{HubConfig, HubToken, HubUrl};
use towline_pki::{Authority, Passphrase};
use towline_runtime::files::{self, DataDir};
use towline_runtime::{Failure, yaml};
use towline_store::Location;

use super::CA_NAME;
use crate::inbound::reachable;

const CA_CERTIFICATE: &str = "ca.crt";
const CA_KEY: &str = "ca.key";
const DATABASE: &str = "towline.db";
const ADMIN_CONFIG: &str = "admin.yaml";
const ADDRESS: &str = "address.yaml";
const SECRET: &str = "secret";

/// The hub's addresses in an administrator's config. They are also stored apart, so that a lost config can be
/// recreated.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HubAddress {
    pub(crate) url: HubUrl,
    pub(crate) local_address: SocketAddr,
    pub(crate) outer_ca: Option<String>,
}

impl HubAddress {
    pub(crate) fn new(listening: SocketAddr, about: towline_api::v1::HubInfo) -> Self {
        let outer_ca = [about.outer_ca, about.given_chain_end]
            .into_iter()
            .flatten()
            .reduce(|all, next| all + &next);
        Self { url: about.url, local_address: reachable(listening), outer_ca }
    }

    pub(crate) fn config(self, ca: String, token: HubToken) -> HubConfig {
        let Self { url, local_address, outer_ca } = self;
        HubConfig {
            url,
            local_address: Some(local_address),
            token,
            ca: Some(ca),
            outer_ca,
            login: None,
        }
    }
}

pub(crate) struct DataFolder {
    path: PathBuf,
    _lock: Option<DataDir>,
}

impl DataFolder {
    /// Opens and locks the directory, for the one process that may write to it.
    pub(crate) fn lock(path: &Path) -> Result<Self, Failure> {
        let folder = Self { _lock: Some(DataDir::open(path)?), path: path.to_owned() };
        // A copy or a volume mount may have loosened the files' permissions.
        for name in [
            CA_KEY,
            ADMIN_CONFIG,
            SECRET,
            DATABASE,
            &format!("{DATABASE}-wal"),
            &format!("{DATABASE}-shm"),
        ] {
            files::make_private(&folder.file(name))?;
        }
        Ok(folder)
    }

    /// Opens the directory without its lock, for a command that runs beside a hub.
    pub(crate) fn unlocked(path: &Path) -> Self {
        Self { path: path.to_owned(), _lock: None }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Returns whether a hub has ever started from this directory.
    pub(crate) fn is_used(&self) -> bool {
        self.file(CA_CERTIFICATE).exists() || self.file(DATABASE).exists()
    }

    /// Returns the directory's CA. A CA is generated only on the first start, since a new CA would lock every
    /// agent out.
    pub(crate) fn own_authority(&self) -> Result<Authority, Failure> {
        // The key is written first, so a key with no certificate means that the first start was interrupted.
        if self.is_used() {
            return self.read_authority();
        }
        let authority = Authority::generate(CA_NAME)?;
        self.write_authority(&authority).map(|()| authority)
    }

    pub(crate) fn write_authority(&self, authority: &Authority) -> Result<(), Failure> {
        self.replace_private(CA_KEY, &authority.expose_key_pem())?;
        self.write_certificate(&authority.certificate().to_pem())
    }

    fn write_certificate(&self, pem: &str) -> Result<(), Failure> {
        self.replace(CA_CERTIFICATE, pem, files::write_public)
    }

    /// Takes a lock that keeps other commands from changing the CA.
    pub(crate) fn lock_authority(&self) -> Result<File, Failure> {
        let held = File::open(&self.path).and_then(|folder| folder.lock().map(|()| folder));
        Ok(held.map_err(|error| files::Error::content(&self.path, error))?)
    }

    pub(crate) fn key_text(&self) -> Result<String, Failure> {
        Ok(files::read_text(&self.file(CA_KEY))?)
    }

    pub(crate) fn read_authority(&self) -> Result<Authority, Failure> {
        let certificate = self.file(CA_CERTIFICATE);
        let key = self.file(CA_KEY);
        if certificate.exists() && !key.exists() && !self.file(DATABASE).exists() {
            return Err(Failure::input(format!(
                "{} has {CA_CERTIFICATE} but no {CA_KEY} and no {DATABASE}; if it is a replica's, give --database",
                self.path.display()
            )));
        }
        let damaged = |problem: String| {
            Failure::input(format!(
                "{problem}; the hub cannot start without its CA, so restore it from a backup"
            ))
        };
        let read = |path| files::read_text(path).map_err(|error| damaged(error.to_string()));
        Authority::from_pem(&read(&certificate)?, &read(&key)?).map_err(|problem| {
            damaged(format!("cannot use {} with {CA_KEY}: {problem}", certificate.display()))
        })
    }

    /// Returns the location of the SQLite database, and creates an empty file on the first start.
    pub(crate) fn own_database(&self) -> Result<Location, Failure> {
        let path = self.file(DATABASE);
        // With a new database, agents would be told that their clusters were removed, and would stop for
        // good.
        if !path.exists() && self.file(ADMIN_CONFIG).exists() {
            return Err(Failure::input(format!(
                "{} is missing; restore it from a backup, or delete {ADMIN_CONFIG} to start with no clusters",
                path.display()
            )));
        }
        files::touch_private(&path)?;
        Ok(Location::Sqlite(path))
    }

    /// Writes the shared CA's certificate, unless the folder belongs to another hub.
    pub(crate) fn adopt(&self, authority: &Authority, database: &Location) -> Result<(), Failure> {
        self.check_belongs_to(authority, database)?;
        self.write_certificate(&authority.certificate().to_pem())
    }

    /// Fails if the directory has the CA certificate of another hub. An empty directory suits any hub.
    pub(crate) fn check_belongs_to(
        &self,
        authority: &Authority,
        database: &Location,
    ) -> Result<(), Failure> {
        let path = self.file(CA_CERTIFICATE);
        let own = path.exists().then(|| files::read_certificates(&path)).transpose()?;
        if own.is_some_and(|own| !authority.all().any(|ca| *ca == own[0])) {
            return Err(Failure::input(format!(
                "{} is of another hub than the one in {database}; check --database and TOWLINE_DATABASE, or give an empty --data-dir",
                path.display()
            )));
        }
        Ok(())
    }

    pub(crate) fn secret(&self, may_make: bool) -> Result<Passphrase, Failure> {
        let path = self.file(SECRET);
        match files::read_optional(&path)? {
            Some(text) => {
                Ok(text.parse().map_err(|problem| files::Error::content(&path, problem))?)
            }
            None if may_make => {
                let secret = Passphrase::generate();
                files::write_private(&path, format!("{}\n", secret.expose()))?;
                tracing::warn!(
                    "made {}; every replica needs it, and the database is of no use without it",
                    path.display()
                );
                Ok(secret)
            }
            None => Err(Failure::input(format!(
                "the database holds a hub's CA, which opens with the first replica's secret: its file \"{SECRET}\", unless it was given one; \
                 put that in TOWLINE_HUB_SECRET, or name it with --secret-file"
            ))),
        }
    }

    pub(crate) fn admin_config(&self) -> PathBuf {
        self.file(ADMIN_CONFIG)
    }

    pub(crate) fn admin_token(&self) -> Result<Option<HubToken>, Failure> {
        let path = self.admin_config();
        let unreadable = |problem| {
            files::Error::content(
                &path,
                format!("{problem}; mend it, or delete it to get a new one"),
            )
        };
        let config =
            files::read_optional(&path)?.as_deref().map(yaml::read::<HubConfig>).transpose();
        Ok(config.map_err(unreadable)?.map(|config| config.token))
    }

    pub(crate) fn address(&self) -> Result<HubAddress, Failure> {
        let path = self.file(ADDRESS);
        let unusable = |problem: &str| {
            files::Error::content(
                &path,
                format!(
                    "{problem}; start the hub from this folder, which writes both it and {ADMIN_CONFIG}"
                ),
            )
        };
        let text = files::read_optional(&path)?.ok_or_else(|| unusable("it is missing"))?;
        Ok(yaml::read(&text).map_err(|problem| unusable(&problem.to_string()))?)
    }

    pub(crate) fn write_admin_config(
        &self,
        address: HubAddress,
        ca: String,
        token: HubToken,
    ) -> Result<(), Failure> {
        self.write_certificate(&ca)?;
        self.replace_private(ADDRESS, &yaml::write(&address))?;
        self.replace_private(ADMIN_CONFIG, &yaml::write(&address.config(ca, token)))
    }

    fn replace_private(&self, name: &str, text: &str) -> Result<(), Failure> {
        self.replace(name, text, |path, text| files::write_private(path, text))
    }

    fn replace(
        &self,
        name: &str,
        text: &str,
        write: fn(&Path, &str) -> Result<(), files::Error>,
    ) -> Result<(), Failure> {
        let path = self.file(name);
        let owner = self.file(CA_CERTIFICATE).metadata();
        if files::read_text(&path).is_ok_and(|found| found == text) {
            return Ok(());
        }
        write(&path, text)?;
        // The file gets the CA certificate's owner. A file that root wrote under sudo would keep the hub's
        // own user from starting.
        if let Ok(owner) = owner {
            let _ = std::os::unix::fs::chown(&path, Some(owner.uid()), Some(owner.gid()));
        }
        Ok(())
    }
}
