//! The order of changes, by which each hub keeps its copy of clusters, leases, tokens and objects.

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

/// The state of all that has changed since some revision.
#[derive(Debug)]
pub struct Delta {
    pub revision: Revision,
    pub tokens: Vec<TokenRecord>,
    pub clusters: Vec<ClusterRecord>,
    /// All the leases of those clusters.
    pub leases: Vec<Lease>,
    /// And what their agents say of addons.
    pub reports: Vec<(ClusterId, Vec<AddonStatus>)>,
    /// Those of them that are planes.
    pub planes: Vec<PlaneRecord>,
    pub objects: Vec<ObjectRecord>,
    /// Those of these that are not above are gone. None means that everything is above.
    pub changed_ids: Option<ChangedIds>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ChangedIds {
    pub tokens: Vec<TokenId>,
    pub clusters: Vec<ClusterId>,
    /// As [`ObjectRecord::id`].
    pub objects: Vec<String>,
}

impl Store {
    /// None if nothing has changed, which takes two small reads. With no `since`, everything.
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
        let touched = match since {
            Some(since) => Some(ChangedIds {
                tokens: self.touched(RecordKind::Token, since).await?,
                clusters: self.touched(RecordKind::Cluster, since).await?,
                objects: self.touched(RecordKind::Object, since).await?,
            }),
            None => None,
        };
        let leases =
            "SELECT leases.*, address FROM leases JOIN replicas ON replicas.id = replica_id";
        Ok(Some(Delta {
            revision,
            changed_ids: touched,
            // Before clusters and objects, so that no plane is newer than those.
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
                .read("SELECT * FROM objects", "id", RecordKind::Object, since, ObjectRecord::read)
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

    async fn touched<T: FromStr<Err: Display>>(
        &self,
        kind: RecordKind,
        since: Revision,
    ) -> Result<Vec<T>, Error> {
        let ids = query("SELECT DISTINCT id FROM changes WHERE revision > $1 AND kind = $2");
        let all = ids.bind(since.0).bind(kind.name()).fetch_all(&self.pool).await?;
        all.iter().map(|row| rows::text(row, "id")).collect()
    }

    pub async fn prune_changes(&self) -> Result<(), Error> {
        let forget = "UPDATE revisions SET forgotten = latest - $1 WHERE forgotten < latest - $1";
        query(forget).bind(REMEMBERED_REVISIONS).execute(&self.pool).await?;
        // Half as far again, for a hub that has just read the earlier mark.
        let delete = "DELETE FROM changes WHERE revision <= (SELECT forgotten FROM revisions) - $1";
        query(delete).bind(REMEMBERED_REVISIONS / 2).execute(&self.pool).await?;
        Ok(())
    }
}
