//! Tests of rules as users write them, through the crate's public API.

#![allow(clippy::unwrap_used)]

mod explaining;
mod language;
mod limits;
mod loading;

use std::sync::Arc;

use towline_waf::{
    Diagnostics, Firewall, Layers, Report, RuleSet, RuleSetScope, RuleSources, SampleRequest,
};

fn linked(sources: &RuleSources) -> Result<Arc<Firewall>, Diagnostics> {
    let installed = Some(Arc::new(RuleSet::compile(sources, RuleSetScope::Installed)?));
    Firewall::new(Layers { installed, ..Layers::default() }).map(Arc::new)
}

fn load(text: &str) -> Result<Arc<Firewall>, Diagnostics> {
    let mut sources = RuleSources::default();
    sources.add("a.conf", text, &|name| {
        (name == "list.data").then(|| "# none\n\n10.1.0.0/16\n::1\n".to_owned())
    });
    linked(&sources)
}

fn firewall(text: &str) -> Arc<Firewall> {
    load(text).unwrap_or_else(|diagnostics| panic!("{diagnostics}"))
}

/// Parses a sample request. A bare target is a GET.
fn sample(text: &str) -> SampleRequest {
    let text = if text.starts_with('/') { format!("GET {text}") } else { text.to_owned() };
    SampleRequest::parse("request", text.as_bytes()).unwrap()
}

fn post(kind: &str, body: &str) -> String {
    format!("POST /\nContent-Type: {kind}\n\n{body}")
}

/// Returns the ids of the rules that matched, followed by the status if the request is blocked.
fn summary(report: &Report) -> String {
    let status = report
        .intervention
        .iter()
        .filter(|_| report.is_blocked)
        .map(|intervention| format!("={}", intervention.status.as_u16()));
    Vec::from_iter(report.matches.iter().map(|found| found.rule.to_string()).chain(status))
        .join(" ")
}

#[track_caller]
fn assert_outcomes(rules: &str, cases: &[(&str, &str)]) {
    let firewall = firewall(rules);
    for (request, expected) in cases {
        assert_eq!(
            summary(&sample(request).inspect(&firewall)),
            *expected,
            "{request:.200}\n{rules}"
        );
    }
}
