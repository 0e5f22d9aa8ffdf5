//! The calls for recorded sessions.

use towline_api::RequestId;
use towline_api::v1::{Call, Recording, RecordingList, RecordingQuery, ReplayPage, ReplayRequest};

use crate::{Client, Error};

impl Client {
    /// Returns the latest recordings that match, up to the query's limit.
    pub async fn recordings(&self, mut query: RecordingQuery) -> Result<RecordingList, Error> {
        let limit = query.limit;
        let mut recordings: Vec<Recording> = Vec::new();
        loop {
            let page: RecordingList = self.call(Call::Recordings, &[], Some(&query)).await?;
            // A page starts at the time at which the one before it stopped, so the two may overlap.
            let known = recordings.iter().rev().take_while(|it| Some(it.began) == query.until);
            let known = Vec::from_iter(known.map(|it| it.id));
            recordings.extend(page.recordings.into_iter().filter(|it| !known.contains(&it.id)));
            query.limit = limit
                .map(|limit| limit.saturating_sub(recordings.len().try_into().unwrap_or(u16::MAX)));
            if page.older.is_none()
                || page.older == query.until
                || query.limit.is_none_or(|left| left == 0)
            {
                return Ok(RecordingList { recordings, older: page.older });
            }
            query.until = page.older;
        }
    }

    /// Reads the stretch of a recording that starts at the part `from`.
    pub async fn replay(&self, id: RequestId, from: u32) -> Result<ReplayPage, Error> {
        self.call(Call::Replay, &[&id.to_string()], Some(&ReplayRequest { from })).await
    }
}
