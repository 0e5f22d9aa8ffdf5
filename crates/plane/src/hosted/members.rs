//! Starts, judges and wipes the members of a hosted plane's etcd. Each has a Deployment and a volume.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use towline_addon::ApplyOptions;
use towline_api::link::addon::ProtectedKind;
use towline_api::{Period, printable};
use towline_kube::Api;

use super::manifests::PART_LABEL;
use super::part::{MEMBERS, Part};
use super::{BASE, HostedProvider, POLL_INTERVAL};
use crate::addons::{apply, apply_with};
use crate::config::{Component, ControlPlaneConfig};
use crate::error::StepError;
use crate::flow::Reporter;
use crate::provider::data_is_gone;
use crate::state::Plane;
use crate::views::PodView;

/// A member that has not been ready for this long is taken to be on a node that will not come back.
const UNREADY_TIME: Period = Period::from_secs(300);
/// A member that has lost its data exits at each start. One crash alone may have another cause.
const CRASHES: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum MemberState {
    /// The member is in step with a quorum, and runs on this node.
    Ready(String),
    /// The member is not ready, and may still become so. The text is empty, or a colon and the cause.
    Starting(String),
    /// The member will not recover by itself, for this reason.
    Lost(String),
}

impl MemberState {
    fn of(pod: Option<&PodView>, has_volume: bool, now: Timestamp) -> Self {
        let is_crashing = |pod: &PodView| {
            pod.status.container_statuses.iter().any(|container| {
                let waiting = container.state.waiting.as_ref();
                container.restart_count >= CRASHES
                    && waiting
                        .is_some_and(|state| state.reason.as_deref() == Some("CrashLoopBackOff"))
            })
        };
        let is_overdue = |pod: &PodView| {
            pod.readiness_changed_at().is_some_and(|at| UNREADY_TIME.after(at) < now)
        };
        match pod {
            Some(pod) if pod.status.is_ready() && pod.metadata.deletion_timestamp.is_none() => {
                Self::Ready(pod.spec.node_name.clone())
            }
            _ if !has_volume => Self::Lost("its volume is gone".to_owned()),
            Some(pod) if is_crashing(pod) => Self::Lost("it keeps crashing".to_owned()),
            Some(pod) if is_overdue(pod) => {
                Self::Lost(format!("it has not been ready for {UNREADY_TIME}"))
            }
            _ => {
                let cause = pod.and_then(PodView::why_not_started);
                Self::Starting(
                    cause.map(|cause| format!(": {}", printable(cause, 300))).unwrap_or_default(),
                )
            }
        }
    }

    /// Says what keeps these members from surviving the loss of any one node.
    pub(crate) fn problems(states: &[Self]) -> Vec<String> {
        let problem = |(member, state): (usize, &Self)| match state {
            Self::Starting(cause) => Some(format!("member {member} of etcd is not ready{cause}")),
            Self::Lost(cause) => Some(format!("member {member} of etcd is lost: {cause}")),
            Self::Ready(node) => {
                let first = states
                    .iter()
                    .position(|other| other == state)
                    .filter(|first| *first < member)?;
                Some(format!("members {first} and {member} of etcd share the host's node {node}"))
            }
        };
        states.iter().enumerate().filter_map(problem).collect()
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }
}

