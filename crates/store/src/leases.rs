//! Replicas, and the leases that say which of them holds which link.
//!
//! A lease lasts as long as its replica's row, so holding one costs no writes.

use std::net::SocketAddr;

use jiff::Timestamp;
use towline_api::{ClusterId, LinkId, ReplicaId, Version};

use crate::database::{Row, query};
use crate::transaction::RecordKind;
use crate::{Error, Revision, Store, rows};

/// A hub process that is registered in the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Replica {
    /// The replica's id.
    pub id: ReplicaId,
    /// The address at which other replicas reach this replica.
    pub address: SocketAddr,
    /// A counter that rises with each [`Store::heartbeat`].
    pub heartbeats: i64,
}

/// An agent's link that is ready for requests.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkRecord {
    /// The link's id.
    pub link: LinkId,
    /// The cluster that the link leads to.
    pub cluster: ClusterId,
    /// The agent's version.
    pub version: Version,
    /// When the link's agent enrolled.
    pub enrolled: Timestamp,
}

/// The record that a replica holds a link.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// The link that is held.
    pub link: LinkRecord,
    /// The revision that granted the lease. A later grant has a higher fence.
    pub fence: Revision,
    /// The replica that holds the link.
    pub replica: ReplicaId,
    /// The address at which other replicas reach that replica.
    pub address: SocketAddr,
}

impl Lease {
    pub(crate) fn read(row: &Row) -> Result<Self, Error> {
        let link = LinkRecord {
            link: rows::text(row, "link_id")?,
            cluster: rows::text(row, "cluster_id")?,
            version: rows::text(row, "version")?,
            enrolled: rows::time(row, "enrolled")?,
        };
        let fence = Revision(rows::number(row, "fence")?);
        Ok(Self {
            link,
            fence,
            replica: rows::text(row, "replica_id")?,
            address: rows::text(row, "address")?,
        })
    }
}

impl Store {
    /// Records that a replica is alive. Returns false if it was not registered, and so holds no lease.
    pub async fn heartbeat(&self, id: ReplicaId, address: SocketAddr) -> Result<bool, Error> {
        let beat = "INSERT INTO replicas VALUES ($1, $2, 0)
            ON CONFLICT (id) DO UPDATE SET beat = replicas.beat + 1 RETURNING beat";
        let beat = query(beat).bind(id.to_string()).bind(address.to_string());
        Ok(beat.fetch_number(&self.pool).await? > 0)
    }

    /// Lists the registered replicas.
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

    /// Removes a replica and its leases, unless its heartbeat count has passed `last_heartbeat`. Returns
    /// whether the replica was removed.
    pub async fn evict_replica(&self, id: ReplicaId, last_heartbeat: i64) -> Result<bool, Error> {
        let mut change = self.change().await?;
        query("INSERT INTO changes SELECT $1, 'cluster', cluster_id FROM leases WHERE replica_id = $2")
            .bind(change.revision.0)
            .bind(id.to_string())
            .execute(&mut change.transaction)
            .await?;
        let removed = query("DELETE FROM replicas WHERE id = $1 AND beat <= $2")
            .bind(id.to_string())
            .bind(last_heartbeat)
            .execute(&mut change.transaction)
            .await?;
        if removed == 0 {
            return Ok(false);
        }
        change.commit().await.map(|()| true)
    }

    /// Withdraws some of a registered replica's leases and grants others. Returns the granted leases' fence.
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
        for record in granted {
            // The row is selected from `clusters`, so that a cluster that was just removed gets no lease.
            let grant =
                "INSERT INTO leases SELECT $1, id, $2, $3, $4, $5 FROM clusters WHERE id = $6
                ON CONFLICT (link_id) DO UPDATE SET fence = excluded.fence";
            query(grant)
                .bind(record.link.to_string())
                .bind(replica.to_string())
                .bind(change.revision.0)
                .bind(record.version.to_string())
                .bind(record.enrolled.as_millisecond())
                .bind(record.cluster.to_string())
                .execute(&mut change.transaction)
                .await?;
            change.record_change(RecordKind::Cluster, record.cluster.to_string()).await?;
        }
        let fence = change.revision;
        change.commit().await.map(|()| fence)
    }
}
