//! Running each plane's flows, and following its schedules. This runs on its own thread, so that no request
//! waits for its file I/O or its computation.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_api::v1::{FlowKind, Phase};
use towline_api::{ClusterId, Status};
use towline_plane::{FlowResult, FlowRun, Plane};
use towline_runtime::Failure;

use super::cache::PlaneHandle;
use super::flow_host::{FlowHost, release};
use super::{PlaneController, edit_desired_state, health_check, recording};
use crate::database::store_call;
use crate::error::internal_error;

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct PlaneThread {
    stop: DropGuard,
    /// Resolves when the thread ends, because the thread holds the sender.
    pub(crate) ended: oneshot::Receiver<()>,
}

impl PlaneThread {
    pub(crate) fn start(planes: &Arc<PlaneController>) -> Result<Self, Failure> {
        let stop = CancellationToken::new();
        let (alive, ended) = oneshot::channel();
        let planes = planes.clone();
        let runtime = tokio::runtime::Handle::current();
        let stopping = stop.clone();
        let work = move || {
            runtime.block_on(stopping.run_until_cancelled(Box::pin(reconcile_all(&planes))));
            drop(alive);
        };
        std::thread::Builder::new()
            .name("planes".to_owned())
            .stack_size(16 << 20)
            .spawn(work)
            .map_err(Failure::failed)?;
        Ok(Self { stop: stop.drop_guard(), ended })
    }

    /// Stops the thread. Unfinished flows are left for the next start or for another replica.
    pub(crate) async fn stop(self) {
        drop(self.stop);
        let _ = self.ended.await;
    }
}

/// A kind of work on a plane. At most one task of each kind runs for a plane at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Task {
    Flow,
    Schedule,
    Recording,
}

async fn reconcile_all(planes: &PlaneController) {
    let mut tasks = FuturesUnordered::<LocalBoxFuture<'_, (Task, ClusterId)>>::new();
    let mut busy = HashSet::new();
    // Failed local planes are retried once, since the restarted hub may have been given what they lacked.
    let mut not_yet_retried: HashSet<_> = planes
        .cache
        .all()
        .iter()
        .map(|handle| handle.plane())
        .filter(|plane| plane.spec.hosted.is_none())
        .map(|plane| plane.id)
        .collect();
    let mut clock = tokio::time::interval(INTERVAL);
    let mut is_tick = false;
    clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut last_checked: HashMap<ClusterId, Instant> = HashMap::new();
    loop {
        let changed = planes.cache.changed.notified();
        last_checked.retain(|_, at| at.elapsed() < health_check::INTERVAL);
        for handle in planes.cache.all().into_iter().filter(|_| planes.mirror.outage().is_none()) {
            let plane = handle.plane();
            let owner = handle.owner();
            let id = plane.id;
            let used = handle.activity.last_used();
            if is_tick
                && plane.apply_schedules(Timestamp::now(), used).is_some()
                && busy.insert((Task::Schedule, id))
            {
                tasks.push(
                    follow_schedule(planes, plane.clone(), used)
                        .map(move |()| (Task::Schedule, id))
                        .boxed_local(),
                );
            }
            if recording::is_due(planes, &plane) && busy.insert((Task::Recording, id)) {
                let handle = handle.clone();
                let work = async move { recording::run(planes, &handle).await };
                tasks.push(work.map(move |()| (Task::Recording, id)).boxed_local());
            }
            let runs_elsewhere = owner.is_some_and(|owner| {
                owner != planes.replica
                    && planes.replicas.as_ref().is_some_and(|all| all.is_listed(owner))
            });
            let has_new_request = not_yet_retried.remove(&id)
                || plane.status.observed_generation < plane.desired.generation;
            let kind = plane.next_flow(planes.is_intact(&plane), has_new_request);
            if (kind.is_some() || !plane.has_converged())
                && !runs_elsewhere
                && busy.insert((Task::Flow, id))
            {
                let work = async move {
                    if run_flow(planes, &handle, &plane, kind)
                        .await
                        .and(planes.mirror.sync().await)
                        .is_err()
                    {
                        tokio::time::sleep(INTERVAL).await;
                    }
                    (Task::Flow, id)
                };
                tasks.push(work.boxed_local());
            } else if is_tick
                && !runs_elsewhere
                && !last_checked.contains_key(&id)
                && health_check::is_for_this_replica(planes, &plane)
                // A health check counts as a flow, so that the two never run at once.
                && busy.insert((Task::Flow, id))
            {
                last_checked.insert(id, Instant::now());
                let work = async move {
                    health_check::run(planes, &handle, &plane).await;
                    (Task::Flow, id)
                };
                tasks.push(work.boxed_local());
            }
        }
        is_tick = tokio::select! {
            Some(done) = tasks.next() => !busy.remove(&done),
            () = changed => false,
            _ = clock.tick() => true,
        };
    }
}

