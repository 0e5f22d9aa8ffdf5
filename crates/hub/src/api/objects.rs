//! Applying, listing and deleting objects.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use towline_api::objects::{Flaw, Kind, Object, Spec, review};
use towline_api::v1::{
    Apply, Cause, Causes, Change, Changed, Delete, Effect, PublicIssuer, Reference,
};
use towline_api::{Status, closest, printable};
use towline_oidc::{Health, Keys};
use towline_store::{Edit, ObjectRecord};

use super::body::{self, parse};
use super::{Answer, Asked};
use crate::{Hub, stored};

/// How long an apply waits to learn whether an issuer's keys can be fetched.
const KEYS_WAIT: Duration = Duration::from_secs(12);
const MAX_CAUSES: usize = 100;

pub(super) fn kind(name: &str) -> Result<Kind, Status> {
    name.parse().map_err(Status::not_found)
}

pub(super) fn public_issuers(hub: &Hub) -> Vec<PublicIssuer> {
    let policy = hub.access.policy();
    let issuers = policy.issuers().map(|issuer| {
        let spec = issuer.spec.clone();
        let ca = Some(spec.ca).filter(|ca| spec.login.is_some() && !ca.is_empty());
        PublicIssuer {
            name: issuer.name.clone(),
            url: spec.url,
            audience: spec.audience,
            profile: spec.profile,
            ca,
            login: spec.login,
        }
    });
    issuers.collect()
}

fn with_status(hub: &Hub, object: &Object) -> Value {
    let mut value = object.to_json();
    if let (Kind::Issuer, Some(issuer)) = (object.kind(), hub.access.policy().issuer(object.name()))
    {
        let Health { keys, problem } = issuer.keys.health();
        value["status"] = json!({"keys": keys, "problem": problem});
    }
    value
}

pub(super) fn list(hub: &Hub, kind: Kind) -> Vec<Value> {
    hub.access
        .policy()
        .objects()
        .filter(|object| object.kind() == kind)
        .map(|object| with_status(hub, object))
        .collect()
}

fn missing<'a>(kind: Kind, name: &str, known: impl Iterator<Item = &'a Object>) -> Status {
    let names = known.filter(|object| object.kind() == kind).map(|object| object.name().as_str());
    let advice = closest(name, names)
        .map_or(format!("see: towline get {kind}s"), |near| format!("did you mean \"{near}\"?"));
    Status::not_found(format!("there is no {kind} \"{}\"; {advice}", printable(name, 253)))
}

pub(super) fn one(hub: &Hub, kind: Kind, name: &str) -> Result<Value, Status> {
    let policy = hub.access.policy();
    let found =
        policy.objects().find(|object| object.kind() == kind && object.name().as_str() == name);
    found
        .map(|object| with_status(hub, object))
        .ok_or_else(|| missing(kind, name, policy.objects()))
}

fn read(value: &Value) -> Result<Object, Flaw> {
    let object = Object::read(value)?;
    if let Spec::Issuer(issuer) = &object.spec {
        Keys::new(&issuer.url, &issuer.ca).map_err(|problem| {
            Flaw::at(&["spec", "ca"], format!("{problem}; put the PEM text itself here"))
        })?;
    }
    Ok(object)
}

fn readable(records: Vec<ObjectRecord>) -> Vec<Object> {
    records.into_iter().filter_map(|record| record.object.ok()).collect()
}

fn plan_apply(stored: &[Object], applied: &[Object]) -> Result<(Edit, Vec<Change>), Vec<Cause>> {
    let causes = review(stored, applied);
    if !causes.is_empty() {
        return Err(causes);
    }
    let stored: HashMap<_, _> =
        stored.iter().map(|object| ((object.kind(), object.name()), object)).collect();
    let (mut edit, mut changes) = (Edit::default(), Vec::new());
    for object in applied {
        let effect = match stored.get(&(object.kind(), object.name())) {
            None => Effect::Created,
            Some(old) if *old == object => Effect::Unchanged,
            Some(_) => Effect::Configured,
        };
        edit.put.extend((effect != Effect::Unchanged).then(|| object.clone()));
        changes.push(Change { kind: object.kind(), name: object.name().clone(), effect });
    }
    Ok((edit, changes))
}

