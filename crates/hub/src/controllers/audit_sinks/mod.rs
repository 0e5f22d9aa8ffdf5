//! Streaming the audit log to each AuditSink, in order and at least once.
//!
//! The stored log is the queue. A sink has only a position in it, which moves once the collector has answered.

mod format;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use towline_api::objects::{AuditSink, Kind};
use towline_api::v1::{AuditEvent, AuditQuery};
use towline_api::{HubUrl, ObjectName, Status, printable};
use towline_pki::Certificate;
use towline_runtime::Backoff;
use towline_runtime::web::WebClient;
use towline_store::{SinkProgress, Store};

use super::per_object::serve_each;
use super::sealed::SealedObjects;
use crate::audit::read_after;
use crate::database::store_call;
use crate::error::internal_error;
use crate::replicas::{Replicas, is_leader};

/// This many events make a request of about 1 MiB.
const EVENTS_PER_REQUEST: usize = 500;
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct AuditSinkController {
    pub(crate) store: Arc<Store>,
    pub(crate) sealed: Arc<SealedObjects>,
    pub(crate) replicas: Option<Arc<Replicas>>,
    pub(crate) url: HubUrl,
}

impl AuditSinkController {
    /// Returns the sink's spec, for as long as this replica should deliver to it.
    fn sink(&self, name: &ObjectName) -> Option<AuditSink> {
        self.sealed.spec(name.as_str()).filter(|_| is_leader(self.replicas.as_deref()))
    }

    /// Posts events once, and returns why the collector has not taken them.
    async fn post(&self, sink: AuditSink, events: &[AuditEvent]) -> Result<Option<String>, Status> {
        let (format, url, events) = (sink.format, self.url.clone(), events.to_vec());
        let encoding = tokio::task::spawn_blocking(move || format::encode(format, &url, &events));
        let (media_type, body) = encoding.await.map_err(internal_error)?;
        let start = Request::post("/").header(header::CONTENT_TYPE, media_type);
        let request = sink
            .headers
            .iter()
            .fold(start, |request, (name, value)| request.header(name, value.expose()));
        let ca = sink
            .ca
            .as_deref()
            .and_then(|pem| Certificate::all_from_pem(pem).ok())
            .unwrap_or_default();
        Ok(
            match WebClient::trusting(&ca)
                .fetch(&sink.url, request.body(body.into()).map_err(internal_error)?)
                .await
            {
                Ok(answer) if answer.status().is_success() => None,
                Ok(answer) => Some(format!("it answers {}", answer.status())),
                Err(error) => Some(printable(&error.to_string(), 300)),
            },
        )
    }

    /// Delivers the next stretch of the log. Returns whether more may be waiting.
    async fn deliver(&self, name: &ObjectName) -> Result<bool, Status> {
        let mut progress = store_call(self.store.sink_progress(name)).await?;
        let tail = read_after(&self.store, progress.place, AuditQuery::default()).await?;
        if tail.position == progress.place {
            return Ok(false);
        }
        for events in tail.events.chunks(EVENTS_PER_REQUEST) {
            let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));
            loop {
                let Some(sink) = self.sink(name) else { return Ok(false) };
                let Some(problem) = self.post(sink, events).await? else { break };
                if progress.problem.as_ref() != Some(&problem) {
                    tracing::warn!(
                        "auditsink \"{name}\" cannot deliver, so its events wait: {problem}"
                    );
                    progress.problem = Some(problem);
                    store_call(self.store.set_sink_progress(name, &progress)).await?;
                }
                backoff.wait().await;
            }
        }
        let progress = SinkProgress { place: tail.position, problem: None };
        store_call(self.store.set_sink_progress(name, &progress)).await.map(|()| true)
    }

    pub(crate) async fn run(&self) -> Infallible {
        let serve = async |name: &ObjectName| {
            while self.sink(name).is_some() {
                if self.deliver(name).await != Ok(true) {
                    tokio::time::sleep(IDLE_INTERVAL).await;
                }
            }
        };
        serve_each(&self.sealed.objects, Kind::AuditSink, self.replicas.as_deref(), serve).await
    }
}
