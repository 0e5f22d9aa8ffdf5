//! SQLite, through one connection.

use std::borrow::Cow;
use std::path::Path;

use sqlx::sqlite::{
    SqliteArguments, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow,
};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Row as _, Sqlite, SqliteExecutor, SqlitePool, TypeInfo,
    ValueRef,
};

use super::{Cell, Query, Row};
use crate::Error;

/// One connection runs transactions one after another. No request to a cluster waits for it.
pub(super) async fn open(path: &Path) -> Result<SqlitePool, Error> {
    let options = SqliteConnectOptions::new()
        .filename(std::path::absolute(path).map_err(sqlx::Error::Io)?)
        .journal_mode(SqliteJournalMode::Wal)
        .disable_statement_logging();
    let pool = SqlitePoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
    Ok(pool.connect_with(options).await?)
}

fn prepare(query: Query) -> sqlx::query::Query<'static, Sqlite, SqliteArguments> {
    let is_constant = matches!(query.sql, Cow::Borrowed(_));
    let statement = sqlx::query(AssertSqlSafe(query.sql.into_owned())).persistent(is_constant);
    query.parameters.into_iter().fold(statement, |statement, cell| match cell {
        Cell::Number(number) => statement.bind(number),
        Cell::Text(text) => statement.bind(text),
    })
}

pub(super) async fn execute(query: Query, on: impl SqliteExecutor<'_>) -> Result<u64, Error> {
    Ok(prepare(query).execute(on).await?.rows_affected())
}

pub(super) async fn fetch(query: Query, on: impl SqliteExecutor<'_>) -> Result<Vec<Row>, Error> {
    prepare(query).fetch_all(on).await?.iter().map(read).collect()
}

fn read(row: &SqliteRow) -> Result<Row, Error> {
    let mut cells = Vec::new();
    for (index, column) in row.columns().iter().enumerate() {
        let value = row.try_get_raw(index)?;
        let cell = match value.type_info().name() {
            _ if value.is_null() => continue,
            "INTEGER" => Cell::Number(row.try_get(index)?),
            _ => Cell::Text(row.try_get(index)?),
        };
        cells.push((column.name().to_owned(), cell));
    }
    Ok(Row(cells))
}
