//! What every way of announcing has in common.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;

use super::plan::Plan;

/// Makes the addresses of a plan known to the network. An announcer sees no Service.
pub(crate) trait Announcer {
    /// Carries out each plan that comes.
    fn run(&mut self, plans: Plans) -> LocalBoxFuture<'_, Infallible>;

    /// Hands the node's addresses to the other nodes. Call it after [`Self::run`] has been dropped.
    fn stop(&mut self) -> LocalBoxFuture<'_, ()>;
}

/// The latest plan. There is none until the whole cluster has been read, so no plan is ever partial.
#[derive(Clone)]
pub(crate) struct Plans(pub(crate) watch::Receiver<Option<Arc<Plan>>>);

impl Plans {
    /// Waits for a plan that this receiver has not returned before.
    pub(crate) async fn next(&mut self) -> Arc<Plan> {
        while self.0.changed().await.is_ok() {
            if let Some(plan) = self.0.borrow_and_update().clone() {
                return plan;
            }
        }
        std::future::pending().await
    }
}
