//! Lets a request pass if one of several guards does, as nginx's `satisfy any` has it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Response, StatusCode};

use super::address_rules::AddressRules;
use super::{Exchange, Filter, LocalReply, ResponseContent, Step};

/// Passes a client that the addresses allow, or else a request that one of the guards passes.
pub struct AnyOf {
    /// The addresses that need no other guard.
    pub addresses: AddressRules,
    /// The guards, in the order in which they are asked.
    pub guards: Vec<Arc<dyn Filter>>,
}

impl AnyOf {
    async fn ask(&self, exchange: &mut Exchange<'_>, is_denied: bool) -> Result<(), LocalReply> {
        let mut refusal = is_denied.then(AddressRules::refusal);
        for guard in &self.guards {
            let Err(reply) = guard.on_request(exchange).outcome().await else { return Ok(()) };
            // A request for credentials tells the client more than a bare refusal does.
            if refusal.as_ref().is_none_or(|earlier| earlier.status() == StatusCode::FORBIDDEN)
                || reply.status().is_redirection()
            {
                refusal = Some(reply);
            }
        }
        refusal.map_or(Ok(()), Err)
    }
}

impl Filter for AnyOf {
    fn describe(&self) -> Option<String> {
        let addresses = (!self.addresses.0.is_empty()).then(|| "an allowed address".to_owned());
        let all = addresses.into_iter().chain(self.guards.iter().filter_map(|one| one.describe()));
        Some(format!("any one of: {}", Vec::from_iter(all).join("; ")))
    }

    fn parts(&self) -> &[Arc<dyn Filter>] {
        &self.guards
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        match self.addresses.verdict(exchange.stream.client) {
            Some(true) => Step::Continue,
            verdict => Step::Wait(Box::pin(self.ask(exchange, verdict.is_some()))),
        }
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        // Only the last guard can be an auth server, whose cookies are for the client.
        self.guards.last()?.on_response(exchange, response)
    }
}
