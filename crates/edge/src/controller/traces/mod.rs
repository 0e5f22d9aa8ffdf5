//! Exports the proxy's spans in batches, to the collector of the flags or else of ingress-nginx's ConfigMap.

mod collector;
mod otlp;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::{sleep, timeout};
use towline_proxy::{Proxy, Span};
use towline_runtime::Backoff;

pub use self::collector::{Collector, InvalidCollector, otlp_headers};
use super::Controller;

const TRIES: u32 = 3;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_FLUSH_TIME: Duration = Duration::from_secs(2);
/// A larger batch could pass the 4 MiB that collectors take by default.
const MAX_BATCH_SIZE: usize = 1024;

/// Where spans are sent.
pub struct TraceOptions {
    /// The collector. With `None`, that of ingress-nginx's ConfigMap is used, if there is one.
    pub collector: Option<Collector>,
    /// Further headers for `collector`, such as a key.
    pub headers: HeaderMap,
    /// The `service.name` of the spans.
    pub service_name: Option<String>,
}

struct Export {
    collector: Collector,
    headers: HeaderMap,
    service_name: String,
    queue_size: usize,
    batch_size: usize,
    delay: Duration,
}

impl TraceOptions {
    fn export(&self, configmap: Option<&BTreeMap<String, String>>) -> Option<Export> {
        let text = |key: &str| Some(configmap?.get(key)?.trim()).filter(|text| !text.is_empty());
        let number = |key, default| {
            text(key)
                .and_then(|text| text.parse::<u16>().ok())
                .filter(|number| *number > 0)
                .unwrap_or(default)
        };
        let (collector, headers, usual_name) = match &self.collector {
            Some(collector) => (collector.clone(), self.headers.clone(), "towline-edge"),
            None => {
                let url = format!(
                    "grpc://{}:{}",
                    text("otlp-collector-host")?,
                    number("otlp-collector-port", 4317)
                );
                (url.parse().ok()?, HeaderMap::new(), "nginx")
            }
        };
        let service_name = self.service_name.as_deref().or(text("otel-service-name"));
        let queue_size = number("otel-max-queuesize", 2048).into();
        Some(Export {
            collector,
            headers,
            service_name: service_name.unwrap_or(usual_name).to_owned(),
            queue_size,
            batch_size: usize::from(number("otel-max-export-batch-size", 512))
                .min(MAX_BATCH_SIZE)
                .min(queue_size),
            delay: Duration::from_millis(number("otel-schedule-delay-millis", 1000).into()),
        })
    }
}

pub(crate) struct Exporter<'a> {
    controller: &'a Controller,
    proxy: &'a Proxy,
    options: TraceOptions,
    is_failing: Cell<bool>,
}

impl<'a> Exporter<'a> {
    pub(crate) fn new(controller: &'a Controller, proxy: &'a Proxy, options: TraceOptions) -> Self {
        Self { controller, proxy, options, is_failing: Cell::new(false) }
    }

    /// Reads the present configuration, and applies it to the proxy's queue.
    fn configure(&self) -> Option<Export> {
        let export = self.options.export(self.controller.watches.snapshot.lock().nginx.data());
        let sizes = export.as_ref().map(|export| (export.queue_size, export.batch_size));
        let (queue_size, batch_size) = sizes.unwrap_or_default();
        self.proxy.spans().configure(queue_size, batch_size);
        export
    }

    async fn send(&self, export: &Export, spans: Vec<Span>) {
        let message = otlp::export_request(&export.service_name, &spans);
        let mut backoff = Backoff::new(FIRST_RETRY, FIRST_RETRY * TRIES);
        for tries in 1..=TRIES {
            sleep(backoff.next_wait()).await;
            match export.collector.send(&message, &export.headers).await {
                Ok(()) => return self.is_failing.set(false),
                Err(cause) if cause.is_transient() && tries < TRIES => {}
                Err(cause) => {
                    self.controller.metrics.proxy.lost_spans.inc_by(spans.len() as u64);
                    if !self.is_failing.replace(true) {
                        tracing::warn!(
                            "cannot send spans to {}, so they are dropped: {cause}",
                            export.collector
                        );
                    }
                    return;
                }
            }
        }
    }

    /// Sends one batch, and returns whether there was one.
    async fn send_batch(&self, export: &Export) -> bool {
        let spans = self.proxy.spans().take_batch();
        let has_spans = !spans.is_empty();
        if has_spans {
            self.send(export, spans).await;
        }
        has_spans
    }

    pub(crate) async fn run(&self) -> Infallible {
        self.configure();
        self.controller.until_asked_for(|sources| sources.has_tracing).await;
        let mut settled = self.controller.settled.subscribe();
        if self.configure().is_none() {
            tracing::warn!(
                "routes ask for tracing, and nothing is traced: give the edge a collector with --otlp-endpoint"
            );
        }
        loop {
            let Some(export) = self.configure() else {
                let _ = settled.changed().await;
                continue;
            };
            let _ = timeout(export.delay, self.proxy.spans().filled()).await;
            self.send_batch(&export).await;
        }
    }

    /// Sends the last spans, unless that takes too long.
    pub(crate) async fn flush(&self) {
        if let Some(export) = self.configure() {
            let _ =
                timeout(LAST_FLUSH_TIME, async { while self.send_batch(&export).await {} }).await;
        }
    }
}
