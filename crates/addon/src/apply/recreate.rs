//! Changes that the API server will not make in place.

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_api::link::addon::ProtectedKind;

use super::run::ApplyRun;
use crate::api::response::{ApiResponse, StatusCause};
use crate::api::{Propagation, Verb};
use crate::error::Error;
use crate::manifest::live::LiveObject;
use crate::manifest::ownership;
use crate::plan::desired::DesiredObject;
use crate::plan::prune::{PruneDecision, PrunePlanner};
use crate::plan::{LiveState, LiveStates};
use crate::reason::KeepReason;

/// How the API server's validations say that a field cannot change.
const IMMUTABLE: [&str; 7] = [
    "immutable",
    "may not change once set",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "pod updates may not change",
    "may not be changed in an update",
    " are forbidden",
];

/// Whether at least one cause of the refusal is a field that cannot change.
pub(crate) fn is_immutable(response: &ApiResponse) -> bool {
    let says_so = |cause: &StatusCause| {
        let problem = cause.message.as_str();
        // The quoted value is the user's and may contain any of the phrases, so it is skipped.
        let words = problem
            .rsplit_once("\": ")
            .filter(|_| problem.starts_with("Invalid value"))
            .map_or(problem, |(_, words)| words);
        IMMUTABLE.iter().any(|phrase| words.contains(phrase))
    };
    response.code == StatusCode::UNPROCESSABLE_ENTITY && response.causes().iter().any(says_so)
}

pub(crate) fn may_recreate(desired: &DesiredObject, by_default: bool) -> bool {
    desired.hook.is_some()
        || desired.manifest.annotation(ownership::RECREATE).map_or(by_default, |own| own == "true")
}

/// Returns a patch to send before the apply, if the only problem is a `rollingUpdate` that the server
/// defaulted. No manager owns a default, so an apply cannot remove it.
pub(crate) fn strategy_patch(desired: &DesiredObject, response: &ApiResponse) -> Option<Value> {
    let [StatusCause { field, .. }] = response.causes() else { return None };
    let name = field.strip_prefix("spec.")?.strip_suffix(".rollingUpdate")?;
    let strategy = &desired.manifest.value["spec"][name];
    (desired.key.group == "apps" && strategy["rollingUpdate"].is_null())
        .then(|| json!({"spec": {name: {"type": strategy["type"], "rollingUpdate": null}}}))
}

#[derive(Deserialize)]
struct StatefulSetView {
    spec: StatefulSetSpecView,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatefulSetSpecView {
    /// This is only compared with the selector in the user's manifest.
    selector: Value,
    persistent_volume_claim_retention_policy: Option<RetentionPolicy>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RetentionPolicy {
    when_deleted: Option<String>,
}

impl ApplyRun<'_> {
    /// Chooses how a deletion propagates. A StatefulSet's pods and claims are orphaned if the new
    /// StatefulSet can adopt them, since the old one may own them and would take them with it.
    async fn propagation(&self, desired: &DesiredObject) -> Result<Propagation, Error> {
        if !desired.key.is("apps", "StatefulSet") {
            return Ok(Propagation::Background);
        }
        let current = self.api.get::<StatefulSetView>(&desired.path()).await?;
        let spec = current.map(|current| current.spec).unwrap_or_default();
        if spec.selector == desired.manifest.value["spec"]["selector"] {
            return Ok(Propagation::Orphan);
        }
        let when_deleted =
            spec.persistent_volume_claim_retention_policy.and_then(|policy| policy.when_deleted);
        if when_deleted.as_deref() == Some("Delete")
            && !self.options.also_delete.contains(&ProtectedKind::Claims)
        {
            return Err(Error::RecreateDeletesClaims);
        }
        Ok(Propagation::Background)
    }

    /// Deletes the object under the rules of a prune, and only after a dry run has accepted its replacement.
    pub(super) async fn delete_for_recreate(
        &self,
        desired: &DesiredObject,
        live: &LiveObject,
    ) -> Result<(), Error> {
        let entry = &self.prepared.plan.inventory[&desired.key];
        let none = LiveStates::new();
        let decision = PrunePlanner::new(&self.prepared.addon_id, self.options, &[], &none).decide(
            &desired.key,
            entry,
            &LiveState::Present(live.clone().into()),
        );
        let kept = match decision {
            PruneDecision::Delete => None,
            PruneDecision::Keep(reason) => Some(reason),
            PruneDecision::Release => Some(KeepReason::Annotation(ownership::PRUNE)),
            _ => Some(KeepReason::NotAdopted),
        };
        if let Some(reason) = kept {
            return Err(Error::RecreateKept(reason.into()));
        }
        let mut trial = desired.manifest.value.clone();
        // The old Service still holds its node ports.
        let ports = trial
            .pointer_mut("/spec/ports")
            .filter(|_| desired.key.is("", "Service"))
            .and_then(Value::as_array_mut);
        ports
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
            .for_each(|port| drop(port.remove("nodePort")));
        // The server checks the name last, so a conflict means that all other checks have passed.
        let path = format!(
            "{}?dryRun=All&fieldValidation=Strict",
            desired.resource.path(desired.key.namespace.as_deref())
        );
        let trial = self.api.write(Verb::Create, &path, &trial).await?;
        if !trial.is_ok()
            && trial.code != StatusCode::CONFLICT
            && !trial.message().contains("exceeded quota")
        {
            return Err(trial.error().into());
        }
        self.delete(&desired.resource, &desired.key, live, self.propagation(desired).await?)
            .await
            .map(drop)
    }
}
