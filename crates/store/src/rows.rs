//! Converts columns to and from towline's types.

use std::fmt::Display;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::database::{Cell, Row};

fn damaged<E: Display>(column: &'static str) -> impl FnOnce(E) -> Error {
    move |problem| Error::Damaged { column, problem: problem.to_string() }
}

fn required<T>(value: Option<T>, column: &'static str) -> Result<T, Error> {
    value.ok_or_else(|| damaged(column)("it is null"))
}

fn optional_str<'a>(row: &'a Row, column: &'static str) -> Result<Option<&'a str>, Error> {
    match row.get(column) {
        Some(Cell::Text(text)) => Ok(Some(text)),
        Some(Cell::Number(_)) => Err(damaged(column)("it is a number")),
        None => Ok(None),
    }
}

fn optional_number(row: &Row, column: &'static str) -> Result<Option<i64>, Error> {
    match row.get(column) {
        Some(Cell::Number(number)) => Ok(Some(*number)),
        Some(Cell::Text(_)) => Err(damaged(column)("it is no number")),
        None => Ok(None),
    }
}

pub(crate) fn number(row: &Row, column: &'static str) -> Result<i64, Error> {
    required(optional_number(row, column)?, column)
}

pub(crate) fn text<T: FromStr<Err: Display>>(row: &Row, column: &'static str) -> Result<T, Error> {
    required(optional_text(row, column)?, column)
}

pub(crate) fn optional_text<T: FromStr<Err: Display>>(
    row: &Row,
    column: &'static str,
) -> Result<Option<T>, Error> {
    optional_str(row, column)?.map(str::parse).transpose().map_err(damaged(column))
}

pub(crate) fn json<T: DeserializeOwned>(row: &Row, column: &'static str) -> Result<T, Error> {
    serde_json::from_str(required(optional_str(row, column)?, column)?).map_err(damaged(column))
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored values have only string keys")
}

pub(crate) fn time(row: &Row, column: &'static str) -> Result<Timestamp, Error> {
    required(optional_time(row, column)?, column)
}

pub(crate) fn optional_time(row: &Row, column: &'static str) -> Result<Option<Timestamp>, Error> {
    optional_number(row, column)?
        .map(Timestamp::from_millisecond)
        .transpose()
        .map_err(damaged(column))
}
