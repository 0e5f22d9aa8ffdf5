//! A web application firewall: compiles SecLang rules, and inspects requests and responses with them.
//!
//! [`RuleSources`] are compiled to a [`RuleSet`], and rule sets are joined into a [`Firewall`]. Each
//! request runs in a [`Transaction`], which ends in a [`Report`].
//!
//! The crate follows libmodsecurity 3. It knows nothing about sockets or Kubernetes.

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

pub use self::budget::{Budget, BudgetExceeded};
pub use self::diagnostic::{Diagnostic, Diagnostics, Location};
pub use self::firewall::{Firewall, Layers};
pub use self::pattern::{InvalidPattern, Pcre};
pub use self::report::{
    Intervention, InterventionCause, MatchedVariable, Report, ReportDetail, RuleMatch,
};
pub use self::rule_id::RuleId;
pub use self::rule_set::{RuleSet, RuleSetScope};
pub use self::sample::SampleRequest;
pub use self::source::RuleSources;
pub use self::syntax::{DEFAULT_REQUEST_BODY_LIMIT, EngineMode};
pub use self::transaction::{BodyExtent, Request, Transaction};
