//! Clusters.

use jiff::Timestamp;
use towline_api::{ClusterId, ClusterName, Labels};

use crate::{Error, Store, rows};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterRecord {
    pub id: ClusterId,
    pub name: ClusterName,
    pub labels: Labels,
    pub created: Timestamp,
    /// When it was last known to have a link.
    pub seen: Option<Timestamp>,
}

impl Store {
    /// Returns false if the name is taken.
    pub async fn add_cluster(&self, cluster: &ClusterRecord) -> Result<bool, Error> {
        let added = sqlx::query(
            "INSERT INTO clusters VALUES ($1, $2, $3, $4, $5) ON CONFLICT (name) DO NOTHING",
        )
        .bind(cluster.id.to_string())
        .bind(cluster.name.as_str())
        .bind(rows::to_json(&cluster.labels))
        .bind(cluster.created.as_millisecond())
        .bind(cluster.seen.map(Timestamp::as_millisecond))
        .execute(&self.pool)
        .await?;
        Ok(added.rows_affected() == 1)
    }

    pub async fn clusters(&self) -> Result<Vec<ClusterRecord>, Error> {
        let all = sqlx::query("SELECT * FROM clusters").fetch_all(&self.pool).await?;
        all.iter()
            .map(|row| {
                Ok(ClusterRecord {
                    id: rows::text(row, "id")?,
                    name: rows::text(row, "name")?,
                    labels: rows::json(row, "labels")?,
                    created: rows::time(row, "created")?,
                    seen: rows::optional_time(row, "seen")?,
                })
            })
            .collect()
    }

    /// Also removes its agents and join tokens, which revokes them.
    pub async fn remove_cluster(&self, id: ClusterId) -> Result<(), Error> {
        sqlx::query("DELETE FROM clusters WHERE id = $1")
            .bind(id.to_string())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn mark_seen(&self, clusters: &[(ClusterId, Timestamp)]) -> Result<(), Error> {
        let mut transaction = self.pool.begin().await?;
        for (id, seen) in clusters {
            sqlx::query("UPDATE clusters SET seen = $1 WHERE id = $2")
                .bind(seen.as_millisecond())
                .bind(id.to_string())
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}
