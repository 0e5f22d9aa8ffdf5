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
    /// The object's kind, such as `Ingress`.
    pub kind: &'static str,
    /// The object's namespace.
    pub namespace: Arc<str>,
    /// The object's name.
    pub name: Arc<str>,
    /// The Gateway that the object is attached to, as `NAMESPACE/NAME`. An Ingress has none.
    pub gateway: Option<Arc<str>>,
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
    /// The firewall that inspects the route's requests, if there is one.
    pub firewall: Option<WafPolicy>,
    /// The auth server that the route asks. If the proxy serves it too, it gets `X-Original-URL`.
    pub auth_url: Option<UrlTemplate>,
}

/// The identity and the settings that a group of rules shares.
pub struct Route {
    /// The object that the route comes from.
    pub id: RouteId,
    /// The host that the route is for, as logs name it.
    pub host: Host,
    /// How requests are sent to the backends.
    pub upstream: UpstreamOptions,
    /// How the route's filters restrict access.
    pub protection: Protection,
    /// The counters of responses, which several routes may share.
    pub stats: Arc<RouteStats>,
    /// Whether its requests are written to the access log.
    pub is_logged: bool,
}
