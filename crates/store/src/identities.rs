//! Binds each of the hub's clusters to one Kubernetes cluster.

use jiff::Timestamp;
use towline_api::{ClusterId, ClusterIdentity};

use crate::database::{Executor, Transaction, query};
use crate::transaction::RecordKind;
use crate::{Error, Store, rows};

async fn bound_identity(
    on: impl Into<Executor<'_>>,
    cluster: ClusterId,
) -> Result<Option<ClusterIdentity>, Error> {
    let find = query("SELECT identity FROM cluster_identities WHERE cluster_id = $1");
    let found = find.bind(cluster.to_string()).fetch_optional(on).await?;
    found.map_or(Ok(None), |row| rows::optional_text(&row, "identity"))
}

/// Does the work of [`Store::bind_identity`] inside a write transaction.
pub(crate) async fn bind(
    transaction: &mut Transaction,
    cluster: ClusterId,
    identities: &[ClusterIdentity],
) -> Result<bool, Error> {
    let Some(best) = identities.first() else { return Ok(true) };
    if bound_identity(&mut *transaction, cluster)
        .await?
        .is_some_and(|bound| !identities.contains(&bound))
    {
        return Ok(false);
    }
    let put = "INSERT INTO cluster_identities SELECT id, $2, NULL FROM clusters WHERE id = $1
        ON CONFLICT (cluster_id) DO UPDATE SET identity = excluded.identity";
    query(put).bind(cluster.to_string()).bind(best.as_str()).execute(transaction).await?;
    Ok(true)
}

impl Store {
    /// Returns false if the cluster is bound to an identity that is not among an agent's `identities`.
    /// Otherwise it binds the cluster to the first of them. An agent that gives no identity is not checked.
    pub async fn bind_identity(
        &self,
        cluster: ClusterId,
        identities: &[ClusterIdentity],
    ) -> Result<bool, Error> {
        // Most links change nothing, and need not wait for other changes.
        if identities.is_empty()
            || bound_identity(&self.pool, cluster).await?.as_ref() == identities.first()
        {
            return Ok(true);
        }
        let mut change = self.change().await?;
        let matches = bind(&mut change.transaction, cluster, identities).await?;
        change.commit().await.map(|()| matches)
    }

    /// Forgets which Kubernetes cluster this is, and revokes its agents and join tokens.
    pub async fn mark_rebuilt(&self, cluster: ClusterId, now: Timestamp) -> Result<(), Error> {
        let mut change = self.change().await?;
        // The stored time must be later than every enrolment, whatever other replicas' clocks said.
        let last = query("SELECT COALESCE(MAX(enrolled), 0) FROM agents WHERE cluster_id = $1");
        let last = last.bind(cluster.to_string()).fetch_number(&mut change.transaction).await?;
        let put = "INSERT INTO cluster_identities SELECT id, NULL, $2 FROM clusters WHERE id = $1
            ON CONFLICT (cluster_id) DO UPDATE SET identity = NULL, rebuilt = excluded.rebuilt";
        let put = query(put).bind(cluster.to_string()).bind(now.as_millisecond().max(last + 1));
        put.execute(&mut change.transaction).await?;
        for table in ["agents", "join_tokens", "addon_reports"] {
            let delete = query(format!("DELETE FROM {table} WHERE cluster_id = $1"));
            delete.bind(cluster.to_string()).execute(&mut change.transaction).await?;
        }
        change.commit_with_change(RecordKind::Cluster, cluster.to_string()).await
    }
}
