//! Making and changing a plane's object, within what the caller's grant allows.

use serde_json::{Value, json};
use towline_api::objects::{self, Allowance, Kind, KubernetesVersion, Object, review};
use towline_api::v1::{NewPlane, Role};
use towline_api::{Labels, Status};
use towline_plane::{Errand, Wishes};
use towline_store::{Edit, PlaneEdit};

use super::{check_is_free, no_such_plane};
use crate::api::Asked;
use crate::planes::intake;
use crate::{internal, stored};

fn flawed(flaw: objects::Flaw) -> Status {
    Status::bad_request(flaw)
}

impl Asked {
    /// The object of a new plane, as this caller may have it; and how many its grant allows.
    pub(super) fn new_object(
        &self,
        NewPlane { name, labels, spec }: NewPlane,
    ) -> Result<(Object, Option<u16>), Status> {
        let object = |labels: &Labels, annotations: Value, spec| {
            let metadata = json!({"name": name, "labels": Some(labels).filter(|all| !all.is_empty()), "annotations": annotations});
            Object::read(&json!({"apiVersion": objects::API_VERSION, "kind": Kind::Plane, "metadata": metadata, "spec": spec})).map_err(flawed)
        };
        if self.has_role(Role::Administrator) {
            return Ok((object(&labels, Value::Null, spec)?, None));
        }
        let (user, all) = (&self.standing.identity.user, self.standing.allowances());
        let fitting =
            all.iter().filter(|(_, allowance)| name.as_str().starts_with(&allowance.prefix));
        let Some((grant, allowance)) = fitting.max_by_key(|(_, allowance)| allowance.prefix.len())
        else {
            let prefixes: Vec<_> =
                all.iter().map(|(_, allowance)| allowance.prefix.as_str()).collect();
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
        let chosen = allowance.spec(&spec).and_then(|spec| {
            labels.is_empty().then_some(spec).ok_or("no choice of labels".to_owned())
        });
        let spec = chosen
            .map_err(|limit| Status::forbidden(format!("grant \"{grant}\" gives {limit}")))?;
        Ok((
            object(&allowance.labels, json!({Allowance::ANNOTATION: grant}), spec)?,
            Some(allowance.quota),
        ))
    }

    /// It must be new if `is_new`, and must exist if not.
    pub(super) async fn put(
        &self,
        object: Object,
        (is_new, quota): (bool, Option<u16>),
        errand: Option<Errand>,
    ) -> Result<(), Status> {
        let (hub, name) = (&self.hub, object.name().clone());
        let spec = object.as_plane().ok_or_else(|| no_such_plane(name.as_str()))?;
        intake::check(hub, name.as_str(), spec, errand.is_some()).await.map_err(flawed)?;
        let decide = |records, planes: Vec<PlaneEdit>| {
            let (stored, put) = (crate::api::objects::readable(records), vec![object]);
            if stored.iter().any(|old| old.kind() == Kind::Plane && *old.name() == name) == is_new {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" has just been {}",
                    if is_new { "made" } else { "deleted" }
                )));
            }
            if let (Some(quota), Some(grant)) = (quota, put[0].maker())
                && stored.iter().filter(|old| old.maker() == Some(grant)).count() >= quota.into()
            {
                return Err(Status::forbidden(format!(
                    "grant \"{grant}\" allows {quota} planes, and has them all; delete one first"
                )));
            }
            review(&stored, &put).first().map_or(Ok(()), |cause| Err(flawed(cause.flaw())))?;
            let present = hub.plane_named(name.as_str()).map(|tended| tended.plane());
            if let Some((plane, errand)) = present.zip(errand.as_ref())
                && let Some(edit) = planes.iter().find(|edit| edit.record.id == plane.id)
            {
                let wishes =
                    serde_json::from_value(edit.record.wishes.clone()).map_err(internal)?;
                check_is_free(&plane, &wishes, errand)?;
            }
            let ask = |wishes: &mut Wishes| {
                wishes.errand =
                    errand.clone().map(|errand| (wishes.asked, errand)).or(wishes.errand.take())
            };
            let planes =
                intake::edits(hub, &put, (&stored, &planes), ask).map_err(Status::conflict)?;
            Ok(Edit { put, planes, ..Edit::default() })
        };
        let split = |records, planes| {
            decide(records, planes)
                .map_or_else(|refusal| (Edit::default(), Err(refusal)), |edit| (edit, Ok(())))
        };
        stored(hub.store.edit_objects(split)).await??;
        hub.catch_up().await
    }

    /// The plane's object, with this version.
    pub(super) fn at_version(
        &self,
        name: &str,
        version: KubernetesVersion,
    ) -> Result<Object, Status> {
        let mut value = self
            .hub
            .access
            .policy()
            .object(Kind::Plane, name)
            .ok_or_else(|| no_such_plane(name))?
            .to_json();
        value["spec"]["version"] = json!(version);
        Object::read(&value).map_err(flawed)
    }
}
