//! Why an object is not written, or not deleted.

use http::StatusCode;
use towline_api::link::addon::ProtectedKind;

use crate::hint::{Audience, Hint};
use crate::manifest::ObjectId;

/// Why an object's state in the cluster is unknown.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("it cannot be read just now: {0}")]
    Unreadable(ApiError),
    /// The string is a kind, or a resource with its group.
    #[error("{0} is not served just now")]
    NotServed(String),
}

/// A request that the API server has answered with an error.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub(crate) code: StatusCode,
    pub(crate) message: String,
}

impl ApiError {
    /// Whether the cluster's authorizer refused, and not a proxy in front of it.
    pub(crate) fn is_forbidden(&self) -> bool {
        self.code == StatusCode::FORBIDDEN && self.message.contains("forbidden")
    }

    pub(crate) fn is_missing_namespace(&self) -> bool {
        self.code == StatusCode::NOT_FOUND && self.message.starts_with("namespaces ")
    }
}

/// Why an apply refuses to write an object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    OwnedByAddon(String),
    Unmanaged,
    Unavailable(Unavailable),
}

impl Refusal {
    pub(crate) fn describe(&self, audience: Audience) -> String {
        match self {
            Self::OwnedByAddon(addon) => {
                format!("it belongs to the addon {addon}{}", Hint::AdoptFromAddon.clause(audience))
            }
            Self::Unmanaged => {
                format!("it exists, and this addon did not make it{}", Hint::Adopt.clause(audience))
            }
            Self::Unavailable(why) => why.to_string(),
        }
    }
}

/// Why one of the addon's objects is not deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeepReason {
    Annotation(&'static str),
    Protected(ProtectedKind),
    Hook,
    NoPrune,
    ClaimedElsewhere,
    HoldsInventory,
    /// The object is a Namespace or a CRD, and deleting it would also delete the given object.
    Holds(ObjectId),
    NotAdopted,
}

impl KeepReason {
    pub(crate) fn describe(&self, audience: Audience) -> String {
        match self {
            Self::Annotation(annotation) => format!("its annotation {annotation} says so"),
            Self::Protected(kind) => {
                format!(
                    "what it holds would go with it{}",
                    Hint::AlsoDelete(*kind).clause(audience)
                )
            }
            Self::Hook => "it is a hook, which stays until the addon is deleted".to_owned(),
            Self::NoPrune => "--no-prune was given".to_owned(),
            Self::ClaimedElsewhere => "another addon has it, and can adopt it".to_owned(),
            Self::HoldsInventory => "it holds the inventory".to_owned(),
            Self::Holds(held) => format!("{held} would go with it"),
            Self::NotAdopted => "it is not the addon's yet; adopt it as it is first".to_owned(),
        }
    }
}

/// Why an object in the inventory is no longer the addon's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LostOwnership {
    #[error("it now belongs to the addon {0}")]
    MovedToAddon(String),
    #[error("its owner annotation was taken off or changed")]
    AnnotationChanged,
    #[error("someone has deleted it, and made another of that name")]
    Replaced,
}
