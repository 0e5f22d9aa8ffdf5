//! The options of one apply.

use std::collections::HashSet;

use towline_api::link::addon::ProtectedKind;

use crate::hint::Audience;
use crate::manifest::ObjectId;

/// Which part of an apply a run carries out. The caller waits between the two halves, with no lock held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ApplyPhase {
    /// The run does everything, without waiting for readiness before the `post-` hooks and the prune.
    #[default]
    Whole,
    /// The run stops before a new revision's `post-` hooks and prune, if it has any.
    BeforeReady,
    /// The objects are ready, so the run does what [`Self::BeforeReady`] left.
    AfterReady,
}

/// What an apply may do. By default it creates, updates, corrects drift and prunes, and does nothing else.
#[derive(Debug, Clone, Default)]
pub struct ApplyOptions {
    /// The reader of the messages, which name only the switches that this reader has.
    pub audience: Audience,
    /// Whether to take over existing objects that the addon does not own, and an addon that has another owner.
    pub adopt: bool,
    /// Whether to delete and recreate an object whose immutable fields change. Its own annotation
    /// overrides this.
    pub recreate: bool,
    /// The protected kinds whose objects may be deleted.
    pub also_delete: Vec<ProtectedKind>,
    /// Whether to delete even the objects that an annotation asks to keep.
    pub delete_kept: bool,
    /// Whether to keep the objects that have left the addon.
    pub no_prune: bool,
    /// The most objects that the prune may delete. Above that, nothing is applied. `None` sets no limit.
    pub max_deletions: Option<usize>,
    /// Whether to skip Helm's hooks.
    pub no_hooks: bool,
    /// Whether a hook fails as soon as its pod is unlikely to succeed.
    pub fail_fast: bool,
    /// Whether a change of the addon's namespace may delete the objects in the old namespace.
    pub may_move: bool,
    /// The part of the apply that this run carries out.
    pub phase: ApplyPhase,
    /// Whether an absent Job with a time to live counts as having run, and is not created again.
    pub let_jobs_expire: bool,
    /// Jobs with a time to live that have failed, and are created again in spite of [`Self::let_jobs_expire`].
    pub failed_jobs: HashSet<ObjectId>,
    /// Jobs with a time to live that were seen to complete, which the inventory is to record.
    pub completed_jobs: HashSet<ObjectId>,
    /// Whether the whole addon is being deleted.
    pub is_removal: bool,
    /// Whether drift is only reported, and not corrected.
    pub report_drift_only: bool,
    /// Objects that another addon is about to take. Their keys all have a namespace.
    pub claimed_elsewhere: HashSet<ObjectId>,
}
