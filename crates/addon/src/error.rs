//! Why an operation on a cluster failed. An error holds the facts, and is worded only when its reader is known.

use std::fmt;

use http::StatusCode;
use towline_api::{AddonName, Namespace, printable};
use towline_runtime::{Failure, FailureKind};

use crate::hint::{Audience, Hint};
use crate::manifest::ObjectId;
use crate::reason::{ApiError, KeepReason, Refusal};

/// Why an addon could not be read, applied or deleted.
#[derive(Debug)]
pub enum Error {
    /// Another layer failed: the connection, the render, or the input.
    Other(Failure),
    /// The API server refused a request.
    Api(ApiError),
    /// The deadline passed. The string is what was last waited for.
    TimedOut(String),
    /// A hook or a CRD failed, or did not become ready in time.
    NotReady(Box<NotReady>),
    /// The stored inventory or history cannot be used.
    Inventory(InventoryError),
    /// The API server refused a request for the inventory's Secrets in this namespace.
    InventoryAccess {
        /// The namespace of the inventory.
        namespace: Namespace,
        /// The API server's refusal.
        source: ApiError,
    },

    /// Another agent changed the addon's desired state after this agent read it.
    ChangedByAnotherAgent(AddonName),
    /// A user tried to change an addon that a hub's agent reconciles.
    OwnedByHub(AddonName),
    /// An agent found an addon of this name that its hub did not create.
    NotOwnedByHub(AddonName),
    /// The plan refuses to write `object`, and `more` others.
    NothingApplied {
        /// The first refused object.
        object: Box<ObjectId>,
        /// Why that object is refused.
        refusal: Refusal,
        /// The number of other refused objects.
        more: usize,
    },
    /// The plan deletes more objects than [`ApplyOptions::max_deletions`](crate::ApplyOptions::max_deletions).
    TooManyDeletions {
        /// The number of objects that would be deleted.
        count: usize,
        /// The number of deletions that is allowed.
        limit: usize,
    },
    /// The release has another namespace than the addon, and would delete objects in the old one.
    WouldMove {
        /// The addon's current namespace.
        from: Namespace,
        /// The first object that would be deleted there.
        deleted: Box<ObjectId>,
    },
    /// Another run replaced or deleted the revision between the two phases of its apply.
    Superseded,

    /// An object that the addon does not own appeared after the plan was made.
    Refused(Refusal),
    /// The API server refused a change to an immutable field, and recreating the object is not allowed.
    Immutable(ApiError),
    /// The API server refused an object that the field manager `editor` has changed.
    BlockedByEdit {
        /// The API server's refusal.
        source: ApiError,
        /// The field manager that last wrote to the object.
        editor: String,
    },
    /// The object would have to be recreated, but may not be deleted.
    RecreateKept(Box<KeepReason>),
    /// Recreating a StatefulSet would delete its PersistentVolumeClaims.
    RecreateDeletesClaims,
    /// The state of this object is unknown, so the addon's deletion cannot finish.
    DeletionIncomplete(Box<ObjectId>),

    /// Applying a manifest failed.
    Apply {
        /// The object's kind and name, with its file and line if those are known.
        manifest: String,
        /// Why the manifest could not be applied.
        source: Box<Error>,
    },
    /// Pruning an object failed.
    Delete {
        /// The object that was to be deleted or released.
        object: Box<ObjectId>,
        /// Why the request failed.
        source: Box<Error>,
    },
    /// More than one object failed.
    Several {
        /// The first object's error.
        first: Box<Error>,
        /// The number of other objects that failed.
        more: usize,
    },
}

/// An object that an apply has waited for, and that failed or did not become ready in time.
#[derive(Debug)]
pub struct NotReady {
    pub(crate) is_timeout: bool,
    pub(crate) cause: String,
    /// The summary of the object's pod. Unlike `excerpt`, it has no log lines, which may hold secrets.
    pub(crate) pod: Option<String>,
    pub(crate) excerpt: Vec<String>,
}

