//! Shows which route, guards and rewrites one request would meet, without running an edge.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::{Arc, Weak};

use serde::Serialize;
use towline_proxy::{Backend, ExplainedRequest, Networks, ProxyOptions, RouteTable, Served};

use crate::finding::Finding;
use crate::firewall::InstalledRules;
use crate::ingress::{ContestedHosts, Translation};
use crate::inventory::Inventory;
use crate::report;
use crate::snapshot::Snapshot;

/// The request to explain, and the edge that would get it.
pub struct ExplainOptions {
    /// The request's head, whose URI is absolute.
    pub head: http::request::Parts,
    /// The address that the request comes from.
    pub client: IpAddr,
    /// The edge's `--trusted-proxies`.
    pub trusted_proxies: Networks,
    /// The edge's `--rules`.
    pub rules: Option<InstalledRules>,
}

/// One step that the request meets.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExplainedStep {
    /// What the step is or does.
    pub step: String,
    /// The status with which the step would answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<u16>,
    /// Whether only a running edge could tell what the step decides.
    pub undecided: bool,
}

/// How the request would end.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// The edge answers it.
    Answer {
        /// The status.
        status: u16,
        /// The reason, as the access log would give it.
        cause: &'static str,
        /// The URL of a redirect.
        #[serde(skip_serializing_if = "Option::is_none")]
        location: Option<String>,
    },
    /// A backend gets it.
    Backend {
        /// The Services that share the requests, each as `NAMESPACE/NAME:PORT`.
        services: Vec<String>,
        /// The `Host` header that the backend gets.
        host: String,
        /// The path and the query that the backend gets.
        target: String,
    },
    /// A backend gets the whole TLS connection. With no Service, the connection is closed.
    Passthrough {
        /// The Service, as `NAMESPACE/NAME:PORT`.
        services: Vec<String>,
    },
}

/// What would become of one request.
#[derive(Serialize)]
pub struct Explanation {
    /// The object whose rule the request matches, as `KIND NAMESPACE/NAME`.
    pub route: Option<String>,
    /// The warnings about that object, if it is an Ingress.
    pub findings: Vec<Finding>,
    /// The steps, in order.
    pub steps: Vec<ExplainedStep>,
    /// How the request would end.
    pub outcome: Outcome,
}

fn services(snapshot: &Snapshot, backends: &[Arc<Backend>]) -> Vec<String> {
    let name = |backend: &Arc<Backend>| {
        let mut known = snapshot.cluster.backends();
        let (service, port, _) =
            known.find(|(.., other)| Weak::as_ptr(other) == Arc::as_ptr(backend))?;
        Some(format!("{service}:{port}"))
    };
    backends.iter().filter_map(name).collect()
}

impl Inventory {
    /// Explains a request by the Ingresses. If none has its host, the Gateways' listeners are tried.
    pub fn explain(self, options: ExplainOptions) -> Explanation {
        let ExplainOptions { head, client, trusted_proxies, rules } = options;
        let mut snapshot = self.snapshot;
        if let Some(installed) = rules {
            snapshot.set_rules(installed.rules);
        }
        let table = snapshot.table(&ContestedHosts::new(), &Translation::default());
        snapshot.translate_gateways();
        let routes =
            gateway_routes(&snapshot, &table.routes, &head).unwrap_or_else(|| table.routes.clone());
        let options = ProxyOptions {
            threads: NonZeroU16::MIN,
            max_connections: 1,
            connections_per_address: None,
            connection_rate: None,
            trusted_proxies,
            proxy_protocol: false,
            redis: None,
            logs_matched_values: false,
        };
        let explained = towline_proxy::explain(routes, options, ExplainedRequest { head, client });
        let id = explained.rule.as_ref().map(|rule| &rule.route.id);
        let is_about_route = |(key, _): &(towline_kube::ObjectKey, Finding)| {
            id.is_some_and(|id| {
                id.kind == "Ingress" && (&id.namespace, &id.name) == (&key.namespace, &key.name)
            })
        };
        let findings = report::findings(&snapshot, &table, jiff::Timestamp::now());
        let step = |step: towline_proxy::ExplainedStep| ExplainedStep {
            step: step.text,
            answers: step.answer.map(|status| status.as_u16()),
            undecided: step.is_undecided,
        };
        Explanation {
            route: id.map(ToString::to_string),
            findings: findings
                .into_iter()
                .filter(is_about_route)
                .map(|(_, finding)| finding)
                .collect(),
            steps: explained.steps.into_iter().map(step).collect(),
            outcome: match explained.served {
                Served::Locally { status, cause, location } => {
                    Outcome::Answer { status: status.as_u16(), cause, location }
                }
                Served::ByBackend { backends, host, target } => {
                    Outcome::Backend { services: services(&snapshot, &backends), host, target }
                }
                Served::ByPassthrough(backends) => {
                    Outcome::Passthrough { services: services(&snapshot, &backends) }
                }
            },
        }
    }
}

/// Returns the routes of the oldest Gateway's listener for the request, unless an Ingress names its host.
fn gateway_routes(
    snapshot: &Snapshot,
    ingresses: &RouteTable,
    head: &http::request::Parts,
) -> Option<Arc<RouteTable>> {
    let name = head.uri.host()?.to_ascii_lowercase();
    if ingresses.host(&name).is_some() {
        return None;
    }
    let usual_port = if head.uri.scheme_str() == Some("https") { 443 } else { 80 };
    let number = head.uri.port_u16().unwrap_or(usual_port);
    let ports = snapshot.gateways.served.iter().flat_map(|served| &served.ports);
    let mut listeners = ports
        .filter(|(port, _)| port.number == number && !port.is_udp)
        .filter_map(|(_, table)| table.listeners.best(&name));
    listeners.find_map(|listener| match &listener.routes {
        towline_proxy::ListenerRoutes::Http(routes) => Some(Arc::new(routes.clone())),
        towline_proxy::ListenerRoutes::Stream(_) => None,
    })
}
