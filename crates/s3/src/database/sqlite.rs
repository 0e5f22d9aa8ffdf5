//! The index in a SQLite file, with one connection that writes and several that read beside it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};

use super::{Changes, Database, Entry, FORMAT, Result, View, Writer, check_format, sql_limit};
use crate::names::Time;

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const TABLE: &str =
    "CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID";

pub(super) struct Sqlite {
    path: PathBuf,
    readers: Mutex<Vec<Connection>>,
    writers: Mutex<Vec<Connection>>,
}

/// A connection in use, which returns to `idle` when it is dropped.
struct Session<'a> {
    connection: Option<Connection>,
    idle: &'a Mutex<Vec<Connection>>,
}

impl Sqlite {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let database =
            Self { path: path.to_owned(), readers: Mutex::default(), writers: Mutex::default() };
        let session = database.take(&database.writers)?;
        let connection = session.connection();
        check_format(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.execute_batch(TABLE)?;
        connection.pragma_update(None, "user_version", FORMAT)?;
        drop(session);
        Ok(database)
    }

    fn take<'a>(&self, idle: &'a Mutex<Vec<Connection>>) -> Result<Session<'a>> {
        let spare = idle.lock().pop();
        let connection = match spare {
            Some(connection) => connection,
            None => {
                let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE
                    | rusqlite::OpenFlags::SQLITE_OPEN_NO_MUTEX;
                let connection = Connection::open_with_flags(&self.path, flags)?;
                connection.busy_timeout(BUSY_TIMEOUT)?;
                connection
            }
        };
        Ok(Session { connection: Some(connection), idle })
    }
}

impl Database for Sqlite {
    fn view(&self) -> Result<Box<dyn View + '_>> {
        let session = self.take(&self.readers)?;
        // Within a transaction, the file is locked once and not for each statement.
        session.run("BEGIN")?;
        Ok(Box::new(session))
    }

    fn write(&self, is_recoverable: bool) -> Result<Box<dyn Writer + '_>> {
        let session = self.take(&self.writers)?;
        let level = if is_recoverable { "NORMAL" } else { "FULL" };
        session.connection().pragma_update(None, "synchronous", level)?;
        session.run("BEGIN IMMEDIATE")?;
        Ok(Box::new(session))
    }

    fn close(&self) {
        self.readers.lock().clear();
        self.writers.lock().clear();
    }
}

impl Session<'_> {
    fn connection(&self) -> &Connection {
        self.connection.as_ref().expect("only dropping the session takes its connection")
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.connection().prepare_cached(sql)?.execute([])?;
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // A connection that cannot roll back is closed, which also ends its transaction.
        if self.connection().is_autocommit() || self.run("ROLLBACK").is_ok() {
            self.idle.lock().extend(self.connection.take());
        }
    }
}

impl View for Session<'_> {
    fn get_bytes(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut select =
            self.connection().prepare_cached("SELECT value FROM records WHERE key = ?")?;
        Ok(select.query_row([key], |row| row.get(0)).optional()?)
    }

    fn scan_bytes(&mut self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>> {
        // The plus sign keeps SQLite from planning the statement again for each value of the limit.
        let sql = "SELECT key, value FROM records WHERE key >= ? AND key < ? ORDER BY key LIMIT +?";
        let mut select = self.connection().prepare_cached(sql)?;
        let rows =
            select.query_map((from, to, sql_limit(limit)), |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}

impl Writer for Session<'_> {
    fn time(&self) -> Time {
        Time::now()
    }

    fn server_run(&self) -> i64 {
        0
    }

    fn apply(&mut self, changes: &Changes) -> Result<()> {
        let connection = self.connection();
        let mut put = connection.prepare_cached("INSERT OR REPLACE INTO records VALUES (?, ?)")?;
        let mut delete = connection.prepare_cached("DELETE FROM records WHERE key = ?")?;
        for (key, value) in changes {
            match value {
                Some(value) => put.execute([key, value])?,
                None => delete.execute([key])?,
            };
        }
        Ok(())
    }

    fn clear(&mut self) -> Result<()> {
        self.run("DELETE FROM records")
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.run("COMMIT")
    }
}