/// Why an addon's stored inventory or history cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum InventoryError {
    #[error(
        "cannot use the Secret {secret}: a newer towline wrote it (format {format}), so upgrade towline"
    )]
    NewerFormat { secret: String, format: u64 },
    #[error(
        "cannot use the Secret {secret}: it is damaged; restore it, or delete it and apply with --adopt"
    )]
    DamagedHead { secret: String },
    #[error(
        "a Secret {head}.* in {namespace} with part of the addon's {content} is missing or damaged; restore it, or delete the Secret {head} and apply with --adopt"
    )]
    MissingPart { namespace: Namespace, head: String, content: &'static str },
    #[error("this run was silent for so long that another has taken the addon over; run it again")]
    LockLost,
    #[error("the addon has just been changed by another")]
    Changed,
    #[error("its history is missing")]
    NoHistory,
}

fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" (and {count} more)") }
}

impl Error {
    pub(crate) fn timed_out(cause: impl ToString) -> Self {
        Self::TimedOut(cause.to_string())
    }

    /// Returns the error without the wrappers that say which object it is about.
    pub(crate) fn root(&self) -> &Self {
        match self {
            Self::Apply { source, .. }
            | Self::Delete { source, .. }
            | Self::Several { first: source, .. } => source.root(),
            other => other,
        }
    }

    /// Returns the API server's refusal, if that is the cause.
    pub(crate) fn api_error(&self) -> Option<&ApiError> {
        match self.root() {
            Self::Api(source)
            | Self::Immutable(source)
            | Self::BlockedByEdit { source, .. }
            | Self::InventoryAccess { source, .. } => Some(source),
            _ => None,
        }
    }

    /// Whether the cluster's authorizer refused a request.
    pub fn is_forbidden(&self) -> bool {
        self.api_error().is_some_and(ApiError::is_forbidden)
    }

    pub(crate) fn not_ready(&self) -> Option<&NotReady> {
        match self.root() {
            Self::NotReady(not_ready) => Some(not_ready),
            _ => None,
        }
    }

    pub(crate) fn kind(&self) -> FailureKind {
        match self.root() {
            Self::Other(failure) => failure.kind,
            Self::TimedOut(_) => FailureKind::TimedOut,
            Self::NotReady(not_ready) if not_ready.is_timeout => FailureKind::TimedOut,
            Self::Api(source) | Self::InventoryAccess { source, .. }
                if matches!(source.code, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) =>
            {
                FailureKind::Access
            }
            _ => FailureKind::Failed,
        }
    }

