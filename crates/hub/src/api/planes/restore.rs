//! Restoring a plane, or cloning one.

use towline_api::objects::{self, KubernetesVersion};
use towline_api::v1::{NewPlane, Restore, Role};
use towline_api::{ClusterName, Labels, Status};
use towline_plane::Errand;
use towline_plane::backup::Manifest;

use super::{refused, shelf};
use crate::api::body::parse;
use crate::api::{Answer, Asked};
use crate::limits;

impl Asked {
    /// The backup's own version or, once the hub has only the next one's programs, that.
    async fn version_for(
        &self,
        spec: &objects::Plane,
        made_by: KubernetesVersion,
    ) -> Result<KubernetesVersion, Status> {
        if spec.hosted.is_some() {
            return Ok(made_by);
        }
        let [same, next] =
            [0, 1].map(|step| KubernetesVersion { minor: made_by.minor + step, patch: None });
        match self.hub.planes.yard.version(spec, Some(same)).await {
            Ok(_) => Ok(same),
            Err(why) => self
                .hub
                .planes
                .yard
                .version(spec, Some(next))
                .await
                .map(|_| next)
                .map_err(|_| Status::bad_request(why)),
        }
    }

    pub(super) async fn restore(&mut self, name: ClusterName) -> Answer {
        let (Restore { from, backup, hosted, local, replace }, hub) =
            (parse(&self.body)?, self.hub.clone());
        let (from, is_administrator) =
            (from.unwrap_or(name.clone()), self.has_role(Role::Administrator));
        let own_source = (!is_administrator)
            .then(|| self.plane(from.as_str(), Role::Administrator))
            .transpose()?;
        let existing = hub
            .plane_named(name.as_str())
            .map(|_| self.plane(name.as_str(), Role::Administrator))
            .transpose()?
            .map(|tended| tended.plane());
        let backup = match backup {
            Some(backup) => backup,
            None => {
                shelf(&hub)?
                    .list(&from)
                    .await
                    .map_err(refused)?
                    .into_iter()
                    .rfind(|backup| !backup.is_before_restore)
                    .ok_or_else(|| Status::not_found(format!("plane \"{from}\" has no backup")))?
                    .id
            }
        };
        let (Manifest { id, spec: was, version, .. }, reader) =
            tokio::time::timeout(limits::BACKUP_OPENING, shelf(&hub)?.open(&from, &backup))
                .await
                .map_err(|_| Status::bad_gateway("the store of backups stopped answering"))?
                .map_err(refused)?;
        if own_source.is_some_and(|source| source.plane().id != id) {
            return Err(Status::forbidden(format!(
                "the backup {backup} is of an earlier plane \"{from}\", and only an administrator may restore it"
            )));
        }
        // The flow finds damage too before it replaces anything, so a slow store need not be waited for.
        let checked = tokio::time::timeout(limits::BACKUP_CHECK, reader.check()).await;
        checked.unwrap_or(Ok(())).map_err(refused)?;
        let errand = Errand::Restore { from: from.clone(), backup: backup.clone() };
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
                self.at_version(name.as_str(), self.version_for(&plane.spec, version).await?)?,
                None,
            ),
            None => {
                let (networks, domain) = (was.networks, was.domain.clone());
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
                let version =
                    Some(self.version_for(place.as_plane().unwrap_or(&spec), version).await?);
                self.new_object(NewPlane {
                    name: name.clone(),
                    labels: Labels::new(),
                    spec: objects::Plane { version, ..spec },
                })?
            }
        };
        self.put(object, (existing.is_none(), quota), Some(errand)).await?;
        self.did(format_args!(
            "restored the backup {backup} of plane \"{from}\" as plane \"{name}\""
        ));
        self.show(name.as_str())
    }
}
