//! The database's format, as steps that each run once. A released step is never edited.

use crate::Error;
use crate::database::{Pool, Transaction, query};

pub(crate) const ALL: &[&str] = &[
    include_str!("../migrations/0001_clusters_and_tokens.sql"),
    include_str!("../migrations/0002_replicas.sql"),
    include_str!("../migrations/0003_objects_sessions_audit.sql"),
    include_str!("../migrations/0004_addons.sql"),
    include_str!("../migrations/0005_agents_authority.sql"),
    include_str!("../migrations/0006_planes.sql"),
    include_str!("../migrations/0007_cluster_identities.sql"),
    include_str!("../migrations/0008_addon_histories.sql"),
    include_str!("../migrations/0009_object_states.sql"),
    include_str!("../migrations/0010_recordings_environments_audit_order.sql"),
];

pub(crate) fn count(steps: &[&str]) -> i64 {
    i64::try_from(steps.len()).unwrap_or(i64::MAX)
}

/// Returns how many steps have run. Fails if that is more than this release knows.
pub(crate) async fn format(database: &mut Transaction, steps: &[&str]) -> Result<i64, Error> {
    let last = query("SELECT COALESCE(MAX(version), 0) FROM migrations");
    let found = last.fetch_number(database).await?;
    let known = count(steps);
    if found > known { Err(Error::Newer { found, known }) } else { Ok(found) }
}

/// Keeps other replicas out until the transaction ends, and returns the [`format`].
pub(crate) async fn lock(
    transaction: &mut Transaction,
    is_shared: bool,
    steps: &[&str],
) -> Result<i64, Error> {
    if is_shared {
        // The lock's key is "towline" in ASCII.
        let lock = "SELECT 1 FROM pg_advisory_xact_lock(32773656009076325)";
        transaction.run_script(lock).await?;
    }
    let table = "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)";
    transaction.run_script(table).await?;
    format(transaction, steps).await
}

/// Runs the `steps` that have not run yet. The caller must hold the [`lock`].
pub(crate) async fn apply(
    transaction: &mut Transaction,
    steps: &[&'static str],
) -> Result<(), Error> {
    let found = format(transaction, steps).await?;
    for (version, step) in (1_i64..).zip(steps) {
        if version > found {
            transaction.run_script(step).await?;
            query("INSERT INTO migrations VALUES ($1)")
                .bind(version)
                .execute(&mut *transaction)
                .await?;
        }
    }
    Ok(())
}

/// Runs all missing steps in one transaction.
pub(crate) async fn run(pool: &Pool, steps: &[&'static str]) -> Result<(), Error> {
    let mut transaction = pool.begin().await?;
    lock(&mut transaction, pool.is_shared(), steps).await?;
    apply(&mut transaction, steps).await?;
    transaction.commit().await
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;
    use crate::{Location, Store};

    const FIRST: &str = "CREATE TABLE t (a BIGINT); INSERT INTO t VALUES (1)";
    const SECOND: &str = "UPDATE t SET a = a + 1";

    async fn after(steps: &[&'static str]) -> (Store, NamedTempFile) {
        let file = NamedTempFile::new().unwrap();
        let store =
            Store::open_without_migrating(&Location::Sqlite(file.path().into())).await.unwrap();
        run(&store.pool, steps).await.unwrap();
        (store, file)
    }

    async fn value(store: &Store) -> i64 {
        query("SELECT a FROM t").fetch_number(&store.pool).await.unwrap()
    }

    #[tokio::test]
    async fn each_step_runs_once_and_an_older_hub_refuses_the_result() {
        let (store, _file) = after(&[FIRST]).await;
        run(&store.pool, &[FIRST, SECOND]).await.unwrap();
        run(&store.pool, &[FIRST, SECOND]).await.unwrap();
        assert_eq!(value(&store).await, 2);
        assert!(matches!(
            run(&store.pool, &[FIRST]).await,
            Err(Error::Newer { found: 2, known: 1 })
        ));
    }

    #[tokio::test]
    async fn a_failed_upgrade_changes_nothing() {
        let (store, _file) = after(&[FIRST]).await;
        assert!(run(&store.pool, &[FIRST, SECOND, "NOT SQL"]).await.is_err());
        run(&store.pool, &[FIRST]).await.unwrap();
        assert_eq!(value(&store).await, 1);
    }

    #[tokio::test]
    async fn the_first_format_opens_whole_and_so_does_a_dump_of_it() {
        let (old, file) = after(&ALL[..1]).await;
        let cluster = "INSERT INTO clusters VALUES ('0101010101010101', 'prod', '{}', 1000, NULL);
            INSERT INTO tokens VALUES ('0202020202020202', hex(zeroblob(32)), '[]', 'null', '\"administrator\"', 1, NULL)";
        let mut transaction = old.pool.begin().await.unwrap();
        transaction.run_script(cluster).await.unwrap();
        transaction.commit().await.unwrap();
        let copy = NamedTempFile::new().unwrap();
        Store::restore(&Location::Sqlite(copy.path().into()), &old.dump().await.unwrap(), &[])
            .await
            .unwrap();
        for file in [file, copy] {
            let store = Store::open(&Location::Sqlite(file.path().into())).await.unwrap();
            let delta = store.changes_since(None).await.unwrap().unwrap();
            assert_eq!(delta.clusters[0].name.as_str(), "prod");
            let token = &delta.tokens[0];
            assert!(token.token.role.is_some() && token.session.is_none());
            assert_eq!(token.token.user.as_str(), "towline:token:0202020202020202");
        }
    }
}
