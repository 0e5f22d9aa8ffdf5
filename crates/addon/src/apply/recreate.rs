//! Changes that the API server will not make in place.

use http::StatusCode;
use serde_json::{Value, json};
use towline_api::addon::Guarded;
use towline_runtime::Failure;

use super::prune::Dependents;
use super::run::Run;
use crate::api::{Reply, Verb};
use crate::marks::{self, Live};
use crate::plan::{Fate, Judge, Sighting, Sightings};
use crate::want::Want;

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
/// The manager of a write that has to precede an apply. Its fields are then handed to towline.
pub(super) const INTERIM_MANAGER: &str = "towline-strategy";

/// Whether it was refused for a field that cannot change, and perhaps for more.
pub(crate) fn is_immutable(reply: &Reply) -> bool {
    let says_so = |(_, problem): (&str, &str)| {
        // The value that it quotes is the user's, and may hold any word.
        let words = problem
            .rsplit_once("\": ")
            .filter(|_| problem.starts_with("Invalid value"))
            .map_or(problem, |(_, words)| words);
        IMMUTABLE.iter().any(|phrase| words.contains(phrase))
    };
    reply.code == StatusCode::UNPROCESSABLE_ENTITY && reply.causes().any(says_so)
}

pub(crate) fn may_recreate(want: &Want, by_rule: bool) -> bool {
    want.hook.is_some()
        || want.manifest.annotation(marks::RECREATE).map_or(by_rule, |own| own == "true")
}

/// The patch that must go first, if all that is wrong is the `rollingUpdate` that the server had filled in.
/// Nobody owns a default, so no apply can remove one.
pub(crate) fn strategy_patch(want: &Want, reply: &Reply) -> Option<Value> {
    let [(field, _)] = reply.causes().collect::<Vec<_>>()[..] else { return None };
    let name = field.strip_prefix("spec.")?.strip_suffix(".rollingUpdate")?;
    let strategy = &want.manifest.value["spec"][name];
    (want.key.group == "apps" && strategy["rollingUpdate"].is_null())
        .then(|| json!({"spec": {name: {"type": strategy["type"], "rollingUpdate": null}}}))
}

impl Run<'_> {
    /// A StatefulSet's pods and claims are left for the new one, which may own them and so take them with it.
    async fn dependents(&self, want: &Want) -> Result<Dependents, Failure> {
        if !want.key.is("apps", "StatefulSet") {
            return Ok(Dependents::Go);
        }
        let spec = self.api.get(&want.path()).await?.unwrap_or_default()["spec"].take();
        if spec["selector"] == want.manifest.value["spec"]["selector"] {
            return Ok(Dependents::Stay);
        }
        if spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
            && !self.rules.also_delete.contains(&Guarded::Claims)
        {
            return Err(Failure::failed(
                "it would have to be deleted and created again, and its claims would go with it; to allow that, give --also-delete claims",
            ));
        }
        Ok(Dependents::Go)
    }

    /// Deletes it by the rules of a prune, and only once it is certain that the new one would be accepted.
    pub(super) async fn make_way(&self, want: &Want, live: &Live) -> Result<(), Failure> {
        let (entry, none) = (&self.prospect.plan.inventory[&want.key], Sightings::new());
        let fate = Judge::new(&self.prospect.me, self.rules, &[], &none).one(
            &want.key,
            entry,
            &Sighting::Present(live.clone().into()),
        );
        let why = match fate {
            Fate::Delete => None,
            Fate::Keep(_) | Fate::Release => {
                fate.change(&want.key, "").and_then(|kept| kept.reason)
            }
            _ => Some("it is not the addon's yet; adopt it as it is first".to_owned()),
        };
        if let Some(why) = why {
            return Err(Failure::failed(format!(
                "it would have to be deleted and created again, and is kept: {why}"
            )));
        }
        let mut trial = want.manifest.value.clone();
        // The old one still holds its ports.
        let ports = trial
            .pointer_mut("/spec/ports")
            .filter(|_| want.key.is("", "Service"))
            .and_then(Value::as_array_mut);
        ports
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
            .for_each(|port| drop(port.remove("nodePort")));
        // The name is checked last, so "it exists" means that all else has passed.
        let path = format!(
            "{}?dryRun=All&fieldValidation=Strict",
            want.resource.path(want.key.namespace.as_deref())
        );
        let trial = self.api.call(Verb::Create, &path, Some(&trial)).await?;
        if !trial.is_ok()
            && trial.code != StatusCode::CONFLICT
            && !trial.message().contains("exceeded quota")
        {
            return Err(trial.failure());
        }
        self.delete(&want.resource, &want.key, live, self.dependents(want).await?).await.map(drop)
    }
}
