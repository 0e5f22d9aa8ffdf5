//! Carrying out callers' actions on a plane. The HTTP layer has already checked their permissions.

use jiff::Timestamp;
use serde_json::json;
use towline_api::objects::{self, Kind, KubernetesVersion, Object, review};
use towline_api::v1::{PlaneAction, RotationPhase};
use towline_api::{Status, printable};
use towline_plane::backup::BackupStore;
use towline_plane::{DesiredState, Operation, Plane, PlanePhase, StepError};
use towline_store::ObjectEdit;

use super::PlaneController;
use super::admission::{check_spec, plane_edits};
use crate::error::internal_error;
use crate::limits;
use crate::registry::{StoredState, transact};

/// What must hold in the store for a Plane's object to be written.
#[derive(Clone, Copy)]
pub(crate) enum Precondition {
    Exists,
    /// The plane must be new. If it is created under a grant, that grant must have fewer than `quota` planes.
    Absent {
        quota: Option<u16>,
    },
}

pub(crate) fn backup_error(error: StepError) -> Status {
    match error {
        StepError::Transient(cause) => Status::bad_gateway(cause),
        StepError::Permanent(cause, _) => Status::conflict(cause),
    }
}

pub(crate) fn no_such_plane(name: &str) -> Status {
    Status::not_found(format!(
        "there is no plane \"{}\"; see: towline plane list",
        printable(name, 80)
    ))
}

impl PlaneController {
    pub(crate) fn backup_store(&self) -> Result<&BackupStore, Status> {
        self.context.backups.as_ref().map_err(Status::conflict)
    }

    /// Calls `check` whenever a plane changes, and returns its first `Some`. Returns `None` after
    /// [`limits::WATCH_TIME`], or when the hub drains.
    pub(crate) async fn watch<T>(&self, check: impl Fn() -> Option<T>) -> Option<T> {
        let checking = async {
            loop {
                let changed = self.cache.changed.notified();
                match check() {
                    Some(found) => return found,
                    None => changed.await,
                }
            }
        };
        tokio::select! {
            biased;
            found = checking => Some(found),
            () = self.shutdown.drain.started() => None,
            () = tokio::time::sleep(limits::WATCH_TIME) => None,
        }
    }

