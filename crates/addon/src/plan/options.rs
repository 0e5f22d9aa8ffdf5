//! The options of one apply.

use std::collections::HashSet;

use towline_api::link::addon::ProtectedKind;

use crate::hint::Audience;
use crate::manifest::ObjectId;

/// Which part of an apply a run carries out. The caller waits between the two halves, with no lock held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ApplyPhase {
    #[default]
    Whole,
    /// The run stops before a new revision's `post-` hooks and prune, if it has any.
    BeforeReady,
    /// The objects are ready, so the run does what [`Self::BeforeReady`] left.
    AfterReady,
}

/// What an apply may do. By default it creates, updates, mends and prunes, and no more.
#[derive(Debug, Clone, Default)]
pub struct ApplyOptions {
    /// Messages name only the switches that this reader has.
    pub audience: Audience,
    pub adopt: bool,
    pub recreate: bool,
    pub also_delete: Vec<ProtectedKind>,
    /// What an annotation keeps is deleted too.
    pub delete_kept: bool,
    pub no_prune: bool,
    pub max_deletions: Option<usize>,
    pub no_hooks: bool,
    /// A hook fails as soon as its pod is unlikely to succeed.
    pub fail_fast: bool,
    /// A change of the addon's namespace may delete what is in the old one.
    pub may_move: bool,
    pub phase: ApplyPhase,
    /// A Job with a time to live that is gone has run, and is not made again.
    pub let_jobs_expire: bool,
    /// Jobs with a time to live that have failed, and are made again in spite of `let_expire`.
    pub failed_jobs: HashSet<ObjectId>,
    /// Jobs with a time to live that were seen to complete, which the inventory is to record.
    pub completed_jobs: HashSet<ObjectId>,
    /// The whole addon is being deleted.
    pub is_removal: bool,
    /// Others' edits are reported, and left as they are.
    pub report_drift_only: bool,
    /// Objects that another addon is about to take. Their keys all have a namespace.
    pub claimed_elsewhere: HashSet<ObjectId>,
}