impl HostedProvider<'_> {
    async fn volume_claim(
        &self,
        plane: &Plane,
        member: usize,
    ) -> Result<Option<PersistentVolumeClaim>, StepError> {
        let client = self.hub.client(&self.host.cluster).await?;
        let claims =
            Api::<PersistentVolumeClaim>::namespaced(&client, self.host.namespace().as_str());
        let name = self.builder(plane).name(Part::Member(member));
        claims.get_optional(&name).await.map_err(|error| self.read_error(error))
    }

    /// Lists the members that have joined, and whose claims no longer exist.
    async fn without_claims(&self, plane: &Plane) -> Result<Vec<usize>, StepError> {
        let mut missing = Vec::new();
        for member in plane.status.joined_members() {
            if self.volume_claim(plane, member).await?.is_none() {
                missing.push(member);
            }
        }
        Ok(missing)
    }

    /// Whether not one of etcd's volumes is left.
    pub(crate) async fn has_lost_all_volumes(&self, plane: &Plane) -> Result<bool, StepError> {
        Ok(self.without_claims(plane).await?.len() == plane.status.joined_members().len())
    }

    /// Fails if too few volumes are left for a quorum.
    pub(crate) async fn check_volumes(&self, plane: &Plane) -> Result<(), StepError> {
        let members = plane.status.joined_members();
        let missing = self.without_claims(plane).await?;
        let claim = |member: &usize| {
            format!("{}/{}", self.host.namespace(), self.builder(plane).name(Part::Member(*member)))
        };
        let place = format!(
            "the PersistentVolumeClaim {} of cluster \"{}\"",
            Vec::from_iter(missing.iter().map(claim)).join(" and "),
            self.host.cluster
        );
        match members.iter().find(|member| !missing.contains(member)) {
            _ if missing.len() * 2 < members.len() => Ok(()),
            None => Err(data_is_gone(plane, &place)),
            Some(left) => Err(StepError::permanent(format!(
                "etcd has no quorum without {place}; put that back, or delete {} and its pod too, and run: towline plane restore {}",
                claim(left),
                plane.name
            ))),
        }
    }

    /// Judges each of the three members, whether it has joined or not.
    pub(crate) async fn member_states(&self, plane: &Plane) -> Result<Vec<MemberState>, StepError> {
        let pods = self.pods(plane, &Part::of(Component::Etcd, MEMBERS)).await?;
        let mut states = Vec::new();
        for member in 0..MEMBERS {
            let name = Part::Member(member).name();
            let own = pods.iter().filter(|pod| pod.metadata.labels.get(PART_LABEL) == Some(&name));
            let pod = own.max_by_key(|pod| pod.metadata.creation_timestamp);
            let has_volume = pod.is_some_and(|pod| pod.status.is_ready())
                || self.volume_claim(plane, member).await?.is_some_and(|claim| {
                    let phase = claim.status.and_then(|status| status.phase);
                    claim.metadata.deletion_timestamp.is_none() && phase.as_deref() != Some("Lost")
                });
            states.push(MemberState::of(pod, has_volume, Timestamp::now()));
        }
        Ok(states)
    }

    /// Starts the members that have joined, and returns once they have a quorum. Members that are ready are
    /// restarted for a change only if all are ready, so that a restart never costs the quorum.
    pub(super) async fn start_members(
        &self,
        plane: &Plane,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let members = plane.status.joined_members();
        let unready = async || {
            let states = self.member_states(plane).await?;
            Ok::<_, StepError>(Vec::from_iter(
                members.iter().copied().filter(|member| !states[*member].is_ready()),
            ))
        };
        let down = unready().await?;
        if down.is_empty() || members.len() == 1 {
            return self.roll_members(plane, config, files, reporter).await;
        }
        for member in down {
            self.start_member(plane, member, config, files, reporter).await?;
        }
        while let down = unready().await?
            && down.len() * 2 >= members.len()
        {
            reporter(format!("etcd has no quorum, since its members {down:?} are not ready"));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Updates the members that have joined, each only once the one before it is ready again.
    pub(crate) async fn roll_members(
        &self,
        plane: &Plane,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        for member in plane.status.joined_members() {
            self.roll_out(plane, Part::Member(member), config, files, reporter).await?;
        }
        Ok(())
    }

    /// Starts or updates one member, and does not wait for it.
    pub(crate) async fn start_member(
        &self,
        plane: &Plane,
        member: usize,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.apply_part(plane, Part::Member(member), config, files, reporter).await
    }

    /// Stops a member that is no longer part of etcd, and gives it an empty volume.
    pub(crate) async fn wipe_member(
        &self,
        plane: &Plane,
        member: usize,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let part = Part::Member(member);
        let builder = self.builder(plane);
        self.delete_addons(plane, &[part], reporter).await?;
        let client = self.hub.client(&self.host.cluster).await?;
        let namespace = self.host.namespace();
        // A pod on a node that has stopped would stay for good, and keep its claim. etcd refuses the member, so
        // it does no harm if it still runs.
        for pod in self.pods(plane, &[part]).await? {
            let pods = Api::<Pod>::namespaced(&client, namespace.as_str());
            pods.with_parameter("gracePeriodSeconds", "0").delete(&pod.metadata.name).await?;
        }
        let base = self.addon(plane, BASE).await?;
        // The addon deletes the claim only if it can prove that the claim is its own.
        let options =
            ApplyOptions { also_delete: vec![ProtectedKind::Claims], ..ApplyOptions::default() };
        apply_with(&base, builder.base_without_claim(member), options, reporter).await?;
        while let Some(claim) = self.volume_claim(plane, member).await? {
            if claim.metadata.deletion_timestamp.is_none() {
                return Err(StepError::permanent(format!(
                    "the PersistentVolumeClaim {namespace}/{} is not the plane's own; delete it, and run: towline plane reconcile {}",
                    builder.name(part),
                    plane.name
                )));
            }
            reporter(format!("the PersistentVolumeClaim {} is being deleted", builder.name(part)));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.apply_base(plane, reporter).await
    }

    /// Applies the objects that outlast the pods, among them the Services that lead to etcd's voters.
    pub(crate) async fn apply_base(
        &self,
        plane: &Plane,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        apply(&self.addon(plane, BASE).await?, self.builder(plane).base(), reporter).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_member_is_lost_only_if_it_will_not_recover() {
        let judge = |ready: &str, since: &str, restarts: u32, has_volume| {
            let pod = from_value(json!({"spec": {"nodeName": "a"}, "status": {
                "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": format!("2030-01-07T{since}:00Z")}],
                "containerStatuses": [{"restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}],
            }}));
            MemberState::of(
                Some(&pod.unwrap()),
                has_volume,
                "2030-01-07T10:00:00Z".parse().unwrap(),
            )
        };
        let lost = |cause: &str| MemberState::Lost(cause.to_owned());
        assert_eq!(judge("True", "08:00", 9, false), MemberState::Ready("a".to_owned()));
        assert_eq!(judge("False", "09:56", 1, true), MemberState::Starting(String::new()));
        assert_eq!(judge("False", "09:54", 1, true), lost("it has not been ready for 5m"));
        assert_eq!(judge("False", "09:59", 2, true), lost("it keeps crashing"));
        assert_eq!(judge("False", "09:59", 0, false), lost("its volume is gone"));
    }
}