fn plan_delete(records: Vec<ObjectRecord>, wanted: &Delete) -> Result<(Edit, Vec<Change>), Status> {
    let ids: BTreeSet<String> = records.iter().map(|record| record.id.clone()).collect();
    let stored = readable(records);
    let (gone, absent): (BTreeSet<&Reference>, BTreeSet<_>) =
        wanted.objects.iter().partition(|one| ids.contains(&ObjectRecord::id_of(one)));
    if let Some(Reference { kind, name }) = absent.first().filter(|_| !wanted.ignore_not_found) {
        return Err(missing(*kind, name.as_str(), stored.iter()));
    }
    let left = stored.iter().filter(|object| !gone.contains(&Reference::to(object)));
    let orphans = left.filter_map(|object| match &object.spec {
        Spec::Grant(grant) => gone
            .contains(&Reference { kind: Kind::Issuer, name: grant.issuer.clone() })
            .then_some((&grant.issuer, object.name())),
        Spec::Issuer(_) => None,
    });
    if let Some((issuer, grant)) = orphans.min() {
        return Err(Status::conflict(format!(
            "issuer \"{issuer}\" is used by grant \"{grant}\"; delete its grants first, or with it"
        )));
    }
    let changes = gone
        .iter()
        .map(|one| Change { kind: one.kind, name: one.name.clone(), effect: Effect::Deleted })
        .collect();
    Ok((Edit { put: Vec::new(), remove: gone.into_iter().cloned().collect() }, changes))
}

fn split<E>(plan: Result<(Edit, Vec<Change>), E>, is_dry: bool) -> (Edit, Result<Vec<Change>, E>) {
    match plan {
        Ok((edit, changes)) => (if is_dry { Edit::default() } else { edit }, Ok(changes)),
        Err(refusal) => (Edit::default(), Err(refusal)),
    }
}

fn invalid(asked: &mut Asked, mut causes: Vec<Cause>) -> Answer {
    causes.truncate(MAX_CAUSES);
    let first = causes
        .first()
        .map(|cause| format!("objects[{}]: {}", cause.index, cause.flaw()))
        .unwrap_or_default();
    let status =
        Status::new(StatusCode::UNPROCESSABLE_ENTITY, format!("nothing was applied: {first}"));
    let mut refusal = status.to_json();
    refusal["details"] = json!(Causes { causes });
    asked.entry.set_detail(status.message);
    body::json(status.code, &refusal)
}

fn record(asked: &mut Asked, changes: &[Change]) {
    let made: Vec<String> = changes
        .iter()
        .filter(|change| change.effect != Effect::Unchanged)
        .map(Change::to_string)
        .collect();
    match made.len() {
        0 => {}
        1 => asked.did(format_args!("changed an object: {}", made[0])),
        count => asked.did(format_args!("changed {count} objects: {}", made.join(", "))),
    }
}

pub(super) async fn apply(asked: &mut Asked) -> Answer {
    let (Apply { objects, dry_run }, hub) = (parse(&asked.body)?, asked.hub.clone());
    let (mut applied, mut causes) = (Vec::new(), Vec::new());
    for (index, value) in objects.iter().enumerate() {
        match read(value) {
            Ok(object) => applied.push(object),
            Err(flaw) => causes.push(Cause::new(index, flaw)),
        }
    }
    if !causes.is_empty() {
        return invalid(asked, causes);
    }
    let changes = match stored(
        hub.store.edit_objects(|all| split(plan_apply(&readable(all), &applied), dry_run)),
    )
    .await?
    {
        Ok(changes) => changes,
        Err(causes) => return invalid(asked, causes),
    };
    if dry_run {
        asked.entry.set_dry_run();
    } else {
        record(asked, &changes);
        hub.catch_up().await?;
    }
    asked.reply(&Changed { changes, warnings: warnings(&hub, &applied, dry_run).await })
}

async fn warnings(hub: &Hub, applied: &[Object], is_dry: bool) -> Vec<String> {
    let policy = hub.access.policy();
    let issuers = applied
        .iter()
        .filter(|object| object.kind() == Kind::Issuer && !is_dry)
        .filter_map(|object| policy.issuer(object.name()));
    let fetches =
        futures_util::future::join_all(issuers.clone().map(|issuer| issuer.keys.refresh()));
    let _ = tokio::time::timeout(KEYS_WAIT, fetches).await;
    let keyless = issuers.filter_map(|issuer| match issuer.keys.health() {
        Health { problem: Some(problem), .. } => {
            Some(format!("issuer \"{}\": {problem}", issuer.name))
        }
        Health { keys: 0, .. } => Some(format!(
            "issuer \"{}\": no key for signatures has come from {}",
            issuer.name, issuer.spec.url
        )),
        Health { .. } => None,
    });
    let clusters = hub.fleet.all();
    let idle = applied.iter().filter_map(|object| {
        let Spec::Grant(grant) = &object.spec else { return None };
        let selector = grant.clusters.as_ref()?;
        let selects = clusters.iter().any(|cluster| cluster.is_selected_by(Some(selector)));
        (!selects)
            .then(|| format!("grant \"{}\" selects no cluster yet ({selector})", object.name()))
    });
    keyless.chain(idle).take(MAX_CAUSES).collect()
}

pub(super) async fn delete(asked: &mut Asked) -> Answer {
    let wanted: Delete = parse(&asked.body)?;
    let changes =
        stored(asked.hub.store.edit_objects(|all| split(plan_delete(all, &wanted), false)))
            .await??;
    record(asked, &changes);
    asked.reply(&Changed { changes, warnings: Vec::new() })
}
