//! The audit log, in batches. A row for each request would cost more than the request.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use towline_api::BatchId;
use towline_api::v1::AuditCursor;

use crate::database::query;
use crate::{Error, Store, rows};

/// Rows that are looked at for one step of reading or of pruning.
const STEP_ROWS: i64 = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditBatch {
    pub id: BatchId,
    /// When the first and the last of its requests came.
    pub earliest: Timestamp,
    pub latest: Timestamp,
    /// Whether they are from callers who may do nothing.
    pub is_unprivileged: bool,
    pub events: String,
}

impl Store {
    /// A batch may be added twice, as after a timeout.
    pub async fn add_audit(&self, batch: &AuditBatch) -> Result<(), Error> {
        query("INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO NOTHING")
            .bind(batch.id.to_string())
            .bind(batch.earliest.as_millisecond())
            .bind(batch.latest.as_millisecond())
            .bind(i64::from(batch.is_unprivileged))
            .bind(i64::try_from(batch.events.len()).unwrap_or(i64::MAX))
            .bind(batch.events.as_str())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// The events of the next batches, going back in time, that may hold requests from within `span`:
    /// about `bytes` of them. With them comes the place to go on from, unless they were the last.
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

    pub async fn audit_bytes(&self, of_strangers: bool) -> Result<i64, Error> {
        let sum = "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM audit WHERE strangers = $1";
        query(sum).bind(i64::from(of_strangers)).fetch_number(&self.pool).await
    }

    /// Deletes some of the oldest batches: those that ended before `cutoff`, and more until `excess`
    /// bytes are gone. Returns how many bytes that was, which is 0 once there is nothing to do.
    pub async fn prune_audit(
        &self,
        of_strangers: bool,
        cutoff: Timestamp,
        excess: i64,
    ) -> Result<i64, Error> {
        const STEP_BYTES: i64 = 32 << 20;
        let oldest =
            "SELECT latest, id, bytes FROM audit WHERE strangers = $1 ORDER BY latest, id LIMIT $2";
        let oldest = query(oldest)
            .bind(i64::from(of_strangers))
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
                .bind(i64::from(of_strangers))
                .bind(rows::number(last, "latest")?)
                .bind(rows::text::<String>(last, "id")?)
                .execute(&self.pool)
                .await?;
        }
        Ok(freed)
    }
}
