//! The registry's handlers for Planes and Extensions.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;
use towline_api::objects::{Extension, ExtensionStatus, Kind, Object, Plane, ValidationError};
use towline_api::{ObjectName, Status};
use towline_plane::extension_problem;
use towline_store::{ObjectEdit, Store};

use super::PlaneController;
use super::admission::{check_spec, deletion, plane_edits};
use crate::database::store_call;
use crate::registry::{Admission, AdmissionError, KindHandler, Purpose, StoredState};

#[async_trait]
impl KindHandler for PlaneController {
    fn kind(&self) -> Kind {
        Kind::Plane
    }

    async fn admit(&self, object: &mut Object, _: Purpose) -> Result<Admission, AdmissionError> {
        if let Some(spec) = object.as_plane() {
            check_spec(self, object.name().as_str(), spec, false).await?;
        }
        Ok(Admission::default())
    }

    fn on_put(
        &self,
        stored: &StoredState,
        edit: &mut ObjectEdit,
        _author: Option<&str>,
    ) -> Result<(), ValidationError> {
        edit.planes = plane_edits(self, &edit.put, stored, |_| {})
            .map_err(|error| ValidationError::at(&[], error))?;
        Ok(())
    }

    fn begin_deletion(&self, name: &ObjectName, stored: &StoredState, edit: &mut ObjectEdit) {
        let named = stored.planes.iter().find(|plane| plane.cluster.name.as_str() == name.as_str());
        edit.planes.extend(named.map(deletion));
    }

    async fn show(&self, objects: &[&Object]) -> Result<Vec<Value>, Status> {
        let shown = objects.iter().map(|object| match self.cache.by_name(object.name().as_str()) {
            Some(handle) => object.to_json_with_status::<Plane>(&self.describe(&handle.plane())),
            None => object.to_json(),
        });
        Ok(shown.collect())
    }
}

pub(crate) struct ExtensionHandler(pub(crate) Arc<Store>);

#[async_trait]
impl KindHandler for ExtensionHandler {
    fn kind(&self) -> Kind {
        Kind::Extension
    }

    async fn show(&self, objects: &[&Object]) -> Result<Vec<Value>, Status> {
        let mut shown = Vec::new();
        for object in objects {
            let report = store_call(self.0.extension_report(object.name())).await?;
            let problem = extension_problem(report.as_ref(), Timestamp::now())
                .as_ref()
                .map(ToString::to_string);
            shown.push(object.to_json_with_status::<Extension>(&ExtensionStatus {
                healthy: problem.is_none(),
                problem,
                planes: report.as_ref().map_or(0, |(report, _)| report.orders.len()),
                seen: report.map(|(_, seen)| seen),
            }));
        }
        Ok(shown)
    }
}
