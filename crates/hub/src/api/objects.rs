//! Applying, listing and deleting objects.

use std::collections::{BTreeSet, HashMap};

use http::StatusCode;
use serde_json::{Value, json};
use towline_api::objects::{Flaw, Kind, Object, Spec, review};
use towline_api::v1::{
    Apply, Call, Cause, Causes, Change, Changed, Delete, Effect, PublicIssuer, Reference,
};
use towline_api::{Status, closest, printable};
use towline_oidc::{Health, Keys};
use towline_store::{Edit, ObjectRecord, PlaneEdit};

use super::body::{self, parse};
use super::{Answer, Asked, warnings};
use crate::planes::intake;
use crate::{Hub, addons, stored};

const MAX_CAUSES: usize = 100;

pub(super) fn kind(name: &str) -> Result<Kind, Status> {
    name.parse().map_err(Status::not_found)
}

pub(crate) fn public_issuers(hub: &Hub) -> Vec<PublicIssuer> {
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

fn with_statuses(hub: &Hub, objects: &[&Object]) -> Vec<Value> {
    let policy = hub.access.policy();
    let one = |(object, rollout): (&&Object, Option<_>)| {
        let mut value = object.to_json();
        if let (Kind::Issuer, Some(issuer)) = (object.kind(), policy.issuer(object.name())) {
            let Health { keys, problem } = issuer.keys.health();
            value["status"] = json!({"keys": keys, "problem": problem});
        }
        if let Some(tended) =
            hub.plane_named(object.name().as_str()).filter(|_| object.kind() == Kind::Plane)
        {
            value["status"] = json!(hub.planes.describe(&tended.plane()));
        }
        rollout.into_iter().for_each(|rollout| value["status"] = json!(rollout));
        value
    };
    objects.iter().zip(hub.rollouts(objects)).map(one).collect()
}

pub(super) fn list(hub: &Hub, kind: Kind) -> Vec<Value> {
    with_statuses(
        hub,
        &Vec::from_iter(hub.access.policy().objects().filter(|object| object.kind() == kind)),
    )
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
        .and_then(|object| with_statuses(hub, &[object]).pop())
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

pub(super) fn readable(records: Vec<ObjectRecord>) -> Vec<Object> {
    records.into_iter().filter_map(|record| record.object.ok()).collect()
}

fn plan_apply(
    stored: &[Object],
    applied: &[Object],
    sealed: &[Option<String>],
) -> Result<(Edit, Vec<Change>), Vec<Cause>> {
    let causes = review(stored, applied);
    if !causes.is_empty() {
        return Err(causes);
    }
    let stored: HashMap<_, _> =
        stored.iter().map(|object| ((object.kind(), object.name()), object)).collect();
    let (mut edit, mut changes) = (Edit::default(), Vec::new());
    for (object, sealed) in applied.iter().zip(sealed) {
        let effect = match stored.get(&(object.kind(), object.name())) {
            None => Effect::Created,
            Some(old) if *old == object => Effect::Unchanged,
            Some(_) => Effect::Configured,
        };
        if effect != Effect::Unchanged {
            edit.put.push(object.clone());
            edit.sources.extend(sealed.clone().map(|sealed| (object.name().clone(), sealed)));
        }
        changes.push(Change {
            kind: object.kind(),
            name: object.name().clone(),
            effect,
            revision: object.as_addon().and_then(|(_, addon)| addon.source.revision),
        });
    }
    Ok((edit, changes))
}

fn plan_delete(
    records: Vec<ObjectRecord>,
    planes: &[PlaneEdit],
    wanted: &Delete,
) -> Result<(Edit, Vec<Change>), Status> {
    let ids: BTreeSet<String> = records.iter().map(|record| record.id.clone()).collect();
    let stored = readable(records);
    let (gone, absent): (BTreeSet<&Reference>, BTreeSet<_>) =
        wanted.objects.iter().partition(|one| ids.contains(&ObjectRecord::id_of(one)));
    if let Some(Reference { kind, name }) = absent.first().filter(|_| !wanted.ignore_not_found) {
        return Err(missing(*kind, name.as_str(), stored.iter()));
    }
    // A plane needs its extensions until its deletion is over.
    let left = stored
        .iter()
        .filter(|object| object.kind() == Kind::Plane || !gone.contains(&Reference::to(object)));
    let needs = left.flat_map(|object| {
        let (kind, names) = match &object.spec {
            Spec::Grant(grant) => (Kind::Issuer, vec![grant.issuer.as_str()]),
            Spec::Addon(addon) => {
                (Kind::Addon, addon.depends_on.iter().map(|name| name.as_str()).collect())
            }
            Spec::Plane(plane) => {
                (Kind::Extension, plane.extensions.iter().map(|one| one.name.as_str()).collect())
            }
            Spec::Issuer(_) | Spec::Extension(_) => (Kind::Issuer, Vec::new()),
        };
        let needed = names
            .into_iter()
            .filter_map(move |name| Some(Reference { kind, name: name.parse().ok()? }));
        needed.map(|needed| (needed, Reference::to(object)))
    });
    if let Some((needed, Reference { kind, name })) =
        needs.filter(|(needed, _)| gone.contains(needed)).min()
    {
        let advice = match kind {
            Kind::Grant => "delete its grants first, or with it",
            Kind::Plane => "take it out of that plane's spec first",
            _ => "delete that first, or with it",
        };
        return Err(Status::conflict(format!(
            "{} \"{}\" is used by {kind} \"{name}\"; {advice}",
            needed.kind, needed.name
        )));
    }
    let changes = gone
        .iter()
        .map(|one| Change {
            kind: one.kind,
            name: one.name.clone(),
            effect: Effect::Deleted,
            revision: None,
        })
        .collect();
    let (ending, remove): (Vec<_>, Vec<_>) =
        gone.into_iter().cloned().partition(|one| one.kind == Kind::Plane);
    let is_ending = |plane: &&PlaneEdit| {
        ending.iter().any(|one| one.name.as_str() == plane.cluster.name.as_str())
    };
    Ok((
        Edit {
            remove,
            planes: planes.iter().filter(is_ending).map(intake::deletion).collect(),
            ..Edit::default()
        },
        changes,
    ))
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

/// Each change gets an event of its own, so that a search by object finds it. `applied` is in their order.
fn record(asked: &mut Asked, changes: &[Change], applied: &[Object]) {
    let mut made = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let verb = match change.effect {
            Effect::Unchanged => continue,
            Effect::Created => "create",
            Effect::Configured => "update",
            Effect::Deleted => "delete",
        };
        let path = Call::Object.route().path_with(&[change.kind.name(), change.name.as_str()]);
        asked.entry.also(
            verb,
            path,
            applied.get(index).map_or(change.to_string(), |object| {
                format!("{change}: {}", body::in_words(&object.spec))
            }),
        );
        made.push(change.to_string());
    }
    if !made.is_empty() {
        asked.did(format_args!("changed objects: {}", made.join(", ")));
    }
}

pub(super) async fn apply(asked: &mut Asked) -> Answer {
    let (Apply { objects, dry_run }, hub) = (parse(&asked.body)?, asked.hub.clone());
    if dry_run {
        asked.entry.set_dry_run();
    }
    let (mut applied, mut sealed, mut causes) = (Vec::new(), Vec::new(), Vec::new());
    let mut warnings = Vec::new();
    for (index, value) in objects.iter().enumerate() {
        let taken = match read(value) {
            Ok(object) => match object.as_plane() {
                Some(spec) => intake::check(&hub, object.name().as_str(), spec, false)
                    .await
                    .map(|()| (object.clone(), None)),
                None => addons::take_in(&hub, object, &mut warnings).await?,
            },
            Err(flaw) => Err(flaw),
        };
        match taken {
            Ok((object, whole)) => {
                applied.push(object);
                sealed.push(whole);
            }
            Err(flaw) => causes.push(Cause::new(index, flaw)),
        }
    }
    if !causes.is_empty() {
        return invalid(asked, causes);
    }
    let plan = |all: &[Object], planes: &[PlaneEdit]| {
        let (mut edit, changes) = plan_apply(all, &applied, &sealed)?;
        let last =
            applied.iter().rposition(|object| object.kind() == Kind::Plane).unwrap_or_default();
        let edits = intake::edits(&hub, &edit.put, (all, planes), |_| {});
        edit.planes = edits.map_err(|problem| vec![Cause::new(last, Flaw::at(&[], problem))])?;
        Ok((edit, changes))
    };
    let changes = match stored(
        hub.store.edit_objects(|all, planes| split(plan(&readable(all), &planes), dry_run)),
    )
    .await?
    {
        Ok(changes) => changes,
        Err(causes) => return invalid(asked, causes),
    };
    if !dry_run {
        record(asked, &changes, &applied);
        hub.catch_up().await?;
    }
    warnings.extend(warnings::of(&hub, &objects, &applied, dry_run).await);
    asked.reply(&Changed { changes, warnings })
}

pub(super) async fn delete(asked: &mut Asked) -> Answer {
    let wanted: Delete = parse(&asked.body)?;
    let changes = stored(
        asked
            .hub
            .store
            .edit_objects(|all, planes| split(plan_delete(all, &planes, &wanted), false)),
    )
    .await??;
    record(asked, &changes, &[]);
    asked.reply(&Changed { changes, warnings: Vec::new() })
}
