//! The audit log, in batches. A row for each request would cost more than the request.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use towline_api::BatchId;
use towline_api::v1::AuditCursor;

use crate::database::query;
use crate::{Error, Store, rows};

/// How many rows one step of reading or pruning examines.
const STEP_ROWS: i64 = 1000;

/// Audit events that are stored together as one row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditBatch {
    /// The batch's unique id, which makes a repeated insert harmless.
    pub id: BatchId,
    /// When the batch's first request arrived.
    pub earliest: Timestamp,
    /// When the batch's last request arrived.
    pub latest: Timestamp,
    /// Whether the requests came from callers with no permissions. Such batches are pruned separately.
    pub is_unprivileged: bool,
    /// The events, in the hub's line format.
    pub events: String,
}

impl Store {
    /// Stores a batch. Adding the same batch again, as after a timeout, changes nothing.
    pub async fn add_audit(&self, batch: &AuditBatch) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        let added =
            query("INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO NOTHING")
                .bind(batch.id.to_string())
                .bind(batch.earliest.as_millisecond())
                .bind(batch.latest.as_millisecond())
                .bind(i64::from(batch.is_unprivileged))
                .bind(i64::try_from(batch.events.len()).unwrap_or(i64::MAX))
                .bind(batch.events.as_str())
                .execute(&mut transaction)
                .await?;
        if added > 0 {
            // The counter's row stays locked until the commit, so places are in the order of commits.
            let next = query("UPDATE audit_places SET latest = latest + 1 RETURNING latest");
            let place = next.fetch_number(&mut transaction).await?;
            let number = query("INSERT INTO audit_order VALUES ($1, $2)");
            number.bind(place).bind(batch.id.to_string()).execute(&mut transaction).await?;
        }
        transaction.commit().await
    }

    /// Returns the events of the next batches, going back in time, that may hold requests within `span`.
    /// It reads about `bytes` of events, and also returns the next page's cursor, or `None` at the end.
    pub async fn read_audit(
        &self,
        span: RangeInclusive<Timestamp>,
        after: Option<AuditCursor>,
        bytes: i64,
    ) -> Result<(Vec<String>, Option<AuditCursor>), Error> {
        let (since, until) = span.into_inner();
        let (time, id) = after.map_or((i64::MAX, String::new()), |at| {
            (at.time.as_millisecond(), at.batch.to_string())
        });
        let within = |select: &'static str| {
            query(select).bind(time).bind(id.clone()).bind(until.as_millisecond())
        };
        let sizes =
            "SELECT latest, id, bytes FROM audit WHERE (latest, id) < ($1, $2) AND earliest <= $3
            AND latest >= $4 ORDER BY latest DESC, id DESC LIMIT $5";
        let sizes = within(sizes)
            .bind(since.as_millisecond())
            .bind(STEP_ROWS)
            .fetch_all(&self.pool)
            .await?;
        let mut total = 0;
        let mut count = 0;
        let mut last = None;
        for row in &sizes {
            total += rows::number(row, "bytes")?;
            count += 1;
            last = Some(AuditCursor {
                time: rows::time(row, "latest")?,
                batch: rows::text(row, "id")?,
            });
            if total >= bytes {
                break;
            }
        }
        let Some(last) = last else { return Ok((Vec::new(), None)) };
        let events = "SELECT events FROM audit WHERE (latest, id) < ($1, $2) AND earliest <= $3 AND (latest, id) >= ($4, $5)";
        let found = within(events)
            .bind(last.time.as_millisecond())
            .bind(last.batch.to_string())
            .fetch_all(&self.pool)
            .await?;
        let events = found.iter().map(|row| rows::text(row, "events")).collect::<Result<_, _>>()?;
        Ok((events, (total >= bytes || count == STEP_ROWS).then_some(last)))
    }

    /// Returns the total size of the events in either the unprivileged or the other batches.
    pub async fn audit_bytes(&self, is_unprivileged: bool) -> Result<i64, Error> {
        let sum = "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM audit WHERE strangers = $1";
        query(sum).bind(i64::from(is_unprivileged)).fetch_number(&self.pool).await
    }

    /// Deletes some of the oldest batches: those that ended before `cutoff`, and more until `excess`
    /// bytes are gone. Returns the number of bytes deleted, which is 0 once there is nothing to do.
    pub async fn prune_audit(
        &self,
        is_unprivileged: bool,
        cutoff: Timestamp,
        excess: i64,
    ) -> Result<i64, Error> {
        const STEP_BYTES: i64 = 32 << 20;
        let oldest =
            "SELECT latest, id, bytes FROM audit WHERE strangers = $1 ORDER BY latest, id LIMIT $2";
        let oldest = query(oldest)
            .bind(i64::from(is_unprivileged))
            .bind(STEP_ROWS)
            .fetch_all(&self.pool)
            .await?;
        let mut freed = 0;
        let mut last = None;
        for row in &oldest {
            if freed >= STEP_BYTES || (freed >= excess && rows::time(row, "latest")? >= cutoff) {
                break;
            }
            freed += rows::number(row, "bytes")?;
            last = Some(row);
        }
        if let Some(last) = last {
            query("DELETE FROM audit WHERE strangers = $1 AND (latest, id) <= ($2, $3)")
                .bind(i64::from(is_unprivileged))
                .bind(rows::number(last, "latest")?)
                .bind(rows::text::<String>(last, "id")?)
                .execute(&self.pool)
                .await?;
        }
        Ok(freed)
    }
}
