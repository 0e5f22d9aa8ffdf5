//! SecLang rules in, verdicts out. It follows libmodsecurity 3, and knows no sockets or Kubernetes.
//!
//! [`RuleSources`] are compiled to [`RuleSet`], which are joined into a [`Firewall`]. That runs an
//! [`Transaction`] for each request, which ends in a [`Report`].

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

pub use self::diagnostic::{Diagnostic, Diagnostics, Location};
pub use self::firewall::{Firewall, Layers};
pub use self::report::{
    Intervention, InterventionCause, MatchedVariable, Report, ReportDetail, RuleMatch,
};
pub use self::rule_id::RuleId;
pub use self::rule_set::{RuleSet, RuleSetScope};
pub use self::sample::SampleRequest;
pub use self::source::RuleSources;
pub use self::syntax::{DEFAULT_REQUEST_BODY_LIMIT, EngineMode};
pub use self::transaction::{BodyExtent, Request, Transaction};
