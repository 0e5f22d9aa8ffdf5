//! The steps that a rule applies to requests and responses.
//!
//! A rule lists its filters in order. Their request steps run in that order until one replies, and
//! if none does, the request goes to a backend. Then the response steps of all the filters run, in
//! the same order, on the backend's response or on the local reply.
//!
//! To add a filter, write one file with a struct for its configuration, implement [`Filter`] for
//! that struct, and add the file to the list below.

pub mod address_rules;
pub mod any_of;
pub mod auth_cache;
pub mod balancing;
pub mod basic_auth;
pub mod body_limit;
pub mod bypass;
pub mod challenge;
pub mod client_address;
pub mod client_certificate;
pub mod compression;
pub mod cookie_flags;
pub mod cors;
pub mod direct_response;
mod encoder;
pub mod exemption;
pub mod external_auth;
pub mod firewall;
pub mod forwarded_headers;
pub mod header_modifier;
pub mod https_redirect;
pub mod ip_access;
pub mod list_access;
pub mod methods;
pub mod mirror;
pub mod path_rates;
pub mod path_redirects;
pub mod rate_limit;
pub mod redirect;
pub mod response_rewrite;
pub mod rewrite;
pub mod script_headers;
pub mod security_headers;
pub mod session_affinity;
pub mod substitution;
pub mod template_headers;
pub mod throttle;
pub mod trace;
pub mod unless_answered;
pub mod url_change;

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Response;

pub use crate::exchange::Exchange;
pub use crate::reply::LocalReply;
pub use crate::upstream::ResponseContent;

/// The outcome of a filter's request step.
pub enum Step<'a> {
    /// The request goes on to the next filter.
    Continue,
    /// The request ends with this reply.
    Respond(LocalReply),
    /// The filter has to wait before it knows. Only this outcome allocates a future.
    Wait(BoxFuture<'a, Result<(), LocalReply>>),
}

impl Step<'_> {
    pub(crate) async fn outcome(self) -> Result<(), LocalReply> {
        match self {
            Self::Continue => Ok(()),
            Self::Respond(reply) => Err(reply),
            Self::Wait(outcome) => outcome.await,
        }
    }
}

/// One feature of a rule. The implementing struct is its configuration, which all requests share.
pub trait Filter: Any + Send + Sync {
    /// Says what the filter is or does, for `edge explain`. Every filter that can refuse a request must.
    fn describe(&self) -> Option<String> {
        None
    }

    /// Returns the filters that this one runs.
    fn parts(&self) -> &[Arc<dyn Filter>] {
        &[]
    }

    /// Looks at the request, changes it, or answers it.
    fn on_request<'a>(&'a self, _exchange: &'a mut Exchange<'_>) -> Step<'a> {
        Step::Continue
    }

    /// Looks at the response or changes it. It also runs if an earlier filter has replied, and so
    /// the request step has not. The response is held back until a returned future has ended.
    fn on_response<'a>(
        &'a self,
        _exchange: &'a mut Exchange<'_>,
        _response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        None
    }
}
