//! Making a new plane's object, within what the caller's grant allows.

use serde_json::{Value, json};
use towline_api::objects::{self, Kind, Object, PlaneQuota};
use towline_api::v1::{NewPlane, Role};
use towline_api::{Labels, Status};

use crate::http::api::ApiRequest;

impl ApiRequest {
    /// Returns the object for a new plane, within this caller's limits, and the quota of the grant if one
    /// applies.
    pub(super) fn new_object(
        &self,
        NewPlane { name, labels, spec }: NewPlane,
    ) -> Result<(Object, Option<u16>), Status> {
        let object = |labels: &Labels, annotations: Value, spec| {
            let metadata = json!({"name": name, "labels": Some(labels).filter(|all| !all.is_empty()), "annotations": annotations});
            Object::read(&json!({"apiVersion": objects::API_VERSION, "kind": Kind::Plane, "metadata": metadata, "spec": spec})).map_err(Status::bad_request)
        };
        if self.has_role(Role::Administrator) {
            return Ok((object(&labels, Value::Null, spec)?, None));
        }
        let user = &self.permissions.identity.user;
        let all = self.permissions.plane_quotas();
        let fitting =
            all.iter().filter(|(_, plane_quota)| name.as_str().starts_with(&plane_quota.prefix));
        let Some((grant, plane_quota)) =
            fitting.max_by_key(|(_, plane_quota)| plane_quota.prefix.len())
        else {
            let prefixes: Vec<_> =
                all.iter().map(|(_, plane_quota)| plane_quota.prefix.as_str()).collect();
            return Err(Status::forbidden(match prefixes.is_empty() {
                true => format!(
                    "making a plane needs the hub's administrator role, or a grant with planes, and {user} has neither"
                ),
                false => format!(
                    "{user} may make only planes whose names start with {}",
                    prefixes.join(" or ")
                ),
            }));
        };
        let refuse = |limit: &dyn std::fmt::Display| {
            Status::forbidden(format!("grant \"{grant}\" gives {limit}"))
        };
        let spec = plane_quota.plane_spec(&spec).map_err(|limit| refuse(&limit))?;
        if !labels.is_empty() {
            return Err(refuse(&"no choice of labels"));
        }
        Ok((
            object(&plane_quota.labels, json!({PlaneQuota::ANNOTATION: grant}), spec)?,
            Some(plane_quota.quota),
        ))
    }
}
