//! The change log, from which each hub updates its copy of clusters, leases, tokens and objects.

use std::fmt::Display;
use std::str::FromStr;

use towline_api::link::addon::AddonStatus;
use towline_api::{ClusterId, TokenId};

use crate::database::query;
use crate::transaction::{RecordKind, Revision};
use crate::{ClusterRecord, Error, Lease, ObjectRecord, PlaneRecord, Store, TokenRecord, rows};

/// A hub that is further behind than this reads everything again.
const REMEMBERED_REVISIONS: i64 = 10_000;

const CLUSTERS: &str =
    "SELECT clusters.*, rebuilt FROM clusters LEFT JOIN cluster_identities ON cluster_id = id";

/// The current state of every record that has changed since some revision.
#[derive(Debug)]
pub struct Delta {
    /// The revision to pass to the next [`Store::changes_since`].
    pub revision: Revision,
    /// The tokens that have changed.
    pub tokens: Vec<TokenRecord>,
    /// The clusters that have changed.
    pub clusters: Vec<ClusterRecord>,
    /// All the leases of those clusters.
    pub leases: Vec<Lease>,
    /// The addon statuses that those clusters' agents have reported.
    pub reports: Vec<(ClusterId, Vec<AddonStatus>)>,
    /// The plane records of those clusters that are planes.
    pub planes: Vec<PlaneRecord>,
    /// The objects that have changed.
    pub objects: Vec<ObjectRecord>,
    /// The ids of all changed records. A record that is listed here and missing above has been deleted.
    /// `None` means that the fields above hold everything in the store.
    pub changed_ids: Option<ChangedIds>,
}

/// The ids of the records that were added, changed or deleted.
#[derive(Debug, PartialEq, Eq)]
pub struct ChangedIds {
    /// The ids of tokens.
    pub tokens: Vec<TokenId>,
    /// The ids of clusters. A change to a cluster's leases, reports or plane counts too.
    pub clusters: Vec<ClusterId>,
    /// The ids of objects, in the form of [`ObjectRecord::id`].
    pub objects: Vec<String>,
}

impl Store {
    /// Returns what has changed since a revision, or `None` if nothing has, which takes two small reads.
    /// Returns everything if `since` is `None` or is not in the change log.
    pub async fn changes_since(&self, since: Option<Revision>) -> Result<Option<Delta>, Error> {
        self.pool.check_writable().await?;
        let row = query("SELECT * FROM revisions").fetch_one(&self.pool).await?;
        let revision = Revision(rows::number(&row, "latest")?);
        if since == Some(revision) {
            return Ok(None);
        }
        let listed = Revision(rows::number(&row, "forgotten")?)..revision;
        let since = since.filter(|since| listed.contains(since));
        // What is read from here on may be newer than `revision`, and is then read again next time.
        let changed_ids = match since {
            Some(since) => Some(ChangedIds {
                tokens: self.changed_ids(RecordKind::Token, since).await?,
                clusters: self.changed_ids(RecordKind::Cluster, since).await?,
                objects: self.changed_ids(RecordKind::Object, since).await?,
            }),
            None => None,
        };
        let leases =
            "SELECT leases.*, address FROM leases JOIN replicas ON replicas.id = replica_id";
        Ok(Some(Delta {
            revision,
            changed_ids,
            // Planes are read before clusters and objects, so that no plane is newer than its cluster or object.
            planes: self
                .read(
                    "SELECT * FROM planes",
                    "cluster_id",
                    RecordKind::Cluster,
                    since,
                    PlaneRecord::read,
                )
                .await?,
            tokens: self.read_tokens(since).await?,
            clusters: self
                .read(CLUSTERS, "id", RecordKind::Cluster, since, ClusterRecord::read)
                .await?,
            objects: self
                .read(crate::objects::OBJECTS, "id", RecordKind::Object, since, ObjectRecord::read)
                .await?,
            reports: self
                .read(
                    "SELECT * FROM addon_reports",
                    "cluster_id",
                    RecordKind::Cluster,
                    since,
                    crate::addons::read_reports,
                )
                .await?,
            leases: self
                .read(leases, "cluster_id", RecordKind::Cluster, since, Lease::read)
                .await?,
        }))
    }

    async fn changed_ids<T: FromStr<Err: Display>>(
        &self,
        kind: RecordKind,
        since: Revision,
    ) -> Result<Vec<T>, Error> {
        let ids = query("SELECT DISTINCT id FROM changes WHERE revision > $1 AND kind = $2");
        let all = ids.bind(since.0).bind(kind.name()).fetch_all(&self.pool).await?;
        all.iter().map(|row| rows::text(row, "id")).collect()
    }

    /// Deletes old entries from the change log.
    pub async fn prune_changes(&self) -> Result<(), Error> {
        let forget = "UPDATE revisions SET forgotten = latest - $1 WHERE forgotten < latest - $1";
        query(forget).bind(REMEMBERED_REVISIONS).execute(&self.pool).await?;
        // Extra entries are kept for a hub that has just read the previous value of `forgotten`.
        let delete = "DELETE FROM changes WHERE revision <= (SELECT forgotten FROM revisions) - $1";
        query(delete).bind(REMEMBERED_REVISIONS / 2).execute(&self.pool).await?;
        Ok(())
    }
}
