//! Decides what happens next to the machines of one awake plane. This module does no I/O.

use std::time::Duration;

use towline_api::NodeName;
use towline_api::objects::KubernetesVersion;

use super::config::PoolConfig;
use super::ledger::Phase;

/// What is known of one machine that is lent to the plane.
#[derive(Debug, Clone)]
pub(super) struct Member {
    pub(super) name: NodeName,
    pub(super) phase: Phase,
    /// The version of the node's kubelet. `None` if the plane has no such Node.
    pub(super) version: Option<KubernetesVersion>,
    /// For how long the Node has been missing or not ready. `None` if it is ready.
    pub(super) unready_for: Option<Duration>,
    /// For how long the node has run no workload. `None` if it runs one.
    pub(super) idle_for: Option<Duration>,
    pub(super) has_volumes: bool,
    /// Whether new pods are kept away, and no pod is left that the node's phase has to wait for.
    pub(super) is_drained: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    /// How many more machines the plane should get.
    pub(super) lend: usize,
    pub(super) changes: Vec<(NodeName, Phase)>,
}

impl Member {
    fn has_failed(&self, config: &PoolConfig) -> bool {
        self.unready_for.is_some_and(|time| time >= config.replace_after.duration())
    }

    /// Whether the machine counts as one of the nodes that the plane has asked for.
    pub(super) fn counts(&self, config: &PoolConfig) -> bool {
        !self.phase.is_wiping() && self.phase != Phase::Leaving && !self.has_failed(config)
    }

    fn is_serving(&self) -> bool {
        self.phase == Phase::Active && self.unready_for.is_none()
    }

    /// Returns the phase that follows from the machine's own state.
    fn next_phase(&self, config: &PoolConfig) -> Option<Phase> {
        let is_ready = self.unready_for.is_none();
        match self.phase {
            Phase::Reserved | Phase::Joining | Phase::Returning | Phase::Erasing => None,
            Phase::Parked => Some(Phase::Active),
            Phase::Leaving if self.has_volumes => Some(Phase::Active),
            _ if self.has_failed(config) && !self.has_volumes => Some(Phase::Returning),
            Phase::Leaving if self.is_drained => Some(Phase::Returning),
            Phase::Draining(version) if self.is_drained => Some(Phase::Restarting(version)),
            Phase::Verifying(version) if is_ready && self.version == Some(version) => {
                Some(Phase::Active)
            }
            _ => None,
        }
    }
}

/// `has_pending_pods` means that some pod fits on no node, and might fit on another of the pool's machines.
pub(super) fn plan(
    config: &PoolConfig,
    version: Option<KubernetesVersion>,
    members: &[Member],
    has_pending_pods: bool,
) -> Plan {
    let changes: Vec<_> = (members.iter())
        .filter_map(|member| Some((member.name.clone(), member.next_phase(config)?)))
        .collect();
    if !changes.is_empty() {
        return Plan { lend: 0, changes };
    }
    let counted: Vec<_> = members.iter().filter(|member| member.counts(config)).collect();
    if counted.len() < config.min {
        return Plan { lend: config.min - counted.len(), changes };
    }
    // Everything below changes one node at a time, and only while the other nodes serve.
    let is_busy = |member: &Member| member.phase.is_upgrading() || member.phase == Phase::Leaving;
    if members.iter().any(is_busy) || !counted.iter().all(|member| member.is_serving()) {
        return Plan::default();
    }
    let change =
        |member: &Member, phase| Plan { lend: 0, changes: vec![(member.name.clone(), phase)] };
    let spare =
        counted.iter().filter(|member| !member.has_volumes).max_by_key(|member| member.idle_for);
    let is_unneeded = |member: &&&Member| {
        let has_idled = member.idle_for.is_some_and(|time| time >= config.idle.duration());
        counted.len() > config.max || counted.len() > config.min && has_idled && !has_pending_pods
    };
    if let Some(member) = spare.filter(is_unneeded) {
        return change(member, Phase::Leaving);
    }
    // A pod that does not fit on an idle node would not fit on another one either.
    let has_idle_node = counted.iter().any(|member| member.idle_for.is_some());
    if has_pending_pods && !has_idle_node && counted.len() < config.max {
        return Plan { lend: 1, changes };
    }
    let outdated = counted.iter().find(|member| member.version != version);
    match outdated.zip(version) {
        Some((member, version)) => change(member, Phase::Downloading(version)),
        None => Plan::default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const OLD: KubernetesVersion = KubernetesVersion { minor: 33, patch: Some(4) };
    const NEW: KubernetesVersion = KubernetesVersion { minor: 34, patch: Some(3) };

    /// Builds a serving node with a workload, and changes it by each word of `facts`.
    fn member(index: usize, facts: &str) -> Member {
        let has = |fact: &str| facts.split(' ').any(|word| word == fact);
        let time = |short: &str, long: &str| match (has(short), has(long)) {
            (_, true) => Some(Duration::from_secs(3600)),
            (is_short, _) => is_short.then_some(Duration::ZERO),
        };
        let phases = [
            ("joining", Phase::Joining),
            ("leaving", Phase::Leaving),
            ("draining", Phase::Draining(NEW)),
            ("verifying", Phase::Verifying(NEW)),
        ];
        Member {
            name: format!("m{index}").parse().unwrap(),
            phase: phases.iter().find(|(name, _)| has(name)).map_or(Phase::Active, |found| found.1),
            version: Some(if has("old") { OLD } else { NEW }),
            unready_for: time("unready", "dead"),
            idle_for: time("empty", "idle"),
            has_volumes: has("volumes"),
            is_drained: has("drained"),
        }
    }

    #[test]
    fn each_situation_has_its_next_step() {
        use Phase::*;
        let config = PoolConfig::read(&json!({"min": 2, "max": 3}), 9).unwrap();
        for (facts, has_pending_pods, lend, change) in [
            (&[][..], false, 2, None),
            (&["", "joining"], true, 0, None),
            (&["idle", "idle"], false, 0, None),
            (&["", ""], true, 1, None),
            (&["", "empty"], true, 0, None),
            (&["", "", ""], true, 0, None),
            (&["", "empty", "idle"], false, 0, Some((2, Leaving))),
            (&["", "", "idle"], true, 0, None),
            (&["", "", "idle volumes"], false, 0, None),
            (&["volumes", "", "volumes", "volumes"], false, 0, Some((1, Leaving))),
            (&["", "", "leaving"], false, 0, None),
            (&["", "", "leaving drained"], false, 0, Some((2, Returning))),
            (&["", "", "leaving drained volumes"], false, 0, Some((2, Active))),
            (&["", "unready"], false, 0, None),
            (&["", "dead"], false, 0, Some((1, Returning))),
            (&["", "dead volumes"], false, 1, None),
            (&["old", "old"], false, 0, Some((0, Downloading(NEW)))),
            (&["old", "old unready"], false, 0, None),
            (&["old draining", "old"], false, 0, None),
            (&["old draining drained", "old"], false, 0, Some((0, Restarting(NEW)))),
            (&["old verifying", "old"], false, 0, None),
            (&["verifying dead volumes", "old", "old"], false, 0, None),
            (&["verifying", "old"], false, 0, Some((0, Active))),
        ] {
            let members: Vec<_> =
                facts.iter().enumerate().map(|(index, facts)| member(index, facts)).collect();
            let changes = change.map(|(index, phase)| (member(index, "").name, phase));
            let expected = Plan { lend, changes: Vec::from_iter(changes) };
            assert_eq!(plan(&config, Some(NEW), &members, has_pending_pods), expected, "{facts:?}");
        }
    }
}
