//! The Service that serves an Ingress's error pages, and its requests while its own Service has no endpoint.

use std::sync::Arc;

use http::StatusCode;
use towline_proxy::filter::Filter;
use towline_proxy::filter::direct_response::DirectResponse;
use towline_proxy::filter::forwarded_headers::ForwardedHeaders;
use towline_proxy::filter::template_headers::TemplateHeaders;
use towline_proxy::script::{ErrorPage, ErrorSource, ErrorStatus, Script, TargetChange, Template};
use towline_proxy::{
    Backend, BackendOptions, Backends, PathMatch, Protection, Route, Rule, RuleKind,
    UpstreamOptions, WeightedBackend,
};

use super::route::IngressHost;
use crate::filters::response_filters;
use crate::script_filters::fixed_edit;

/// Returns the filter that tells the backend of the error, by the headers that ingress-nginx sends.
fn error_headers(code: &str) -> Arc<dyn Filter> {
    let headers = [
        ("x-code", code),
        ("x-format", "$http_accept"),
        ("x-original-uri", "$request_uri"),
        ("x-namespace", "$namespace"),
        ("x-ingress-name", "$ingress_name"),
        ("x-service-name", "$service_name"),
        ("x-service-port", "$service_port"),
    ];
    let edits = headers.map(|(name, template)| fixed_edit(name, template)).into();
    Arc::new(TemplateHeaders { inputs: Vec::new(), edits })
}

pub(super) fn fallback(backend: &Arc<Backend>) -> WeightedBackend {
    let options =
        BackendOptions { filters: [error_headers("503")].into(), tls: None, is_fallback: true };
    WeightedBackend {
        options: Some(Box::new(options)),
        ..WeightedBackend::new(Some(backend.clone()), 0)
    }
}

/// Returns the pages for the setting `error-statuses`. With no backend, they are the edge's own.
pub(super) fn pages(ingress_host: &IngressHost) -> Vec<ErrorPage> {
    let outer = &ingress_host.route;
    let route = Arc::new(Route {
        id: outer.id.clone(),
        host: outer.host.clone(),
        upstream: UpstreamOptions::default(),
        protection: Protection::default(),
        stats: outer.stats.clone(),
        is_logged: outer.is_logged,
    });
    let mut filters = response_filters(&ingress_host.site());
    filters.extend([Arc::new(ForwardedHeaders::default()), error_headers("$status")]);
    let backend = &ingress_host.error_backend;
    let page = |status: &StatusCode| {
        let script = Script {
            target: Some(TargetChange::Whole(Template::literal("/"))),
            ..Script::default()
        };
        let own_page =
            DirectResponse { status: *status, cause: "the site could not serve this request" };
        let own_page = backend.is_none().then(|| Arc::new(own_page) as Arc<dyn Filter>);
        let rule = Rule {
            route: route.clone(),
            matches: PathMatch::Prefix(Arc::default()).into(),
            filters: filters.iter().cloned().chain(own_page).collect(),
            backends: Backends {
                weighted: [WeightedBackend::new(backend.clone(), 1)].into(),
                affinity_cookie: None,
            },
            kind: RuleKind::Regular,
            script: Some(Arc::new(script)),
        };
        ErrorPage {
            statuses: vec![*status],
            status: ErrorStatus::OfPage,
            source: ErrorSource::Rule(Arc::new(rule)),
        }
    };
    ingress_host.settings.proxying.error_statuses.iter().map(page).collect()
}
