//! SecLang rules in, verdicts out. It follows libmodsecurity 3, and knows no sockets or Kubernetes.
//!
//! [`Sources`] are compiled to [`Rules`], which are joined into a [`Firewall`]. That runs an
//! [`Inspection`] for each request, which ends in a [`Report`].

mod body;
mod budget;
mod bundle;
mod exclusion;
mod firewall;
mod fold;
mod operator;
mod pattern;
mod prefilter;
mod problem;
mod report;
mod rule;
mod rules;
mod run;
mod sample;
mod source;
mod store;
mod syntax;
mod transform;

pub use self::firewall::{Firewall, Layers};
pub use self::problem::{Place, Problem, Problems};
pub use self::report::{Cause, Detail, Match, Refusal, Report, Seen};
pub use self::rule::RuleId;
pub use self::rules::{Rules, Scope};
pub use self::run::{Extent, Inspection, Request};
pub use self::sample::Sample;
pub use self::source::Sources;
pub use self::syntax::{Mode, USUAL_BODY_BYTES};
