//! The order of changes, by which each hub keeps its copy of clusters, leases, tokens and objects.

use std::fmt::Display;
use std::str::FromStr;

use towline_api::addon::Report;
use towline_api::{ClusterId, TokenId};

use crate::database::{Row, Transaction, query};
use crate::{ClusterRecord, Error, Lease, ObjectRecord, PlaneRecord, Store, TokenRecord, rows};

/// A hub that is further behind than this reads everything again.
const REMEMBERED_REVISIONS: i64 = 10_000;

const CLUSTERS: &str =
    "SELECT clusters.*, rebuilt FROM clusters LEFT JOIN cluster_identities ON cluster_id = id";

/// Counts the changes to a store. The one that grants a lease is its fencing number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub i64);

/// The state of all that has changed since some revision.
#[derive(Debug)]
pub struct News {
    pub revision: Revision,
    pub tokens: Vec<TokenRecord>,
    pub clusters: Vec<ClusterRecord>,
    /// All the leases of those clusters.
    pub leases: Vec<Lease>,
    /// And what their agents say of addons.
    pub reports: Vec<(ClusterId, Vec<Report>)>,
    /// Those of them that are planes.
    pub planes: Vec<PlaneRecord>,
    pub objects: Vec<ObjectRecord>,
    /// Those of these that are not above are gone. None means that everything is above.
    pub touched: Option<Touched>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Touched {
    pub tokens: Vec<TokenId>,
    pub clusters: Vec<ClusterId>,
    /// As [`ObjectRecord::id`].
    pub objects: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Cluster,
    Token,
    Object,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Token => "token",
            Self::Object => "object",
        }
    }
}

/// A transaction that runs alone among those of its kind.
pub(crate) struct Change {
    pub(crate) transaction: Transaction,
    pub(crate) revision: Revision,
}

impl Change {
    pub(crate) async fn touch(&mut self, kind: Kind, id: String) -> Result<(), Error> {
        query("INSERT INTO changes VALUES ($1, $2, $3)")
            .bind(self.revision.0)
            .bind(kind.name())
            .bind(id)
            .execute(&mut self.transaction)
            .await?;
        Ok(())
    }

    /// Deletes the tokens for which `condition` holds, with `value` as its `$1`.
    pub(crate) async fn delete_tokens(
        &mut self,
        condition: &'static str,
        value: &str,
    ) -> Result<(), Error> {
        let list =
            format!("INSERT INTO changes SELECT $2, 'token', id FROM tokens WHERE {condition}");
        query(list).bind(value).bind(self.revision.0).execute(&mut self.transaction).await?;
        let delete = format!("DELETE FROM tokens WHERE {condition}");
        query(delete).bind(value).execute(&mut self.transaction).await?;
        Ok(())
    }

    pub(crate) async fn commit(self) -> Result<(), Error> {
        self.transaction.commit().await
    }

    pub(crate) async fn commit_touching(mut self, kind: Kind, id: String) -> Result<(), Error> {
        self.touch(kind, id).await?;
        self.commit().await
    }
}

impl Store {
    pub(crate) async fn change(&self) -> Result<Change, Error> {
        let mut transaction = self.pool.begin().await?;
        if self.is_shared() {
            // A replica that freezes here would otherwise stop every other one's changes.
            transaction.run_script("SET LOCAL idle_in_transaction_session_timeout = '3s'").await?;
        }
        let raise = query("UPDATE revisions SET latest = latest + 1 RETURNING latest");
        let revision = Revision(raise.fetch_number(&mut transaction).await?);
        Ok(Change { transaction, revision })
    }

    /// None if nothing has changed, which takes two small reads. With no `since`, everything.
    pub async fn news(&self, since: Option<Revision>) -> Result<Option<News>, Error> {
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
            Some(since) => Some(Touched {
                tokens: self.touched(Kind::Token, since).await?,
                clusters: self.touched(Kind::Cluster, since).await?,
                objects: self.touched(Kind::Object, since).await?,
            }),
            None => None,
        };
        let leases =
            "SELECT leases.*, address FROM leases JOIN replicas ON replicas.id = replica_id";
        Ok(Some(News {
            revision,
            touched,
            // Before clusters and objects, so that no plane is newer than those.
            planes: self
                .read("SELECT * FROM planes", "cluster_id", Kind::Cluster, since, PlaneRecord::read)
                .await?,
            tokens: self.read_tokens(since).await?,
            clusters: self.read(CLUSTERS, "id", Kind::Cluster, since, ClusterRecord::read).await?,
            objects: self
                .read("SELECT * FROM objects", "id", Kind::Object, since, ObjectRecord::read)
                .await?,
            reports: self
                .read(
                    "SELECT * FROM addon_reports",
                    "cluster_id",
                    Kind::Cluster,
                    since,
                    crate::addons::read_reports,
                )
                .await?,
            leases: self.read(leases, "cluster_id", Kind::Cluster, since, Lease::read).await?,
        }))
    }

    async fn touched<T: FromStr<Err: Display>>(
        &self,
        kind: Kind,
        since: Revision,
    ) -> Result<Vec<T>, Error> {
        let ids = query("SELECT DISTINCT id FROM changes WHERE revision > $1 AND kind = $2");
        let all = ids.bind(since.0).bind(kind.name()).fetch_all(&self.pool).await?;
        all.iter().map(|row| rows::text(row, "id")).collect()
    }

    pub(crate) async fn read<T>(
        &self,
        select: &'static str,
        id: &'static str,
        kind: Kind,
        since: Option<Revision>,
        record: fn(&Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let statement = match since {
            None => query(select),
            Some(since) => {
                let changed = "SELECT id FROM changes WHERE revision > $1 AND kind = $2";
                query(format!("{select} WHERE {id} IN ({changed})")).bind(since.0).bind(kind.name())
            }
        };
        statement.fetch_all(&self.pool).await?.iter().map(record).collect()
    }

    pub async fn forget_old_changes(&self) -> Result<(), Error> {
        let forget = "UPDATE revisions SET forgotten = latest - $1 WHERE forgotten < latest - $1";
        query(forget).bind(REMEMBERED_REVISIONS).execute(&self.pool).await?;
        // Half as far again, for a hub that has just read the earlier mark.
        let delete = "DELETE FROM changes WHERE revision <= (SELECT forgotten FROM revisions) - $1";
        query(delete).bind(REMEMBERED_REVISIONS / 2).execute(&self.pool).await?;
        Ok(())
    }
}
