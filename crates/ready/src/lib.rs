//! Whether an object is ready, why not, and waiting until it is.
//!
//! [`ReadinessRules::judge`] is pure. [`wait`] follows objects with watches until their [`WaitCondition`]s hold, and
//! on failure follows their owners down to the cause. It returns [`ObjectReport`]s. This crate knows neither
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
pub use judge::{Readiness, ReadinessState};
pub use report::{ContainerReport, EventReport, ObjectReport, render_tree};
pub use rules::ReadinessRules;
pub use wait::{
    ManifestHints, ObjectSelection, ScopedAbsence, TargetError, WAIT_ANNOTATION, WaitCriteria,
    WaitOutcome, WaitProgress, WaitResult, WaitSpec, WaitTarget, wait,
};
