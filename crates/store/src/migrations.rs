//! The database's format, as steps that each run once. A released step is never edited.

use sqlx::SqlitePool;

use crate::Error;

pub(crate) const ALL: &[&str] = &[include_str!("../migrations/0001_clusters_and_tokens.sql")];

/// Runs all missing steps, or none of them.
pub(crate) async fn run(pool: &SqlitePool, steps: &[&'static str]) -> Result<(), Error> {
    let mut transaction = pool.begin().await?;
    sqlx::raw_sql("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")
        .execute(&mut *transaction)
        .await?;
    let found: i64 = sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM migrations")
        .fetch_one(&mut *transaction)
        .await?;
    let mut known = 0;
    for step in steps {
        known += 1;
        if known > found {
            sqlx::raw_sql(*step).execute(&mut *transaction).await?;
            sqlx::query("INSERT INTO migrations VALUES ($1)")
                .bind(known)
                .execute(&mut *transaction)
                .await?;
        }
    }
    if found > known {
        return Err(Error::Newer { found, known });
    }
    Ok(transaction.commit().await?)
}

#[cfg(test)]
mod tests {
    use sqlx::sqlite::SqlitePoolOptions;

    use super::*;

    const FIRST: &str = "CREATE TABLE t (a BIGINT); INSERT INTO t VALUES (1)";
    const SECOND: &str = "UPDATE t SET a = a + 1";

    async fn at_first_step() -> SqlitePool {
        let pool = SqlitePoolOptions::new().max_connections(1).connect(":memory:").await.unwrap();
        run(&pool, &[FIRST]).await.unwrap();
        pool
    }

    async fn value(pool: &SqlitePool) -> i64 {
        sqlx::query_scalar("SELECT a FROM t").fetch_one(pool).await.unwrap()
    }

    #[tokio::test]
    async fn each_step_runs_once_and_an_older_hub_refuses_the_result() {
        let pool = at_first_step().await;
        run(&pool, &[FIRST, SECOND]).await.unwrap();
        run(&pool, &[FIRST, SECOND]).await.unwrap();
        assert_eq!(value(&pool).await, 2);
        assert!(matches!(run(&pool, &[FIRST]).await, Err(Error::Newer { found: 2, known: 1 })));
    }

    #[tokio::test]
    async fn a_failed_upgrade_changes_nothing() {
        let pool = at_first_step().await;
        assert!(run(&pool, &[FIRST, SECOND, "NOT SQL"]).await.is_err());
        run(&pool, &[FIRST]).await.unwrap();
        assert_eq!(value(&pool).await, 1);
    }
}
