//! Reading the audit log in the order in which it was stored, for followers and AuditSinks.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use towline_api::Status;
use towline_api::v1::{AuditOutcome, AuditQuery, AuditTail, Call, FollowAudit};
use towline_runtime::Drain;
use towline_store::{OrderedBatch, Store};

use super::batch::{self, EventLine};
use crate::database::store_call;
use crate::error::internal_error;
use crate::limits;

const READ_BYTES: i64 = 512 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

fn parse(
    batches: &[OrderedBatch],
    after: i64,
    query: &AuditQuery,
) -> serde_json::Result<AuditTail> {
    let mut tail = AuditTail { events: Vec::new(), position: after };
    for OrderedBatch { place, events } in batches {
        // A reader that begins at the start has missed nothing.
        let missed = if tail.position == 0 { 0 } else { place - tail.position - 1 };
        if missed > 0 {
            let mut line = EventLine::new(Timestamp::now(), towline_pki::random());
            line.outcome = Some(AuditOutcome::Lost);
            line.detail = Some(format!(
                "{missed} batches of events were deleted from the log before they were read"
            ));
            tail.events.push(line.into_event(Default::default()));
        }
        tail.events.extend(batch::search(events, query)?);
        tail.position = *place;
    }
    Ok(tail)
}

/// Returns the next events after the position `after`. A gap in the log becomes an event of its own.
pub(crate) async fn read_after(
    store: &Store,
    after: i64,
    query: AuditQuery,
) -> Result<AuditTail, Status> {
    let batches = store_call(store.audit_after(after, READ_BYTES)).await?;
    if batches.is_empty() {
        return Ok(AuditTail { events: Vec::new(), position: after });
    }
    // Parsing must not block a thread that serves requests.
    let parsed = tokio::task::spawn_blocking(move || parse(&batches, after, &query));
    parsed.await.map_err(internal_error)?.map_err(internal_error)
}

/// Waits for the next events that match. Requests to follow are left out, or each would answer the next.
pub(crate) async fn follow(
    store: &Store,
    drain: &Drain,
    FollowAudit { query, after }: FollowAudit,
) -> Result<AuditTail, Status> {
    let latest = store_call(store.audit_place()).await?;
    // A restored hub numbers its log anew.
    let Some(mut after) = after.map(|after| after.min(latest)) else {
        return Ok(AuditTail { events: Vec::new(), position: latest });
    };
    let own_path = Call::FollowAudit.route().path_with(&[]);
    let deadline = Instant::now() + limits::WATCH_TIME;
    loop {
        let mut tail = read_after(store, after, query.clone()).await?;
        tail.events.retain(|event| event.path != own_path || event.outcome != AuditOutcome::Ok);
        let is_at_end = std::mem::replace(&mut after, tail.position) == tail.position;
        if !tail.events.is_empty()
            || Instant::now() >= deadline
            || is_at_end && timeout(POLL_INTERVAL, drain.started()).await.is_ok()
        {
            return Ok(tail);
        }
    }
}
