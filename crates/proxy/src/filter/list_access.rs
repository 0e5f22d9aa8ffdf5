//! Allows and denies clients by the lists that they are on.

use std::sync::Arc;

use futures_util::FutureExt;
use http::StatusCode;

use super::{Exchange, Filter, LocalReply, Step};
use crate::metrics::{Metrics, Refusal};
use crate::reputation::{Client, List, Purpose};

/// Answers 403 to a client that is on a list in `deny`, or on no list in `allow`.
#[derive(Default)]
pub struct ListAccess {
    /// A client must be on one of these lists. If this is unset, all clients are allowed.
    pub allow: Option<Vec<Arc<List>>>,
    /// A client on one of these lists is refused, even if it is allowed.
    pub deny: Vec<Arc<List>>,
    /// A client on one of these lists passes the lists in `deny` that have the same kind.
    pub ignore: Vec<Arc<List>>,
    /// A client on one of these lists passes the whole filter.
    pub exempt: Vec<Arc<List>>,
    /// Whether a CA's request for an ACME challenge passes the whole filter.
    pub exempts_acme: bool,
    /// Whether every request gets 503 while a list in `deny` has never been fetched.
    pub requires_lists: bool,
    /// The reason that a refused client and the access log are given.
    pub cause: &'static str,
}

impl ListAccess {
    async fn is_ignored(&self, client: &Client<'_>, denied: &List) -> bool {
        for list in &self.ignore {
            if list.kind == denied.kind && client.is_on(list, Purpose::Admit).await == Some(true) {
                return true;
            }
        }
        false
    }

    async fn check(&self, client: Client<'_>, metrics: &Metrics) -> Result<(), LocalReply> {
        if self.exempts_acme && client.is_acme_validation()
            || client.is_on_any(&self.exempt, Purpose::AdmitByTarget).await
        {
            return Ok(());
        }
        let refuse = || {
            metrics.refuse(Refusal::Listed);
            Err(LocalReply::new(StatusCode::FORBIDDEN, self.cause))
        };
        for list in &self.deny {
            match client.is_on(list, Purpose::Refuse).await {
                Some(true) if !self.is_ignored(&client, list).await => return refuse(),
                None if self.requires_lists => {
                    let cause = "a block list of this route has not been fetched";
                    return Err(LocalReply::new(StatusCode::SERVICE_UNAVAILABLE, cause));
                }
                _ => {}
            }
        }
        match &self.allow {
            Some(lists) if !client.is_on_any(lists, Purpose::Admit).await => refuse(),
            _ => Ok(()),
        }
    }
}

impl Filter for ListAccess {
    fn describe(&self) -> Option<String> {
        Some(format!("the lists behind \"{}\"", self.cause))
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let check = || self.check(Client::of(exchange), &exchange.worker.shared.metrics);
        let lists = [&self.deny, &self.ignore, &self.exempt].into_iter().chain(&self.allow);
        let is_known = lists.flatten().all(|list| Client::knows(list));
        match is_known.then(|| check().now_or_never()).flatten() {
            Some(verdict) => verdict.map_or_else(Step::Respond, |()| Step::Continue),
            None => Step::Wait(Box::pin(
                self.check(Client::of(exchange), &exchange.worker.shared.metrics),
            )),
        }
    }
}