    /// Words the error, with the advice that `audience` can follow.
    pub(crate) fn describe(&self, audience: Audience) -> String {
        let hint = |hint: Hint| hint.clause(audience);
        match self {
            Self::Other(failure) => failure.message.clone(),
            Self::Api(source) => source.to_string(),
            Self::TimedOut(cause) => format!("timed out: {cause}"),
            Self::NotReady(not_ready) if not_ready.is_timeout => {
                format!("timed out: {}", not_ready.cause)
            }
            Self::NotReady(not_ready) => not_ready.cause.clone(),
            Self::Inventory(source) => source.to_string(),
            Self::InventoryAccess { namespace, source } if source.is_forbidden() => {
                let binding = match audience {
                    Audience::AddonObject => "the group towline:addons needs a binding, and ",
                    _ => "",
                };
                format!("{source}; {binding}an addon's inventory is kept in Secrets of {namespace}")
            }
            Self::InventoryAccess { source, .. } if source.is_missing_namespace() => {
                format!("{source}; create it, to keep the inventory there")
            }
            Self::InventoryAccess { source, .. } => source.to_string(),
            Self::ChangedByAnotherAgent(addon) => {
                format!("the addon \"{addon}\" has just been changed by another agent")
            }
            Self::OwnedByHub(addon) => format!(
                "the addon \"{addon}\" comes from a hub, whose agent would undo this{}",
                hint(Hint::AdoptFromHub)
            ),
            Self::NotOwnedByHub(addon) => format!(
                "the addon \"{addon}\" exists in the cluster, and this hub did not make it{}",
                hint(Hint::Adopt)
            ),
            Self::NothingApplied { object, refusal, more } => {
                format!(
                    "nothing was applied: {object}: {}{}",
                    refusal.describe(audience),
                    and_more(*more)
                )
            }
            Self::TooManyDeletions { count, limit } => format!(
                "nothing was applied: {count} objects would be deleted, and --max-deletions is {limit}"
            ),
            Self::WouldMove { from, deleted } => {
                format!(
                    "the addon is in {from}, and this would delete {deleted}{}",
                    hint(Hint::Move)
                )
            }
            Self::Superseded => {
                "another run has replaced or deleted this revision while it was waited for"
                    .to_owned()
            }
            Self::Refused(refusal) => refusal.describe(audience),
            Self::Immutable(source) => format!("{source}{}", hint(Hint::Recreate)),
            Self::BlockedByEdit { source, editor } => {
                format!("{source}; if an edit by {editor} is in the way, undo it with kubectl edit")
            }
            Self::RecreateKept(reason) => format!(
                "it would have to be deleted and created again, and is kept: {}",
                reason.describe(audience)
            ),
            Self::RecreateDeletesClaims => format!(
                "it would have to be deleted and created again, and its claims would go with it{}",
                hint(Hint::AllowClaimDeletion)
            ),
            Self::DeletionIncomplete(object) => {
                format!(
                    "{object} cannot be seen, so the addon stays on record; delete it again later"
                )
            }
            Self::Apply { manifest, source } => {
                printable(&format!("{manifest}: {}", source.describe(audience)), 2000)
            }
            Self::Delete { object, source } => {
                format!("cannot delete {object}: {}", source.describe(audience))
            }
            Self::Several { first, more } => first.describe(audience) + &and_more(*more),
        }
    }

    pub(crate) fn into_failure(self, audience: Audience) -> Failure {
        let excerpt = match self.root() {
            Self::Other(failure) => failure.excerpt.clone(),
            Self::NotReady(not_ready) => not_ready.excerpt.clone(),
            _ => Vec::new(),
        };
        Failure { excerpt, ..Failure::new(self.kind(), self.describe(audience)) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(Audience::AddonCommand))
    }
}

impl std::error::Error for Error {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        error.into_failure(Audience::AddonCommand)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl From<towline_kube::Error> for Error {
    fn from(error: towline_kube::Error) -> Self {
        Self::Other(error.into())
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl From<InventoryError> for Error {
    fn from(error: InventoryError) -> Self {
        Self::Inventory(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapped_error_keeps_its_kind_and_is_worded_for_its_reader() {
        let wrap = |source: Error| Error::Several {
            first: Error::Apply { manifest: "job/a".to_owned(), source: source.into() }.into(),
            more: 2,
        };
        let immutable =
            ApiError { code: StatusCode::UNPROCESSABLE_ENTITY, message: "no".to_owned() };
        assert_eq!(
            wrap(Error::Immutable(immutable)).describe(Audience::AddonObject),
            "job/a: no; to delete it and create it again, set recreate: true in the Addon (and 2 more)"
        );
        assert_eq!(Failure::from(wrap(Error::timed_out("slow"))).kind, FailureKind::TimedOut);
    }

    #[test]
    fn an_agent_that_may_not_read_the_inventory_is_told_of_its_binding() {
        let source =
            ApiError { code: StatusCode::FORBIDDEN, message: "it is forbidden".to_owned() };
        let error = Error::InventoryAccess { namespace: "ns".parse().unwrap(), source };
        assert!(error.is_forbidden());
        assert_eq!(error.kind(), FailureKind::Access);
        assert_eq!(
            error.describe(Audience::AddonObject),
            "it is forbidden; the group towline:addons needs a binding, and an addon's inventory is kept in Secrets of ns"
        );
    }
}
