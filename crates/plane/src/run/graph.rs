//! Lists the steps of each flow, and their dependencies. This module does no I/O.

use towline_api::objects::Capability;
use towline_api::v1::FlowKind;

use crate::config::Component;
use crate::flow::Graph;
use crate::state::Plane;
use crate::step::StepKind;

/// Builds a graph in which each stage's steps depend on all steps of the last non-empty stage before it.
fn in_stages(stages: &[&[(StepKind, bool)]]) -> Graph<StepKind> {
    let mut graph = Graph::new();
    let mut before = Vec::new();
    for stage in stages {
        let steps: Vec<_> = stage
            .iter()
            .filter(|(_, is_needed)| *is_needed)
            .map(|(step_kind, _)| *step_kind)
            .collect();
        graph.extend(steps.iter().map(|step_kind| (*step_kind, before.clone())));
        if !steps.is_empty() {
            before = steps;
        }
    }
    graph
}

pub(crate) fn graph(kind: FlowKind, plane: &Plane) -> Graph<StepKind> {
    use Capability::{LoadBalancer, Workers};
    use StepKind::*;
    let has_ordered =
        |capability| plane.status.orders.values().any(|(other, _)| *other == capability);
    let deprovision = |capability| {
        (
            Deprovision(capability),
            has_ordered(capability) && !(kind == FlowKind::Delete && plane.desired.force),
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
            &[deprovision(Workers)],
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
            &[deprovision(Workers), deprovision(Capability::Dns)],
            &[deprovision(LoadBalancer)],
            &controllers,
            &api,
            &etcd,
            &always(Erase),
        ]),
        // If the spec is unchanged, what the extensions provided still exists. They are then awaited late,
        // so that an unavailable extension does not keep the API server from starting.
        _ => {
            let has_extensions =
                !plane.spec.extensions.is_empty() || !plane.status.orders.is_empty();
            let applies_whole_spec = plane.is_changed() || plane.pending_operation().is_some();
            let orders_all = has_extensions && applies_whole_spec;
            let is_create = kind == FlowKind::Create;
            in_stages(&[
                &[(Extensions, orders_all)],
                &always(Prepare),
                &[(Address, plane.spec.hosted.as_ref().is_some_and(|hosted| hosted.load_balancer))],
                &[(Provide(LoadBalancer), orders_all)],
                &always(Certificates),
                &always(Start(Component::Etcd)),
                &always(Start(Component::Api)),
                &always(Tunnel),
                &[(Encrypt, !plane.status.is_encrypted)],
                // On creation the controllers start late, because their start takes the CPU from all other
                // steps.
                &[(Start(Component::Controllers), !is_create)],
                &[
                    (KubeProxy, applies_whole_spec),
                    (Dns, applies_whole_spec),
                    (DefaultAddons, applies_whole_spec),
                    (Uncordon, !is_create),
                    (Provide(Capability::Dns), orders_all),
                    (Extensions, has_extensions && !orders_all),
                ],
                &[(Start(Component::Controllers), is_create)],
                &[(Provide(Workers), has_extensions)],
            ])
        }
    }
}