async fn follow_schedule(planes: &PlaneController, plane: Arc<Plane>, used: Timestamp) {
    let now = Timestamp::now();
    let mut new_state = None;
    let change = |desired: &mut towline_plane::DesiredState| {
        let current = Plane { desired: desired.clone(), ..(*plane).clone() };
        if let Some(new) = current.apply_schedules(now, used) {
            new_state = (new.generation > desired.generation)
                .then(|| Plane { desired: new.clone(), ..current }.state());
            *desired = new;
        }
        Ok(())
    };
    match planes.update_desired_state(&plane, change).await {
        Ok(()) => new_state.into_iter().for_each(|state| {
            tracing::info!("plane \"{}\" is {state}, as its spec asks at this time", plane.name)
        }),
        Err(refusal) => {
            tracing::warn!("plane \"{}\" cannot follow its schedule yet: {refusal}", plane.name);
            tokio::time::sleep(30 * INTERVAL).await;
        }
    }
}

/// Runs a flow of this kind. If `kind` is `None`, it records that the plane has converged.
async fn run_flow(
    planes: &PlaneController,
    handle: &PlaneHandle,
    plane: &Plane,
    kind: Option<FlowKind>,
) -> Result<(), Status> {
    let host = FlowHost::new(planes, plane)?;
    let name = &plane.name;
    let Some(kind) = kind else {
        let status = towline_plane::PlaneStatus {
            observed_generation: plane.desired.generation,
            revision: plane.status.revision + 1,
            ..plane.status.clone()
        };
        return host.write(|record| release(record, &status)).await;
    };
    // A plane whose keys are lost can still be deleted.
    let secrets = planes.secrets(handle).or_else(|error| {
        if kind == FlowKind::Delete {
            Ok(Default::default())
        } else {
            Err(internal_error(format!("plane \"{name}\": {error}")))
        }
    })?;
    host.write(|_| {}).await?;
    tracing::info!("plane \"{name}\" is {}", kind.plane_state());
    let superseded = async {
        loop {
            let changed = planes.cache.changed.notified();
            if plane.is_superseded(kind, &handle.plane()) || host.is_taken_over() {
                return;
            }
            changed.await;
        }
    };
    let FlowResult { state, mut status, secrets } =
        FlowRun::new(&host, &planes.context, kind, plane.clone(), secrets)
            .finish(Box::pin(superseded))
            .await;
    if (kind, state) == (FlowKind::Delete, Phase::Done) {
        tracing::info!("plane \"{name}\" is deleted");
        return store_call(planes.store.remove_plane(plane.id)).await;
    }
    match status.flows.last().and_then(|flow| flow.failure()) {
        Some(failure) => tracing::warn!("plane \"{name}\": {failure}"),
        None if state == Phase::Done => {
            tracing::info!("plane \"{name}\" has done {}", kind.plane_state())
        }
        None => {}
    }
    status.revision += 1;
    let after = Plane { status: status.clone(), ..plane.clone() };
    let is_over = state == Phase::Done && after.next_flow(true, false).is_none();
    if is_over || status.failed().is_some() {
        status.observed_generation = plane.desired.generation;
    }
    host.write(|record| {
        release(record, &status);
        record.sealed = planes.seal(&secrets);

        // After a failed hibernation the plane stays awake, unless a newer request has come.
        if (kind, state) == (FlowKind::Hibernate, Phase::Failed) {
            edit_desired_state(record, |desired| {
                desired.hibernated &= desired.generation != plane.desired.generation
            });
        }
    })
    .await
}
