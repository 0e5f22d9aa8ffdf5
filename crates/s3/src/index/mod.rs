//! The index, through which every read and every change of a record goes.
//!
//! One task commits all of a replica's changes. It runs those that are waiting in one transaction, writes one
//! segment of the journal for them, and then commits. Changes are thus serial, which makes conditions and
//! quotas exact, and many changes share each sync.

mod commit;
mod transaction;

use std::sync::Arc;

use s3s::{S3Error, S3Result, s3_error};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::commit::{CommitError, Committer};
use self::commit::{Job, Reply};
pub(crate) use self::transaction::Transaction;
use crate::database::{Database, View};
use crate::limits;

/// With PostgreSQL, the other connections of the pool are left to the committer.
const CONCURRENT_READS: u16 = 6;
const BATCH: usize = 256;

type Read = Box<dyn FnOnce(S3Result<&mut dyn View>) + Send>;

pub(crate) struct Index {
    database: Arc<dyn Database>,
    reads: Arc<Semaphore>,
    jobs: mpsc::Sender<Job>,
    _committer: AbortOnDropHandle<()>,
}

fn uncommitted() -> S3Error {
    s3_error!(
        ServiceUnavailable,
        "The service could not record the change, which may or may not take effect. Its log has the cause."
    )
}

impl Index {
    pub(crate) fn start(mut committer: Committer) -> Self {
        let database = committer.database.clone();
        let (jobs, mut waiting) = mpsc::channel(limits::QUEUED_CHANGES);
        let task = tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, BATCH).await > 0 {
                let jobs = std::mem::take(&mut batch);
                let commit = move || {
                    committer.run(jobs);
                    committer
                };
                let Ok(back) = tokio::task::spawn_blocking(commit).await else { return };
                committer = back;
            }
        });
        let reads = Arc::new(Semaphore::new(CONCURRENT_READS.into()));
        Self { database, reads, jobs, _committer: AbortOnDropHandle::new(task) }
    }

    /// Reads records. Every change that has been acknowledged is seen.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn View) -> S3Result<T> + Send + 'static,
    ) -> S3Result<T> {
        let (reply, answer) = oneshot::channel();
        self.start_read(Box::new(|view| drop(reply.send(view.and_then(read))))).await;
        answer.await.map_err(S3Error::internal_error)?
    }

    /// The read is boxed, so that the code that spawns it is compiled only once.
    async fn start_read(&self, read: Read) {
        let permit = self.reads.clone().acquire_owned().await;
        let database = self.database.clone();
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            match database.view() {
                Ok(mut view) => read(Ok(&mut *view)),
                Err(error) => read(Err(error.into())),
            }
        });
    }

    /// Runs `change` with no other change beside it, and returns once it is durable. If `change` fails,
    /// nothing that it did is kept. Dropping the future does not cancel the change.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Transaction<'_>) -> S3Result<T> + Send + 'static,
    ) -> S3Result<T> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(|transaction| {
            let result = change(transaction);
            Reply { is_kept: result.is_ok(), send: Box::new(|| drop(reply.send(result))) }
        });
        self.jobs.try_send(job).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => {
                s3_error!(SlowDown, "Too many writes are waiting.")
            }
            mpsc::error::TrySendError::Closed(_) => uncommitted(),
        })?;
        answer.await.map_err(|_| uncommitted())?
    }

    /// Waits for every commit that is under way on any replica, and takes up the current layout.
    pub(crate) async fn sync(&self) -> S3Result {
        self.write(|_| Ok(())).await
    }

    /// Waits for the changes that are queued, and closes the database.
    pub(crate) async fn close(&self) {
        let _ = self.sync().await;
        let _ = self.reads.acquire_many(CONCURRENT_READS.into()).await;
        self.database.close();
    }
}
