//! The steps of each flow, and what each needs done first. It does no I/O.

use towline_api::objects::Provision;
use towline_api::v1::FlowKind;

use crate::flow::Graph;
use crate::{Part, Plane};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Extensions,
    Prepare,
    Address,
    Provide(Provision),
    Certificates,
    Start(Part),
    Tunnel,
    Encrypt,
    KubeProxy,
    Dns,
    Uncordon,
    /// All from [`Self::Prepare`] to the controllers, for a flow that needs the plane running.
    Revive,
    Webhooks,
    Drain,
    Release(Provision),
    DeleteNodes,
    NoNodes,
    NoRunningPods,
    NoPodEndpoints,
    Stop(Part),
    Snapshot,
    Retention,
    KeepPresent,
    Load,
    Switch,
    Restart,
    Sweep,
    Erase,
}

impl Task {
    /// Stored flows go by these.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Extensions => "wait for extensions",
            Self::Prepare => "prepare",
            Self::Address => "wait for an address",
            Self::Provide(Provision::LoadBalancer) => "order load balancers",
            Self::Provide(Provision::Dns) => "order DNS records",
            Self::Provide(Provision::Workers) => "order workers",
            Self::Certificates => "issue certificates",
            Self::Start(Part::Etcd) => "start etcd",
            Self::Start(Part::Api) => "start the API server",
            Self::Start(Part::Controllers) => "start the controllers",
            Self::Tunnel => "wait for the tunnel",
            Self::Encrypt => "encrypt Secrets",
            Self::KubeProxy => "apply kube-proxy",
            Self::Dns => "apply cluster DNS",
            Self::Uncordon => "uncordon nodes",
            Self::Revive => "see that it runs",
            Self::Webhooks => "check webhooks",
            Self::Drain => "drain nodes",
            Self::Release(Provision::LoadBalancer) => "remove load balancers",
            Self::Release(Provision::Dns) => "remove DNS records",
            Self::Release(Provision::Workers) => "remove workers",
            Self::DeleteNodes => "delete nodes",
            Self::NoNodes => "wait for no nodes",
            Self::NoRunningPods => "wait for no running pods",
            Self::NoPodEndpoints => "wait for no pod endpoints",
            Self::Stop(Part::Controllers) => "stop the controllers",
            Self::Stop(Part::Api) => "stop the API server",
            Self::Stop(Part::Etcd) => "stop etcd",
            Self::Snapshot => "write the backup",
            Self::Retention => "delete old backups",
            Self::KeepPresent => "back up the present objects",
            Self::Load => "load the backup",
            Self::Switch => "switch to it",
            Self::Restart => "restart",
            Self::Sweep => "delete the earlier objects",
            Self::Erase => "erase its data",
        }
    }

    /// Whether what it does is lost with the plane's processes.
    pub(crate) fn is_fleeting(self) -> bool {
        matches!(
            self,
            Self::Prepare | Self::Certificates | Self::Start(_) | Self::Tunnel | Self::Revive
        )
    }
}

/// Each stage needs all of the last one before it that has any steps.
fn in_stages(stages: &[&[(Task, bool)]]) -> Graph<Task> {
    let (mut graph, mut before) = (Graph::new(), Vec::new());
    for stage in stages {
        let tasks: Vec<_> =
            stage.iter().filter(|(_, is_needed)| *is_needed).map(|(task, _)| *task).collect();
        graph.extend(tasks.iter().map(|task| (*task, before.clone())));
        if !tasks.is_empty() {
            before = tasks;
        }
    }
    graph
}

pub(crate) fn graph(kind: FlowKind, plane: &Plane) -> Graph<Task> {
    use Provision::{LoadBalancer, Workers};
    use Task::*;
    let has_ordered = |provision| plane.status.orders.values().any(|(its, _)| *its == provision);
    let release = |provision| {
        (
            Release(provision),
            has_ordered(provision) && !(kind == FlowKind::Delete && plane.wishes.force),
        )
    };
    let always = |task| [(task, true)];
    let [controllers, api, etcd] =
        [Part::Controllers, Part::Api, Part::Etcd].map(|part| always(Stop(part)));
    match kind {
        FlowKind::Hibernate => in_stages(&[
            &always(Revive),
            &[(Webhooks, !plane.wishes.force)],
            &always(Drain),
            &[release(Workers)],
            &always(DeleteNodes),
            &[(NoNodes, true), (NoRunningPods, true), (NoPodEndpoints, true)],
            &controllers,
            &api,
            &etcd,
        ]),
        FlowKind::Backup => in_stages(&[&always(Revive), &always(Snapshot), &always(Retention)]),
        FlowKind::Restore => in_stages(&[
            &always(Revive),
            &always(KeepPresent),
            &always(Load),
            &always(Switch),
            &always(Restart),
            &always(Sweep),
        ]),
        FlowKind::Delete => in_stages(&[
            &[release(Workers), release(Provision::Dns)],
            &[release(LoadBalancer)],
            &controllers,
            &api,
            &etcd,
            &always(Erase),
        ]),
        // What it had from extensions is still there, so one that is away keeps no API server from starting.
        _ => {
            let has_extensions =
                !plane.spec.extensions.is_empty() || !plane.status.orders.is_empty();
            let is_thorough = plane.is_changed() || plane.pending_errand().is_some();
            let (asks_all, is_create) = (has_extensions && is_thorough, kind == FlowKind::Create);
            in_stages(&[
                &[(Extensions, asks_all)],
                &always(Prepare),
                &[(Address, plane.spec.hosted.as_ref().is_some_and(|hosted| hosted.load_balancer))],
                &[(Provide(LoadBalancer), asks_all)],
                &always(Certificates),
                &always(Start(Part::Etcd)),
                &always(Start(Part::Api)),
                &always(Tunnel),
                &[(Encrypt, !plane.status.is_encrypted)],
                // At first the controllers come last, since their start takes the processor from all else.
                &[(Start(Part::Controllers), !is_create)],
                &[
                    (KubeProxy, is_thorough),
                    (Dns, is_thorough),
                    (Uncordon, matches!(kind, FlowKind::Reconcile | FlowKind::Upgrade)),
                    (Provide(Provision::Dns), asks_all),
                    (Extensions, has_extensions && !asks_all),
                ],
                &[(Start(Part::Controllers), is_create)],
                &[(Provide(Workers), has_extensions)],
            ])
        }
    }
}
