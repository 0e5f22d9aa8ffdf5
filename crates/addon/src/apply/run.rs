//! What every step of one apply shares, and how the steps report.

use std::cell::RefCell;

use crate::addon::Addon;
use crate::api::ApiSession;
use crate::change::{Action, ApplyEvent, Change};
use crate::error::Error;
use crate::inventory::Inventory;
use crate::manifest::ObjectId;
use crate::plan::options::ApplyOptions;
use crate::prepare::PreparedApply;
use crate::release::Trigger;

pub(super) struct ApplyRun<'a> {
    pub(super) api: &'a ApiSession<'a>,
    pub(super) addon: &'a Addon,
    pub(super) prepared: &'a PreparedApply,
    pub(super) options: &'a ApplyOptions,
    pub(super) trigger: Trigger,
    /// The inventory, which is updated after each write and deletion.
    pub(super) inventory: &'a RefCell<Inventory>,
}

/// The first of several failures, and how many there were.
#[derive(Default)]
pub(super) struct Errors {
    first: Option<Error>,
    count: usize,
}

impl Errors {
    pub(super) fn add(&mut self, error: Error) {
        self.first.get_or_insert(error);
        self.count += 1;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn into_result(self) -> Result<(), Error> {
        match self.first {
            Some(first) if self.count > 1 => {
                Err(Error::Several { first: first.into(), more: self.count - 1 })
            }
            first => first.map_or(Ok(()), Err),
        }
    }
}

impl ApplyRun<'_> {
    pub(super) fn emit(&self, change: Change) {
        (self.api.emit)(ApplyEvent::Change(change));
    }

    pub(super) fn emit_failure(&self, key: &ObjectId, error: &Error) {
        self.emit(Action::Failed.of(key).because(error.describe(self.options.audience)));
    }
}
