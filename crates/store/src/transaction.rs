//! Write transactions, each of which gets the next revision and lists the records that it changed.

use crate::database::{Row, Transaction, query};
use crate::{Error, Store};

/// A counter of a store's write transactions. The revision that grants a lease is the lease's fencing number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub i64);

#[derive(Clone, Copy)]
pub(crate) enum RecordKind {
    Cluster,
    Token,
    Object,
}

impl RecordKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Token => "token",
            Self::Object => "object",
        }
    }
}

/// A transaction that holds the revision counter, so that no other writer runs beside it.
pub(crate) struct WriteTransaction {
    pub(crate) transaction: Transaction,
    pub(crate) revision: Revision,
}

impl WriteTransaction {
    pub(crate) async fn record_change(
        &mut self,
        kind: RecordKind,
        id: String,
    ) -> Result<(), Error> {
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

    pub(crate) async fn commit_with_change(
        mut self,
        kind: RecordKind,
        id: String,
    ) -> Result<(), Error> {
        self.record_change(kind, id).await?;
        self.commit().await
    }
}

impl Store {
    /// Begins a transaction that will lock a row which every replica writes.
    pub(crate) async fn begin_write(&self) -> Result<Transaction, Error> {
        let mut transaction = self.pool.begin().await?;
        if self.is_shared() {
            // A replica that freezes here would otherwise stop every other one's changes.
            transaction.run_script("SET LOCAL idle_in_transaction_session_timeout = '3s'").await?;
        }
        Ok(transaction)
    }

    pub(crate) async fn change(&self) -> Result<WriteTransaction, Error> {
        let mut transaction = self.begin_write().await?;
        let raise = query("UPDATE revisions SET latest = latest + 1 RETURNING latest");
        let revision = Revision(raise.fetch_number(&mut transaction).await?);
        Ok(WriteTransaction { transaction, revision })
    }

    /// Reads the records that `select` finds and that have changed `since` a revision, or all of them.
    pub(crate) async fn read<T>(
        &self,
        select: &'static str,
        id: &'static str,
        kind: RecordKind,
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
}
