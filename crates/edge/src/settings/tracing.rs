//! The settings of tracing.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_proxy::filter::trace::NamePart;

use super::dialect::{Pairs, pair};
use super::value::{Parsed, expected, header_value, number};

#[derive(Debug, Clone)]
pub(crate) struct Tracing {
    pub(crate) is_on: bool,
    pub(crate) ratio: f64,
    pub(crate) trusts_incoming: bool,
    pub(crate) is_parent_based: bool,
    pub(crate) span_name: Arc<[NamePart]>,
}

impl Default for Tracing {
    fn default() -> Self {
        Self {
            is_on: false,
            ratio: 1.0,
            trusts_incoming: true,
            is_parent_based: true,
            span_name: [NamePart::Method].into(),
        }
    }
}

pub(super) fn ratio(text: &str) -> Parsed<f64> {
    let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| expected("a number from 0 to 1", text))
}

pub(super) fn span_name(text: &str) -> Parsed<Arc<[NamePart]>> {
    header_value(text)?;
    if text.is_empty() {
        return Ok(Tracing::default().span_name);
    }
    let mut pieces = text.trim_matches('"').split('$');
    let mut parts = Vec::from_iter(pieces.next().map(|text| NamePart::Literal(text.to_owned())));
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (variable, rest) = piece.split_at(end.unwrap_or(piece.len()));
        parts.push(match variable {
            "request_method" => NamePart::Method,
            "host" | "http_host" | "best_http_host" => NamePart::Host,
            "uri" | "request_uri" => NamePart::Path,
            "namespace" => NamePart::Namespace,
            "ingress_name" | "service_name" => NamePart::RouteName,
            _ => {
                let known = "$request_method, $host, $uri, $namespace or $ingress_name";
                return Err(expected(known, &format!("${variable}")));
            }
        });
        parts.push(NamePart::Literal(rest.to_owned()));
    }
    Ok(parts.into())
}

/// Converts ingress-nginx's `otel-sampler`. Its ratio is another key.
pub(super) fn sampler(text: &str) -> Pairs {
    match text {
        "AlwaysOn" => pair("tracing-ratio", "1"),
        "AlwaysOff" => pair("tracing-ratio", "0"),
        "TraceIdRatioBased" => pair("tracing-ratio", "0.01"),
        _ => Err(expected("AlwaysOn, AlwaysOff or TraceIdRatioBased", text)),
    }
}

/// Keeps the one of the ConfigMap's two keys that decides the ratio.
pub(super) fn settle_sampler(data: &mut BTreeMap<String, String>) {
    let is_by_ratio =
        data.get("otel-sampler").is_some_and(|name| name.trim() == "TraceIdRatioBased");
    if !is_by_ratio {
        data.remove("otel-sampler-ratio");
    } else if data.contains_key("otel-sampler-ratio") {
        data.remove("otel-sampler");
    }
}

/// Validates a number of the exporter, which is no setting of a route.
pub(super) fn exporter_number(text: &str) -> Pairs {
    number(text, 1..=65_535).map(|_| Vec::new())
}
