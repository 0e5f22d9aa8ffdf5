//! Addons' encrypted sources, their histories, and the statuses that agents report for them.

use towline_api::link::addon::{AddonStatus, SyncPolicy};
use towline_api::objects::Kind;
use towline_api::v1::History;
use towline_api::{AddonName, ClusterId, Fingerprint, ObjectName};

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
    /// Copies an Addon's source, which has this revision, before that source is replaced.
    pub(crate) async fn keep_revision(
        &mut self,
        name: &ObjectName,
        revision: Fingerprint,
    ) -> Result<(), Error> {
        let copy = query(
            "INSERT INTO addon_revisions SELECT name, $2, sealed FROM addon_sources WHERE name = $1
             ON CONFLICT (name, revision) DO NOTHING",
        );
        copy.bind(name.as_str())
            .bind(revision.to_string())
            .execute(&mut self.transaction)
            .await
            .map(drop)
    }

    /// Replaces an Addon's history, and deletes the revisions that it no longer names.
    pub(crate) async fn put_history(
        &mut self,
        name: &ObjectName,
        history: &History,
    ) -> Result<(), Error> {
        let id = format!("{}/{name}", Kind::Addon);
        let text = rows::to_json(history);
        let mut statements = vec![
            query("INSERT INTO changes VALUES ($1, 'object', $2)").bind(self.revision.0).bind(id.as_str()),
            query("DELETE FROM addon_histories WHERE id = $1").bind(id.as_str()),
            query("DELETE FROM addon_revisions WHERE name = $1 AND $2 NOT LIKE '%' || revision || '%'")
                .bind(name.as_str())
                .bind(Vec::from_iter(history.entries().iter().map(|entry| entry.revision.to_string())).join(" ")),
        ];
        if history.current().is_some() {
            statements.push(
                query("INSERT INTO addon_histories VALUES ($1, $2)").bind(id.as_str()).bind(text),
            );
        }
        for statement in statements {
            statement.execute(&mut self.transaction).await?;
        }
        Ok(())
    }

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

    /// Returns the whole spec, encrypted, that an Addon had at an earlier revision.
    pub async fn addon_revision(
        &self,
        name: &AddonName,
        revision: Fingerprint,
    ) -> Result<Option<String>, Error> {
        let select = query("SELECT * FROM addon_revisions WHERE name = $1 AND revision = $2");
        let row = select
            .bind(name.as_str())
            .bind(revision.to_string())
            .fetch_optional(&self.pool)
            .await?;
        row.map(|row| rows::text(&row, "sealed")).transpose()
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
