//! The index of recorded sessions, and the parts of those that are kept in the database.

use jiff::Timestamp;
use towline_api::v1::Recording;
use towline_api::{RequestId, User};

use crate::database::{Row, query};
use crate::{Error, Store, rows};

/// The most recordings that one read returns.
const STEP_ROWS: i64 = 500;

/// A recording in the index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordingRecord {
    /// What users are shown.
    pub recording: Recording,
    /// Whether the parts are in the database, and not in a folder or a bucket.
    pub is_in_database: bool,
}

/// How many bytes of recordings are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordingUsage {
    /// The bytes of all recordings.
    pub total: i64,
    /// The bytes of one user's recordings.
    pub own: i64,
}

impl RecordingRecord {
    fn read(row: &Row) -> Result<Self, Error> {
        let is_in_database = rows::number(row, "in_database")? != 0;
        Ok(Self { recording: rows::json(row, "summary")?, is_in_database })
    }
}

impl Store {
    /// Adds a recording to the index, or replaces it there.
    pub async fn put_recording(&self, record: &RecordingRecord) -> Result<(), Error> {
        let recording = &record.recording;
        let put = "INSERT INTO recordings VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (id) DO UPDATE SET updated = $3, bytes = $5, summary = $7";
        query(put)
            .bind(recording.id.to_string())
            .bind(recording.began.as_millisecond())
            .bind(recording.updated.as_millisecond())
            .bind(recording.actor.user.as_ref().map_or("", User::as_str))
            .bind(i64::from(recording.bytes))
            .bind(i64::from(record.is_in_database))
            .bind(rows::to_json(recording))
            .execute(&self.pool)
            .await
            .map(drop)
    }

    /// Returns one recording of the index.
    pub async fn recording(&self, id: RequestId) -> Result<Option<RecordingRecord>, Error> {
        let select = query("SELECT * FROM recordings WHERE id = $1").bind(id.to_string());
        select.fetch_optional(&self.pool).await?.as_ref().map(RecordingRecord::read).transpose()
    }

    /// Returns the next recordings, going back in time, that began from `since` to `until`. Of those that
    /// began at `until`, only the ones whose ids are less than `before` are returned.
    pub async fn recordings(
        &self,
        since: Timestamp,
        until: Timestamp,
        before: Option<RequestId>,
    ) -> Result<Vec<RecordingRecord>, Error> {
        let select = "SELECT * FROM recordings WHERE began >= $1 AND (began, id) < ($2, $3)
            ORDER BY began DESC, id DESC LIMIT $4";
        let found = query(select)
            .bind(since.as_millisecond())
            .bind(until.as_millisecond() + i64::from(before.is_none()))
            .bind(before.map(|id| id.to_string()).unwrap_or_default())
            .bind(STEP_ROWS)
            .fetch_all(&self.pool)
            .await?;
        found.iter().map(RecordingRecord::read).collect()
    }

    /// Returns some of the recordings that were last written before `cutoff`.
    pub async fn recordings_before(
        &self,
        cutoff: Timestamp,
    ) -> Result<Vec<RecordingRecord>, Error> {
        let select =
            "SELECT * FROM recordings WHERE began < $1 AND updated < $1 ORDER BY began LIMIT $2";
        let found = query(select).bind(cutoff.as_millisecond()).bind(STEP_ROWS);
        found.fetch_all(&self.pool).await?.iter().map(RecordingRecord::read).collect()
    }

    /// Returns the size of all recordings, and of those of `user`.
    pub async fn recording_usage(&self, user: &User) -> Result<RecordingUsage, Error> {
        let sums = "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) AS total,
            CAST(COALESCE(SUM(CASE WHEN user_name = $1 THEN bytes END), 0) AS BIGINT) AS own FROM recordings";
        let row = query(sums).bind(user.as_str()).fetch_one(&self.pool).await?;
        Ok(RecordingUsage { total: rows::number(&row, "total")?, own: rows::number(&row, "own")? })
    }

    /// Deletes a recording from the index, with the parts that the database holds.
    pub async fn remove_recording(&self, id: RequestId) -> Result<(), Error> {
        for delete in
            ["DELETE FROM recording_parts WHERE id = $1", "DELETE FROM recordings WHERE id = $1"]
        {
            query(delete).bind(id.to_string()).execute(&self.pool).await?;
        }
        Ok(())
    }

    /// Stores one part of a recording. Storing it again, as after a timeout, changes nothing.
    pub async fn add_recording_part(
        &self,
        id: RequestId,
        number: u32,
        data: String,
    ) -> Result<(), Error> {
        let add =
            "INSERT INTO recording_parts VALUES ($1, $2, $3) ON CONFLICT (id, number) DO NOTHING";
        let add = query(add).bind(id.to_string()).bind(i64::from(number)).bind(data);
        add.execute(&self.pool).await.map(drop)
    }

    /// Returns one part of a recording, if the database holds it.
    pub async fn recording_part(
        &self,
        id: RequestId,
        number: u32,
    ) -> Result<Option<String>, Error> {
        let select = query("SELECT data FROM recording_parts WHERE id = $1 AND number = $2");
        let row = select.bind(id.to_string()).bind(i64::from(number));
        row.fetch_optional(&self.pool).await?.map(|row| rows::text(&row, "data")).transpose()
    }
}
