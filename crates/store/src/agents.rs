//! Join tokens, and the agents that used them.

use jiff::Timestamp;
use towline_api::{
    AgentId, AgentPrincipal, ClusterId, ClusterIdentity, ClusterName, Digest, NodeName, TokenId,
};

use crate::database::query;
use crate::{Error, Store, identities, rows};

/// A join token as it is stored, without its secret.
#[derive(Debug, Clone)]
pub struct JoinTokenRecord {
    /// The token's public id.
    pub id: TokenId,
    /// The cluster that the token enrols an agent in.
    pub cluster: ClusterId,
    /// The digest of the token's secret.
    pub digest: Digest,
    /// The time from which the token can no longer be used.
    pub expires: Timestamp,
    /// The node's name, if the token is for a plane's worker.
    pub node: Option<NodeName>,
}

/// An agent's attempt to use a join token.
#[derive(Debug, Clone, Copy)]
pub struct Enrolment {
    /// The join token's id.
    pub token: TokenId,
    /// The digest of the token's secret.
    pub digest: Digest,
    /// The digest of the agent's public key.
    pub key: Digest,
    /// The id that the agent gets, if it is new.
    pub agent: AgentId,
}

/// Why a join token was not accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinRejection {
    /// No token has this id and secret.
    Unknown,
    /// An agent with another key has used this cluster's token.
    Used(ClusterId),
    /// This cluster's token expired at the given time.
    Expired(ClusterId, Timestamp),
    /// The cluster is bound to a different Kubernetes cluster from the one that the agent serves.
    OtherCluster(ClusterId),
}

/// The status of an agent's certificate that the hub's CA has signed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CertificateStatus {
    /// The certificate is accepted.
    Current {
        /// When the agent enrolled.
        enrolled: Timestamp,
    },
    /// A later certificate of this agent has been used.
    Superseded,
    /// The agent has been revoked, or its cluster has been removed.
    Revoked,
}

