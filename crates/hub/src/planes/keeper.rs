//! Running each plane's flows, and following its schedules. It has a thread of its own, so that no request waits for its files or its sums.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_api::v1::{FlowKind, Progress};
use towline_api::{ClusterId, Status};
use towline_plane::{Ending, Plane, Run};
use towline_runtime::Failure;

use super::site::Site;
use super::{Tended, change_wishes, checkup};
use crate::{Hub, internal, stored};

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Keeper {
    stop: DropGuard,
    /// Its sender goes with the thread.
    pub(crate) ended: oneshot::Receiver<()>,
}

impl Keeper {
    pub(crate) fn start(hub: &Arc<Hub>) -> Result<Self, Failure> {
        let (stop, (alive, ended)) = (CancellationToken::new(), oneshot::channel());
        let (hub, runtime, stopping) =
            (hub.clone(), tokio::runtime::Handle::current(), stop.clone());
        let work = move || {
            runtime.block_on(stopping.run_until_cancelled(Box::pin(keep(&hub))));
            drop(alive);
        };
        std::thread::Builder::new()
            .name("planes".to_owned())
            .stack_size(16 << 20)
            .spawn(work)
            .map_err(Failure::failed)?;
        Ok(Self { stop: stop.drop_guard(), ended })
    }

    /// Flows stay where they are, for the next start or another replica.
    pub(crate) async fn stop(self) {
        drop(self.stop);
        let _ = self.ended.await;
    }
}

/// A plane is tended by one of each at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Chore {
    Flow,
    Clock,
}

