//! Taking an object's fields from the tool that deployed it, so that those which the addon drops are removed.

use http::StatusCode;
use serde_json::{Value, json};
use towline_runtime::Failure;

use super::put::apply_path;
use super::recreate::INTERIM_MANAGER;
use super::run::Run;
use crate::api::{Reply, Verb};
use crate::duplicates;
use crate::manifest::{items, text};
use crate::marks::{Live, MANAGER, is_own};
use crate::want::Want;

const FORMER_MANAGERS: [&str; 6] = [
    "kubectl-client-side-apply",
    "kubectl",
    "kubectl-last-applied",
    "helm",
    "before-first-apply",
    INTERIM_MANAGER,
];

/// What went through a subresource, as `kubectl scale` does, is no deployment.
pub(crate) fn is_former(entry: &Value) -> bool {
    FORMER_MANAGERS.contains(&text(&entry["manager"])) && entry["subresource"].is_null()
}

fn unite(fields: &mut Value, more: &Value) {
    for (key, inner) in more.as_object().into_iter().flatten() {
        match fields.get_mut(key) {
            // An empty set stands for the field itself, which beside others is spelt ".".
            Some(own) if *own != *inner => {
                let is_leaf = |set: &Value| set.as_object().is_some_and(serde_json::Map::is_empty);
                if is_leaf(own) || is_leaf(inner) {
                    own["."] = json!({});
                }
                unite(own, inner);
            }
            _ => fields[key] = inner.clone(),
        }
    }
}

/// The managers, with the former ones merged into towline. None if there is none.
fn handed_over(managers: &[Value], is_former: fn(&Value) -> bool) -> Option<Vec<Value>> {
    let version = &managers.iter().find(|entry| is_former(entry))?["apiVersion"];
    let (taken, mut others): (Vec<Value>, Vec<Value>) = managers
        .iter()
        .cloned()
        .partition(|entry| is_own(entry) || is_former(entry) && entry["apiVersion"] == *version);
    let mut fields = json!({});
    taken
        .iter()
        .filter(|entry| entry["apiVersion"] == *version)
        .for_each(|entry| unite(&mut fields, &entry["fieldsV1"]));
    others.push(json!({"manager": MANAGER, "operation": "Apply", "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": fields}));
    Some(others)
}

impl Run<'_> {
    /// Returns whether it has. An object that would be refused stays its former manager's.
    pub(super) async fn take_fields(
        &self,
        want: &Want,
        live: &Live,
        object: &Value,
    ) -> Result<bool, Failure> {
        let path = apply_path(want, MANAGER, true);
        if !self.api.metadata().call(Verb::Apply, &path, Some(object)).await?.is_ok() {
            return Ok(false);
        }
        self.hand_over(want, live, is_former).await.map(|()| true)
    }

    /// Makes the fields of the managers that `is_former` chooses towline's.
    pub(super) async fn hand_over(
        &self,
        want: &Want,
        live: &Live,
        is_former: fn(&Value) -> bool,
    ) -> Result<(), Failure> {
        let api = self.api.metadata();
        let mut backoff = crate::api::Api::backoff();
        while let Some(current) =
            api.get(&want.path()).await?.filter(|current| current["metadata"]["uid"] == *live.uid.0)
        {
            let Some(managers) =
                handed_over(items(&current["metadata"]["managedFields"]), is_former)
            else {
                break;
            };
            let patch = json!({"metadata": {"resourceVersion": current["metadata"]["resourceVersion"], "managedFields": managers}});
            let path = format!("{}?fieldManager={MANAGER}", want.path());
            match api.call(Verb::Merge, &path, Some(&patch)).await? {
                reply if reply.code == StatusCode::CONFLICT => {
                    api.pause(&mut backoff, "it keeps changing").await?
                }
                reply => return reply.ok().map(drop),
            }
        }
        Ok(())
    }

    /// An apply would merge the live object's duplicate list items, and so restart its pods. If that
    /// is all that it would change, this only marks the object, and returns the result.
    pub(super) async fn adopt_as_it_is(
        &self,
        want: &Want,
        live: &Live,
        object: &Value,
    ) -> Result<Option<Reply>, Failure> {
        let tried =
            self.api.call(Verb::Apply, &apply_path(want, MANAGER, true), Some(object)).await?;
        let mut current = self.api.get(&want.path()).await?.unwrap_or_default();
        if !duplicates::merge(&mut current)
            || !tried.is_ok()
            || tried.body["spec"] != current["spec"]
        {
            return Ok(None);
        }
        let api = self.api.metadata();
        let path = format!("{}?fieldManager={INTERIM_MANAGER}", want.path());
        let marks = json!({"metadata": object["metadata"]});
        if !api.call(Verb::Merge, &path, Some(&marks)).await?.is_ok() {
            return Ok(None);
        }
        self.hand_over(want, live, is_former).await?;
        api.call(Verb::Get, &want.path(), None).await.map(Some)
    }
}
