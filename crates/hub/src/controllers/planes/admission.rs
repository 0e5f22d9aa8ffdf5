//! Admitting a Plane: the checks before anything starts, and the records that are stored with the object.

use serde_json::json;
use towline_api::objects::{Object, Plane, ValidationError};
use towline_api::{Labels, MAX_LABELS};
use towline_plane::{DesiredState, PlaneStatus};
use towline_store::{ClusterRecord, PlaneEdit, PlaneRecord};

use super::{CapacityError, PlaneController, edit_desired_state};
use crate::database::now_millis;
use crate::limits;
use crate::registry::StoredState;

/// Runs the checks of a spec that need this hub's state. A restore may take a plane back to an earlier
/// version.
pub(super) async fn check_spec(
    planes: &PlaneController,
    name: &str,
    spec: &Plane,
    is_restore: bool,
) -> Result<(), ValidationError> {
    let context = &planes.context;
    let existing = planes.cache.by_name(name).map(|handle| handle.plane());
    let invalid = |field: &str, problem: &dyn std::fmt::Display| {
        ValidationError::at(&["spec", field], problem)
    };
    match &existing {
        None if planes.fleet.by_name(name).is_some() => {
            return Err(ValidationError::at(
                &["metadata", "name"],
                format!("there is a cluster \"{name}\" already"),
            ));
        }
        None if planes.fleet.all().len() >= limits::CLUSTERS => {
            return Err(ValidationError::at(
                &[],
                format!("the hub holds {} clusters, its limit", limits::CLUSTERS),
            ));
        }
        Some(plane) if plane.desired.deleted => {
            return Err(ValidationError::at(
                &["metadata", "name"],
                format!("plane \"{name}\" is being deleted"),
            ));
        }
        _ => {}
    }
    let is_over = |plane: &towline_plane::Plane| {
        let new = spec.lifetime.filter(|_| spec.lifetime != plane.spec.lifetime);
        new.is_some_and(|lifetime| lifetime.after(plane.created) <= now_millis())
    };
    if existing.as_deref().is_some_and(is_over) {
        return Err(invalid(
            "lifetime",
            &"it counts from the plane's creation, so the plane would be deleted at once",
        ));
    }
    match spec.host() {
        Some(host) if host.as_str() == name => {
            return Err(invalid("hosted", &"a plane cannot host itself"));
        }
        Some(host) => {
            drop(planes.fleet.find(host.as_str()).map_err(|missing| invalid("hosted", &missing))?)
        }
        None => {
            match context.local.as_ref().map_err(|why| ValidationError::at(&[], why))?.address() {
                Some(address) if spec.networks.contains(address) => {
                    return Err(invalid(
                        "networks",
                        &format!("they overlap the API server's own address, {address}"),
                    ));
                }
                None if !spec.extensions.is_empty() || spec.dns_name.is_some() => {
                    return Err(ValidationError::at(
                        &[],
                        "its API server would listen only on loopback, where no worker reaches it; give the hub --plane-address",
                    ));
                }
                _ => {}
            }
        }
    }
    let last = existing
        .as_ref()
        .filter(|_| !is_restore)
        .map(|plane| towline_plane::Plane { spec: spec.clone(), ..(**plane).clone() });
    let step = |next| {
        last.as_ref()
            .and_then(|plane| plane.status.version)
            .map_or(Ok(()), |last| last.check_upgrade(next))
    };
    let wanted = last.as_ref().map_or(spec.version, towline_plane::Plane::wanted_version);
    wanted.map_or(Ok(()), step).map_err(|problem| invalid("version", &problem))?;
    context.version(spec, wanted).await.map_err(|problem| ValidationError::at(&[], problem))?;
    let records = spec.backup.history.is_some_and(|history| !history.duration().is_zero());
    match (spec.backup.schedule.is_some() || records, &context.backups) {
        (true, Err(why)) => Err(invalid("backup", why)),
        _ => Ok(()),
    }
}

/// Why Planes that are each valid cannot be stored.
#[derive(Debug, thiserror::Error)]
pub(super) enum PlaneEditError {
    #[error("it is no cluster's name")]
    BadName,
    #[error("a cluster has at most {MAX_LABELS} labels")]
    TooManyLabels,
    #[error(transparent)]
    Capacity(#[from] CapacityError),
}

/// Returns the records to store with each Plane in `put`. `change` edits each plane's desired state.
pub(super) fn plane_edits(
    planes: &PlaneController,
    put: &[Object],
    StoredState { objects, planes: records, .. }: &StoredState,
    change: impl Fn(&mut DesiredState),
) -> Result<Vec<PlaneEdit>, PlaneEditError> {
    let mut edits = Vec::new();
    let mut new_local = 0;
    let now = now_millis();
    for (object, spec) in put.iter().filter_map(|object| Some((object, object.as_plane()?))) {
        let name = object.name();
        let mut edit =
            match records.iter().find(|plane| plane.cluster.name.as_str() == name.as_str()) {
                Some(known) => known.clone(),
                None => {
                    let id = towline_pki::random();
                    new_local += usize::from(spec.hosted.is_none());
                    let cluster = ClusterRecord {
                        id,
                        name: name.as_str().parse().map_err(|_| PlaneEditError::BadName)?,
                        labels: Labels::new(),
                        created: now,
                        seen: None,
                        rebuilt: None,
                    };
                    let desired = json!(DesiredState { last_used: now, ..DesiredState::default() });
                    let status = json!(PlaneStatus::default());
                    PlaneEdit {
                        cluster,
                        record: PlaneRecord {
                            id,
                            desired_state: desired,
                            status,
                            sealed: String::new(),
                            owner: None,
                        },
                    }
                }
            };
        let old = objects.iter().find(|old| old.name() == name && old.as_plane().is_some());
        let labels = &mut edit.cluster.labels;
        labels.retain(|key, _| {
            !old.iter().flat_map(|old| &old.metadata.labels).any(|old| old.contains_key(key))
        });
        labels.extend(object.metadata.labels.clone().unwrap_or_default());
        if labels.len() > MAX_LABELS {
            return Err(PlaneEditError::TooManyLabels);
        }
        edit_desired_state(&mut edit.record, |desired| {
            // A changed schedule counts from the time of the change.
            if old.and_then(Object::as_plane).is_none_or(|old| {
                (&old.hibernation, &old.backup) != (&spec.hibernation, &spec.backup)
            }) {
                desired.schedules_checked_at = now;
                desired.last_used = now;
            }
            desired.request(&change);
        });
        edits.push(edit);
    }
    if new_local > 0 {
        // Planes that another request has just created may not be in the cache yet.
        let is_local = |plane: &&PlaneEdit| {
            objects.iter().any(|object| {
                object.name().as_str() == plane.cluster.name.as_str()
                    && object.as_plane().is_some_and(|spec| spec.hosted.is_none())
            })
        };
        let unseen = records
            .iter()
            .filter(|plane| planes.cache.get(plane.record.id).is_none())
            .filter(is_local)
            .count();
        planes.check_capacity(None, new_local + unseen)?;
    }
    Ok(edits)
}

/// Marks a plane as deleted. The Plane object stays until the plane's flow has removed everything else.
pub(super) fn deletion(plane: &PlaneEdit) -> PlaneEdit {
    let mut edit = plane.clone();
    edit_desired_state(&mut edit.record, |desired| {
        desired.request(|desired| {
            desired.deleted = true;
            desired.force = false;
        })
    });
    edit
}