impl Store {
    /// Stores a new, unused join token.
    pub async fn add_join_token(&self, token: &JoinTokenRecord) -> Result<(), Error> {
        query(
            "INSERT INTO join_tokens (id, cluster_id, digest, expires, node) VALUES ($1, $2, $3, $4, NULLIF($5, ''))",
        )
        .bind(token.id.to_string())
        .bind(token.cluster.to_string())
        .bind(token.digest.to_string())
        .bind(token.expires.as_millisecond())
        .bind(token.node.as_ref().map_or("", NodeName::as_str))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Counts a cluster's join tokens that are neither used nor expired.
    pub async fn count_unused_join_tokens(
        &self,
        cluster: ClusterId,
        now: Timestamp,
    ) -> Result<i64, Error> {
        let count = "SELECT COUNT(*) FROM join_tokens WHERE cluster_id = $1 AND used_by IS NULL AND expires > $2";
        query(count)
            .bind(cluster.to_string())
            .bind(now.as_millisecond())
            .fetch_number(&self.pool)
            .await
    }

    /// Uses a join token up, and registers the agent. The same key may repeat the request, in case the first
    /// answer was lost.
    pub async fn enrol(
        &self,
        attempt: Enrolment,
        identities: &[ClusterIdentity],
        now: Timestamp,
    ) -> Result<Result<(ClusterId, AgentId), JoinRejection>, Error> {
        let mut transaction = self.change().await?.transaction;
        let found = query("SELECT * FROM join_tokens WHERE id = $1 AND digest = $2")
            .bind(attempt.token.to_string())
            .bind(attempt.digest.to_string())
            .fetch_optional(&mut transaction)
            .await?;
        let Some(row) = found else {
            return Ok(Err(JoinRejection::Unknown));
        };
        let cluster = rows::text(&row, "cluster_id")?;
        let expires = rows::time(&row, "expires")?;
        match rows::optional_text::<String>(&row, "used_key")? {
            Some(key) if key == attempt.key.to_string() => {
                return Ok(Ok((cluster, rows::text(&row, "used_by")?)));
            }
            Some(_) => return Ok(Err(JoinRejection::Used(cluster))),
            None if expires <= now => return Ok(Err(JoinRejection::Expired(cluster, expires))),
            None => {}
        }
        if !identities::bind(&mut transaction, cluster, identities).await? {
            return Ok(Err(JoinRejection::OtherCluster(cluster)));
        }
        query("UPDATE join_tokens SET used_key = $1, used_by = $2 WHERE id = $3")
            .bind(attempt.key.to_string())
            .bind(attempt.agent.to_string())
            .bind(attempt.token.to_string())
            .execute(&mut transaction)
            .await?;
        let node = rows::optional_text::<String>(&row, "node")?.unwrap_or_default();
        // A node has one worker.
        let earlier = query("DELETE FROM agents WHERE cluster_id = $1 AND node = $2");
        earlier.bind(cluster.to_string()).bind(node.as_str()).execute(&mut transaction).await?;
        query("INSERT INTO agents VALUES ($1, $2, 0, $3, NULL, NULLIF($4, ''))")
            .bind(attempt.agent.to_string())
            .bind(cluster.to_string())
            .bind(now.as_millisecond())
            .bind(node.as_str())
            .execute(&mut transaction)
            .await?;
        transaction.commit().await?;
        Ok(Ok((cluster, attempt.agent)))
    }

    /// Checks a certificate, and from then on refuses that agent's earlier ones. A generation
    /// beyond the stored one is accepted, so agents survive a database restored from a backup.
    pub async fn check_certificate(
        &self,
        principal: AgentPrincipal,
    ) -> Result<CertificateStatus, Error> {
        let generation = i64::from(principal.generation.0);
        let found = query("SELECT * FROM agents WHERE id = $1 AND cluster_id = $2")
            .bind(principal.agent.to_string())
            .bind(principal.cluster.to_string())
            .fetch_optional(&self.pool)
            .await?;
        let Some(row) = found else {
            return Ok(CertificateStatus::Revoked);
        };
        let oldest = rows::number(&row, "generation")?;
        if generation < oldest {
            return Ok(CertificateStatus::Superseded);
        }
        if generation > oldest {
            query("UPDATE agents SET generation = $1 WHERE id = $2 AND generation < $1")
                .bind(generation)
                .bind(principal.agent.to_string())
                .execute(&self.pool)
                .await?;
        }
        Ok(CertificateStatus::Current { enrolled: rows::time(&row, "enrolled")? })
    }

    /// Returns a worker's node, or `None` if the agent is not a worker or has been revoked.
    pub async fn node_of(&self, agent: AgentId) -> Result<Option<NodeName>, Error> {
        let found = query("SELECT node FROM agents WHERE id = $1").bind(agent.to_string());
        let found = found.fetch_optional(&self.pool).await?;
        found.map_or(Ok(None), |row| rows::optional_text(&row, "node"))
    }

    /// Revokes a node's worker or, if `node` is `None`, the cluster's own agents. Their join tokens are
    /// revoked too. Returns whether anything was revoked.
    pub async fn revoke_agents(
        &self,
        cluster: ClusterId,
        node: Option<&NodeName>,
    ) -> Result<bool, Error> {
        let mut change = self.change().await?;
        let mut rows = 0;
        for delete in [
            "DELETE FROM agents WHERE cluster_id = $1 AND COALESCE(node, '') = $2",
            "DELETE FROM join_tokens WHERE cluster_id = $1 AND COALESCE(node, '') = $2",
        ] {
            let delete =
                query(delete).bind(cluster.to_string()).bind(node.map_or("", NodeName::as_str));
            rows += delete.execute(&mut change.transaction).await?;
        }
        change
            .commit_with_change(crate::transaction::RecordKind::Cluster, cluster.to_string())
            .await
            .map(|()| rows > 0)
    }

    /// Records which CA issued the certificate that an agent has linked with.
    pub async fn set_authority(&self, agent: AgentId, ca: Digest) -> Result<(), Error> {
        let set =
            "UPDATE agents SET authority = $1 WHERE id = $2 AND COALESCE(authority, '') <> $1";
        query(set).bind(ca.to_string()).bind(agent.to_string()).execute(&self.pool).await?;
        Ok(())
    }

    /// Lists the clusters that have agents of which none has linked under `ca`, or that have a worker which
    /// has not linked under `ca`.
    pub async fn clusters_awaiting_ca(&self, ca: Digest) -> Result<Vec<ClusterName>, Error> {
        let find = "SELECT name FROM clusters WHERE id IN (SELECT cluster_id FROM agents GROUP BY cluster_id, node
            HAVING SUM(CASE WHEN authority = $1 THEN 1 ELSE 0 END) = 0) ORDER BY name";
        let found = query(find).bind(ca.to_string()).fetch_all(&self.pool).await?;
        found.iter().map(|row| rows::text(row, "name")).collect()
    }
}
