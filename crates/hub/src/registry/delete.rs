//! Deleting objects: all of a request, or none.

use std::collections::BTreeSet;

use towline_api::Status;
use towline_api::objects::check_deletion;
use towline_api::v1::{Change, DeleteRequest, Effect, ObjectReference};
use towline_store::ObjectEdit;

use super::Registry;
use super::cache::no_such_object;
use super::handler::StoredState;

impl Registry {
    /// Adds the deletions to `edit`, and returns one change for each.
    pub(crate) fn plan_delete(
        &self,
        stored: &StoredState,
        wanted: &DeleteRequest,
        edit: &mut ObjectEdit,
    ) -> Result<Vec<Change>, Status> {
        let (present, absent): (BTreeSet<&ObjectReference>, BTreeSet<_>) =
            wanted.objects.iter().partition(|one| stored.has(one));
        if let Some(ObjectReference { kind, name }) =
            absent.first().filter(|_| !wanted.ignore_not_found)
        {
            return Err(no_such_object(*kind, name.as_str(), stored.objects.iter()));
        }
        check_deletion(&stored.objects, &present).map_err(Status::conflict)?;
        let mut changes = Vec::new();
        for one in present {
            if one.kind.has_finalizer() {
                self.handler(one.kind).begin_deletion(&one.name, stored, edit);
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
        Ok(changes)
    }
}
