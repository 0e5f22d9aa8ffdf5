//! Allows and denies clients by the first of a list of rules that has their address.

use std::net::IpAddr;

use http::StatusCode;

use super::{Exchange, Filter, LocalReply, Step};
use crate::networks::Networks;

/// One `allow` or `deny`.
#[derive(Debug, Clone, PartialEq)]
pub struct AddressRule {
    /// The clients that the rule is for. With `None`, it is for all.
    pub clients: Option<Networks>,
    /// Whether those clients are allowed.
    pub is_allowed: bool,
}

/// Answers 403 to a client whose first rule denies it. A client that no rule has is not refused.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AddressRules(pub Vec<AddressRule>);

impl AddressRules {
    /// Returns whether the client is allowed, or `None` if no rule has it.
    pub(crate) fn verdict(&self, client: IpAddr) -> Option<bool> {
        let has_client =
            |rule: &&AddressRule| rule.clients.as_ref().is_none_or(|all| all.contains(client));
        self.0.iter().find(has_client).map(|rule| rule.is_allowed)
    }

    pub(super) fn refusal() -> LocalReply {
        LocalReply::new(StatusCode::FORBIDDEN, "this address is not allowed")
    }
}

impl Filter for AddressRules {
    fn describe(&self) -> Option<String> {
        Some("the snippet's allow and deny rules".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        match self.verdict(exchange.stream.client) {
            Some(false) => Step::Respond(Self::refusal()),
            _ => Step::Continue,
        }
    }
}
