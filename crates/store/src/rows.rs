//! Columns to and from towline's types.

use std::fmt::Display;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::Error;

fn damaged<E: Display>(column: &'static str) -> impl FnOnce(E) -> Error {
    move |problem| Error::Damaged { column, problem: problem.to_string() }
}

pub(crate) fn text<T: FromStr<Err: Display>>(
    row: &AnyRow,
    column: &'static str,
) -> Result<T, Error> {
    row.try_get::<String, _>(column)?.parse().map_err(damaged(column))
}

pub(crate) fn optional_text<T: FromStr<Err: Display>>(
    row: &AnyRow,
    column: &'static str,
) -> Result<Option<T>, Error> {
    row.try_get::<Option<String>, _>(column)?
        .map(|text| text.parse())
        .transpose()
        .map_err(damaged(column))
}

pub(crate) fn json<T: DeserializeOwned>(row: &AnyRow, column: &'static str) -> Result<T, Error> {
    serde_json::from_str(&row.try_get::<String, _>(column)?).map_err(damaged(column))
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored values have only string keys")
}

pub(crate) fn time(row: &AnyRow, column: &'static str) -> Result<Timestamp, Error> {
    optional_time(row, column)?.ok_or_else(|| damaged(column)("it is null"))
}

pub(crate) fn optional_time(
    row: &AnyRow,
    column: &'static str,
) -> Result<Option<Timestamp>, Error> {
    row.try_get::<Option<i64>, _>(column)?
        .map(Timestamp::from_millisecond)
        .transpose()
        .map_err(damaged(column))
}
