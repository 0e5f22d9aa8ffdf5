//! Why rule sets that compile cannot be joined into a firewall.

use crate::diagnostic::Quoted;
use crate::rule_id::RuleId;

/// An error in a rule that shows only once all the rules around it are known.
#[derive(Debug, thiserror::Error)]
pub(super) enum FirewallError {
    #[error("this gives rule {id} over {max} variables")]
    TooManyVariables { id: RuleId, max: usize },
    #[error("skipAfter: no SecMarker {name} follows")]
    MissingMarker { name: Quoted },
    #[error(
        "the operator {name} is not supported, and a request can reach it; remove rule {id}, or the option that turns it on"
    )]
    ReachableLookup { name: &'static str, id: RuleId },
    #[error(
        "CRS would refuse every request, as its setup does not come before it; \
         copy crs-setup.conf.example to crs-setup.conf, and load that first; \
         of Debian's package, load owasp-crs.load"
    )]
    MissingCrsSetup,
}
