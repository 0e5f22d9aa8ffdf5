//! Why statements do not make a rule set.

use crate::diagnostic::Location;
use crate::rule::MisplacedAction;
use crate::rule_id::RuleId;
use crate::syntax::SyntaxError;

/// An error in a directive, by itself or in combination with the other directives.
#[derive(Debug, thiserror::Error)]
pub(super) enum CompileError {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    MisplacedAction(#[from] MisplacedAction),
    #[error("block means the default, and cannot be it")]
    BlockAsDefault,
    #[error("a default is a phase, an action such as deny, a status, log, tag or t")]
    InvalidDefaultAction,
    #[error("the id {id} is taken by the rule at {first}")]
    DuplicateId { id: RuleId, first: Location },
    #[error("the rule excludes variables, but looks at none")]
    OnlyExclusions,
    #[error("the chain has over {max} rules")]
    LongChain { max: usize },
    #[error("the rule has no id; add one that no other has, such as id:10001")]
    MissingId,
    #[error("rule {id} says chain, so a SecRule must stand here")]
    BrokenChain { id: RuleId },
    #[error("a rule's id and phase cannot be changed")]
    UpdatesIdOrPhase,
    #[error("the patterns up to here compile to over {max_mib} MiB")]
    LargePatterns { max_mib: usize },
    #[error("there are over {max} rules")]
    TooManyRules { max: usize },
    #[error("there are over {max} removals and updates")]
    TooManyUpdates { max: usize },
    #[error("the rule says chain, but its file ends")]
    ChainAtEndOfFile,
}
