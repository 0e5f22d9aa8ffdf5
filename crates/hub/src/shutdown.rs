//! The two stages in which a hub stops: first it drains, and then it cancels its tasks.

use tokio_util::sync::CancellationToken;
use towline_runtime::Drain;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    pub(crate) drain: Drain,
    /// A token that is cancelled once the drain is over. Links last until then, to carry the last requests.
    pub(crate) stopped: CancellationToken,
}

impl Shutdown {
    /// Runs `task` until it ends or the hub has stopped.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task))
    }
}
