//! Reading the audit log, page by page.

use towline_api::v1::{AuditEvent, AuditQuery, Call, Latest};

use crate::{Client, Error};

// RENAME AuditResult
pub struct Found {
    /// The earliest first.
    pub events: Vec<AuditEvent>,
    /// Whether there may be earlier ones.
    // RENAME is_truncated
    pub is_cut: bool,
}

impl Client {
    /// The latest `limit` events that `query` admits.
    pub async fn audit(&self, mut query: AuditQuery, limit: usize) -> Result<Found, Error> {
        let mut latest = Latest::new(limit);
        loop {
            query.cursor = latest.take(self.call(Call::Audit, &[], Some(&query)).await?);
            if query.cursor.is_none() {
                latest.events.reverse();
                return Ok(Found { events: latest.events, is_cut: latest.is_cut });
            }
        }
    }
}
