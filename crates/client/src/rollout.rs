//! Waiting for Addons to reach their clusters, and steering their rollouts.

use std::time::Duration;

use tokio::time::Instant;
use towline_api::link::addon::AddonState;
use towline_api::objects::Kind;
use towline_api::v1::{
    Approval, ApprovalRequest, Call, Change, ChangeSet, Effect, History, RollbackRequest, Rollout,
};
use towline_api::{ObjectName, Period};
use towline_runtime::{Backoff, Failure, FailureKind};

use crate::{Client, Error};

/// A little over the longest that an agent waits between two tries.
const AGENT_RETRY_INTERVAL: Duration = Duration::from_secs(70);

impl Client {
    /// Returns an Addon's revisions, and what became of each.
    pub async fn addon_history(&self, name: &ObjectName) -> Result<History, Error> {
        self.without_body(Call::AddonHistory, &[name.as_str()]).await
    }

    /// Returns an Addon to an earlier revision.
    pub async fn roll_back(
        &self,
        name: &ObjectName,
        request: &RollbackRequest,
    ) -> Result<ChangeSet, Error> {
        self.call(Call::RollBackAddon, &[name.as_str()], Some(request)).await
    }

    /// Approves the wave of an Addon that waits for it.
    pub async fn approve(
        &self,
        name: &ObjectName,
        request: &ApprovalRequest,
    ) -> Result<Approval, Error> {
        self.call(Call::ApproveWave, &[name.as_str()], Some(request)).await
    }

    /// Waits until an applied Addon is ready on all its clusters, and calls `report` with each status that it
    /// reads. The wait outlasts an outage of the hub. It fails if the Addon fails, is suspended or is
    /// replaced.
    pub async fn wait_for_rollout(
        &self,
        Change { name, effect, revision, .. }: &Change,
        timeout: Period,
        mut report: impl FnMut(&Rollout),
    ) -> Result<(), Error> {
        let deadline = Instant::now() + timeout.duration();
        // If the Addon is unchanged, its failure may have a cause that has been fixed since, so let the
        // agents retry.
        let next_try = Instant::now()
            + if *effect == Effect::Unchanged {
                AGENT_RETRY_INTERVAL.min(timeout.duration() / 2)
            } else {
                Duration::ZERO
            };
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
        let mut last_message = "no answer came".to_owned();
        loop {
            match tokio::time::timeout_at(
                deadline + Duration::from_secs(2),
                self.object(Kind::Addon, name),
            )
            .await
            {
                Ok(Err(error)) if error.is_transient() => last_message = error.to_string(),
                Ok(answer) => {
                    let mut addon = answer?;
                    let now = addon["spec"]["source"]["revision"].take();
                    let rollout: Rollout =
                        serde_json::from_value(addon["status"].take()).map_err(Failure::failed)?;
                    if now != serde_json::json!(revision) {
                        let why =
                            rollout.rollback.map(|text| format!(": {text}")).unwrap_or_default();
                        return Err(Failure::failed(format!(
                            "addon \"{name}\" has been replaced meanwhile, by revision {now}{why}"
                        ))
                        .into());
                    }
                    report(&rollout);
                    match rollout.state {
                        AddonState::Ready => return Ok(()),
                        AddonState::Failed if Instant::now() < next_try => {
                            last_message = rollout.message
                        }
                        AddonState::Failed => {
                            return Err(Failure::failed(format!(
                                "addon \"{name}\" {}",
                                rollout.message
                            ))
                            .into());
                        }
                        AddonState::Suspended => {
                            return Err(
                                Failure::failed(format!("addon \"{name}\" is suspended")).into()
                            );
                        }
                        _ => last_message = rollout.message,
                    }
                }
                Err(_) => {}
            }
            if Instant::now() >= deadline {
                return Err(Failure::new(
                    FailureKind::TimedOut,
                    format!("timed out after {timeout}: addon \"{name}\": {last_message}"),
                )
                .into());
            }
            backoff.wait().await;
        }
    }
}
