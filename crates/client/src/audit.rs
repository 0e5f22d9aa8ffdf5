//! Reading the audit log, page by page.

use towline_api::v1::{AuditEvent, AuditQuery, AuditTail, Call, FollowAudit, LatestEvents};

use crate::{Client, Error};

/// The events that a search of the audit log found.
pub struct AuditResult {
    /// The events, with the earliest first.
    pub events: Vec<AuditEvent>,
    /// Whether there may be earlier events that match.
    pub is_truncated: bool,
}

impl Client {
    /// Waits up to 10 s for matching events that are stored after a position. With no position, it returns the
    /// log's current one.
    pub async fn follow_audit(
        &self,
        query: &AuditQuery,
        after: Option<i64>,
    ) -> Result<AuditTail, Error> {
        self.call(Call::FollowAudit, &[], Some(&FollowAudit { query: query.clone(), after })).await
    }

    /// Returns the latest `limit` events that match `query`.
    pub async fn audit(&self, mut query: AuditQuery, limit: usize) -> Result<AuditResult, Error> {
        let mut latest = LatestEvents::new(limit);
        loop {
            query.cursor = latest.add_page(self.call(Call::Audit, &[], Some(&query)).await?);
            if query.cursor.is_none() {
                latest.events.reverse();
                return Ok(AuditResult {
                    events: latest.events,
                    is_truncated: latest.is_truncated,
                });
            }
        }
    }
}
