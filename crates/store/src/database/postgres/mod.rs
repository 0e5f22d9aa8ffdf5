//! A pool of PostgreSQL connections.
//!
//! Each statement is parsed, bound and run in one exchange, and a connection keeps no state
//! between transactions. So a pooler such as PgBouncer works in any mode that allows transactions.

mod connect;
mod password_file;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

pub use self::connect::ConnectError;
use self::connect::Session;
pub use self::url::PostgresUrl;
use super::{Access, Cell, Error, Query, Row};

const CONNECTIONS: usize = 8;
/// How long a statement waits while all connections are in use.
const WAIT: Duration = Duration::from_secs(2);
/// A connection is replaced at this age, so that a host name's new address is taken up.
const LIFETIME: Duration = Duration::from_secs(1800);

pub(crate) struct Pool {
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
pub(crate) struct Connection {
    pool: Arc<Pool>,
    session: Option<Session>,
    is_busy: bool,
    _permit: OwnedSemaphorePermit,
}

pub(crate) struct Transaction(Option<Connection>);

impl Pool {
    pub(super) async fn open(url: &PostgresUrl, access: Access) -> Result<Arc<Self>, Error> {
        let pool = Arc::new(Self {
            url: url.clone(),
            access,
            permits: Arc::new(Semaphore::new(CONNECTIONS)),
            idle: Mutex::new(Idle { sessions: Vec::new(), discarded: Instant::now() }),
            last_host: AtomicUsize::new(0),
        });
        pool.take().await.map(|_| pool)
    }

    pub(super) async fn take(self: &Arc<Self>) -> Result<Connection, Error> {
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

    pub(super) fn discard_connections(&self) {
        *self.idle.lock() = Idle { sessions: Vec::new(), discarded: Instant::now() };
    }

    pub(super) async fn begin(self: &Arc<Self>) -> Result<Transaction, Error> {
        let mut connection = self.take().await?;
        connection.run_script("BEGIN").await?;
        Ok(Transaction(Some(connection)))
    }
}

fn parameters(query: &Query) -> Vec<(&(dyn ToSql + Sync), Type)> {
    fn typed(cell: &Cell) -> (&(dyn ToSql + Sync), Type) {
        match cell {
            Cell::Number(number) => (number, Type::INT8),
            Cell::Text(text) => (text, Type::TEXT),
        }
    }
    query.parameters.iter().map(typed).collect()
}

fn read(row: &tokio_postgres::Row) -> Result<Row, Error> {
    let mut cells = Vec::new();
    for (index, column) in row.columns().iter().enumerate() {
        let cell = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.map(Cell::Number),
            _ => row.try_get::<_, Option<String>>(index)?.map(Cell::Text),
        };
        cells.extend(cell.map(|cell| (column.name().to_owned(), cell)));
    }
    Ok(Row(cells))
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

    pub(super) async fn execute(&mut self, query: &Query) -> Result<u64, Error> {
        let result = self.start().client.execute_typed(&query.sql, &parameters(query)).await;
        self.finish(result)
    }

    pub(super) async fn fetch(&mut self, query: &Query) -> Result<Vec<Row>, Error> {
        let result = self.start().client.query_typed(&query.sql, &parameters(query)).await;
        self.finish(result)?.iter().map(read).collect()
    }

    pub(super) async fn run_script(&mut self, script: &str) -> Result<(), Error> {
        let result = self.start().client.batch_execute(script).await;
        self.finish(result)
    }

    pub(super) async fn check_writable(&mut self) -> Result<(), Error> {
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
    pub(super) fn connection(&mut self) -> &mut Connection {
        self.0.as_mut().expect("only a commit or a drop takes the connection")
    }

    pub(super) async fn commit(mut self) -> Result<(), Error> {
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
