//! The clusters that the hub knows, and their labels.

use jiff::Timestamp;
use towline_api::{ClusterId, ClusterName, Labels};

use crate::database::{Row, query};
use crate::transaction::RecordKind;
use crate::{Error, Store, rows};

/// A cluster as it is stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterRecord {
    /// The cluster's id. A name that is removed and added again gets a new id.
    pub id: ClusterId,
    /// The cluster's name, which is unique at the hub.
    pub name: ClusterName,
    /// The labels that selectors match.
    pub labels: Labels,
    /// When the cluster was added.
    pub created: Timestamp,
    /// When the cluster was last known to have a link, or `None` if it never had one.
    pub seen: Option<Timestamp>,
    /// Agents that enrolled before this time served a Kubernetes cluster that has been replaced.
    pub rebuilt: Option<Timestamp>,
}

impl ClusterRecord {
    pub(crate) fn read(row: &Row) -> Result<Self, Error> {
        Ok(Self {
            id: rows::text(row, "id")?,
            name: rows::text(row, "name")?,
            labels: rows::json(row, "labels")?,
            created: rows::time(row, "created")?,
            seen: rows::optional_time(row, "seen")?,
            rebuilt: rows::optional_time(row, "rebuilt")?,
        })
    }
}

impl Store {
    /// Adds a cluster. Returns false if the name is taken.
    pub async fn add_cluster(&self, cluster: &ClusterRecord) -> Result<bool, Error> {
        let mut change = self.change().await?;
        let added = query(
            "INSERT INTO clusters VALUES ($1, $2, $3, $4, NULL) ON CONFLICT (name) DO NOTHING",
        )
        .bind(cluster.id.to_string())
        .bind(cluster.name.as_str())
        .bind(rows::to_json(&cluster.labels))
        .bind(cluster.created.as_millisecond())
        .execute(&mut change.transaction)
        .await?;
        change.commit_with_change(RecordKind::Cluster, cluster.id.to_string()).await?;
        Ok(added == 1)
    }

    /// Passes a cluster's labels to `decide`, and stores any labels that it returns. Returns whether it stored any.
    pub async fn relabel(
        &self,
        id: ClusterId,
        decide: impl FnOnce(Labels) -> Option<Labels>,
    ) -> Result<bool, Error> {
        let mut change = self.change().await?;
        let found = query("SELECT labels FROM clusters WHERE id = $1").bind(id.to_string());
        let found = found.fetch_optional(&mut change.transaction).await?;
        let Some(labels) =
            found.map(|row| rows::json(&row, "labels")).transpose()?.and_then(decide)
        else {
            return Ok(false);
        };
        let update = query("UPDATE clusters SET labels = $1 WHERE id = $2");
        update
            .bind(rows::to_json(&labels))
            .bind(id.to_string())
            .execute(&mut change.transaction)
            .await?;
        change.commit_with_change(RecordKind::Cluster, id.to_string()).await.map(|()| true)
    }

    /// Removes a cluster with its agents, join tokens and leases, which revokes them.
    pub async fn remove_cluster(&self, id: ClusterId) -> Result<(), Error> {
        let mut change = self.change().await?;
        let delete = query("DELETE FROM clusters WHERE id = $1").bind(id.to_string());
        delete.execute(&mut change.transaction).await?;
        change.commit_with_change(RecordKind::Cluster, id.to_string()).await
    }

    /// Records when clusters last had a link. The time only moves forward, whichever replica writes last.
    pub async fn mark_seen(&self, clusters: &[(ClusterId, Timestamp)]) -> Result<(), Error> {
        // Each batch is a transaction of its own, so that other writers get their turn.
        for batch in clusters.chunks(100) {
            let mut change = self.change().await?;
            for (id, seen) in batch {
                query("UPDATE clusters SET seen = $1 WHERE id = $2 AND COALESCE(seen, 0) < $1")
                    .bind(seen.as_millisecond())
                    .bind(id.to_string())
                    .execute(&mut change.transaction)
                    .await?;
            }
            change.commit().await?;
        }
        Ok(())
    }
}
