//! Commits a batch of changes: first to the journal, and then to the database.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::runtime::Handle;

use super::Transaction;
use crate::crypto::MasterKey;
use crate::database::{Changes, Database, DatabaseError, Writer};
use crate::journal::{self, FileName, Quorum, ReplayError, WriteError};
use crate::names::Time;
use crate::records::local::{self, Head, Position, SegmentId};
use crate::records::{Layout, Records};
use crate::store::Stores;

pub(super) type Job = Box<dyn FnOnce(&mut Transaction<'_>) -> Reply + Send>;

/// The outcome of a change, which is sent only if its batch commits. Even a refusal may rest on an earlier
/// change of the same batch.
pub(super) struct Reply {
    pub(super) is_kept: bool,
    pub(super) send: Box<dyn FnOnce() + Send>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommitError {
    #[error("cannot use the index: {0}")]
    Database(#[from] DatabaseError),
    #[error("the index belongs to a service with another master key")]
    OtherService,
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error(transparent)]
    Journal(#[from] WriteError),
}

impl CommitError {
    /// Returns whether the fault is in the content of the database.
    pub(crate) fn is_damaged_index(&self) -> bool {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match self {
            Self::Database(cause) | Self::Replay(ReplayError::Database(cause)) => match cause {
                DatabaseError::Sqlite(error) => {
                    matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase))
                }
                other => matches!(other, DatabaseError::Damaged { .. }),
            },
            _ => false,
        }
    }
}

pub(crate) struct Committer {
    pub(super) database: Arc<dyn Database>,
    stores: Arc<Stores>,
    key: Arc<MasterKey>,
    /// The run of the database server and the position at the last commit. `None` means that the index may be
    /// behind the journal.
    last: Option<(i64, Position)>,
    is_failing: bool,
}

impl Committer {
    pub(crate) fn new(
        database: Arc<dyn Database>,
        stores: Arc<Stores>,
        key: Arc<MasterKey>,
    ) -> Self {
        Self { database, stores, key, last: None, is_failing: false }
    }

    fn head(&self, writer: &mut dyn Writer) -> Result<Head, CommitError> {
        let service = self.key.service_id();
        match writer.get(&Head::key())? {
            Some(head) if head.service != service => Err(CommitError::OtherService),
            head => Ok(head.unwrap_or(Head { service, ..Head::default() })),
        }
    }

    /// Brings the index up to date with the journal, and returns how many changes it then has. With
    /// `starts_empty`, the index is first emptied. It blocks.
    pub(crate) fn catch_up(
        &mut self,
        starts_empty: bool,
        allows_missing: bool,
    ) -> Result<u64, CommitError> {
        let mut writer = self.database.write(false)?;
        let mut head = self.head(&mut *writer)?;
        if starts_empty {
            // The old index still tells where the stores are.
            self.stores.follow(&writer.get_or_default(&Layout::key())?);
            writer.clear()?;
            head = self.head(&mut *writer)?;
        }
        journal::catch_up(&mut *writer, &mut head, &self.stores, &self.key, allows_missing)?;
        let server_run = writer.server_run();
        // An index is never replaced by nothing.
        if head.position.number > 0 {
            writer.commit()?;
        }
        self.last = Some((server_run, head.position));
        Ok(head.position.number)
    }

    pub(super) fn run(&mut self, jobs: Vec<Job>) {
        let outcome = self.commit(jobs);
        match (&outcome, self.is_failing) {
            (Err(cause), false) => tracing::error!("cannot record changes: {cause}"),
            (Ok(()), true) => tracing::info!("changes are recorded again"),
            _ => {}
        }
        self.is_failing = outcome.is_err();
        if let Err(CommitError::Database(_)) = outcome {
            self.last = None;
        }
    }

    fn commit(&mut self, jobs: Vec<Job>) -> Result<(), CommitError> {
        let known = self.stores.layout();
        // If every store has every change, any one of them can bring the index back after a power cut.
        let mut writer = self.database.write(known.least_copies() >= known.stores.len())?;
        let mut head = self.head(&mut *writer)?;
        // A database that has been restored, or replaced by a standby, may lack changes that were acknowledged.
        let server_run = writer.server_run();
        if self.last.is_none_or(|(run, position)| run != server_run || head.position < position) {
            journal::catch_up(&mut *writer, &mut head, &self.stores, &self.key, false)?;
        }

        let clock = writer.time().max(head.position.time);
        let mut transaction = Transaction::new(&mut *writer, &self.stores, clock);
        self.stores.follow(&transaction.layout()?);
        let mut replies = Vec::new();
        for job in jobs {
            // A panic fails only its own change.
            let reply = catch_unwind(AssertUnwindSafe(|| job(&mut transaction))).ok();
            transaction.end_change(reply.as_ref().is_some_and(|reply| reply.is_kept));
            replies.extend(reply);
        }
        let layout = transaction.layout()?;
        let time = transaction.unique_time();
        let (changes, quorum) = transaction.finish();
        self.record(&mut *writer, &mut head, changes, time, &layout, quorum)?;
        writer.commit()?;

        self.last = Some((server_run, head.position));
        self.stores.follow(&layout);
        replies.into_iter().for_each(|reply| (reply.send)());
        Ok(())
    }

    /// Applies the changes within the open transaction, and writes their segment.
    fn record(
        &self,
        writer: &mut dyn Writer,
        head: &mut Head,
        mut changes: Changes,
        time: Time,
        layout: &Layout,
        quorum: Quorum,
    ) -> Result<(), CommitError> {
        let journaled = changes.iter().filter(|(key, _)| !local::is_local(key));
        let content =
            journal::encode_changes(journaled.map(|(key, value)| (&key[..], value.as_deref())));
        if content.is_empty() {
            return Ok(writer.apply(&changes)?);
        }
        let position = Position { number: head.position.number + 1, time };
        let id = SegmentId { position, parent: head.position.time };
        journal::note_segment(head, id, content.len(), &mut changes);
        writer.apply(&changes)?;

        let name = FileName::Segment(id);
        let sealed = self.key.seal(&name.path(), &content);
        Handle::current().block_on(async {
            let stores = self.stores.writable(layout.stores.keys()).await;
            Ok(journal::write(&stores, name, sealed.into(), quorum).await?)
        })
    }
}
