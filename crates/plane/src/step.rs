//! The kinds of steps that flows are made of, and the keys under which they are stored.

use towline_api::objects::Capability;
use towline_api::v1::Step;

use crate::config::Component;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepKind {
    Extensions,
    Prepare,
    Address,
    Provide(Capability),
    Certificates,
    Start(Component),
    Tunnel,
    Encrypt,
    KubeProxy,
    Dns,
    DefaultAddons,
    Uncordon,
    /// Does everything from [`Self::Prepare`] to starting the controllers, for a flow that needs a running
    /// plane.
    EnsureRunning,
    Webhooks,
    Drain,
    Deprovision(Capability),
    DeleteNodes,
    NoNodes,
    NoRunningPods,
    NoPodEndpoints,
    Stop(Component),
    Snapshot,
    Retention,
    BackUpBeforeRestore,
    Load,
    Switch,
    Restart,
    DeleteOldPrefixes,
    Erase,
    Trial,
    Members,
    Endpoints,
    GenerateKeys,
    TrustKeys,
    UseKeys,
    Reencrypt,
    NodeCertificates,
    DropKeys,
    RenewCredentials,
}

impl StepKind {
    fn all() -> impl Iterator<Item = Self> {
        [
            Self::Extensions,
            Self::Prepare,
            Self::Address,
            Self::Provide(Capability::LoadBalancer),
            Self::Provide(Capability::Dns),
            Self::Provide(Capability::Workers),
            Self::Certificates,
            Self::Start(Component::Etcd),
            Self::Start(Component::Api),
            Self::Start(Component::Controllers),
            Self::Tunnel,
            Self::Encrypt,
            Self::KubeProxy,
            Self::Dns,
            Self::DefaultAddons,
            Self::Uncordon,
            Self::EnsureRunning,
            Self::Webhooks,
            Self::Drain,
            Self::Deprovision(Capability::LoadBalancer),
            Self::Deprovision(Capability::Dns),
            Self::Deprovision(Capability::Workers),
            Self::DeleteNodes,
            Self::NoNodes,
            Self::NoRunningPods,
            Self::NoPodEndpoints,
            Self::Stop(Component::Controllers),
            Self::Stop(Component::Api),
            Self::Stop(Component::Etcd),
            Self::Snapshot,
            Self::Retention,
            Self::BackUpBeforeRestore,
            Self::Load,
            Self::Switch,
            Self::Restart,
            Self::DeleteOldPrefixes,
            Self::Erase,
            Self::Trial,
            Self::Members,
            Self::Endpoints,
            Self::GenerateKeys,
            Self::TrustKeys,
            Self::UseKeys,
            Self::Reencrypt,
            Self::NodeCertificates,
            Self::DropKeys,
            Self::RenewCredentials,
        ]
        .into_iter()
    }

    /// Returns `None` for a step that only another release knows.
    fn from_key(key: &str) -> Option<Self> {
        Self::all().find(|kind| kind.key() == key)
    }

    /// Whether a stored step is of this kind.
    pub(crate) fn matches(self, stored: &Step) -> bool {
        stored.name == self.key()
    }