    pub(crate) async fn execute_action(
        &self,
        plane: &Plane,
        action: PlaneAction,
    ) -> Result<(), Status> {
        let name = &plane.name;
        let operation = match action {
            PlaneAction::Upgrade { version } => {
                return self
                    .put(self.at_version(name.as_str(), version)?, Precondition::Exists, None)
                    .await;
            }
            PlaneAction::Backup => self.backup_store().map(|_| Some(Operation::Backup))?,
            PlaneAction::Reconcile | PlaneAction::Rotate { .. } if plane.desired.hibernated => {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" is hibernated; run: towline plane wake {name}"
                )));
            }
            PlaneAction::Reconcile => Some(Operation::Reconcile),
            PlaneAction::Rotate { finish } => {
                check_rotation(plane, finish).map(|()| Some(Operation::Rotate { finish }))?
            }
            _ => None,
        };
        if plane.status.is_unrestored() && !matches!(action, PlaneAction::Delete { .. }) {
            return Err(Status::conflict(format!(
                "plane \"{name}\" has no objects, since its restore failed; restore it again, or delete it"
            )));
        }
        let change = |desired: &mut DesiredState| {
            operation
                .iter()
                .try_for_each(|operation| check_no_pending_operation(plane, desired, operation))?;
            if desired.deleted && !matches!(action, PlaneAction::Delete { .. }) {
                return Err(Status::conflict(format!("plane \"{name}\" is being deleted")));
            }
            desired.request(|desired| match action {
                PlaneAction::Hibernate { force } => {
                    desired.hibernated = true;
                    desired.force = force;
                }
                PlaneAction::Wake => {
                    desired.hibernated = false;
                    desired.last_used = Timestamp::now();
                }
                PlaneAction::Delete { force } => {
                    desired.deleted = true;
                    desired.force = force;
                }
                _ => desired.operation = operation.map(|operation| (desired.generation, operation)),
            });
            Ok(())
        };
        self.update_desired_state(plane, change).await
    }

    /// Stores a Plane object if `precondition` holds, and queues `operation` for the plane.
    pub(crate) async fn put(
        &self,
        object: Object,
        precondition: Precondition,
        operation: Option<Operation>,
    ) -> Result<(), Status> {
        let name = object.name().clone();
        let is_new = matches!(precondition, Precondition::Absent { .. });
        let spec = object.as_plane().ok_or_else(|| no_such_plane(name.as_str()))?;
        check_spec(self, name.as_str(), spec, operation.is_some())
            .await
            .map_err(Status::bad_request)?;
        let plan = |state: &StoredState| {
            let StoredState { objects: stored, planes, .. } = state;
            let put = vec![object];
            if stored.iter().any(|old| old.kind() == Kind::Plane && *old.name() == name) == is_new {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" has just been {}",
                    if is_new { "made" } else { "deleted" }
                )));
            }
            if let (Precondition::Absent { quota: Some(quota) }, Some(grant)) =
                (precondition, put[0].creating_grant())
                && stored.iter().filter(|old| old.creating_grant() == Some(grant)).count()
                    >= quota.into()
            {
                return Err(Status::forbidden(format!(
                    "grant \"{grant}\" allows {quota} planes, and has them all; delete one first"
                )));
            }
            review(stored, &put)
                .first()
                .map_or(Ok(()), |cause| Err(Status::bad_request(cause.to_error())))?;
            let present = self.cache.by_name(name.as_str()).map(|handle| handle.plane());
            if let Some((plane, operation)) = present.zip(operation.as_ref())
                && let Some(edit) = planes.iter().find(|edit| edit.record.id == plane.id)
            {
                let desired = serde_json::from_value(edit.record.desired_state.clone())
                    .map_err(internal_error)?;
                check_no_pending_operation(&plane, &desired, operation)?;
            }
            let change = |desired: &mut DesiredState| {
                desired.operation = operation
                    .clone()
                    .map(|operation| (desired.generation, operation))
                    .or(desired.operation.take())
            };
            let planes = plane_edits(self, &put, state, change).map_err(Status::conflict)?;
            Ok((ObjectEdit { put, planes, ..ObjectEdit::default() }, ()))
        };
        transact(&self.store, plan).await??;
        self.mirror.sync().await
    }

    /// Returns a copy of the plane's object that asks for this version.
    pub(crate) fn at_version(
        &self,
        name: &str,
        version: KubernetesVersion,
    ) -> Result<Object, Status> {
        let mut value = self
            .objects
            .snapshot()
            .get(Kind::Plane, name)
            .ok_or_else(|| no_such_plane(name))?
            .to_json();
        value["spec"]["version"] = json!(version);
        Object::read(&value).map_err(Status::bad_request)
    }

    /// Returns the version at which to restore a backup: the backup's own, or the next minor version if the
    /// hub has only that version's programs.
    pub(crate) async fn version_for(
        &self,
        spec: &objects::Plane,
        made_by: KubernetesVersion,
    ) -> Result<KubernetesVersion, Status> {
        if spec.hosted.is_some() {
            return Ok(made_by);
        }
        let same = KubernetesVersion { minor: made_by.minor, patch: None };
        let next = KubernetesVersion { minor: made_by.minor + 1, patch: None };
        match self.context.version(spec, Some(same)).await {
            Ok(_) => Ok(same),
            Err(why) => self
                .context
                .version(spec, Some(next))
                .await
                .map(|_| next)
                .map_err(|_| Status::bad_request(why)),
        }
    }
}

/// Fails unless the plane's rotation is ready for its first step, or with `finish` for its second.
fn check_rotation(plane: &Plane, finish: bool) -> Result<(), Status> {
    let name = &plane.name;
    let problem = match (plane.status.rotation, finish) {
        _ if plane.status.phase == PlanePhase::New => "has not started yet".to_owned(),
        (None, true) => {
            format!("has no rotation to finish; start one with: towline plane rotate {name}")
        }
        (Some(RotationPhase::Preparing), true) => {
            format!(
                "does not use its new keys everywhere yet; first run: towline plane rotate {name}"
            )
        }
        (Some(RotationPhase::Finishing), false) => {
            format!("has a rotation to finish first; run: towline plane rotate {name} --finish")
        }
        _ => return Ok(()),
    };
    Err(Status::conflict(format!("plane \"{name}\" {problem}")))
}

/// Fails if another operation is pending, since only one can wait at a time. A second backup or
/// reconciliation merges with the first. `desired` must come from the transaction that stores the operation.
fn check_no_pending_operation(
    plane: &Plane,
    desired: &DesiredState,
    operation: &Operation,
) -> Result<(), Status> {
    match desired.operation_after(plane.status.last_operation) {
        Some(other) if other != operation && *other != Operation::Reconcile => {
            Err(Status::conflict(format!(
                "plane \"{}\" has a backup, a restore or a rotation to finish first; see: towline plane show {0}",
                plane.name
            )))
        }
        _ => Ok(()),
    }
}
