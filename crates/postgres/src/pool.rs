//! A pool of PostgreSQL connections.
//!
//! Each statement is parsed, bound and run in one exchange, and a connection keeps no state
//! between transactions. So a pooler such as PgBouncer works in any mode that allows transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use crate::connect::Session;
use crate::{Access, ConnectError, Error, PostgresUrl};

const CONNECTIONS: usize = 8;
/// How long a statement waits while all connections are in use.
const WAIT: Duration = Duration::from_secs(2);
/// A connection is replaced at this age, so that a host name's new address is taken up.
const LIFETIME: Duration = Duration::from_secs(1800);

/// The value of one of `$1`, `$2` and so on, with its type.
pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// Up to eight connections to one database.
pub struct Pool {
    url: PostgresUrl,
    access: Access,
    permits: Arc<Semaphore>,
    idle: Mutex<Idle>,
    /// The index, among the URL's hosts, of the host that last worked.
    last_host: AtomicUsize,
}

struct Idle {
    sessions: Vec<Session>,
    /// A session that was opened before this time is not used again.
    discarded: Instant,
}

/// A connection in use. It returns to its pool when it is dropped, unless a statement was cancelled half way.
pub struct Connection {
    pool: Arc<Pool>,
    session: Option<Session>,
    is_busy: bool,
    _permit: OwnedSemaphorePermit,
}

/// An open transaction, which is rolled back if it is dropped before its commit.
pub struct Transaction(Option<Connection>);

impl Pool {
    /// Makes the first connection, so that a wrong URL fails here with its cause.
    pub async fn open(url: &PostgresUrl, access: Access) -> Result<Arc<Self>, Error> {
        let pool = Arc::new(Self {
            url: url.clone(),
            access,
            permits: Arc::new(Semaphore::new(CONNECTIONS)),
            idle: Mutex::new(Idle { sessions: Vec::new(), discarded: Instant::now() }),
            last_host: AtomicUsize::new(0),
        });
        pool.take().await.map(|_| pool)
    }

    /// Returns an idle connection, or opens a new one.
    pub async fn take(self: &Arc<Self>) -> Result<Connection, Error> {
        let permit = timeout(WAIT, self.permits.clone().acquire_owned()).await;
        let permit = permit.ok().and_then(Result::ok).ok_or(Error::Busy)?;
        let session = match self.take_idle() {
            Some(session) => session,
            None => {
                let first_host = self.last_host.load(Ordering::Relaxed);
                let session = Box::pin(Session::open(&self.url, first_host, self.access)).await?;
                self.last_host.store(session.host, Ordering::Relaxed);
                session
            }
        };
        Ok(Connection {
            pool: self.clone(),
            session: Some(session),
            is_busy: false,
            _permit: permit,
        })
    }

    fn take_idle(&self) -> Option<Session> {
        let Idle { sessions, discarded } = &mut *self.idle.lock();
        sessions.retain(|session| {
            !session.client.is_closed()
                && session.opened > *discarded
                && session.opened.elapsed() < LIFETIME
        });
        sessions.pop()
    }

    /// Closes the idle connections, and keeps those that are in use from being used again.
    pub fn discard_connections(&self) {
        *self.idle.lock() = Idle { sessions: Vec::new(), discarded: Instant::now() };
    }

    /// Opens a transaction.
    pub async fn begin(self: &Arc<Self>) -> Result<Transaction, Error> {
        let mut connection = self.take().await?;
        connection.run_script("BEGIN").await?;
        Ok(Transaction(Some(connection)))
    }
}

impl Connection {
    fn start(&mut self) -> &Session {
        self.is_busy = true;
        self.session.as_ref().expect("only dropping the connection takes its session")
    }

    fn finish<T>(&mut self, result: Result<T, tokio_postgres::Error>) -> Result<T, Error> {
        self.is_busy = false;
        match result {
            Err(error) if error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                Err(self.leave_standby())
            }
            other => Ok(other?),
        }
    }

    /// Discards the pool's connections, which would stay with the standby for ever. New ones may reach the primary.
    fn leave_standby(&self) -> Error {
        self.pool.discard_connections();
        ConnectError::ReadOnly.into()
    }

    /// Runs a statement, and returns how many rows it changed.
    pub async fn execute(&mut self, sql: &str, values: &[Parameter<'_>]) -> Result<u64, Error> {
        let result = self.start().client.execute_typed(sql, values).await;
        self.finish(result)
    }

    /// Runs a statement, and returns its rows.
    pub async fn fetch(&mut self, sql: &str, values: &[Parameter<'_>]) -> Result<Vec<Row>, Error> {
        let result = self.start().client.query_typed(sql, values).await;
        self.finish(result)
    }

    /// Runs any number of statements that have no parameters.
    pub async fn run_script(&mut self, script: &str) -> Result<(), Error> {
        let result = self.start().client.batch_execute(script).await;
        self.finish(result)
    }

    /// Fails if the server has become a standby, which still answers reads.
    pub async fn check_writable(&mut self) -> Result<(), Error> {
        let result = self.start().is_read_only().await;
        if self.finish(result)? { Err(self.leave_standby()) } else { Ok(()) }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.is_busy {
            self.pool.idle.lock().sessions.extend(self.session.take());
        }
    }
}

impl Transaction {
    /// Returns the connection on which the transaction is open.
    pub fn connection(&mut self) -> &mut Connection {
        self.0.as_mut().expect("only a commit or a drop takes the connection")
    }

    /// Commits the transaction.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.connection().run_script("COMMIT").await?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let Some(mut connection) = self.0.take().filter(|own| !own.is_busy) else { return };
        // Unless the rollback succeeds, the connection is closed, which also ends the transaction.
        connection.is_busy = true;
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                if !matches!(timeout(WAIT, connection.run_script("ROLLBACK")).await, Ok(Ok(()))) {
                    connection.session.take();
                }
            });
        }
    }
}