    /// Returns the text that users see. To reword a step, give it an arm here and leave its key alone.
    fn label(self) -> &'static str {
        self.key()
    }

    /// Returns the name under which the step is stored. A key never changes, or a flow that an
    /// earlier release began would repeat the step.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Extensions => "wait for extensions",
            Self::Prepare => "prepare",
            Self::Address => "wait for an address",
            Self::Provide(Capability::LoadBalancer) => "order load balancers",
            Self::Provide(Capability::Dns) => "order DNS records",
            Self::Provide(Capability::Workers) => "order workers",
            Self::Certificates => "issue certificates",
            Self::Start(Component::Etcd) => "start etcd",
            Self::Start(Component::Api) => "start the API server",
            Self::Start(Component::Controllers) => "start the controllers",
            Self::Tunnel => "wait for the tunnel",
            Self::Encrypt => "encrypt Secrets",
            Self::KubeProxy => "apply kube-proxy",
            Self::Dns => "apply cluster DNS",
            Self::DefaultAddons => "apply default addons",
            Self::Uncordon => "uncordon nodes",
            Self::EnsureRunning => "see that it runs",
            Self::Webhooks => "check webhooks",
            Self::Drain => "drain nodes",
            Self::Deprovision(Capability::LoadBalancer) => "remove load balancers",
            Self::Deprovision(Capability::Dns) => "remove DNS records",
            Self::Deprovision(Capability::Workers) => "remove workers",
            Self::DeleteNodes => "delete nodes",
            Self::NoNodes => "wait for no nodes",
            Self::NoRunningPods => "wait for no running pods",
            Self::NoPodEndpoints => "wait for no pod endpoints",
            Self::Stop(Component::Controllers) => "stop the controllers",
            Self::Stop(Component::Api) => "stop the API server",
            Self::Stop(Component::Etcd) => "stop etcd",
            Self::Snapshot => "write the backup",
            Self::Retention => "delete old backups",
            Self::BackUpBeforeRestore => "back up the present objects",
            Self::Load => "load the backup",
            Self::Switch => "switch to it",
            Self::Restart => "restart",
            Self::DeleteOldPrefixes => "delete the earlier objects",
            Self::Erase => "erase its data",
            Self::Trial => "try the settings",
            Self::Members => "complete etcd",
            Self::Endpoints => "publish the API address",
            Self::GenerateKeys => "generate keys",
            Self::TrustKeys => "trust the new keys",
            Self::UseKeys => "use the new keys",
            Self::Reencrypt => "encrypt Secrets again",
            Self::NodeCertificates => "wait for the nodes",
            Self::DropKeys => "drop the old keys",
            Self::RenewCredentials => "renew stored credentials",
        }
    }

    /// Whether the step's effect is lost when a local plane's processes end.
    pub(crate) fn is_lost_with_processes(self) -> bool {
        matches!(
            self,
            Self::Prepare
                | Self::Certificates
                | Self::Start(_)
                | Self::Tunnel
                | Self::EnsureRunning
        )
    }
}

/// Returns the label for a stored key. An unknown key is its own label.
pub(crate) fn label_of(key: &str) -> &str {
    StepKind::from_key(key).map_or(key, |kind| kind.label())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_that_a_release_has_stored_names_its_own_step() {
        let stored = [
            "wait for extensions",
            "prepare",
            "wait for an address",
            "order load balancers",
            "order DNS records",
            "order workers",
            "issue certificates",
            "start etcd",
            "start the API server",
            "start the controllers",
            "wait for the tunnel",
            "encrypt Secrets",
            "apply kube-proxy",
            "apply cluster DNS",
            "apply default addons",
            "uncordon nodes",
            "see that it runs",
            "check webhooks",
            "drain nodes",
            "remove load balancers",
            "remove DNS records",
            "remove workers",
            "delete nodes",
            "wait for no nodes",
            "wait for no running pods",
            "wait for no pod endpoints",
            "stop the controllers",
            "stop the API server",
            "stop etcd",
            "write the backup",
            "delete old backups",
            "back up the present objects",
            "load the backup",
            "switch to it",
            "restart",
            "delete the earlier objects",
            "erase its data",
            "try the settings",
            "complete etcd",
            "publish the API address",
            "generate keys",
            "trust the new keys",
            "use the new keys",
            "encrypt Secrets again",
            "wait for the nodes",
            "drop the old keys",
            "renew stored credentials",
        ];
        assert_eq!(Vec::from_iter(StepKind::all().map(StepKind::key)), stored);
        for kind in StepKind::all() {
            assert_eq!(StepKind::from_key(kind.key()), Some(kind));
        }
    }

    #[test]
    fn an_unknown_step_is_shown_as_it_is_stored() {
        assert_eq!(StepKind::from_key("rotate keys"), None);
        assert_eq!(label_of("rotate keys"), "rotate keys");
        assert_eq!(label_of("start etcd"), StepKind::Start(Component::Etcd).label());
    }
}
