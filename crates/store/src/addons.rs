//! Addons' encrypted sources, and the statuses that agents report for them.

use towline_api::link::addon::{AddonStatus, SyncPolicy};
use towline_api::{AddonName, ClusterId};

use crate::database::{Row, query};
use crate::transaction::{RecordKind, WriteTransaction};
use crate::{Error, Store, rows};

/// What the database holds for an Addon's name.
#[derive(Debug, PartialEq, Eq)]
pub enum StoredAddonSource {
    /// The Addon's whole spec, encrypted.
    Sealed(String),
    /// The Addon was deleted. The value is its last sync policy, if that could be read.
    Deleted(Option<SyncPolicy>),
    /// This database has never held an Addon of that name.
    Unknown,
}

pub(crate) fn read_reports(row: &Row) -> Result<(ClusterId, Vec<AddonStatus>), Error> {
    // Reports in a newer replica's format are skipped, so that they do not stop this replica.
    Ok((rows::text(row, "cluster_id")?, rows::json(row, "reports").unwrap_or_default()))
}

impl WriteTransaction {
    pub(crate) async fn put_source(
        &mut self,
        name: &str,
        sealed: &str,
        last: Option<&SyncPolicy>,
    ) -> Result<(), Error> {
        let put = query(
            "INSERT INTO addon_sources VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET sealed = excluded.sealed, last = excluded.last",
        );
        put.bind(name)
            .bind(sealed)
            .bind(rows::to_json(&last))
            .execute(&mut self.transaction)
            .await?;
        Ok(())
    }
}

impl Store {
    /// Returns the stored source of the Addon with this name.
    pub async fn addon_source(&self, name: &AddonName) -> Result<StoredAddonSource, Error> {
        let select = query("SELECT * FROM addon_sources WHERE name = $1").bind(name.as_str());
        let Some(row) = select.fetch_optional(&self.pool).await? else {
            return Ok(StoredAddonSource::Unknown);
        };
        Ok(match rows::text::<String>(&row, "sealed")? {
            sealed if sealed.is_empty() => StoredAddonSource::Deleted(rows::json(&row, "last")?),
            sealed => StoredAddonSource::Sealed(sealed),
        })
    }

    /// Replaces all of a cluster's addon statuses, if the cluster still exists.
    pub async fn set_reports(
        &self,
        cluster: ClusterId,
        reports: &[AddonStatus],
    ) -> Result<(), Error> {
        let mut change = self.change().await?;
        let put = query(
            "INSERT INTO addon_reports SELECT id, $2 FROM clusters WHERE id = $1
             ON CONFLICT (cluster_id) DO UPDATE SET reports = excluded.reports",
        );
        put.bind(cluster.to_string())
            .bind(rows::to_json(&reports))
            .execute(&mut change.transaction)
            .await?;
        change.commit_with_change(RecordKind::Cluster, cluster.to_string()).await
    }
}
