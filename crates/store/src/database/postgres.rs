//! Converts the store's queries and rows to and from PostgreSQL's types.

use tokio_postgres::types::Type;
use towline_postgres::{Connection, Parameter};

use super::{Cell, Error, Query, Row};

pub(super) async fn execute(connection: &mut Connection, query: &Query) -> Result<u64, Error> {
    Ok(connection.execute(&query.sql, &parameters(query)).await?)
}

pub(super) async fn fetch(connection: &mut Connection, query: &Query) -> Result<Vec<Row>, Error> {
    let rows = connection.fetch(&query.sql, &parameters(query)).await?;
    rows.iter().map(|row| Ok(read(row)?)).collect()
}

fn parameters(query: &Query) -> Vec<Parameter<'_>> {
    fn typed(cell: &Cell) -> Parameter<'_> {
        match cell {
            Cell::Number(number) => (number, Type::INT8),
            Cell::Text(text) => (text, Type::TEXT),
        }
    }
    query.parameters.iter().map(typed).collect()
}

fn read(row: &tokio_postgres::Row) -> Result<Row, towline_postgres::Error> {
    let mut cells = Vec::new();
    for (index, column) in row.columns().iter().enumerate() {
        let cell = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.map(Cell::Number),
            _ => row.try_get::<_, Option<String>>(index)?.map(Cell::Text),
        };
        cells.extend(cell.map(|cell| (column.name().to_owned(), cell)));
    }
    Ok(Row(cells))
}