async fn keep(hub: &Arc<Hub>) {
    let (mut chores, mut busy) =
        (FuturesUnordered::<LocalBoxFuture<'_, (Chore, ClusterId)>>::new(), HashSet::new());
    // A hub that has been restarted may have been given what a local plane lacked.
    let mut untried: HashSet<_> = hub
        .planes
        .all()
        .iter()
        .map(|tended| tended.plane())
        .filter(|plane| plane.spec.hosted.is_none())
        .map(|plane| plane.id)
        .collect();
    let (mut clock, mut is_tick) = (tokio::time::interval(INTERVAL), false);
    clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut examined: HashMap<ClusterId, Instant> = HashMap::new();
    loop {
        let changed = hub.planes.changed.notified();
        examined.retain(|_, at| at.elapsed() < checkup::INTERVAL);
        for tended in hub.planes.all().into_iter().filter(|_| hub.mirror.outage().is_none()) {
            let (plane, runner) = (tended.plane(), tended.stored.read().runner);
            let id = plane.id;
            let used =
                if tended.callers.count() > 0 { Timestamp::now() } else { *tended.used.lock() };
            if is_tick
                && plane.by_the_clock(Timestamp::now(), used).is_some()
                && busy.insert((Chore::Clock, id))
            {
                chores.push(
                    follow_clock(hub, plane.clone(), used)
                        .map(move |()| (Chore::Clock, id))
                        .boxed_local(),
                );
            }
            let is_anothers = runner.is_some_and(|runner| {
                runner != hub.id && hub.replicas.as_ref().is_some_and(|all| all.is_listed(runner))
            });
            let is_news = untried.remove(&id) || plane.status.settled < plane.wishes.asked;
            let kind = plane.next_flow(hub.planes.is_sound(&plane), is_news);
            if (kind.is_some() || !plane.is_settled())
                && !is_anothers
                && busy.insert((Chore::Flow, id))
            {
                let work = async move {
                    if tend(hub, &tended, &plane, kind).await.and(hub.catch_up().await).is_err() {
                        tokio::time::sleep(INTERVAL).await;
                    }
                    (Chore::Flow, id)
                };
                chores.push(work.boxed_local());
            } else if is_tick
                && !is_anothers
                && !examined.contains_key(&id)
                && checkup::is_for_this_replica(hub, &plane)
                // It counts as a flow, so that the two never run at once.
                && busy.insert((Chore::Flow, id))
            {
                examined.insert(id, Instant::now());
                let work = async move {
                    checkup::run(hub, &tended, &plane).await;
                    (Chore::Flow, id)
                };
                chores.push(work.boxed_local());
            }
        }
        is_tick = tokio::select! {
            Some(done) = chores.next() => !busy.remove(&done),
            () = changed => false,
            _ = clock.tick() => true,
        };
    }
}

async fn follow_clock(hub: &Hub, plane: Arc<Plane>, used: Timestamp) {
    let (now, mut deed) = (Timestamp::now(), None);
    let change = |wishes: &mut towline_plane::Wishes| {
        let current = Plane { wishes: wishes.clone(), ..(*plane).clone() };
        if let Some(new) = current.by_the_clock(now, used) {
            deed = (new.asked > wishes.asked)
                .then(|| Plane { wishes: new.clone(), ..current }.state());
            *wishes = new;
        }
        Ok(())
    };
    match hub.wish(&plane, change).await {
        Ok(()) => deed.into_iter().for_each(|state| {
            tracing::info!("plane \"{}\" is {state}, as its spec asks at this time", plane.name)
        }),
        Err(refusal) => {
            tracing::warn!("plane \"{}\" cannot follow its schedule yet: {refusal}", plane.name);
            tokio::time::sleep(30 * INTERVAL).await;
        }
    }
}

/// Runs a flow of this kind or, with none, notes that nothing is left to do.
async fn tend(
    hub: &Arc<Hub>,
    tended: &Tended,
    plane: &Plane,
    kind: Option<FlowKind>,
) -> Result<(), Status> {
    let (site, name) = (Site::new(hub, plane)?, &plane.name);
    let Some(kind) = kind else {
        let status = towline_plane::Status {
            settled: plane.wishes.asked,
            revision: plane.status.revision + 1,
            ..plane.status.clone()
        };
        return site.write(|record| (record.status, record.runner) = (json!(status), None)).await;
    };
    // One whose keys are lost can still be deleted.
    let secrets = tended.secrets(hub).or_else(|damage| {
        if kind == FlowKind::Delete {
            Ok(Default::default())
        } else {
            Err(internal(format!("plane \"{name}\": {damage}")))
        }
    })?;
    site.write(|_| {}).await?;
    tracing::info!("plane \"{name}\" is {}", kind.doing());
    let superseded = async {
        loop {
            let changed = hub.planes.changed.notified();
            if plane.is_superseded(kind, &tended.plane()) || site.is_lost() {
                return;
            }
            changed.await;
        }
    };
    let Ending { state, mut status, secrets } =
        Run::new(&site, &hub.planes.yard, kind, plane.clone(), secrets).finish(superseded).await;
    if (kind, state) == (FlowKind::Delete, Progress::Done) {
        tracing::info!("plane \"{name}\" is deleted");
        return stored(hub.store.remove_plane(plane.id)).await;
    }
    match status.flows.last().and_then(|flow| flow.failure()) {
        Some(failure) => tracing::warn!("plane \"{name}\": {failure}"),
        None if state == Progress::Done => {
            tracing::info!("plane \"{name}\" has done {}", kind.doing())
        }
        None => {}
    }
    status.revision += 1;
    let after = Plane { status: status.clone(), ..plane.clone() };
    let is_over = state == Progress::Done && after.next_flow(true, false).is_none();
    if is_over || status.failed().is_some() {
        status.settled = plane.wishes.asked;
    }
    site.write(|record| {
        (record.status, record.sealed, record.runner) =
            (json!(status), super::seal(hub, &secrets), None);
        // It stays awake, and is not idle again at once.
        if (kind, state) == (FlowKind::Hibernate, Progress::Failed) {
            change_wishes(record, |wishes| wishes.asleep &= wishes.asked != plane.wishes.asked);
        }
    })
    .await
}
