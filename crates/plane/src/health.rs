//! Checks a plane's health between its flows: etcd's space, its system pods, and its load balancer's address.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::Instant;
use towline_api::printable;
use towline_kube::Api;

use crate::config::prefix;
use crate::context::PlaneContext;
use crate::error::StepError;
use crate::etcd::{DiskUsage, Etcd};
use crate::hosted::{HostedProvider, MemberState};
use crate::hub::HubHandle;
use crate::keys::Keys;
use crate::provider::Provider;
use crate::state::{Health, Plane};
use crate::views::PodView;

/// From this fraction of its quota on, etcd is compacted. If that does not help, a problem is reported.
const COMPACTION_THRESHOLD: f64 = 0.75;
const DEGRADED_THRESHOLD: f64 = 0.9;
/// A compaction makes lists that are under way start again, so it is not repeated at once.
const COMPACTION_INTERVAL: Duration = Duration::from_secs(60);
/// A system pod may take this long to start, unless it has failed outright.
const POD_START_TIMEOUT: Duration = Duration::from_secs(120);
const SYSTEM_POD_SELECTOR: &str =
    "k8s-app in (kube-dns,kube-proxy,towline-flannel,towline-local-path)";

/// Checks the health of one plane, and remembers when it last compacted that plane's etcd.
#[derive(Default)]
pub struct HealthChecker {
    last_compaction: Option<Instant>,
}

impl HealthChecker {
    /// Reclaims space in etcd if necessary, and returns the problems that remain.
    pub fn check<'a>(
        &'a mut self,
        hub: &'a dyn HubHandle,
        plane: &'a Plane,
        keys: &'a Keys,
    ) -> LocalBoxFuture<'a, Result<Health, StepError>> {
        Box::pin(async move {
            let etcd = Etcd::new(hub, &plane.status, keys)?;
            let mut space = etcd.space().await?;
            let is_due = self.last_compaction.is_none_or(|at| at.elapsed() >= COMPACTION_INTERVAL);
            // If the last check could not clear the alarm, the next attempt also waits for the interval.
            let is_urgent =
                space.has_alarm() && (space.share() < 1.0 || !plane.status.health.is_degraded);
            if is_urgent || is_due && (space.has_alarm() || space.share() >= COMPACTION_THRESHOLD) {
                self.last_compaction = Some(Instant::now());
                space = etcd.reclaim_space().await?;
            }
            let mut problems = Vec::from_iter(lack_of_space(&space));
            let mut addon_failure = None;
            // Without any node, it is normal for the pods to be pending.
            if etcd.has_keys(&format!("{}/minions", prefix(plane.status.etcd_prefix_index))).await?
            {
                let client = hub.client(&plane.name).await?;
                let api =
                    Api::<Pod>::namespaced(&client, "kube-system").with_labels(SYSTEM_POD_SELECTOR);
                let pods = api.view::<PodView>().list().await?;
                addon_failure = pods.iter().find_map(|pod| failure_to_start(pod, Timestamp::now()));
            }
            let has_failing_addon = addon_failure.is_some();
            problems.extend(addon_failure);
            Ok(Health {
                is_degraded: space.has_alarm() || space.share() >= DEGRADED_THRESHOLD,
                has_failing_addon,
                problems,
            })
        })
    }

    /// Returns the problems of a highly available plane's etcd, and whether a flow should replace a member.
    pub fn check_members<'a>(
        hub: &'a dyn HubHandle,
        context: &'a PlaneContext,
        plane: &'a Plane,
    ) -> LocalBoxFuture<'a, Result<(Vec<String>, bool), StepError>> {
        Box::pin(async move {
            let host = plane.spec.hosted.as_ref().filter(|host| host.high_availability);
            let Some(host) = host else { return Ok((Vec::new(), false)) };
            let states = HostedProvider { hub, context, host }.member_states(plane).await?;
            let needs_replacement =
                states.iter().any(|state| matches!(state, MemberState::Lost(_)))
                    && states.iter().filter(|state| !state.is_ready()).count() == 1;
            Ok((MemberState::problems(&states), needs_replacement))
        })
    }

    /// Whether the name of a hosted plane's load balancer has stopped resolving to the address that the
    /// plane's pods are given.
    pub fn has_address_changed<'a>(
        hub: &'a dyn HubHandle,
        context: &'a PlaneContext,
        plane: &'a Plane,
    ) -> LocalBoxFuture<'a, Result<bool, StepError>> {
        Box::pin(async move {
            let host =
                plane.spec.hosted.as_ref().filter(|_| plane.status.balancer_name().is_some());
            let Some(host) = host else { return Ok(false) };
            Ok(HostedProvider { hub, context, host }.addresses(plane, &drop).await?
                != plane.status.addresses)
        })
    }
}

fn lack_of_space(space: &DiskUsage) -> Option<String> {
    let mib = space.quota / f64::from(1 << 20);
    // The text is stored whenever it changes, so it goes in steps of 5%.
    let percent = (space.share() * 20.0).floor() * 5.0;
    match (space.has_alarm(), space.share() >= COMPACTION_THRESHOLD) {
        (true, _) => Some(format!(
            "etcd is over its quota of {mib:.0} MiB, and refuses writes and deletions; raise spec.quota, or restore a backup"
        )),
        (false, true) => Some(format!(
            "etcd holds over {percent}% of its quota of {mib:.0} MiB; delete objects, or raise spec.quota"
        )),
        (false, false) => None,
    }
}

fn failure_to_start(pod: &PodView, now: Timestamp) -> Option<String> {
    if pod.status.is_ready() {
        return None;
    }
    let is_overdue = pod.metadata.creation_timestamp? + POD_START_TIMEOUT < now;
    let waiting = pod.status.container_statuses.iter().filter_map(|one| one.state.waiting.as_ref());
    let failed_containers = waiting
        .filter_map(|state| Some((state.reason.as_ref()?, &state.message)))
        .filter(|(reason, _)| *reason != "ContainerCreating");
    let unmet_conditions = (pod.status.conditions.iter())
        .filter(|one| is_overdue && one.status == "False")
        .filter_map(|one| Some((one.reason.as_ref()?, &one.message)));
    let (reason, message) = failed_containers.chain(unmet_conditions).next()?;
    let name = &pod.metadata.name;
    Some(printable(&format!("the pod kube-system/{name} cannot start: {reason}: {message}"), 400))
}
