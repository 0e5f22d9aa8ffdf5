//! Records a span for each sampled request, and passes its W3C trace context to the backend.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, Response, header};

use super::{Exchange, Filter, ResponseContent, Step};
use crate::headers::value_of;
use crate::span::Attribute::{Number, Text};
use crate::span::{OpenSpan, Span};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// A longer text of the client's is cut, so that the queue's memory has a limit.
const MAX_TEXT_BYTES: usize = 512;

/// One part of a span's name.
#[derive(Debug, Clone)]
pub enum NamePart {
    /// Fixed text.
    Literal(String),
    /// The request's method.
    Method,
    /// The request's host.
    Host,
    /// The request's path, without its query.
    Path,
    /// The namespace of the route's object.
    Namespace,
    /// The name of the route's object.
    RouteName,
}

/// Traces requests. It does nothing while the edge has no collector.
pub struct Trace {
    /// The share of traces that are sampled, from 0 to 1.
    pub ratio: f64,
    /// Whether a request's `traceparent` is continued. Otherwise each request begins a trace.
    pub trusts_incoming: bool,
    /// Whether a continued trace keeps its own sampling decision.
    pub is_parent_based: bool,
    /// The span's name.
    pub name: Arc<[NamePart]>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Parent {
    trace_id: u128,
    span_id: u64,
    is_sampled: bool,
}

fn parse_traceparent(text: &str) -> Option<Parent> {
    let mut fields = text.split('-');
    let mut next = |digits: usize| {
        let field = fields.next().filter(|field| field.len() == digits)?;
        let is_hex = field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(field, 16).ok().filter(|_| is_hex)
    };
    let [version, trace_id, span_id, flags] = [next(2)?, next(32)?, next(16)?, next(2)?];
    // A later version may have more fields.
    let is_whole = version != 0xff && (version > 0 || fields.next().is_none());
    let parent = Parent { trace_id, span_id: span_id.try_into().ok()?, is_sampled: flags & 1 == 1 };
    (is_whole && trace_id != 0 && span_id != 0).then_some(parent)
}

fn incoming(headers: &HeaderMap) -> Option<Parent> {
    let mut values = headers.get_all(TRACEPARENT).into_iter();
    parse_traceparent(values.next().filter(|_| values.next().is_none())?.to_str().ok()?)
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl Trace {
    /// Decides by the trace's id, so that all replicas decide alike.
    fn is_sampled(&self, trace_id: u128) -> bool {
        const RANDOM_PART: u128 = 1 << 53;
        ((trace_id % RANDOM_PART) as f64) < self.ratio * RANDOM_PART as f64
    }

    fn span(
        &self,
        exchange: &Exchange<'_>,
        trace_id: u128,
        id: u64,
        parent: Option<Parent>,
    ) -> Span {
        let Exchange { request, info, route, stream, .. } = exchange;
        let head = &request.head;
        let name = String::from_iter(self.name.iter().map(|part| match part {
            NamePart::Literal(text) => &**text,
            NamePart::Method => head.method.as_str(),
            NamePart::Host => info.name(),
            NamePart::Path => head.uri.path(),
            NamePart::Namespace => &route.id.namespace,
            NamePart::RouteName => &route.id.name,
        }));
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let texts = [
            ("http.request.method", Some(head.method.as_str())),
            ("url.scheme", Some(info.scheme())),
            ("url.path", Some(head.uri.path())),
            ("server.address", Some(info.name())),
            ("user_agent.original", header(header::USER_AGENT)),
            ("k8s.namespace.name", Some(&route.id.namespace)),
            ("towline.route.kind", Some(route.id.kind)),
            ("towline.route.name", Some(&route.id.name)),
        ];
        let texts = texts.into_iter().filter_map(|(name, text)| Some((name, Text(clipped(text?)))));
        let trace_state = header(TRACESTATE).filter(|state| state.len() <= MAX_TEXT_BYTES);
        Span {
            trace_id,
            id,
            parent_id: parent.map(|parent| parent.span_id),
            trace_state: trace_state.unwrap_or_default().to_owned(),
            name: clipped(&name),
            start: SystemTime::now(),
            duration: Duration::ZERO,
            is_error: false,
            attributes: texts
                .chain([("client.address", Text(stream.client.to_string()))])
                .collect(),
        }
    }
}

impl Filter for Trace {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let shared = &exchange.worker.shared;
        if !shared.spans.is_on() {
            return Step::Continue;
        }
        let headers = &mut exchange.request.head.headers;
        let parent = incoming(headers).filter(|_| self.trusts_incoming);
        if parent.is_none() {
            headers.remove(TRACESTATE);
        }
        let trace_id = parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace_id);
        let id = fastrand::u64(1..);
        let decided = parent.filter(|_| self.is_parent_based).map(|parent| parent.is_sampled);
        let is_sampled = decided.unwrap_or_else(|| self.is_sampled(trace_id));
        let context = format!("00-{trace_id:032x}-{id:016x}-{:02x}", u8::from(is_sampled));
        headers.insert(TRACEPARENT, value_of(context));
        if is_sampled {
            exchange.stream.span = Some(Box::new(OpenSpan {
                span: Some(self.span(exchange, trace_id, id, parent)),
                began: Instant::now(),
                queue: shared.spans.clone(),
                lost: shared.metrics.lost_spans.clone(),
            }));
        }
        Step::Continue
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let stream = &mut *exchange.stream;
        let span = stream.span.as_mut()?.span.as_mut()?;
        span.is_error = response.status().is_server_error();
        span.attributes
            .push(("http.response.status_code", Number(response.status().as_u16().into())));
        let backend = stream.endpoint.as_ref().map(|endpoint| Text(endpoint.target.to_string()));
        span.attributes.extend(backend.map(|address| ("towline.backend", address)));
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_continued() {
        let ids = format!("{:032x}-{:016x}", 0xab, 0xcd);
        let parent = Parent { trace_id: 0xab, span_id: 0xcd, is_sampled: true };
        for valid in [format!("00-{ids}-01"), format!("01-{ids}-03-later")] {
            assert_eq!(parse_traceparent(&valid), Some(parent));
        }
        for invalid in [
            format!("00-{ids}-01-more"),
            format!("ff-{ids}-01"),
            format!("00-{ids}-+1"),
            format!("00-{}-01", ids.to_uppercase()),
            format!("00-{}-01", ids.replace("ab", "00")),
            format!("00-{ids}"),
        ] {
            assert_eq!(parse_traceparent(&invalid), None, "{invalid}");
        }
    }

    #[test]
    fn the_ratio_is_the_share_of_traces_that_are_sampled() {
        let count = |ratio| {
            let trace =
                Trace { ratio, trusts_incoming: true, is_parent_based: true, name: [].into() };
            let mut random = fastrand::Rng::with_seed(1);
            (0..10_000).filter(|_| trace.is_sampled(random.u128(..))).count()
        };
        assert_eq!([0.0, 1.0].map(count), [0, 10_000]);
        assert!((900..1100).contains(&count(0.1)));
    }
}
