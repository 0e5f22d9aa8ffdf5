//! The index in a PostgreSQL database, which any number of replicas share.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type};
use towline_postgres::{Access, Connection, Error, Pool, PostgresUrl, Transaction};

use super::{
    Changes, Database, DatabaseError, Entry, Result, View, Writer, check_format, sql_limit,
};
use crate::names::Time;

/// The time limit for one statement. It covers the wait for a replica that has frozen in its transaction.
const STATEMENT_TIME: Duration = Duration::from_secs(60);

/// The lock's key is "towls3" in ASCII. The row in `s3_format` is also the lock that writers take.
const TABLES: &str = "SELECT pg_advisory_xact_lock(128022093787955);
    CREATE TABLE IF NOT EXISTS s3_records (key BYTEA PRIMARY KEY, value BYTEA NOT NULL);
    CREATE TABLE IF NOT EXISTS s3_format (version BIGINT NOT NULL);
    INSERT INTO s3_format SELECT 1 WHERE NOT EXISTS (SELECT FROM s3_format)";
/// Without the timeout, a replica that freezes in its transaction would stop the others for ever. Each statement
/// must see what the previous holder of the lock has committed, whatever the server's default isolation is.
const SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '45s'";
/// The outer query runs after the lock is granted, so its clock never shows an earlier time than the previous
/// writer saw.
const LOCK: &str = "SELECT version, (extract(epoch FROM clock_timestamp()) * 1000000)::BIGINT,
    (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::BIGINT
    FROM (SELECT version FROM s3_format FOR UPDATE) AS locked";
const APPLY: &str = "WITH deleted AS (DELETE FROM s3_records WHERE key = ANY($1))
    INSERT INTO s3_records SELECT * FROM unnest($2, $3)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value";

pub(super) struct Postgres(Arc<Pool>);

struct Locked {
    transaction: Transaction,
    time: Time,
    server_run: i64,
}

fn wait<T>(call: impl Future<Output = std::result::Result<T, Error>>) -> Result<T> {
    let in_time = Handle::current().block_on(tokio::time::timeout(STATEMENT_TIME, call));
    Ok(in_time.map_err(|_| DatabaseError::TimedOut)??)
}

fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    Ok(row.try_get(index).map_err(Error::from)?)
}

impl Postgres {
    pub(super) fn open(url: &PostgresUrl) -> Result<Self> {
        let pool = wait(Pool::open(url, Access::Write))?;
        let mut transaction = wait(pool.begin())?;
        wait(transaction.connection().run_script(TABLES))?;
        wait(transaction.commit())?;
        let database = Self(pool);
        database.write(false)?.commit()?;
        Ok(database)
    }
}

impl Database for Postgres {
    fn view(&self) -> Result<Box<dyn View + '_>> {
        Ok(Box::new(wait(self.0.take())?))
    }

    fn write(&self, _is_recoverable: bool) -> Result<Box<dyn Writer + '_>> {
        let mut transaction = wait(self.0.begin())?;
        wait(transaction.connection().run_script(SETTINGS))?;
        let rows = wait(transaction.connection().fetch(LOCK, &[]))?;
        let row = rows.first().ok_or(Error::Busy)?;
        check_format(column(row, 0)?)?;
        let time = Time(column::<i64>(row, 1)?.unsigned_abs());
        Ok(Box::new(Locked { transaction, time, server_run: column(row, 2)? }))
    }

    fn close(&self) {
        self.0.discard_connections();
    }
}

impl View for Connection {
    fn get_bytes(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM s3_records WHERE key = $1";
        let rows = wait(self.fetch(sql, &[(&key, Type::BYTEA)]))?;
        rows.first().map(|row| column(row, 0)).transpose()
    }

    fn scan_bytes(&mut self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let sql =
            "SELECT key, value FROM s3_records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
        let limit = sql_limit(limit);
        let rows = wait(
            self.fetch(sql, &[(&from, Type::BYTEA), (&to, Type::BYTEA), (&limit, Type::INT8)]),
        )?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?))).collect()
    }
}

impl View for Locked {
    fn get_bytes(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.transaction.connection().get_bytes(key)
    }

    fn scan_bytes(&mut self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>> {
        self.transaction.connection().scan_bytes(from, to, limit)
    }
}

impl Writer for Locked {
    fn time(&self) -> Time {
        self.time
    }

    fn server_run(&self) -> i64 {
        self.server_run
    }

    fn apply(&mut self, changes: &Changes) -> Result<()> {
        let deleted = changes.iter().filter(|(_, value)| value.is_none());
        let deleted: Vec<&Vec<u8>> = deleted.map(|(key, _)| key).collect();
        let (keys, values): (Vec<&Vec<u8>>, Vec<&Vec<u8>>) =
            changes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).unzip();
        let arrays = [&deleted, &keys, &values].map(|array| (array as _, Type::BYTEA_ARRAY));
        wait(self.transaction.connection().execute(APPLY, &arrays)).map(drop)
    }

    fn clear(&mut self) -> Result<()> {
        wait(self.transaction.connection().run_script("DELETE FROM s3_records"))
    }

    fn commit(self: Box<Self>) -> Result<()> {
        wait(self.transaction.commit())
    }
}
