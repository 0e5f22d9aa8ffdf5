//! The hub's data folder: its CA, its database and the administrator's config.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use towline_api::v1::{NewToken, Role};
use towline_api::{Group, HubConfig};
use towline_pki::Authority;
use towline_runtime::files::{self, DataDir};
use towline_runtime::{Failure, yaml};
use towline_store::{ClusterRecord, Store, TokenRecord};

use crate::Hub;

const CA_CERTIFICATE: &str = "ca.crt";
const CA_KEY: &str = "ca.key";
const DATABASE: &str = "towline.db";
const ADMIN_CONFIG: &str = "admin.yaml";

pub(crate) struct Folder(DataDir);

impl Folder {
    pub(crate) fn open(path: &Path) -> Result<Self, Failure> {
        let folder = DataDir::open(path)?;
        // A copy or a volume mount may have loosened them.
        for name in
            [CA_KEY, ADMIN_CONFIG, DATABASE, &format!("{DATABASE}-wal"), &format!("{DATABASE}-shm")]
        {
            files::make_private(&folder.file(name))?;
        }
        Ok(Self(folder))
    }

    /// Makes a CA only on the first start: a new one would lock every agent out.
    pub(crate) fn authority(&self) -> Result<Authority, Failure> {
        let (certificate, key) = (self.0.file(CA_CERTIFICATE), self.0.file(CA_KEY));
        // The key is written first, so a key alone is a first start that was cut short.
        if !certificate.exists() && !self.0.file(DATABASE).exists() {
            let authority = Authority::generate("towline hub")?;
            files::write_private(&key, &authority.expose_key_pem())?;
            files::write_public(&certificate, &authority.certificate().to_pem())?;
            return Ok(authority);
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

    pub(crate) async fn database(
        &self,
    ) -> Result<(Store, Vec<TokenRecord>, Vec<ClusterRecord>), Failure> {
        let path = self.0.file(DATABASE);
        // Agents would be told that their clusters were removed, and would stop for good.
        if !path.exists() && self.0.file(ADMIN_CONFIG).exists() {
            return Err(Failure::input(format!(
                "{} is missing; restore it from a backup, or delete {ADMIN_CONFIG} to start with no clusters",
                path.display()
            )));
        }
        files::touch_private(&path)?;
        let load = async {
            let store = Store::open(&path).await?;
            let (tokens, clusters) = (store.tokens().await?, store.clusters().await?);
            Ok((store, tokens, clusters))
        };
        load.await.map_err(|error: towline_store::Error| {
            Failure::failed(format!("cannot use {}: {error}", path.display()))
        })
    }

    /// Brings the addresses and CAs up to date. The token stays for as long as it is valid.
    pub(crate) async fn write_admin_config(
        &self,
        hub: &Hub,
        mut address: SocketAddr,
    ) -> Result<(), Failure> {
        let path = self.0.file(ADMIN_CONFIG);
        let before = files::read_optional(&path)?;
        let unreadable = |problem| {
            files::Error::content(
                &path,
                format!("{problem}; mend it, or delete it to get a new one"),
            )
        };
        let earlier =
            before.as_deref().map(yaml::read::<HubConfig>).transpose().map_err(unreadable)?;
        let token = match earlier
            .map(|config| config.token)
            .filter(|token| hub.callers.verify(token).is_ok())
        {
            Some(token) => token,
            None => {
                let wanted = NewToken { groups: vec![Group::admins()], clusters: None, ttl: None };
                let issued = hub
                    .callers
                    .issue(&hub.store, wanted, Some(Role::Administrator))
                    .await
                    .map_err(Failure::failed)?;
                tracing::info!(
                    "made an administrator's token; use it with: export TOWLINE_CONFIG={}",
                    path.display()
                );
                issued.token
            }
        };
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let about = hub.certificates.about();
        let outer_ca = [about.outer_ca, about.given_chain_end]
            .into_iter()
            .flatten()
            .reduce(|all, next| all + &next);
        let config = HubConfig {
            url: about.url,
            local_address: Some(address),
            token,
            ca: Some(about.ca),
            outer_ca,
        };
        let text = yaml::write(&config);
        if before.as_ref() != Some(&text) {
            files::write_private(&path, &text)?;
        }
        Ok(())
    }
}
