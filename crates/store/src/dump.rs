//! Dumps the rows that a backup holds, in a form that can be restored to either database.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::database::{Cell, Query, Row, Transaction, query};
use crate::{Error, Location, Setting, Store, migrations};

/// The tables to dump, each with the format that added it. A table comes after the tables that it refers to.
const TABLES: &[(&str, i64)] = &[
    ("clusters", 1),
    ("agents", 1),
    ("join_tokens", 1),
    ("tokens", 1),
    ("objects", 3),
    ("addon_sources", 4),
    ("planes", 6),
    ("cluster_identities", 7),
    ("token_clusters", 7),
    ("addon_histories", 8),
    ("addon_revisions", 8),
    ("object_states", 9),
    ("recordings", 10),
    ("environments", 10),
];
/// Rows per statement. This needs few round trips, and is well within both databases' limits on parameters.
const BATCH_ROWS: usize = 200;

/// A row's values by column name. Nulls are left out.
type Cells = BTreeMap<String, Cell>;

/// The rows of a backup, with the format of the database that they came from.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dump {
    format: i64,
    tables: BTreeMap<String, Vec<Cells>>,
}

/// Inserts `rows`, which must all have the same columns.
async fn insert(to: &mut Transaction, table: &str, rows: &[Cells]) -> Result<(), Error> {
    let columns: Vec<&str> = rows[0].keys().map(String::as_str).collect();
    let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    if !columns.iter().all(is_name) {
        return Err(Error::Damaged {
            column: "of a backup",
            problem: "it is not a name".to_owned(),
        });
    }
    let tuple = |row: usize| {
        let places = (1..=columns.len()).map(|column| format!("${}", row * columns.len() + column));
        format!("({})", places.collect::<Vec<_>>().join(", "))
    };
    let tuples = (0..rows.len()).map(tuple).collect::<Vec<_>>().join(", ");
    let statement = format!("INSERT INTO {table} ({}) VALUES {tuples}", columns.join(", "));
    let cells = rows.iter().flat_map(Cells::values).cloned();
    cells.fold(query(statement), Query::bind).execute(to).await.map(drop)
}

impl Dump {
    /// Returns how many rows of this table the dump holds.
    pub fn count(&self, table: &str) -> usize {
        self.tables.get(table).map_or(0, Vec::len)
    }
}

impl Store {
    /// Takes a consistent snapshot while hubs go on writing. It changes nothing, and does not migrate.
    pub async fn dump(&self) -> Result<Dump, Error> {
        let mut transaction = self.pool.begin().await?;
        if self.is_shared() {
            transaction
                .run_script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                .await?;
        }
        let format = migrations::format(&mut transaction, migrations::ALL).await?;
        let mut tables = BTreeMap::new();
        for (table, _) in TABLES.iter().filter(|(_, since)| *since <= format) {
            let all = query(format!("SELECT * FROM {table}")).fetch_all(&mut transaction).await?;
            let mut rows: Vec<_> =
                all.into_iter().map(|Row(cells)| Cells::from_iter(cells)).collect();
            rows.sort_by(|a, b| a.keys().cmp(b.keys()).then_with(|| a.cmp(b)));
            tables.insert((*table).to_owned(), rows);
        }
        Ok(Dump { format, tables })
    }

    /// Fills a database that no hub has used, and migrates it to the current format, in one transaction.
    pub async fn restore(
        location: &Location,
        dump: &Dump,
        settings: &[(Setting, String)],
    ) -> Result<(), Error> {
        let known = migrations::count(migrations::ALL);
        let steps =
            usize::try_from(dump.format).ok().and_then(|count| migrations::ALL.get(..count));
        let steps = steps.ok_or(Error::Newer { found: dump.format, known })?;
        let store = Self::open_without_migrating(location).await?;
        let mut transaction = store.pool.begin().await?;
        if migrations::lock(&mut transaction, store.is_shared(), migrations::ALL).await? > 0 {
            return Err(Error::InUse);
        }
        migrations::apply(&mut transaction, steps).await?;
        for (table, _) in TABLES {
            let alike = dump
                .tables
                .get(*table)
                .into_iter()
                .flat_map(|rows| rows.chunk_by(|a, b| a.keys().eq(b.keys())));
            for rows in alike.flat_map(|rows| rows.chunks(BATCH_ROWS)).collect::<Vec<_>>() {
                insert(&mut transaction, table, rows).await?;
            }
        }
        migrations::apply(&mut transaction, migrations::ALL).await?;
        for (setting, value) in settings {
            let set = query("INSERT INTO settings VALUES ($1, $2)")
                .bind(setting.name())
                .bind(value.as_str());
            set.execute(&mut transaction).await?;
        }
        transaction.commit().await?;
        store.close().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_is_either_dumped_or_meant_not_to_be() {
        const NOT_DUMPED: [&str; 13] = [
            "recording_parts",
            "audit_order",
            "audit_places",
            "audit_sinks",
            "deliveries",
            "addon_reports",
            "extension_reports",
            "audit",
            "revisions",
            "changes",
            "settings",
            "replicas",
            "leases",
        ];
        for (format, step) in (1..).zip(migrations::ALL) {
            for rest in step.split("CREATE TABLE ").skip(1) {
                let name = rest.split(' ').next().unwrap();
                assert!(TABLES.contains(&(name, format)) || NOT_DUMPED.contains(&name), "{name}");
            }
        }
    }
}
