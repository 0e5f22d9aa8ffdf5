//! Built-in kinds that a field or a condition decides.

use serde_json::Value;

use super::{Readiness, State, unseen};
use crate::object::{Condition, Fields};

/// Of a LoadBalancer Service or an Ingress.
pub(crate) fn addresses(object: &Value) -> Vec<String> {
    let entries = object["status"]["loadBalancer"]["ingress"].items().iter();
    entries
        .filter_map(|entry| {
            [entry["ip"].text(), entry["hostname"].text()]
                .into_iter()
                .find(|address| !address.is_empty())
        })
        .map(str::to_owned)
        .collect()
}

pub(super) fn addressed(object: &Value) -> Readiness {
    let giver = if object["kind"] == "Service" { "load balancer" } else { "ingress controller" };
    match &addresses(object)[..] {
        [] => State::Progressing.because(format!("no {giver} has given it an address")),
        all => State::Ready.because(format!("it is at {}", all.join(", "))),
    }
}

pub(super) fn service(object: &Value) -> Readiness {
    if object["spec"]["type"] == "LoadBalancer" {
        addressed(object)
    } else {
        State::Ready.because("it exists")
    }
}

pub(super) fn cron_job(object: &Value) -> Readiness {
    if object["spec"]["suspend"] == true {
        State::Suspended.because("it is suspended")
    } else {
        State::Ready.because("it is scheduled")
    }
}

pub(super) fn claim(object: &Value) -> Readiness {
    let resizing = ["Resizing", "FileSystemResizePending"]
        .iter()
        .find_map(|name| Condition::that_holds(object, name));
    match (object["status"]["phase"].text(), resizing) {
        ("Bound", None) => State::Ready.because("it is bound"),
        ("Bound", Some(resizing)) => State::Progressing.because(resizing.why()),
        ("Lost", _) => State::Failed.because("its volume is lost"),
        _ => State::Progressing.because(match object["spec"]["storageClassName"].text() {
            "" => "it is not bound, and has no storage class".to_owned(),
            class => format!("it is not bound (storage class {class})"),
        }),
    }
}

pub(super) fn namespace(object: &Value) -> Readiness {
    match object["status"]["phase"].text() {
        "Active" => State::Ready.because("it is active"),
        "Terminating" => State::Terminating.because("it is being deleted"),
        _ => State::Progressing.because("it is not active yet"),
    }
}

pub(super) fn node(object: &Value) -> Readiness {
    match (Condition::of(object, "Ready"), Condition::that_holds(object, "NetworkUnavailable")) {
        (None, _) => State::Progressing.because("its kubelet has not reported yet"),
        (Some(ready), _) if ready.is("False") => State::Progressing.because(ready.why()),
        (Some(ready), _) if !ready.is("True") => State::Unknown.because(ready.why()),
        (_, Some(network)) => State::Progressing.because(network.why()),
        _ if object["spec"]["unschedulable"] == true => State::Suspended.because("it is cordoned"),
        _ => State::Ready.because("its kubelet is ready"),
    }
}

pub(super) fn autoscaler(object: &Value) -> Readiness {
    // Version 1 has them in an annotation.
    let annotated = serde_json::from_str(
        object["metadata"]["annotations"]["autoscaling.alpha.kubernetes.io/conditions"].text(),
    );
    let conditions = annotated.as_ref().unwrap_or(&object["status"]["conditions"]);
    match ["AbleToScale", "ScalingActive"].map(|name| Condition::among(conditions, name)) {
        [Some(able), _] if !able.is("True") => State::Progressing.because(able.why()),
        [_, Some(active)] if active.is("True") => {
            State::Ready.because("it is scaling by its metrics")
        }
        [_, Some(active)] if active.reason() == "ScalingDisabled" => {
            State::Ready.because(format!("its target is scaled to zero ({})", active.why()))
        }
        [_, active] => State::Progressing
            .because(active.map_or("it has no metrics yet".to_owned(), Condition::why)),
    }
}

pub(super) fn disruption_budget(object: &Value) -> Readiness {
    let (healthy, wanted) =
        (object["status"]["currentHealthy"].count(), object["status"]["desiredHealthy"].count());
    let failure = Condition::of(object, "DisruptionAllowed")
        .filter(|allowed| allowed.reason() == "SyncFailed");
    unseen(object)
        .or(failure.map(|failure| State::Progressing.because(failure.why())))
        .unwrap_or_else(|| {
            let state = if healthy >= wanted { State::Ready } else { State::Progressing };
            state.because(format!("{healthy} pods are healthy, and it needs {wanted}"))
        })
}

pub(super) fn definition(object: &Value) -> Readiness {
    match Condition::of(object, "NamesAccepted").filter(|accepted| accepted.is("False")) {
        Some(conflict) => State::Failed.because(conflict.why()),
        None => by_condition(object, "Established"),
    }
}

pub(super) fn api_service(object: &Value) -> Readiness {
    by_condition(object, "Available")
}

fn by_condition(object: &Value, name: &str) -> Readiness {
    match Condition::of(object, name) {
        Some(condition) if condition.is("True") => {
            State::Ready.because(format!("it is {}", name.to_lowercase()))
        }
        condition => State::Progressing.because(
            condition.map_or(format!("it is not {} yet", name.to_lowercase()), Condition::why),
        ),
    }
}
