//! Whether an object is ready, why not, and waiting until it is.
//!
//! [`Rules::judge`] is pure. [`wait`] follows objects with watches until their [`WaitCondition`]s hold, and
//! on failure follows their owners down to the cause. It returns [`Finding`]s. This crate knows neither
//! the hub nor the terminal.

mod condition;
mod explain;
mod expression;
mod judge;
mod object;
mod report;
mod rules;
mod view;
mod wait;

pub use condition::{Absence, WaitCondition, WaitFor};
pub use expression::ExpressionError;
pub use judge::{Readiness, State};
pub use report::{ContainerReport, EventReport, Finding, tree};
pub use rules::Rules;
pub use wait::{
    Declared, End, Goal, Outcome, Progress, ScopedAbsence, Target, TargetError, WAIT_ANNOTATION,
    Wanted, Which, wait,
};
