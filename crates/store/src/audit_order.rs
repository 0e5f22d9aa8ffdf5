//! Reading the audit log in the order in which it was stored, and how far each AuditSink has read.

use jiff::Timestamp;
use towline_api::ObjectName;
use towline_api::objects::Kind;

use crate::database::query;
use crate::{Error, Store, rows};

/// The most batches that one read returns.
const STEP_ROWS: i64 = 200;

/// A batch of audit events, with its place in the log.
#[derive(Debug)]
pub struct OrderedBatch {
    /// The batch's number. A gap before it means that batches were deleted.
    pub place: i64,
    /// The events, in the hub's line format.
    pub events: String,
}

/// How far an AuditSink has come.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SinkProgress {
    /// The place of the last batch that was delivered, or 0 before the first.
    pub place: i64,
    /// Why the last delivery failed, if it did.
    pub problem: Option<String>,
}

fn sink_id(name: &ObjectName) -> String {
    format!("{}/{name}", Kind::AuditSink)
}

impl Store {
    /// Returns the place of the latest batch.
    pub async fn audit_place(&self) -> Result<i64, Error> {
        query("SELECT latest FROM audit_places").fetch_number(&self.pool).await
    }

    /// Returns the next batches after `place`, with about `bytes` of events.
    pub async fn audit_after(&self, place: i64, bytes: i64) -> Result<Vec<OrderedBatch>, Error> {
        let sizes = "SELECT place, bytes FROM audit_order JOIN audit USING (id) WHERE place > $1
            ORDER BY place LIMIT $2";
        let mut total = 0;
        let mut last = place;
        for row in query(sizes).bind(place).bind(STEP_ROWS).fetch_all(&self.pool).await? {
            last = rows::number(&row, "place")?;
            total += rows::number(&row, "bytes")?;
            if total >= bytes {
                break;
            }
        }
        if last == place {
            return Ok(Vec::new());
        }
        let events = "SELECT place, events FROM audit_order JOIN audit USING (id)
            WHERE place > $1 AND place <= $2 ORDER BY place";
        let found = query(events).bind(place).bind(last).fetch_all(&self.pool).await?;
        let batch = |row| {
            Ok(OrderedBatch {
                place: rows::number(row, "place")?,
                events: rows::text(row, "events")?,
            })
        };
        found.iter().map(batch).collect()
    }

    /// Returns the time of the oldest batch that some AuditSink has yet to get.
    pub async fn oldest_undelivered_audit(&self) -> Result<Option<Timestamp>, Error> {
        let oldest = "SELECT MIN(latest) AS oldest FROM audit_order JOIN audit USING (id) WHERE place >
            (SELECT MIN(COALESCE(place, 0)) FROM objects LEFT JOIN audit_sinks USING (id) WHERE id LIKE $1)";
        let row =
            query(oldest).bind(format!("{}/%", Kind::AuditSink)).fetch_one(&self.pool).await?;
        rows::optional_time(&row, "oldest")
    }

    /// Returns how far an AuditSink has come.
    pub async fn sink_progress(&self, name: &ObjectName) -> Result<SinkProgress, Error> {
        let select = query("SELECT * FROM audit_sinks WHERE id = $1").bind(sink_id(name));
        let Some(row) = select.fetch_optional(&self.pool).await? else {
            return Ok(SinkProgress::default());
        };
        let problem = Some(rows::text::<String>(&row, "problem")?).filter(|text| !text.is_empty());
        Ok(SinkProgress { place: rows::number(&row, "place")?, problem })
    }

    /// Stores how far an AuditSink has come, unless it has been deleted.
    pub async fn set_sink_progress(
        &self,
        name: &ObjectName,
        SinkProgress { place, problem }: &SinkProgress,
    ) -> Result<(), Error> {
        let set = "INSERT INTO audit_sinks SELECT id, CAST($2 AS BIGINT), CAST($3 AS TEXT) FROM objects WHERE id = $1
            ON CONFLICT (id) DO UPDATE SET place = excluded.place, problem = excluded.problem";
        let set = query(set).bind(sink_id(name)).bind(*place);
        set.bind(problem.as_deref().unwrap_or_default()).execute(&self.pool).await.map(drop)
    }
}
