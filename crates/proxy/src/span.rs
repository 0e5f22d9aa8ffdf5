//! The spans of traced requests, and the queue in which they wait for their export.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;

/// The value of a span's attribute.
pub enum Attribute {
    /// A string.
    Text(String),
    /// An integer.
    Number(u64),
}

/// The record of one request, in OpenTelemetry's terms.
pub struct Span {
    /// The trace that the request belongs to.
    pub trace_id: u128,
    /// The span's own id, which is the parent of the backend's span.
    pub id: u64,
    /// The client's span, if its trace is continued.
    pub parent_id: Option<u64>,
    /// The client's `tracestate`, which may be empty.
    pub trace_state: String,
    /// The name of the operation.
    pub name: String,
    /// When the request's head had arrived.
    pub start: SystemTime,
    /// The time until the response's body had ended.
    pub duration: Duration,
    /// Whether the response is a server error.
    pub is_error: bool,
    /// The attributes, by the names of the semantic conventions.
    pub attributes: Vec<(&'static str, Attribute)>,
}

/// The spans that have ended. A span for which there is no room is dropped.
#[derive(Default)]
pub struct SpanQueue {
    spans: Mutex<Vec<Span>>,
    /// With zero there is no collector, and nothing is traced.
    capacity: AtomicUsize,
    batch_size: AtomicUsize,
    has_batch: Notify,
}

impl SpanQueue {
    /// Sets how many spans may wait, and how many make a batch. A capacity of zero turns tracing off.
    pub fn configure(&self, capacity: usize, batch_size: usize) {
        self.capacity.store(capacity, Relaxed);
        self.batch_size.store(batch_size, Relaxed);
    }

    pub(crate) fn is_on(&self) -> bool {
        self.capacity.load(Relaxed) > 0
    }

    /// Waits until a whole batch is in the queue.
    pub async fn filled(&self) {
        while self.spans.lock().len() < self.batch_size.load(Relaxed).max(1) {
            self.has_batch.notified().await;
        }
    }

    /// Takes the oldest spans, up to a batch.
    pub fn take_batch(&self) -> Vec<Span> {
        let mut spans = self.spans.lock();
        let count = spans.len().min(self.batch_size.load(Relaxed));
        spans.drain(..count).collect()
    }

    /// Adds a span, and returns whether there was room.
    fn push(&self, span: Span) -> bool {
        let mut spans = self.spans.lock();
        let has_room = spans.len() < self.capacity.load(Relaxed);
        spans.extend(has_room.then_some(span));
        if spans.len() >= self.batch_size.load(Relaxed) {
            self.has_batch.notify_one();
        }
        has_room
    }
}

/// The span of a request that is under way. Dropping it ends the span.
pub(crate) struct OpenSpan {
    pub(crate) span: Option<Span>,
    pub(crate) began: Instant,
    pub(crate) queue: Arc<SpanQueue>,
    pub(crate) lost: Counter,
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        if let Some(span) = self.span.take()
            && !self.queue.push(Span { duration: self.began.elapsed(), ..span })
        {
            self.lost.inc();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_beyond_the_capacity_are_counted_and_dropped() {
        let queue = Arc::new(SpanQueue::default());
        queue.configure(3, 2);
        let lost = Counter::default();
        for id in 0..5 {
            let span = Span {
                trace_id: 1,
                id,
                parent_id: None,
                trace_state: String::new(),
                name: String::new(),
                start: SystemTime::now(),
                duration: Duration::ZERO,
                is_error: false,
                attributes: Vec::new(),
            };
            let (queue, lost) = (queue.clone(), lost.clone());
            drop(OpenSpan { span: Some(span), began: Instant::now(), queue, lost });
        }
        let batches =
            [(); 3].map(|()| Vec::from_iter(queue.take_batch().iter().map(|span| span.id)));
        assert_eq!((batches, lost.get()), ([vec![0, 1], vec![2], vec![]], 2));
    }
}
