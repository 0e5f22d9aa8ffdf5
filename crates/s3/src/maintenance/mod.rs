//! The work that no request waits for: keeping the journal, deleting garbage, repairing and moving blobs, and
//! expiring objects. Of the replicas that share an index, one does it.

mod checkpoint;
mod expiry;
mod garbage;
mod leadership;
mod passes;
mod repair;
mod sweep;
mod upkeep;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use s3s::S3Result;
use tokio::sync::Mutex;
use tokio::time::sleep;

pub(crate) use self::expiry::expire;
pub(crate) use self::leadership::resign;
use self::passes::Passes;
use self::upkeep::Upkeep;
#[cfg(test)]
pub(crate) use self::{garbage::collect, sweep::delete_orphans};
use crate::names::Time;
use crate::storage::Storage;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// How often maintenance does what.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    /// The pause between two looks for work.
    pub(crate) tick: Duration,
    /// How long an unused blob is kept, so that a request that has just looked it up can pin it.
    pub(crate) garbage_delay: Duration,
    /// The journal grows by at least this much between two checkpoints.
    pub(crate) checkpoint_bytes: u64,
    pub(crate) scrub_interval: Duration,
}

impl Schedule {
    pub(crate) fn new(scrub_interval: Duration, is_shared: bool) -> Self {
        Self {
            tick: Duration::from_millis(500),
            garbage_delay: if is_shared { leadership::LEASE * 2 } else { Duration::from_secs(3) },
            checkpoint_bytes: 64 << 20,
            scrub_interval,
        }
    }
}

/// Says why some work failed, with the cause that a client would not be told.
pub(crate) fn describe(error: &s3s::S3Error) -> String {
    let cause = error.source().map(|cause| towline_runtime::causes(cause));
    cause.unwrap_or_else(|| error.message().unwrap_or(error.code().as_str()).to_owned())
}

/// Paces a task that runs again and again, and logs a failure when it begins.
struct Pace {
    task: &'static str,
    interval: Duration,
    is_failing: bool,
}

impl Pace {
    fn new(task: &'static str, interval: Duration) -> Self {
        Self { task, interval, is_failing: false }
    }

    async fn wait(&mut self, outcome: S3Result) {
        if let (Err(error), false) = (&outcome, self.is_failing) {
            tracing::warn!("cannot {}: {}", self.task, describe(error));
        }
        self.is_failing = outcome.is_err();
        sleep(if self.is_failing { RETRY_INTERVAL } else { self.interval }).await;
    }
}

async fn work(storage: &Arc<Storage>, schedule: Schedule) -> Infallible {
    let upkeep = Mutex::new(Upkeep::new(storage, schedule));
    let keep = async {
        let mut pace = Pace::new("keep the journal and delete garbage", schedule.tick);
        loop {
            let outcome = upkeep.lock().await.run_once().await;
            pace.wait(outcome).await;
        }
    };
    let repair = async {
        let mut pace = Pace::new("check and repair blobs", schedule.tick);
        let mut passes = Passes::new(storage, schedule, &upkeep);
        loop {
            pace.wait(passes.run_while_busy().await).await;
        }
    };
    let expiry = async {
        let mut pace = Pace::new("apply lifecycle rules", EXPIRY_INTERVAL);
        loop {
            pace.wait(expire(storage, Time::now()).await).await;
        }
    };
    tokio::select! {
        never = keep => never,
        never = repair => never,
        never = expiry => never,
    }
}

/// Does the maintenance whenever this replica leads, and runs `also` beside it. `replica` is an id that only
/// this process has.
pub(crate) async fn run(
    storage: &Arc<Storage>,
    schedule: Schedule,
    replica: &str,
    also: impl AsyncFn() -> Infallible,
) -> Infallible {
    let lead = async || {
        tokio::select! {
            never = work(storage, schedule) => never,
            never = also() => never,
        }
    };
    if !storage.is_shared {
        return lead().await;
    }
    loop {
        let held_until = leadership::wait_for_lead(storage, replica).await;
        tracing::info!("this replica runs the maintenance");
        tokio::select! {
            never = lead() => return never,
            () = leadership::hold(storage, replica, held_until) => {}
        }
    }
}
