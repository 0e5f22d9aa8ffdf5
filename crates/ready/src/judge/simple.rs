//! Judging the built-in kinds whose readiness depends on one field or condition.

use serde_json::Value;

use super::{Readiness, ReadinessState, not_yet_observed};
use crate::object::StatusCondition;
use crate::view::{
    HorizontalPodAutoscaler, Job, Namespace, Node, Object, PersistentVolumeClaim,
    PodDisruptionBudget, Service,
};

/// Returns the addresses of a LoadBalancer Service or an Ingress.
pub(crate) fn addresses(object: &Value) -> Vec<String> {
    Service(object)
        .load_balancer_ingress()
        .filter_map(|entry| {
            [entry.ip(), entry.hostname()].into_iter().find(|address| !address.is_empty())
        })
        .map(str::to_owned)
        .collect()
}

pub(super) fn load_balanced(object: &Value) -> Readiness {
    let provider =
        if Object(object).kind() == "Service" { "load balancer" } else { "ingress controller" };
    match &addresses(object)[..] {
        [] => ReadinessState::Progressing.because(format!("no {provider} has given it an address")),
        all => ReadinessState::Ready.because(format!("it is at {}", all.join(", "))),
    }
}

pub(super) fn service(object: &Value) -> Readiness {
    if Service(object).service_type() == "LoadBalancer" {
        load_balanced(object)
    } else {
        ReadinessState::Ready.because("it exists")
    }
}

pub(super) fn cron_job(object: &Value) -> Readiness {
    if Job(object).is_suspended() {
        ReadinessState::Suspended.because("it is suspended")
    } else {
        ReadinessState::Ready.because("it is scheduled")
    }
}

pub(super) fn claim(object: &Value) -> Readiness {
    let claim = PersistentVolumeClaim(object);
    let resizing = ["Resizing", "FileSystemResizePending"]
        .iter()
        .find_map(|name| StatusCondition::that_holds(object, name));
    match (claim.phase(), resizing) {
        ("Bound", None) => ReadinessState::Ready.because("it is bound"),
        ("Bound", Some(resizing)) => ReadinessState::Progressing.because(resizing.why()),
        ("Lost", _) => ReadinessState::Failed.because("its volume is lost"),
        _ => ReadinessState::Progressing.because(match claim.storage_class_name() {
            "" => "it is not bound, and has no storage class".to_owned(),
            class => format!("it is not bound (storage class {class})"),
        }),
    }
}

pub(super) fn namespace(object: &Value) -> Readiness {
    match Namespace(object).phase() {
        "Active" => ReadinessState::Ready.because("it is active"),
        "Terminating" => ReadinessState::Terminating.because("it is being deleted"),
        _ => ReadinessState::Progressing.because("it is not active yet"),
    }
}

pub(super) fn node(object: &Value) -> Readiness {
    match (
        StatusCondition::of(object, "Ready"),
        StatusCondition::that_holds(object, "NetworkUnavailable"),
    ) {
        (None, _) => ReadinessState::Progressing.because("its kubelet has not reported yet"),
        (Some(ready), _) if ready.is("False") => ReadinessState::Progressing.because(ready.why()),
        (Some(ready), _) if !ready.is("True") => ReadinessState::Unknown.because(ready.why()),
        (_, Some(network)) => ReadinessState::Progressing.because(network.why()),
        _ if Node(object).is_unschedulable() => ReadinessState::Suspended.because("it is cordoned"),
        _ => ReadinessState::Ready.because("its kubelet is ready"),
    }
}

pub(super) fn autoscaler(object: &Value) -> Readiness {
    let autoscaler = HorizontalPodAutoscaler(object);
    let annotated = serde_json::from_str(autoscaler.annotated_conditions());
    let conditions = annotated.as_ref().unwrap_or(autoscaler.conditions());
    match ["AbleToScale", "ScalingActive"].map(|name| StatusCondition::among(conditions, name)) {
        [Some(able), _] if !able.is("True") => ReadinessState::Progressing.because(able.why()),
        [_, Some(active)] if active.is("True") => {
            ReadinessState::Ready.because("it is scaling by its metrics")
        }
        [_, Some(active)] if active.reason() == "ScalingDisabled" => ReadinessState::Ready
            .because(format!("its target is scaled to zero ({})", active.why())),
        [_, active] => ReadinessState::Progressing
            .because(active.map_or("it has no metrics yet".to_owned(), StatusCondition::why)),
    }
}

pub(super) fn disruption_budget(object: &Value) -> Readiness {
    let healthy = PodDisruptionBudget(object).current_healthy();
    let wanted = PodDisruptionBudget(object).desired_healthy();
    let failure = StatusCondition::of(object, "DisruptionAllowed")
        .filter(|allowed| allowed.reason() == "SyncFailed");
    not_yet_observed(object)
        .or(failure.map(|failure| ReadinessState::Progressing.because(failure.why())))
        .unwrap_or_else(|| {
            let state =
                if healthy >= wanted { ReadinessState::Ready } else { ReadinessState::Progressing };
            state.because(format!("{healthy} pods are healthy, and it needs {wanted}"))
        })
}

pub(super) fn definition(object: &Value) -> Readiness {
    match StatusCondition::of(object, "NamesAccepted").filter(|accepted| accepted.is("False")) {
        Some(conflict) => ReadinessState::Failed.because(conflict.why()),
        None => by_condition(object, "Established"),
    }
}

pub(super) fn api_service(object: &Value) -> Readiness {
    by_condition(object, "Available")
}

fn by_condition(object: &Value, name: &str) -> Readiness {
    match StatusCondition::of(object, name) {
        Some(condition) if condition.is("True") => {
            ReadinessState::Ready.because(format!("it is {}", name.to_lowercase()))
        }
        condition => ReadinessState::Progressing.because(
            condition
                .map_or(format!("it is not {} yet", name.to_lowercase()), StatusCondition::why),
        ),
    }
}
