//! One run at a time. The holder is named in the head, so a run that has lost the lock can no longer
//! change the inventory. No two clocks need agree: a waiter counts how long the head stays unchanged.

use std::cell::Cell;
use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use towline_api::Nonce;
use towline_runtime::Failure;

use super::{Head, Record, Shelf, head_name};
use crate::api::{Api, Verb};
use crate::inventory::Inventory;
use crate::manifest::text;

const BEAT: Duration = Duration::from_secs(3);
/// A holder that has not renewed for this long sends no more writes.
const FENCE: Duration = Duration::from_secs(10);
const EXPIRY: Duration = Duration::from_secs(15);
/// For storing the outcome, even of a run that is out of time.
const LAST_WORDS: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holder {
    run: Nonce,
    who: String,
    /// By it, a waiter on the same machine can tell at once that the holder is dead.
    process: Option<(String, u32)>,
    beat: u32,
}

/// It is the same for two processes only if they see the same process ids.
fn machine() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

impl Holder {
    fn new(run: Nonce) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let (id, host) = (
            std::process::id(),
            Some(host.trim()).filter(|host| !host.is_empty()).unwrap_or("another machine"),
        );
        Self {
            run,
            who: format!("process {id} on {host}"),
            process: machine().map(|machine| (machine, id)),
            beat: 0,
        }
    }

    fn is_dead(&self) -> bool {
        let is_gone = |id: u32| {
            i32::try_from(id).ok().and_then(rustix::process::Pid::from_raw).is_some_and(|id| {
                rustix::process::test_kill_process(id) == Err(rustix::io::Errno::SRCH)
            })
        };
        let is_over = |id: u32| {
            if id == std::process::id() {
                !LIVE_RUNS.lock().contains(&self.run)
            } else {
                is_gone(id)
            }
        };
        self.process
            .as_ref()
            .is_some_and(|(its, id)| Some(its) == machine().as_ref() && is_over(*id))
    }
}

/// A run that is cancelled cannot let go of its lock, but the next in its process can tell.
static LIVE_RUNS: parking_lot::Mutex<Vec<Nonce>> = parking_lot::Mutex::new(Vec::new());

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        LIVE_RUNS.lock().retain(|run| *run != self.run);
    }
}

struct Held {
    head: Head,
    version: Option<String>,
}

pub(crate) struct Lock<'a> {
    shelf: Shelf<'a>,
    /// The run's own, whose writes wait for the lock to be fresh.
    api: Api<'a>,
    run: Nonce,
    held: Mutex<Held>,
    is_lost: Cell<bool>,
}

impl<'a> Shelf<'a> {
    /// Waits until no live run holds the lock.
    pub(crate) async fn read_when_free(&self) -> Result<Record, Failure> {
        loop {
            if let Some(record) = self.read_unless_busy().await? {
                return Ok(record);
            }
        }
    }

    /// Returns none as soon as a run that holds the lock shows that it is alive, or lets go.
    pub(crate) async fn read_unless_busy(&self) -> Result<Option<Record>, Failure> {
        let record = self.read().await?;
        let Some(holder) = &record.head.holder else { return Ok(Some(record)) };
        let cause = format!("the addon is being changed by {}", holder.who);
        let since = Instant::now();
        let mut backoff = Api::backoff();
        while self.is_unchanged(&record).await? {
            if holder.is_dead() || since.elapsed() >= EXPIRY {
                return Ok(Some(record));
            }
            self.api.pause(&mut backoff, &cause).await?;
        }
        Ok(None)
    }

    /// None if the head has changed since `record` was read.
    pub(crate) async fn lock(
        &self,
        api: &Api<'a>,
        record: &Record,
        run: Nonce,
    ) -> Result<Option<Lock<'a>>, Failure> {
        let held = Held { head: record.head.clone(), version: record.version.clone() }.into();
        LIVE_RUNS.lock().push(run);
        let lock = Lock { shelf: self.clone(), api: api.clone(), run, held, is_lost: false.into() };
        Ok(lock
            .try_write(&lock.shelf, |head| head.holder = Some(Holder::new(run)))
            .await?
            .then_some(lock))
    }
}

impl Lock<'_> {
    async fn try_write(
        &self,
        shelf: &Shelf<'_>,
        change: impl FnOnce(&mut Head),
    ) -> Result<bool, Failure> {
        let mut held = self.held.lock().await;
        change(&mut held.head);
        held.head.writer = Some(self.run);
        loop {
            let began = Instant::now();
            let reply = shelf.write_head(&held.head, held.version.as_deref()).await?;
            if reply.code != StatusCode::CONFLICT && !(reply.is_absence() && held.version.is_some())
            {
                let written = reply.ok().map_err(|failure| shelf.explain(failure))?;
                held.version = Some(text(&written["metadata"]["resourceVersion"]).to_owned());
                self.api.fence.set(held.head.holder.as_ref().map(|_| began + FENCE));
                return Ok(true);
            }
            // An earlier try of this run may have arrived, with no answer.
            match shelf.read_head().await? {
                Some((head, version)) if head.writer == Some(self.run) => {
                    held.version = Some(version)
                }
                _ => return Ok(false),
            }
        }
    }

    async fn write(
        &self,
        shelf: &Shelf<'_>,
        change: impl FnOnce(&mut Head),
    ) -> Result<(), Failure> {
        self.is_lost.set(!self.try_write(shelf, change).await?);
        self.check()
    }

    fn check(&self) -> Result<(), Failure> {
        match self.is_lost.get() {
            true => Err(Failure::failed(
                "this run was silent for so long that another has taken the addon over; run it again",
            )),
            false => Ok(()),
        }
    }

    /// Runs `work` for as long as the lock can be kept.
    pub(crate) async fn hold<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let renew = async {
            loop {
                sleep(BEAT).await;
                self.write(&self.shelf, |head| {
                    head.holder.iter_mut().for_each(|holder| holder.beat += 1)
                })
                .await?;
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            lost = renew => lost,
        }
    }

    pub(crate) async fn commit(
        &self,
        inventory: &Inventory,
        change: impl FnOnce(&mut Head),
    ) -> Result<(), Failure> {
        let blob = self.shelf.store(&Vec::from_iter(inventory)).await?;
        self.write(&self.shelf, |head| {
            head.inventory = Some(blob);
            change(head);
        })
        .await
    }

    /// Commits and lets go. An addon with no revision and no object leaves nothing behind.
    pub(crate) async fn finish(
        self,
        inventory: &Inventory,
        change: impl FnOnce(&mut Head),
    ) -> Result<(), Failure> {
        self.check()?;
        let shelf = Shelf { api: self.shelf.api.within(LAST_WORDS), ..self.shelf.clone() };
        let blob = if inventory.is_empty() {
            None
        } else {
            Some(shelf.store(&Vec::from_iter(inventory)).await?)
        };
        // Listed before a write that proves the lock, so none of them is a later run's.
        let parts = shelf.parts().await?;
        self.write(&shelf, |head| {
            (head.inventory, head.holder) = (blob, None);
            change(head);
        })
        .await?;
        let Held { head, version } = &*self.held.lock().await;
        shelf.sweep(parts, head).await;
        if head.inventory.is_none() && head.revisions.is_empty() {
            let unchanged = json!({"preconditions": {"resourceVersion": version}});
            shelf
                .api
                .call(Verb::Delete, &shelf.path(&head_name(&shelf.addon.name)), Some(&unchanged))
                .await?;
        }
        Ok(())
    }
}
