//! The steps of each flow, and what each needs done first. It does no I/O.

use towline_api::objects::Capability;
use towline_api::v1::FlowKind;

use crate::config::Component;
use crate::flow::Graph;
use crate::state::Plane;
use crate::step::StepKind;

/// Each stage needs all of the last one before it that has any steps.
fn in_stages(stages: &[&[(StepKind, bool)]]) -> Graph<StepKind> {
    let mut graph = Graph::new();
    let mut before = Vec::new();
    for stage in stages {
        let tasks: Vec<_> = stage
            .iter()
            .filter(|(_, is_needed)| *is_needed)
            .map(|(step_kind, _)| *step_kind)
            .collect();
        graph.extend(tasks.iter().map(|step_kind| (*step_kind, before.clone())));
        if !tasks.is_empty() {
            before = tasks;
        }
    }
    graph
}

pub(crate) fn graph(kind: FlowKind, plane: &Plane) -> Graph<StepKind> {
    use Capability::{LoadBalancer, Workers};
    use StepKind::*;
    let has_ordered = |provision| plane.status.orders.values().any(|(its, _)| *its == provision);
    let release = |provision| {
        (
            Deprovision(provision),
            has_ordered(provision) && !(kind == FlowKind::Delete && plane.desired.force),
        )
    };
    let always = |step_kind| [(step_kind, true)];
    let [controllers, api, etcd] = [Component::Controllers, Component::Api, Component::Etcd]
        .map(|component| always(Stop(component)));
    match kind {
        FlowKind::Hibernate => in_stages(&[
            &always(EnsureRunning),
            &[(Webhooks, !plane.desired.force)],
            &always(Drain),
            &[release(Workers)],
            &always(DeleteNodes),
            &[(NoNodes, true), (NoRunningPods, true), (NoPodEndpoints, true)],
            &controllers,
            &api,
            &etcd,
        ]),
        FlowKind::Backup => {
            in_stages(&[&always(EnsureRunning), &always(Snapshot), &always(Retention)])
        }
        FlowKind::Restore => in_stages(&[
            &always(EnsureRunning),
            &always(BackUpBeforeRestore),
            &always(Load),
            &always(Switch),
            &always(Restart),
            &always(DeleteOldPrefixes),
        ]),
        FlowKind::Delete => in_stages(&[
            &[release(Workers), release(Capability::Dns)],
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
            let is_thorough = plane.is_changed() || plane.pending_operation().is_some();
            let asks_all = has_extensions && is_thorough;
            let is_create = kind == FlowKind::Create;
            in_stages(&[
                &[(Extensions, asks_all)],
                &always(Prepare),
                &[(Address, plane.spec.hosted.as_ref().is_some_and(|hosted| hosted.load_balancer))],
                &[(Provide(LoadBalancer), asks_all)],
                &always(Certificates),
                &always(Start(Component::Etcd)),
                &always(Start(Component::Api)),
                &always(Tunnel),
                &[(Encrypt, !plane.status.is_encrypted)],
                // At first the controllers come last, since their start takes the processor from all else.
                &[(Start(Component::Controllers), !is_create)],
                &[
                    (KubeProxy, is_thorough),
                    (Dns, is_thorough),
                    (Uncordon, matches!(kind, FlowKind::Reconcile | FlowKind::Upgrade)),
                    (Provide(Capability::Dns), asks_all),
                    (Extensions, has_extensions && !asks_all),
                ],
                &[(Start(Component::Controllers), is_create)],
                &[(Provide(Workers), has_extensions)],
            ])
        }
    }
}
