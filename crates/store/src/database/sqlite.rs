//! SQLite, through one connection whose statements run on tokio's blocking threads.
//!
//! Transactions run one after another. No request to a cluster waits for a transaction.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, Statement};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Cell, Error, Query, Row};

/// How long a caller waits for the connection.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a statement waits for another process, such as a backup, to release the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 100;

/// Hands the connection to callers in the order in which they asked. It holds `None` once it is closed.
pub(crate) struct Pool(Arc<Mutex<Option<rusqlite::Connection>>>);

/// The connection, for one caller alone.
///
/// A running statement shares the guard. So even if its caller is cancelled, the next caller gets
/// the connection only after the statement has ended and its transaction has been rolled back.
pub(crate) struct Connection(Arc<parking_lot::Mutex<RollbackGuard>>);

/// Rolls back any open transaction before it releases the connection.
struct RollbackGuard(OwnedMutexGuard<Option<rusqlite::Connection>>);

impl Drop for RollbackGuard {
    fn drop(&mut self) {
        // A rollback takes no lock and syncs nothing, so it may run on any thread. If it fails, the
        // connection is closed, since later writes would join a transaction that nobody commits.
        self.0.take_if(|open| !open.is_autocommit() && open.execute_batch("ROLLBACK").is_err());
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Io(error.into()))?
}

impl Pool {
    /// Opens a file that exists.
    pub(super) async fn open(path: &Path) -> Result<Self, Error> {
        // SQLite would read a relative path that starts with `file:` as a URI.
        let path = std::path::absolute(path).map_err(Error::Io)?;
        blocking(move || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = rusqlite::Connection::open_with_flags(path, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
            connection.pragma_update(None, "journal_mode", "WAL")?;
            connection.pragma_update(None, "foreign_keys", "ON")?;
            Ok(Self(Arc::new(Mutex::new(Some(connection)))))
        })
        .await
    }

    pub(super) async fn take(&self) -> Result<Connection, Error> {
        let guard = tokio::time::timeout(ACQUIRE_TIMEOUT, self.0.clone().lock_owned()).await;
        Ok(Connection(Arc::new(RollbackGuard(guard.map_err(|_| Error::Busy)?).into())))
    }

    /// Returns the connection with a transaction open on it.
    pub(super) async fn begin(&self) -> Result<Connection, Error> {
        let connection = self.take().await?;
        connection.run_script("BEGIN").await?;
        Ok(connection)
    }

    /// Waits for earlier callers, and then closes the file, which writes its log back into it.
    pub(super) async fn close(&self) {
        let connection = self.0.lock().await.take();
        let _ = tokio::task::spawn_blocking(move || drop(connection)).await;
    }
}

impl Connection {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let guard = self.0.clone();
        blocking(move || Ok(work(guard.lock().0.as_ref().ok_or(Error::Closed)?)?)).await
    }

    pub(super) async fn run_script(&self, script: &'static str) -> Result<(), Error> {
        self.run(|connection| connection.execute_batch(script)).await
    }

    pub(super) async fn execute(&self, query: Query) -> Result<u64, Error> {
        self.run(move |connection| fetch(connection, &query).map(|_| connection.changes())).await
    }

    pub(super) async fn fetch(&self, query: Query) -> Result<Vec<Row>, Error> {
        self.run(move |connection| fetch(connection, &query)).await
    }
}

/// Only constant SQL is cached, since generated SQL seldom repeats.
fn fetch(connection: &rusqlite::Connection, query: &Query) -> rusqlite::Result<Vec<Row>> {
    match &query.sql {
        Cow::Borrowed(sql) => run_statement(&mut *connection.prepare_cached(sql)?, query),
        Cow::Owned(sql) => run_statement(&mut connection.prepare(sql)?, query),
    }
}

fn run_statement(statement: &mut Statement<'_>, query: &Query) -> rusqlite::Result<Vec<Row>> {
    // To SQLite `$2` is only a name, and parameters are counted in the order in which they appear.
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).unwrap_or_default();
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        match number.and_then(|number| query.parameters.get(number.checked_sub(1)?)) {
            Some(Cell::Number(number)) => statement.raw_bind_parameter(index, number)?,
            Some(Cell::Text(text)) => statement.raw_bind_parameter(index, text)?,
            None => return Err(rusqlite::Error::InvalidParameterName(name.to_owned())),
        }
    }
    statement.raw_query().mapped(read).collect()
}

fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let statement = row.as_ref();
    let mut cells = Vec::new();
    for index in 0..statement.column_count() {
        let cell = match row.get_ref(index)? {
            ValueRef::Null => continue,
            ValueRef::Integer(number) => Cell::Number(number),
            _ => Cell::Text(row.get(index)?),
        };
        cells.push((statement.column_name(index)?.to_owned(), cell));
    }
    Ok(Row(cells))
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use tempfile::NamedTempFile;

    use super::*;
    use crate::database::query;

    async fn with_table() -> (Pool, NamedTempFile) {
        let file = NamedTempFile::new().unwrap();
        let pool = Pool::open(file.path()).await.unwrap();
        pool.take().await.unwrap().run_script("CREATE TABLE t (a BIGINT)").await.unwrap();
        (pool, file)
    }

    async fn first_column(pool: &Pool, query: Query) -> Vec<Cell> {
        let rows = pool.take().await.unwrap().fetch(query).await.unwrap();
        rows.into_iter().map(|Row(cells)| cells[0].1.clone()).collect()
    }

    #[tokio::test]
    async fn parameters_are_bound_by_number_and_not_by_position() {
        let (pool, _file) = with_table().await;
        let select = query("SELECT $2 || $1 || $2").bind("a").bind("b");
        assert_eq!(first_column(&pool, select).await, ["bab".into()]);
        let mode = first_column(&pool, query("PRAGMA journal_mode")).await;
        assert_eq!(mode, ["wal".into()]);
    }

    #[tokio::test]
    async fn a_transaction_that_is_cancelled_during_a_statement_is_rolled_back() {
        let (pool, _file) = with_table().await;
        let transaction = pool.begin().await.unwrap();
        assert_eq!(transaction.execute(query("INSERT INTO t VALUES (1)")).await.unwrap(), 1);
        let mut insert = Box::pin(transaction.execute(query("INSERT INTO t VALUES (2)")));
        let _ = insert.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        drop(insert);
        drop(transaction);
        assert_eq!(first_column(&pool, query("SELECT a FROM t")).await, []);
    }

    #[tokio::test]
    async fn a_missing_or_foreign_file_is_refused_in_sqlites_words() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("hub.db");
        let refusal = async || Pool::open(&path).await.err().unwrap().to_string();
        assert_eq!(refusal().await, "unable to open database file");
        std::fs::write(&path, [b'x'; 4096]).unwrap();
        assert_eq!(refusal().await, "file is not a database");
    }
}
