//! Traces, which the OpenTelemetry Collector's own receiver takes.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_testkit::{Collector, Signal, eventually, signal};

use super::EdgeFixture;
use crate::World;

suite! {
    Root: [spans_reach_a_collector_over_grpc_and_over_http],
}

const TRACE: &str = "0123456789abcdef0123456789abcdef";
const PARENT: &str = "00000000000000aa";

fn span_for(collector: &Collector, path: &str) -> Result<Value> {
    eventually(&format!("the collector has a span for {path}"), || {
        let found =
            collector.spans().into_iter().find(|span| span["attributes"]["url.path"] == path);
        found.with_context(|| format!("{:?}", collector.spans()))
    })
}

fn spans_reach_a_collector_over_grpc_and_over_http(world: &World) -> Result<()> {
    Collector::program()?;
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let collector = Collector::start()?;
        let data = json!({
            "otlp-collector-host": "127.0.0.1", "otlp-collector-port": collector.grpc.to_string(), "otel-service-name": "front",
            "otel-schedule-delay-millis": "60000", "otel-max-export-batch-size": "2",
        });
        fixture.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "otel"}, "data": data})])?;
        let by_grpc = fixture.edge(&["--nginx-configmap", &format!("{}/otel", fixture.class)])?;
        let by_http =
            fixture.edge(&["--otlp-endpoint", &format!("http://127.0.0.1:{}", collector.http)])?;
        let sites = [
            fixture.site(
                "shop",
                &[
                    ("n/enable-opentelemetry", "true"),
                    ("n/opentelemetry-operation-name", "HTTP $request_method $uri"),
                ],
            ),
            fixture.site(
                "wary",
                &[
                    ("n/enable-opentelemetry", "true"),
                    ("n/opentelemetry-trust-incoming-span", "false"),
                ],
            ),
            fixture.site("rare", &[("tracing", "true"), ("tracing-ratio", "0")]),
            fixture.site("plain", &[]),
        ];
        fixture.serve(&[&by_grpc, &by_http], &sites)?;
        let sampled = format!("traceparent: 00-{TRACE}-{PARENT}-01");
        let traced = ["--header", &sampled, "--header", "tracestate: a=b"];
        let context_of = |response: super::HttpResponse| {
            response.seen()["headers"]["traceparent"].as_str().unwrap().to_owned()
        };

        let continued = context_of(by_grpc.ask("http://shop/cart?token=secret", &traced)?);
        let restarted = context_of(by_grpc.ask("http://wary/wary", &traced)?);
        let span = span_for(&collector, "/cart")?;
        assert_eq!(continued, format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap()));
        let fields =
            ["traceId", "parentSpanId", "traceState", "name", "kind"].map(|field| &span[field]);
        assert_eq!(json!(fields), json!([TRACE, PARENT, "a=b", "HTTP GET /cart", 2]));
        let attributes = ["service.name", "http.response.status_code", "server.address"]
            .map(|name| &span["attributes"][name]);
        assert_eq!(json!(attributes), json!(["front", "200", "shop"]));
        assert!(
            span["startTimeUnixNano"].as_str() < span["endTimeUnixNano"].as_str()
                && !span.to_string().contains("secret")
        );
        let span = span_for(&collector, "/wary")?;
        assert!(
            !restarted.contains(TRACE) && restarted.contains(span["traceId"].as_str().unwrap())
        );

        assert_eq!(
            context_of(by_http.ask("http://plain/plain", &traced)?),
            sampled["traceparent: ".len()..]
        );
        assert!(context_of(by_http.get("http://rare/unsampled")?).ends_with("-00"));
        by_http.ask("http://rare/failed", &["--header", &sampled, "--header", "x-do: hang up"])?;
        let span = span_for(&collector, "/failed")?;
        assert_eq!(
            json!([span["status"]["code"], span["attributes"]["service.name"]]),
            json!([2, "towline-edge"])
        );

        // This span is less than a batch, so only the edge's end sends it.
        by_grpc.get("http://shop/last")?;
        signal(by_grpc.process.id(), Signal::TERM)?;
        span_for(&collector, "/last")?;
        assert_eq!(collector.spans().len(), 4);
        Ok(())
    })
}
