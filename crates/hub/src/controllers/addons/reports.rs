//! Agents' status reports: writing them to the store, and caching them for every cluster.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use towline_api::link::addon::{AddonState, AddonStatus, ContentVersion, StatusTimes};
use towline_api::{AddonName, ClusterId, Status};

use super::AddonRollout;
use super::session::{AgentSession, RETRY, failure_report};
use crate::database::store_call;

/// The least time between two writes of a cluster's reports. `MESSAGE_ONLY_SPACING` applies if only messages
/// changed.
const SPACING: Duration = Duration::from_millis(100);
const MESSAGE_ONLY_SPACING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct ReportCache {
    reports: Mutex<HashMap<ClusterId, Arc<[AddonStatus]>>>,
    /// Wakes the rollout planner after every change in the store.
    pub(super) changed: Notify,
}

impl ReportCache {
    /// Applies the store's reports for the clusters in `changed_ids`, or for all clusters if that is `None`.
    pub(crate) fn apply(
        &self,
        changed_ids: Option<&[ClusterId]>,
        reports: Vec<(ClusterId, Vec<AddonStatus>)>,
    ) {
        let mut known = self.reports.lock();
        match changed_ids {
            Some(changed_ids) => changed_ids.iter().for_each(|id| drop(known.remove(id))),
            None => known.clear(),
        }
        known.extend(
            reports
                .into_iter()
                .filter(|(_, reports)| !reports.is_empty())
                .map(|(id, reports)| (id, reports.into())),
        );
        self.changed.notify_one();
    }

    pub(crate) fn reports_of(&self, cluster: ClusterId) -> Arc<[AddonStatus]> {
        self.reports.lock().get(&cluster).cloned().unwrap_or_default()
    }
}

/// Returns a report with its times, which are those of the stored report as far as the two agree.
fn with_times(report: &AddonStatus, stored: &[AddonStatus], now: Timestamp) -> AddonStatus {
    let stored = stored
        .iter()
        .find(|one| one.addon == report.addon && one.version.revision == report.version.revision);
    let times = match stored {
        Some(stored) if stored.state == report.state => stored.times,
        _ => {
            let received =
                stored.and_then(|stored| stored.times).map_or(now, |times| times.received);
            Some(StatusTimes { received, since: now })
        }
    };
    AddonStatus { times, ..report.clone() }
}

impl AgentSession<'_> {
    /// Stores the cluster's reports if they have changed. If the write is put off, returns when to call
    /// again.
    pub(super) async fn record(
        &mut self,
        reports: &[AddonStatus],
    ) -> Result<Option<Instant>, Status> {
        // A ready addon's message is the agent's own, and quotes nothing.
        let hide = |report: &AddonStatus| match report.state {
            AddonState::Ready => report.clone(),
            _ => AddonStatus {
                message: self.without_secrets(&report.addon, &report.message),
                ..report.clone()
            },
        };
        let reports = Vec::from_iter(reports.iter().map(hide));
        let mut all: BTreeMap<_, _> =
            reports.iter().map(|report| (&report.addon, report)).collect();
        all.extend(&self.render_failures);
        // A failure is kept after its cluster is unselected. Otherwise the next wave would get the failed
        // revision.
        let id = self.cluster.record.id;
        let rollouts = self.controller.rollouts.borrow().clone();
        let earlier = self.controller.reports_of(id);
        let has_left = |report: &AddonStatus| {
            rollouts.addons.get(&report.addon).is_some_and(|rollout| {
                rollout.revision == Some(report.version.revision)
                    && !rollout.clusters.contains_key(&id)
            })
        };
        all.extend(
            earlier
                .iter()
                .filter(|report| report.state == AddonState::Failed && has_left(report))
                .map(|report| (&report.addon, report)),
        );
        let all: Vec<AddonStatus> = all
            .into_values()
            .map(|report| with_times(report, &earlier, Timestamp::now()))
            .collect();
        let summary = |reports: &[AddonStatus]| {
            reports
                .iter()
                .map(|report| {
                    (report.addon.clone(), report.version, report.sync_policy.clone(), report.state)
                })
                .collect::<Vec<_>>()
        };
        match &self.written {
            None if *self.controller.reports_of(self.cluster.record.id) == all[..] => {
                return Ok(None);
            }
            Some((written, _)) if *written == all => return Ok(None),
            Some((written, at))
                if summary(written) == summary(&all) && at.elapsed() < MESSAGE_ONLY_SPACING =>
            {
                return Ok(Some(*at + MESSAGE_ONLY_SPACING));
            }
            _ => {}
        }
        self.controller.parts.mirror.check()?;
        store_call(self.controller.parts.store.set_reports(self.cluster.record.id, &all)).await?;
        self.written = Some((all, Instant::now()));
        self.controller.parts.mirror.sync().await?;
        sleep(SPACING).await;
        Ok(None)
    }

    /// Reports every addon that is due as failed, for an agent that accepts no addons.
    pub(super) async fn refuse_all(&mut self, why: &str) -> Infallible {
        let mut rollouts = self.controller.rollouts.subscribe();
        loop {
            let now = rollouts.borrow_and_update().clone();
            let open = now.addons.iter().filter(|(_, rollout)| {
                rollout.clusters.get(&self.cluster.record.id) == Some(&true)
            });
            let failure = |(name, rollout): (&AddonName, &AddonRollout)| {
                rollout.revision.map(|revision| {
                    (
                        name.clone(),
                        failure_report(
                            name,
                            ContentVersion { revision, input: revision },
                            why.to_owned(),
                        ),
                    )
                })
            };
            self.render_failures = open.filter_map(failure).collect();
            let is_written = self.record(&[]).await == Ok(None);
            tokio::select! {
                _ = rollouts.changed() => {}
                () = sleep(RETRY), if !is_written => {}
            }
        }
    }
}
