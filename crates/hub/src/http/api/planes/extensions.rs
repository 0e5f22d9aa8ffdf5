//! What an extension may do, and what it reports.

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::objects::{Capability, Extension, Kind};
use towline_api::v1::{self, ExtensionReport, Role};
use towline_api::{ObjectName, Status};

use crate::controllers::planes::PlaneHandle;
use crate::database::store_call;
use crate::http::api::ApiRequest;
use crate::http::codec::{ApiResponse, parse};

impl ApiRequest {
    fn is_extension(&self, extension: &ObjectName) -> bool {
        Extension::group(extension)
            .is_some_and(|group| self.permissions.identity.groups.contains(&group))
    }

    /// Returns a plane whose workers the caller may manage, as an administrator of the plane or as the
    /// extension that provides its workers.
    pub(super) fn plane_for_workers(&self, name: &str) -> Result<Arc<PlaneHandle>, Status> {
        let has_ordered = |handle: &Arc<PlaneHandle>| {
            handle.plane().status.orders.iter().any(|(extension, (capability, _))| {
                *capability == Capability::Workers && self.is_extension(extension)
            })
        };
        self.hub
            .planes
            .cache
            .by_name(name)
            .filter(has_ordered)
            .map_or_else(|| self.plane(name, Role::Administrator), Ok)
    }

    pub(super) async fn report(&self, name: ObjectName) -> ApiResponse {
        let report: ExtensionReport = parse(&self.body)?;
        let hub = &self.hub;
        if !self.is_extension(&name) && !self.has_role(Role::Administrator) {
            return Err(Status::forbidden(format!(
                "this needs a token from: towline token create --group extension:{name}"
            )));
        }
        hub.registry.snapshot().find(Kind::Extension, name.as_str())?;
        store_call(hub.store.set_extension_report(&name, &report, Timestamp::now())).await?;
        let orders =
            || {
                Vec::from_iter(
                    hub.planes.cache.all().iter().filter_map(|handle| {
                        Some(handle.plane().status.orders.get(&name)?.1.clone())
                    }),
                )
            };
        let is_known = |order: &v1::ExtensionOrder| {
            report.orders.iter().any(|own| (own.id, own.revision) == (order.id, order.revision))
        };
        hub.planes.watch(|| orders().iter().find(|order| !is_known(order)).map(drop)).await;
        self.reply(&orders())
    }
}
