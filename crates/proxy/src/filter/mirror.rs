//! Sends a copy of requests to another backend, whose responses are dropped. No client waits for a mirror.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, header};
use tokio::time::timeout;

use super::{Exchange, Filter, Step};
use crate::backend::{Backend, Protocol};
use crate::request::is_grpc;
use crate::script::Template;
use crate::upstream::{
    BackendTls, Destination, Recording, RequestBody, UpstreamBody, UpstreamOptions,
    UpstreamRequest, Verification, forward,
};

/// The time limit for one mirrored request, including the wait for the client's body.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Mirrors the request as earlier filters have left it.
pub struct Mirror {
    /// The backend that gets the copies.
    pub backend: Arc<Backend>,
    /// If set, the backend is spoken to over verified TLS.
    pub tls: Option<Arc<BackendTls>>,
    /// The share of requests that is mirrored, from 0 to 1.
    pub share: f64,
    /// How the copy differs from the request, if it does.
    pub changes: Option<MirrorChanges>,
}

/// How a mirrored request differs from the original.
pub struct MirrorChanges {
    /// The copy's path and query. With `None`, they are the client's.
    pub target: Option<Template>,
    /// The copy's `Host` header.
    pub host: HeaderValue,
    /// Whether the copy has the request's body.
    pub has_body: bool,
}

impl Filter for Mirror {
    fn describe(&self) -> Option<String> {
        Some("mirrors the request".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if fastrand::f64() >= self.share || exchange.is_answered() {
            return Step::Continue;
        }
        let worker = exchange.worker.clone();
        let Ok(permit) = worker.shared.mirrors.clone().try_acquire_owned() else {
            worker.shared.metrics.skipped_mirrors.inc();
            return Step::Continue;
        };
        let mut head = exchange.request.head.clone();
        if let Some(uri) = exchange.rewritten_target.as_ref().and_then(|target| target.parse().ok())
        {
            head.uri = uri;
        }
        if let Some(MirrorChanges { target, host, .. }) = &self.changes {
            let target = target.as_ref().map(|target| target.target(exchange.variables()));
            let Ok(uri) = target.as_deref().unwrap_or(exchange.original_target()).parse() else {
                return Step::Continue;
            };
            head.uri = uri;
            head.headers.insert(header::HOST, host.clone());
        }
        let mut protocol = self.backend.protocol().unwrap_or(Protocol::HTTP);
        protocol.is_tls |= self.tls.is_some();
        if is_grpc(&head) {
            protocol.is_http2 = true;
            head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        let recording = if self.changes.as_ref().is_none_or(|changes| changes.has_body) {
            exchange.request.body.record()
        } else {
            head.headers.remove(header::CONTENT_LENGTH);
            Recording::Empty
        };
        let backend = self.backend.clone();
        let verification = Verification::of(self.tls.as_ref());
        let send = async move {
            let _permit = permit;
            let Some(recorded) = recording.complete().await else {
                worker.shared.metrics.skipped_mirrors.inc();
                return;
            };
            let to = Destination {
                backend: &backend,
                options: &UpstreamOptions::default(),
                protocol,
                wanted: None,
                verification: &verification,
            };
            let mut request = UpstreamRequest { head, body: RequestBody::replay(&recorded) };
            let Ok(answer) = forward(&worker.pool, to, &mut request, &mut None).await else {
                return;
            };
            // The response is read to its end, so that its connection can be used again.
            let mut body = UpstreamBody::new(answer.upstream, answer.timeouts, &worker.pool);
            while let Some(Ok(_)) = poll_fn(|cx| body.poll_frame(&worker.pool, cx)).await {}
        };
        tokio::spawn(timeout(TIME_LIMIT, send));
        Step::Continue
    }
}
