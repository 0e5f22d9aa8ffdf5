//! What an apply did or would do, which is what gets printed, logged and tested.

use std::fmt;

use serde::Serialize;

use crate::manifest::ObjectId;

/// What an apply did, or would do, to one object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// The object did not exist, and was created.
    Created,
    /// The object was updated to match its manifest.
    Configured,
    /// The object existed outside the addon, and was taken over.
    Adopted,
    /// Drift was corrected: someone's edit or deletion was undone.
    Mended,
    /// The object was deleted and created again, because it could not be changed in place.
    Recreated,
    /// A hook has run.
    Ran,
    /// The object needed no write.
    Unchanged,
    /// Drift was found, and was only reported.
    Drifted,
    /// The object was pruned, or was a hook whose delete policy applied.
    Deleted,
    /// The object has left the addon, but stays in the cluster and in the inventory.
    Kept,
    /// The object stays in the cluster, and no longer belongs to the addon.
    Released,
    /// The object could not be written or deleted.
    Failed,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The outcome of an apply for one object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change {
    /// The object that the action concerns.
    #[serde(flatten)]
    pub object: ObjectId,
    /// What was done to the object.
    pub action: Action,
    /// Why the action was taken, or why it failed. The reason may contain any text from the cluster.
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
    /// The outcome for one object is known.
    Change(Change),
    /// The operation is waiting; the string says for what.
    Waiting(String),
    /// A warning from towline or from the API server, which does not stop the operation.
    Warning(String),
}

/// The callback that receives an operation's events.
pub(crate) type EventSink<'a> = &'a dyn Fn(ApplyEvent);
