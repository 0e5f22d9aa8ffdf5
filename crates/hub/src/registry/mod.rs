//! Applying, listing and deleting the hub's objects.
//!
//! The registry names no kind. It goes by [`towline_api::objects::Resource`] and by [`KindHandler`].

mod apply;
mod cache;
mod delete;
mod handler;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use towline_api::Status;
use towline_api::objects::Kind;
use towline_store::{ObjectEdit, ObjectRecord, PlaneEdit, Store};

pub(crate) use self::apply::{Applied, ApplyError};
pub(crate) use self::cache::{ObjectCache, ObjectSet};
use self::handler::StoreOnly;
pub(crate) use self::handler::{Admission, AdmissionError, KindHandler, StoredState};
use crate::database::store_call;
use crate::error::internal_error;
use crate::fleet::Fleet;

pub(crate) struct Registry {
    store: Arc<Store>,
    fleet: Arc<Fleet>,
    objects: Arc<ObjectCache>,
    /// The handlers. Every kind has an entry.
    handlers: BTreeMap<Kind, Arc<dyn KindHandler>>,
}

impl Registry {
    pub(crate) fn new(
        store: Arc<Store>,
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
        Self { store, fleet, objects, handlers }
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

/// Runs `plan` in a transaction, and makes its edit unless it fails.
pub(crate) async fn transact<T, E>(
    store: &Store,
    plan: impl FnOnce(Vec<ObjectRecord>, Vec<PlaneEdit>) -> Result<(ObjectEdit, T), E>,
) -> Result<Result<T, E>, Status> {
    let decide = |records, planes| match plan(records, planes) {
        Ok((edit, outcome)) => (edit, Ok(outcome)),
        Err(error) => (ObjectEdit::default(), Err(error)),
    };
    store_call(store.edit_objects(decide)).await
}
