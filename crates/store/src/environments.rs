//! The namespaces that the hub has made for CI environments.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::v1::Environment;
use towline_api::{ClusterId, Group, Namespace, Nonce, ObjectName};

use crate::database::query;
use crate::{Error, Store, rows};

/// One environment's namespace in one cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvironmentRecord {
    /// The cluster's id.
    pub cluster_id: ClusterId,
    /// What users are shown.
    pub environment: Environment,
    /// The group of the environment's jobs. Two environments never have the same.
    pub group: Group,
    /// The random stamp with which the namespace is created, and which proves that it is the hub's.
    pub nonce: Nonce,
}

/// What [`Store::edit_environment`] does with a record.
#[derive(Debug)]
pub enum EnvironmentEdit {
    /// The record stays as it is.
    Keep,
    /// The record is added or replaced.
    Put(Box<EnvironmentRecord>),
    /// The record is deleted.
    Remove,
}

impl Store {
    /// Returns the environments whose lifetimes end by `time`, with the earliest first.
    pub async fn environments_ending_by(
        &self,
        time: Timestamp,
    ) -> Result<Vec<EnvironmentRecord>, Error> {
        let select = query("SELECT record FROM environments WHERE expires <= $1 ORDER BY expires");
        let found = select.bind(time.as_millisecond()).fetch_all(&self.pool).await?;
        found.iter().map(|row| rows::json(row, "record")).collect()
    }

    /// Passes a namespace's record to `decide`, with the number of environments that `grant` has, and makes its
    /// edit before any other replica can write. Returns the second value that `decide` returned.
    pub async fn edit_environment<T>(
        &self,
        cluster: ClusterId,
        namespace: &Namespace,
        grant: &ObjectName,
        decide: impl FnOnce(Option<EnvironmentRecord>, i64) -> (EnvironmentEdit, T),
    ) -> Result<T, Error> {
        let mut change = self.change().await?;
        let transaction = &mut change.transaction;
        let of_namespace =
            |sql: &'static str| query(sql).bind(cluster.to_string()).bind(namespace.as_str());
        let select = "SELECT record FROM environments WHERE cluster_id = $1 AND namespace = $2";
        let row = of_namespace(select).fetch_optional(&mut *transaction).await?;
        let count = query("SELECT COUNT(*) FROM environments WHERE grant_name = $1");
        let count = count.bind(grant.as_str()).fetch_number(&mut *transaction).await?;
        let (edit, decided) = decide(row.map(|row| rows::json(&row, "record")).transpose()?, count);
        let statement = match edit {
            EnvironmentEdit::Keep => return Ok(decided),
            EnvironmentEdit::Remove => {
                of_namespace("DELETE FROM environments WHERE cluster_id = $1 AND namespace = $2")
            }
            EnvironmentEdit::Put(record) => of_namespace(
                "INSERT INTO environments VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (cluster_id, namespace) DO UPDATE SET expires = $4, record = $5",
            )
            .bind(record.environment.grant.as_str())
            .bind(record.environment.expires.as_millisecond())
            .bind(rows::to_json(&record)),
        };
        statement.execute(transaction).await?;
        change.commit().await.map(|()| decided)
    }
}
