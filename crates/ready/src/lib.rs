//! Judging whether an object is ready, explaining why not, and waiting until it is.
//!
//! [`ReadinessRules::judge`] is pure. [`wait`] watches objects until their [`WaitCondition`]s hold, and on
//! failure follows their dependents down to the cause. It returns [`ObjectReport`]s. This crate knows neither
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
pub use explain::explain;
pub use expression::{ExpressionError, FieldPath, FilterResult, ObjectFilter, Template};
pub use judge::{Readiness, ReadinessState};
pub use report::{ContainerReport, EventReport, ObjectReport, render_tree};
pub use rules::{ReadinessRules, RuleSource};
pub use wait::{
    ManifestHints, ObjectSelection, ScopedAbsence, TargetError, WAIT_ANNOTATION, WaitCriteria,
    WaitOutcome, WaitProgress, WaitResult, WaitSpec, WaitTarget, wait,
};
