//! Deleting objects: all of a request, or none.

use std::collections::BTreeSet;

use towline_api::Status;
use towline_api::objects::check_deletion;
use towline_api::v1::{Change, DeleteRequest, Effect, ObjectReference};
use towline_store::{ObjectEdit, ObjectRecord, PlaneEdit};

use super::cache::no_such_object;
use super::handler::StoredState;
use super::{Registry, transact};

impl Registry {
    pub(crate) async fn delete(&self, wanted: &DeleteRequest) -> Result<Vec<Change>, Status> {
        transact(&self.store, |records, planes| self.plan_delete(records, planes, wanted)).await?
    }

    fn plan_delete(
        &self,
        records: Vec<ObjectRecord>,
        planes: Vec<PlaneEdit>,
        wanted: &DeleteRequest,
    ) -> Result<(ObjectEdit, Vec<Change>), Status> {
        // An object that this release cannot read can still be deleted, so presence goes by id.
        let ids: BTreeSet<String> = records.iter().map(|record| record.id.clone()).collect();
        let stored = StoredState::new(records, planes);
        let (present, absent): (BTreeSet<&ObjectReference>, BTreeSet<_>) =
            wanted.objects.iter().partition(|one| ids.contains(&ObjectRecord::id_of(one)));
        if let Some(ObjectReference { kind, name }) =
            absent.first().filter(|_| !wanted.ignore_not_found)
        {
            return Err(no_such_object(*kind, name.as_str(), stored.objects.iter()));
        }
        check_deletion(&stored.objects, &present).map_err(Status::conflict)?;
        let mut edit = ObjectEdit::default();
        let mut changes = Vec::new();
        for one in present {
            if one.kind.has_finalizer() {
                self.handler(one.kind).begin_deletion(&one.name, &stored, &mut edit);
            } else {
                edit.remove.push(one.clone());
            }
            changes.push(Change {
                kind: one.kind,
                name: one.name.clone(),
                effect: Effect::Deleted,
                revision: None,
            });
        }
        Ok((edit, changes))
    }
}
