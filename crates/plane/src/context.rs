//! The providers, the backup store and the settings that all of a hub's planes share.

use futures_util::future::BoxFuture;
use towline_api::objects::{self, KubernetesVersion};
use towline_api::{HubUrl, Image, Period};

use crate::backup::BackupStore;
use crate::local::{LocalProvider, ProgramError};

const DEFAULT_HOSTED_VERSION: KubernetesVersion = KubernetesVersion { minor: 34, patch: Some(3) };

/// The hub runs no local planes, because it has replicas.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error(
    "a hub with replicas runs no local planes; host it in a cluster, with --host or spec.hosted"
)]
pub struct LocalUnavailable;

/// The hub keeps no backups, because its replicas have been given no shared place and key for them.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("replicas share no folder, so backups of planes need --plane-backups and a key for them")]
pub struct BackupsUnavailable;

/// Says why a plane cannot run a version of Kubernetes.
#[derive(Debug, thiserror::Error)]
pub enum VersionError {
    /// The plane is local, and this hub runs no such planes.
    #[error(transparent)]
    LocalUnavailable(#[from] LocalUnavailable),
    /// The hub's machine lacks usable programs of that version.
    #[error(transparent)]
    Programs(#[from] ProgramError),
}

/// What all of a hub's planes share.
pub struct PlaneContext {
    /// The provider of local planes.
    pub local: Result<LocalProvider, LocalUnavailable>,
    /// The store of planes' backups.
    pub backups: Result<BackupStore, BackupsUnavailable>,
    /// The default towline image for the agents of hosted planes.
    pub image: Image,
    /// The lifetime of the certificates of a plane's components.
    pub certificate_ttl: Period,
    /// The time limit of each step of a flow.
    pub step_timeout: Period,
    /// The URL at which the hub listens on its own machine.
    pub own_address: HubUrl,
    /// The outer CA that agents also trust at the hub's URL, as PEM.
    pub outer_ca: Option<String>,
}

impl PlaneContext {
    /// Returns the exact version that a plane with this spec would run, if `wanted` is requested.
    pub fn version<'a>(
        &'a self,
        spec: &'a objects::Plane,
        wanted: Option<KubernetesVersion>,
    ) -> BoxFuture<'a, Result<KubernetesVersion, VersionError>> {
        Box::pin(async move {
            match &spec.hosted {
                Some(_) => Ok(wanted.unwrap_or(DEFAULT_HOSTED_VERSION)),
                None => Ok(self.local.as_ref().map_err(|why| *why)?.version(wanted).await?),
            }
        })
    }
}
