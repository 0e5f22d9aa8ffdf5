//! Lists the steps of each flow, and their dependencies. This module does no I/O.

use towline_api::BackupId;
use towline_api::objects::Capability;
use towline_api::v1::FlowKind;

use crate::config::Component;
use crate::flow::Graph;
use crate::state::{Operation, Plane, PlanePhase};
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

/// Whether the backup that is to be restored is from before the plane's last rotation ended.
fn predates_rotation(plane: &Plane) -> bool {
    let Some(Operation::Restore { backup, .. }) = plane.pending_operation() else { return false };
    plane.status.rotated.is_some_and(|rotated| *backup < BackupId::at(rotated))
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
            &[(RenewCredentials, predates_rotation(plane))],
        ]),
        FlowKind::Rotate
            if plane.pending_operation() == Some(&Operation::Rotate { finish: true }) =>
        {
            in_stages(&[
                &always(EnsureRunning),
                &always(NodeCertificates),
                &always(Reencrypt),
                &always(DropKeys),
                &always(RenewCredentials),
                // The latest backup would otherwise bring the old keys back once the plane is deleted.
                &[(Snapshot, plane.status.last_backup.is_some())],
            ])
        }
        FlowKind::Rotate => in_stages(&[
            &always(EnsureRunning),
            &always(GenerateKeys),
            &always(TrustKeys),
            &always(UseKeys),
            &always(Reencrypt),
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
            let needs_trial = plane.needs_trial(kind);
            let is_highly_available = plane.spec.is_highly_available();
            in_stages(&[
                // The plane serves with its earlier settings, whether the trial passes or not.
                &[(EnsureRunning, needs_trial && plane.status.phase != PlanePhase::New)],
                &[(Extensions, orders_all)],
                &always(Prepare),
                &[(Address, plane.spec.hosted.as_ref().is_some_and(|hosted| hosted.load_balancer))],
                &[(Provide(LoadBalancer), orders_all)],
                &always(Certificates),
                &[(Trial, needs_trial)],
                &always(Start(Component::Etcd)),
                &always(Start(Component::Api)),
                &always(Tunnel),
                &[(Encrypt, !plane.status.is_encrypted)],
                &[(Endpoints, is_highly_available)],
                // On creation the controllers start late, because their start takes the CPU from all other
                // steps.
                &[(Start(Component::Controllers), !is_create), (Uncordon, !is_create)],
                &[
                    (KubeProxy, applies_whole_spec),
                    (Dns, applies_whole_spec),
                    (DefaultAddons, applies_whole_spec),
                    (Provide(Capability::Dns), orders_all),
                    (Extensions, has_extensions && !orders_all),
                ],
                &[(Start(Component::Controllers), is_create)],
                // A wake does not wait for the last member. The health check finds one that is lost.
                &[(Members, is_highly_available && (kind != FlowKind::Wake || applies_whole_spec))],
                &[(Provide(Workers), has_extensions)],
            ])
        }
    }
}
