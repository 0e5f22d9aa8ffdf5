//! Whether an object is ready, why not, and waiting until it is.
//!
//! [`Rules::judge`] is pure. [`wait`] follows objects with watches until their [`Condition`]s hold, and
//! on failure follows their owners down to the cause. It returns [`Finding`]s. This crate knows neither
//! the hub nor the terminal.

mod condition;
mod explain;
mod expression;
mod finding;
mod judge;
mod object;
mod rules;
mod wait;

pub use condition::{Absence, Condition, Until};
pub use expression::BadExpression;
pub use finding::{Container, Event, Finding, tree};
pub use judge::{Readiness, State};
pub use rules::Rules;
pub use wait::{
    Declared, End, Goal, Outcome, Progress, Target, WAIT_ANNOTATION, Wanted, Which, wait,
};
