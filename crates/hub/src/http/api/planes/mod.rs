//! The routes of planes and extensions.

mod extensions;
mod object;
mod restore;

use std::sync::Arc;

use towline_api::objects::{self, Kind};
use towline_api::v1::{Call, NewWorker, PlaneAction, Role, WatchPlane};
use towline_api::{ClusterName, Status};
use towline_plane::StepError;

use super::ApiRequest;
use crate::controllers::planes::{PlaneHandle, Precondition, backup_error, no_such_plane};
use crate::http::codec::{ApiResponse, parse, summarize};

impl ApiRequest {
    fn has_role(&self, role: Role) -> bool {
        self.permissions.role >= Some(role)
    }

    /// Returns a plane if the caller has the role `needs`, or manages the plane. A caller who may not see the
    /// plane gets a 404.
    fn plane(&self, name: &str, needs: Role) -> Result<Arc<PlaneHandle>, Status> {
        let is_own = self.permissions.manages(name);
        let found = self
            .hub
            .planes
            .cache
            .by_name(name)
            .filter(|_| is_own || self.has_role(Role::Viewer))
            .ok_or_else(|| no_such_plane(name))?;
        if is_own || self.has_role(needs) {
            return Ok(found);
        }
        Err(Status::forbidden(format!(
            "this needs the hub's {needs} role, or the grant under which the plane was made"
        )))
    }

    fn show(&self, name: &str) -> ApiResponse {
        self.reply(&self.hub.planes.describe(
            &self.hub.planes.cache.by_name(name).ok_or_else(|| no_such_plane(name))?.plane(),
        ))
    }

    /// Returns the name under which a plane's backups are stored, if the caller may list them.
    fn stored_name(&self, name: &str) -> Result<ClusterName, Status> {
        if !self.has_role(Role::Viewer) {
            self.plane(name, Role::Viewer)?;
        }
        name.parse().map_err(Status::bad_request)
    }

    /// Replies with a list from the store of backups. A deleted plane's files stay, so the plane has to exist
    /// only if the list is empty.
    fn reply_unless_unknown<T: serde::Serialize>(
        &self,
        name: &str,
        listed: Result<Vec<T>, StepError>,
    ) -> ApiResponse {
        let listed = listed.map_err(backup_error)?;
        if listed.is_empty() {
            self.plane(name, Role::Viewer)?;
        }
        self.reply(&listed)
    }

    /// Creates a plane. Repeating the same request, as a retried job does, wakes the plane and is not an
    /// error.
    async fn create(&mut self) -> ApiResponse {
        let (object, quota) = self.new_object(parse(&self.body)?)?;
        let name = object.name().to_string();
        match self.hub.planes.cache.by_name(&name).map(|handle| handle.plane()) {
            None => {
                self.hub.planes.put(object.clone(), Precondition::Absent { quota }, None).await?
            }
            Some(plane)
                if self.hub.registry.snapshot().get(Kind::Plane, &name) == Some(&object) =>
            {
                self.hub.planes.execute_action(&plane, PlaneAction::Wake).await?
            }
            Some(_) => {
                return Err(Status::conflict(format!(
                    "there is another plane \"{name}\"; choose another name, or change that one with towline apply"
                )));
            }
        }
        self.entry.set_created(&name);
        self.record_change(format_args!(
            "created plane \"{name}\" ({})",
            Some(summarize(&object.spec))
                .filter(|words| !words.is_empty())
                .unwrap_or("all defaults".to_owned())
        ));
        self.show(&name)
    }

    pub(super) async fn dispatch_plane_call(&mut self, name: &str) -> ApiResponse {
        let hub = self.hub.clone();
        match self.route.call {
            Call::Planes => {
                let all = hub.planes.cache.all().into_iter().map(|handle| handle.plane());
                let mut shown: Vec<_> = all
                    .filter(|plane| self.plane(plane.name.as_str(), Role::Viewer).is_ok())
                    .map(|plane| hub.planes.describe(&plane))
                    .collect();
                shown.sort_by(|a, b| a.name.cmp(&b.name));
                self.reply(&shown)
            }
            Call::CreatePlane => self.create().await,
            Call::WatchPlane => {
                let WatchPlane { revision } = parse(&self.body)?;
                let id = self.plane(name, Role::Viewer)?.plane().id;
                hub.planes
                    .watch(|| {
                        hub.planes
                            .cache
                            .get(id)
                            .is_none_or(|now| now.plane().revision() > revision)
                            .then_some(())
                    })
                    .await;
                self.reply(&hub.planes.describe(
                    &hub.planes.cache.get(id).ok_or_else(|| no_such_plane(name))?.plane(),
                ))
            }
            Call::OrderPlane => {
                let action = parse(&self.body)?;
                let plane = self.plane(name, Role::Administrator)?.plane();
                self.hub.planes.execute_action(&plane, action).await?;
                self.record_change(format_args!(
                    "gave plane \"{name}\" an order: {}",
                    summarize(&action)
                ));
                let now = hub.planes.cache.get(plane.id).map_or(plane, |handle| handle.plane());
                self.reply(&hub.planes.describe(&now))
            }
            Call::PlaneBackups => {
                let plane = self.stored_name(name)?;
                self.reply_unless_unknown(name, hub.planes.backup_store()?.list(&plane).await)
            }
            Call::PlaneHistory => {
                let plane = self.stored_name(name)?;
                self.reply_unless_unknown(name, hub.planes.backup_store()?.windows(&plane).await)
            }
            Call::RestorePlane => {
                self.restore(objects::Plane::check_name(name).map_err(Status::bad_request)?).await
            }
            Call::AddWorker => {
                let NewWorker { node } = parse(&self.body)?;
                let handle = self.plane_for_workers(name)?;
                let bootstrap = hub.planes.add_worker(&handle, node).await?;
                self.record_change(format_args!(
                    "let node {} join plane \"{name}\"",
                    bootstrap.node
                ));
                self.reply(&bootstrap)
            }
            Call::RemoveWorker => {
                let node = self.parameters[1].parse().map_err(Status::bad_request)?;
                let plane = self.plane_for_workers(name)?.plane();
                hub.planes.remove_worker(plane, &node).await?;
                self.record_change(format_args!("removed node {node} from plane \"{name}\""));
                self.show(name)
            }
            Call::ReportExtension => self.report(name.parse().map_err(Status::bad_request)?).await,
            _ => self.plane(name, Role::Viewer).and_then(|_| self.show(name)),
        }
    }
}
