//! Starting many requests at a steady pace.

use std::time::Duration;

use tokio::sync::Semaphore;

/// How many requests may be new at once. Each needs a connection, unless an earlier request has left one.
const NEW_REQUESTS: usize = 64;
/// A request stops counting as new after this time, so clusters that hang do not hold up the others.
const NEW_TIME: Duration = Duration::from_millis(50);
const OPEN_REQUESTS: usize = 1000;

pub(crate) struct Pacer {
    new: Semaphore,
    open: Semaphore,
}

impl Pacer {
    pub(crate) fn new() -> Self {
        Self { new: Semaphore::new(NEW_REQUESTS), open: Semaphore::new(OPEN_REQUESTS) }
    }

    /// Runs the future that `start` returns, once it is its turn.
    pub(crate) async fn run<T>(&self, start: impl AsyncFnOnce() -> T) -> T {
        let _open = self.open.acquire().await;
        let new = self.new.acquire().await;
        // The future is boxed, so that a request takes little memory until its turn.
        let mut request = Box::pin(start());
        if let Ok(done) = tokio::time::timeout(NEW_TIME, &mut request).await {
            return done;
        }
        drop(new);
        request.await
    }
}
