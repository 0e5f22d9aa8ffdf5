//! Applying, listing and deleting the hub's objects.
//!
//! Apart from the events that it queues for Notifiers, the registry names no kind. It goes by
//! [`towline_api::objects::Resource`] and by [`KindHandler`].

mod apply;
mod cache;
mod delete;
mod events;
mod handler;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use towline_api::Status;
use towline_api::objects::Kind;
use towline_store::{ObjectEdit, Store};

pub(crate) use self::apply::{Admitted, ApplyError};
pub(crate) use self::cache::{ObjectCache, ObjectSet, no_such_object};
use self::handler::StoreOnly;
pub(crate) use self::handler::{Admission, AdmissionError, KindHandler, Purpose, StoredState};
use crate::database::store_call;
use crate::error::internal_error;
use crate::fleet::Fleet;

pub(crate) struct Registry {
    fleet: Arc<Fleet>,
    objects: Arc<ObjectCache>,
    /// The handlers. Every kind has an entry.
    handlers: BTreeMap<Kind, Arc<dyn KindHandler>>,
}

impl Registry {
    pub(crate) fn new(
        fleet: Arc<Fleet>,
        objects: Arc<ObjectCache>,
        own_handlers: Vec<Arc<dyn KindHandler>>,
    ) -> Self {
        let defaults = Kind::ALL.map(|kind| Arc::new(StoreOnly(kind)) as Arc<dyn KindHandler>);
        let handlers = defaults
            .into_iter()
            .chain(own_handlers)
            .map(|handler| (handler.kind(), handler))
            .collect();
        Self { fleet, objects, handlers }
    }

    fn handler(&self, kind: Kind) -> &dyn KindHandler {
        &*self.handlers[&kind]
    }

    pub(crate) fn snapshot(&self) -> Arc<ObjectSet> {
        self.objects.snapshot()
    }

    /// Returns the objects of a kind, with their statuses.
    pub(crate) async fn list(&self, kind: Kind) -> Result<Vec<Value>, Status> {
        let all = self.snapshot();
        let objects: Vec<_> = all.of_kind(kind).collect();
        self.handler(kind).show(&objects).await
    }

    /// Returns one object, with its status.
    pub(crate) async fn get(&self, kind: Kind, name: &str) -> Result<Value, Status> {
        let all = self.snapshot();
        let mut shown = self.handler(kind).show(&[all.find(kind, name)?]).await?;
        shown.pop().ok_or_else(|| internal_error(format_args!("{kind}/{name} could not be shown")))
    }
}

/// Runs `plan` in a transaction, and makes its edit unless it fails. The edit's events are stored with it.
pub(crate) async fn transact<T, E>(
    store: &Store,
    plan: impl FnOnce(&StoredState) -> Result<(ObjectEdit, T), E>,
) -> Result<Result<T, E>, Status> {
    let decide = |records, planes| {
        let stored = StoredState::new(records, planes);
        match plan(&stored) {
            Ok((mut edit, outcome)) => {
                events::add_deliveries(&stored, &mut edit);
                (edit, Ok(outcome))
            }
            Err(error) => (ObjectEdit::default(), Err(error)),
        }
    };
    store_call(store.edit_objects(decide)).await
}
