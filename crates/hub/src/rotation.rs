//! Rotating the hub's CA. The change is made in the hub's storage, where every running hub finds it.

use futures_util::future::LocalBoxFuture;
use towline_api::{ClusterName, Digest};
use towline_pki::Authority;
use towline_runtime::Failure;

use crate::storage::{CA_CHECK_INTERVAL, CA_NAME, OfflineStorage, Storage, database_failure};

/// The most earlier CAs that stay trusted. Each adds two certificates to the hub's chain, and verifiers limit
/// a chain's length.
const MAX_EARLIER: usize = 4;

/// What [`run_step`] does to the CA.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RotationStep {
    /// Change nothing, and report the status.
    Status,
    /// Create a new CA. The earlier CAs stay trusted.
    Rotate,
    /// Stop trusting the earlier CAs.
    Finish {
        /// Whether to finish even if that locks out agents which have not renewed their certificates.
        force: bool,
    },
}

/// The state of the CA after a [`RotationStep`].
#[derive(serde::Serialize)]
pub struct CaStatus {
    /// The digest of the current CA's certificate.
    pub digest: Digest,
    /// The current CA's certificate, in PEM.
    pub certificate: String,
    /// How many earlier CAs are still trusted.
    pub earlier: usize,
    /// The clusters whose agents have yet to link with a certificate from this CA.
    #[serde(rename = "behind")]
    pub pending_clusters: Vec<ClusterName>,
}

async fn pending_clusters(
    offline: &OfflineStorage,
    authority: &Authority,
) -> Result<Vec<ClusterName>, Failure> {
    if authority.trusted().len() == 1 {
        return Ok(Vec::new());
    }
    let found = offline.store.clusters_awaiting_ca(authority.certificate().digest()).await;
    found.map_err(database_failure(offline.store.location()))
}

/// Runs one step of a rotation, and returns the resulting status. The hub may be running or stopped.
pub fn run_step(
    storage: &Storage,
    step: RotationStep,
) -> LocalBoxFuture<'_, Result<CaStatus, Failure>> {
    Box::pin(async move {
        let offline = OfflineStorage::open(storage).await?;
        let old = &offline.authority;
        let failed = database_failure(offline.store.location());
        if step != RotationStep::Status && !offline.store.is_current().await.map_err(&failed)? {
            return Err(Failure::input(
                "an older towline keeps this hub, and could not read a new CA; upgrade the hub first",
            ));
        }
        let mut left = pending_clusters(&offline, old).await?;
        let new = match step {
            RotationStep::Rotate if old.trusted().len() > MAX_EARLIER => {
                return Err(Failure::failed(format!(
                    "{MAX_EARLIER} earlier CAs are still trusted, which is the limit; run this with --finish first"
                )));
            }
            RotationStep::Rotate => Some(old.successor(CA_NAME)?),
            RotationStep::Finish { force: false } if !left.is_empty() => {
                let names: Vec<_> = left.iter().take(10).map(ClusterName::as_str).collect();
                return Err(Failure::failed(format!(
                    "the agents of {} clusters have not linked since the rotation, and would be locked out: {}; \
                 wait for them, or give --force and enrol them again",
                    left.len(),
                    names.join(", ")
                )));
            }
            RotationStep::Finish { .. } if old.trusted().len() > 1 => {
                Some(old.with_previous_retired()?)
            }
            RotationStep::Finish { .. } | RotationStep::Status => None,
        };
        if let Some(new) = &new {
            offline.replace_authority(new).await?;
            // Wait until every running hub has read the new CA.
            tokio::time::sleep(2 * CA_CHECK_INTERVAL).await;
            if step == RotationStep::Rotate {
                left = pending_clusters(&offline, new).await?;
            }
        }
        offline.store.close().await;
        let now = new.as_ref().unwrap_or(old);
        let digest = now.certificate().digest();
        let certificate = now.certificate().to_pem();
        Ok(CaStatus {
            digest,
            certificate,
            earlier: now.trusted().len() - 1,
            pending_clusters: left,
        })
    })
}
