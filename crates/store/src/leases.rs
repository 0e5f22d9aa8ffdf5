//! Replicas, and the leases that say which of them holds which link.
//!
//! A lease lasts as long as its replica's row, so holding one costs no writes.

use std::net::SocketAddr;

use jiff::Timestamp;
use towline_api::{ClusterId, LinkId, ReplicaId, Version};

use crate::database::{Row, query};
use crate::transaction::RecordKind;
use crate::{Error, Revision, Store, rows};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Replica {
    pub id: ReplicaId,
    /// Where other replicas reach it.
    pub address: SocketAddr,
    pub heartbeats: i64,
}

/// A link that takes requests.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkRecord {
    pub link: LinkId,
    pub cluster: ClusterId,
    pub version: Version,
    /// When its agent enrolled.
    pub enrolled: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub link: LinkRecord,
    pub fence: Revision,
    pub replica: ReplicaId,
    pub address: SocketAddr,
}

impl Lease {
    pub(crate) fn read(row: &Row) -> Result<Self, Error> {
        let claim = LinkRecord {
            link: rows::text(row, "link_id")?,
            cluster: rows::text(row, "cluster_id")?,
            version: rows::text(row, "version")?,
            enrolled: rows::time(row, "enrolled")?,
        };
        let fence = Revision(rows::number(row, "fence")?);
        Ok(Self {
            link: claim,
            fence,
            replica: rows::text(row, "replica_id")?,
            address: rows::text(row, "address")?,
        })
    }
}

impl Store {
    /// Says that a replica lives. Returns false if it was not listed, and so holds no lease.
    pub async fn heartbeat(&self, id: ReplicaId, address: SocketAddr) -> Result<bool, Error> {
        let beat = "INSERT INTO replicas VALUES ($1, $2, 0)
            ON CONFLICT (id) DO UPDATE SET beat = replicas.beat + 1 RETURNING beat";
        let beat = query(beat).bind(id.to_string()).bind(address.to_string());
        Ok(beat.fetch_number(&self.pool).await? > 0)
    }

    pub async fn replicas(&self) -> Result<Vec<Replica>, Error> {
        let all = query("SELECT * FROM replicas").fetch_all(&self.pool).await?;
        let read = |row: &Row| {
            Ok(Replica {
                id: rows::text(row, "id")?,
                address: rows::text(row, "address")?,
                heartbeats: rows::number(row, "beat")?,
            })
        };
        all.iter().map(read).collect()
    }

    /// Removes a replica with its leases, unless it has beaten since `last_beat`. Returns whether it did.
    pub async fn evict_replica(&self, id: ReplicaId, last_beat: i64) -> Result<bool, Error> {
        let mut change = self.change().await?;
        query("INSERT INTO changes SELECT $1, 'cluster', cluster_id FROM leases WHERE replica_id = $2")
            .bind(change.revision.0)
            .bind(id.to_string())
            .execute(&mut change.transaction)
            .await?;
        let removed = query("DELETE FROM replicas WHERE id = $1 AND beat <= $2")
            .bind(id.to_string())
            .bind(last_beat)
            .execute(&mut change.transaction)
            .await?;
        if removed == 0 {
            return Ok(false);
        }
        change.commit().await.map(|()| true)
    }

    /// Withdraws some of a listed replica's leases and grants others. Returns the fence of those granted.
    pub async fn update_leases(
        &self,
        replica: ReplicaId,
        granted: &[LinkRecord],
        withdrawn: &[(ClusterId, LinkId)],
    ) -> Result<Revision, Error> {
        let mut change = self.change().await?;
        for (cluster, link) in withdrawn {
            let delete = query("DELETE FROM leases WHERE link_id = $1").bind(link.to_string());
            delete.execute(&mut change.transaction).await?;
            change.record_change(RecordKind::Cluster, cluster.to_string()).await?;
        }
        for claim in granted {
            // From `clusters`, so that a cluster that was just removed gets none.
            let grant =
                "INSERT INTO leases SELECT $1, id, $2, $3, $4, $5 FROM clusters WHERE id = $6
                ON CONFLICT (link_id) DO UPDATE SET fence = excluded.fence";
            query(grant)
                .bind(claim.link.to_string())
                .bind(replica.to_string())
                .bind(change.revision.0)
                .bind(claim.version.to_string())
                .bind(claim.enrolled.as_millisecond())
                .bind(claim.cluster.to_string())
                .execute(&mut change.transaction)
                .await?;
            change.record_change(RecordKind::Cluster, claim.cluster.to_string()).await?;
        }
        let fence = change.revision;
        change.commit().await.map(|()| fence)
    }
}
