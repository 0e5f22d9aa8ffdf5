//! What an apply did or would do, which is what gets printed, logged and tested.

use std::fmt;

use serde::Serialize;

use crate::manifest::ObjectId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Created,
    Configured,
    Adopted,
    /// Someone's edit was undone.
    Mended,
    Recreated,
    /// A hook has run.
    Ran,
    Unchanged,
    /// Someone's edit was left as it is.
    Drifted,
    Deleted,
    /// It has left the addon, but stays in the cluster and in the inventory.
    Kept,
    /// It stays in the cluster, and is no longer the addon's.
    Released,
    Failed,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub object: ObjectId,
    pub action: Action,
    /// It may hold any text from the cluster.
    pub reason: Option<String>,
}

impl Action {
    pub(crate) fn of(self, object: &ObjectId) -> Change {
        Change { object: object.clone(), action: self, reason: None }
    }
}

impl Change {
    pub(crate) fn because(self, reason: impl ToString) -> Self {
        Self { reason: Some(reason.to_string()), ..self }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object, self.action)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// Something that an operation reports as it happens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ApplyEvent {
    Change(Change),
    Waiting(String),
    Warning(String),
}

/// The callback that receives an operation's events.
pub(crate) type EventSink<'a> = &'a dyn Fn(ApplyEvent);
