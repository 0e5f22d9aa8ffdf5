//! SecLang rules in, verdicts out. It follows libmodsecurity 3, and knows no sockets or Kubernetes.
//!
//! [`Sources`] are compiled to [`Rules`], which are joined into a [`Firewall`]. That runs an
//! [`Inspection`] for each request, which ends in a [`Report`].

mod body;
mod budget;
mod collection_store;
mod diagnostic;
mod exclusion;
mod firewall;
mod keyword;
mod lexer;
mod macro_string;
mod operator;
mod pattern;
mod phase;
mod prefilter;
mod report;
mod rule;
mod rule_id;
mod rule_set;
mod sample;
mod source;
mod syntax;
mod target;
mod transaction;
mod transformation;
mod variable;

pub use self::diagnostic::{Location, Problem, Problems};
pub use self::firewall::{Firewall, Layers};
pub use self::report::{Cause, Detail, MatchedVariable, Refusal, Report, RuleMatch};
pub use self::rule_id::RuleId;
pub use self::rule_set::{Rules, Scope};
pub use self::sample::Sample;
pub use self::source::Sources;
pub use self::syntax::{Mode, USUAL_BODY_BYTES};
pub use self::transaction::{Extent, Inspection, Request};
