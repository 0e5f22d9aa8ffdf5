//! Allows and denies clients by their address.

use std::net::IpAddr;

use http::StatusCode;

use super::{Exchange, Filter, LocalReply, Step};
use crate::networks::Networks;

/// Answers 403 to a client that is in `deny`, or that is not in `allow`.
pub struct IpAccess {
    /// The clients that are allowed. If this is unset, all clients are.
    pub allow: Option<Networks>,
    /// The clients that are refused, even if they are in `allow`.
    pub deny: Option<Networks>,
}

impl IpAccess {
    pub(crate) fn admits(&self, client: IpAddr) -> bool {
        let has_client = |networks: &Networks| networks.contains(client);
        !self.deny.as_ref().is_some_and(has_client) && self.allow.as_ref().is_none_or(has_client)
    }
}

impl Filter for IpAccess {
    fn describe(&self) -> Option<String> {
        Some("the lists of allowed and denied addresses".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if !self.admits(exchange.stream.client) {
            return Step::Respond(LocalReply::new(
                StatusCode::FORBIDDEN,
                "this address is not allowed",
            ));
        }
        Step::Continue
    }
}
