//! What the rules that come from one object have in common on one host.

use std::fmt;
use std::sync::Arc;

use crate::host::Host;
use crate::metrics::RouteStats;
use crate::template::UrlTemplate;
use crate::upstream::UpstreamOptions;
use crate::waf::WafPolicy;

/// Names, in logs, the object that a route was translated from.
#[derive(Debug, Clone)]
pub struct RouteId {
    pub kind: &'static str,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl fmt::Display for RouteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// A summary of how a route's filters restrict access.
///
/// The proxy refuses a request for one route whose path a backend could read as a path of another
/// route that is protected differently.
#[derive(Clone, Default)]
pub struct Protection {
    /// Whether any filter but the firewall refuses some clients or requests.
    pub is_restricted: bool,
    pub firewall: Option<WafPolicy>,
    /// The auth server that the route asks. If the proxy serves it too, it gets `X-Original-URL`.
    pub auth_url: Option<UrlTemplate>,
}

/// The identity and the settings that a group of rules shares.
pub struct Route {
    pub id: RouteId,
    pub host: Host,
    pub upstream: UpstreamOptions,
    pub protection: Protection,
    pub stats: Arc<RouteStats>,
    /// Whether its requests are written to the access log.
    pub is_logged: bool,
}
