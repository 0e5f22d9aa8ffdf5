//! Reading the audit log, page by page.

use towline_api::v1::{AuditEvent, AuditPage, AuditQuery, Call};

use crate::{Client, Error};

pub struct Found {
    /// The earliest first.
    pub events: Vec<AuditEvent>,
    /// Whether there may be earlier ones.
    pub is_cut: bool,
}

impl Client {
    /// The latest `limit` events that `query` admits.
    pub async fn audit(&self, mut query: AuditQuery, limit: usize) -> Result<Found, Error> {
        let (mut events, mut is_cut) = (Vec::<AuditEvent>::new(), false);
        loop {
            let page: AuditPage = self.call(Call::Audit, &[], Some(&query)).await?;
            events.extend(page.events);
            events
                .sort_by_key(|event| std::cmp::Reverse((event.time, event.duration_ms.to_bits())));
            is_cut |= events.len() > limit;
            events.truncate(limit);
            // Batches overlap in time, so a later page can hold a newer event.
            let is_settled = |next: &towline_api::v1::AuditCursor| {
                events.len() == limit && events.last().is_none_or(|last| last.time > next.time)
            };
            query.cursor = page.next.filter(|next| !is_settled(next));
            if query.cursor.is_none() {
                events.reverse();
                return Ok(Found { events, is_cut: is_cut || page.next.is_some() });
            }
        }
    }
}
