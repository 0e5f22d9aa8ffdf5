//! Restoring a plane, or cloning one.

use jiff::Timestamp;
use towline_api::v1::{NewPlane, RestoreRequest, Role};
use towline_api::{BackupId, ClusterName, Labels, Status, objects};
use towline_plane::Operation;
use towline_plane::backup::{BackupManifest, RestorePoint};

use crate::controllers::planes::{Precondition, backup_error};
use crate::http::api::ApiRequest;
use crate::http::codec::{ApiResponse, parse};
use crate::limits;

impl ApiRequest {
    pub(super) async fn restore(&mut self, name: ClusterName) -> ApiResponse {
        let RestoreRequest { from, backup, at, hosted, local, replace } = parse(&self.body)?;
        let hub = self.hub.clone();
        let from = from.unwrap_or(name.clone());
        let is_administrator = self.has_role(Role::Administrator);
        let own_source = (!is_administrator)
            .then(|| self.plane(from.as_str(), Role::Administrator))
            .transpose()?;
        let existing = hub
            .planes
            .cache
            .by_name(name.as_str())
            .map(|_| self.plane(name.as_str(), Role::Administrator))
            .transpose()?
            .map(|handle| handle.plane());
        // A second begins at its whole number.
        let at = at.and_then(|at| Timestamp::from_second(at.as_second()).ok());
        let backup = match (backup, at) {
            (Some(_), Some(_)) => {
                return Err(Status::bad_request("give a backup or a time, and not both"));
            }
            (Some(backup), None) => backup,
            (None, Some(at)) => {
                hub.planes.await_recording(&from, at).await.map(|()| BackupId::at(at))?
            }
            (None, None) => hub.planes.latest_backup(&from).await?,
        };
        let point = at.map_or(RestorePoint::Backup(&backup), RestorePoint::Second);
        let (BackupManifest { id, spec: was, version, .. }, reader) =
            hub.planes.open_restore_point(&from, point).await?;
        if let Some(at) = at.filter(|_| from == name) {
            hub.planes.check_own_second(&name, at)?;
        }
        if own_source.is_some_and(|source| source.plane().id != id) {
            return Err(Status::forbidden(format!(
                "{point} is of an earlier plane \"{from}\", and only an administrator may restore it"
            )));
        }
        // The flow also checks for damage before it replaces anything, so this check need not wait for a
        // slow store.
        let checked = tokio::time::timeout(limits::BACKUP_CHECK, reader.check()).await;
        checked.unwrap_or(Ok(())).map_err(backup_error)?;
        let operation = Operation::Restore { from: from.clone(), backup: backup.clone(), at };
        let (object, quota) = match &existing {
            Some(_) if !replace => {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" exists, and a restore would replace all its objects; to do that, give --yes"
                )));
            }
            Some(_) if hosted.is_some() || local => {
                return Err(Status::bad_request(
                    "only a new plane can be restored to another place",
                ));
            }
            Some(plane)
                if (plane.spec.networks, plane.spec.domain()) != (was.networks, was.domain()) =>
            {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" has other networks or another domain than the backup; delete it first, or restore under a new name"
                )));
            }
            Some(plane) => (
                self.hub.planes.at_version(
                    name.as_str(),
                    self.hub.planes.version_for(&plane.spec, version).await?,
                )?,
                None,
            ),
            None => {
                let networks = was.networks;
                let domain = was.domain.clone();
                let spec = match is_administrator {
                    true => objects::Plane {
                        hosted: hosted.or(was.hosted.clone()).filter(|_| !local),
                        dns_name: was.dns_name.clone().filter(|_| from == name),
                        ..was
                    },
                    false => {
                        objects::Plane { hosted, networks, domain, ..objects::Plane::default() }
                    }
                };
                let place = self
                    .new_object(NewPlane {
                        name: name.clone(),
                        labels: Labels::new(),
                        spec: objects::Plane { version: None, ..spec.clone() },
                    })?
                    .0;
                let version = Some(
                    self.hub.planes.version_for(place.as_plane().unwrap_or(&spec), version).await?,
                );
                self.new_object(NewPlane {
                    name: name.clone(),
                    labels: Labels::new(),
                    spec: objects::Plane { version, ..spec },
                })?
            }
        };
        let precondition = match existing {
            Some(_) => Precondition::Exists,
            None => Precondition::Absent { quota },
        };
        self.hub.planes.put(object, precondition, Some(operation)).await?;
        self.record_change(format_args!(
            "restored {point} of plane \"{from}\" as plane \"{name}\""
        ));
        self.show(name.as_str())
    }
}
