//! Events on Services, at a pace that cannot hurt the API server.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::core::v1;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::sleep;
use towline_kube::{Client, Event, EventPacer, EventRecorder, ObjectKey, Resource};

use crate::service::{Service, Uid};

const MAX_QUEUED: usize = 512;
const MIN_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    AddressAssigned,
    Announcing,
    AddressWithdrawn,
    AddressNotAssigned,
    ForeignAddress,
    IgnoredAnnotation,
    NoInterface,
    AddressConflict,
}

impl Reason {
    fn is_warning(self) -> bool {
        !matches!(self, Self::AddressAssigned | Self::Announcing)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ServiceEvent {
    pub(crate) service: ObjectKey,
    uid: Uid,
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

impl ServiceEvent {
    pub(crate) fn new(service: &Service, reason: Reason, message: String) -> Self {
        Self { service: service.key().clone(), uid: service.uid().clone(), reason, message }
    }
}

pub(crate) struct EventQueue(Sender<ServiceEvent>);

impl EventQueue {
    pub(crate) fn new() -> (Self, Receiver<ServiceEvent>) {
        let (sender, receiver) = channel(MAX_QUEUED);
        (Self(sender), receiver)
    }

    /// Logs `event`, and returns whether there was room to queue it.
    pub(crate) fn push(&self, event: ServiceEvent) -> bool {
        let service = &event.service;
        let message = towline_api::printable(&event.message, 1000);
        match event.reason.is_warning() {
            true => tracing::warn!("{service}: {message}"),
            false => tracing::info!("{service}: {message}"),
        }
        self.0.try_send(event).is_ok()
    }

    /// Takes all current warnings of one source, and queues those that are due while there is room.
    pub(crate) fn push_due(
        &self,
        pacer: &mut EventPacer<ServiceEvent>,
        warnings: Vec<ServiceEvent>,
    ) {
        for warning in pacer.due(warnings) {
            if self.0.capacity() > 0 && self.push(warning.clone()) {
                pacer.recorded(warning);
            }
        }
    }
}

pub(crate) async fn record_queued(
    client: &Client,
    mut queued: Receiver<ServiceEvent>,
) -> Infallible {
    let resource = Resource::of::<v1::Service>();
    let recorder = EventRecorder::new(client, "towline-balancer");
    while let Some(ServiceEvent { service, uid, reason, message }) = queued.recv().await {
        let event = Event {
            resource: &resource,
            namespace: Some(&service.namespace),
            name: &service.name,
            uid: &uid.0,
            is_warning: reason.is_warning(),
            reason: &format!("{reason:?}"),
            message: &message,
        };
        if let Err(error) = recorder.record(&event).await {
            tracing::warn!("cannot record an event for {service}: {error}");
        }
        sleep(MIN_INTERVAL).await;
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_warning_is_queued_when_it_begins_or_later_if_the_queue_is_full() {
        let (queue, mut queued) = EventQueue::new();
        let mut pacer = EventPacer::default();
        let service = Service::sample("web", json!({}));
        let mut queued_count = |count: usize| {
            let event = |n: usize| ServiceEvent::new(&service, Reason::NoInterface, n.to_string());
            queue.push_due(&mut pacer, (0..count).map(event).collect());
            std::iter::from_fn(|| queued.try_recv().ok()).count()
        };
        let counts = [1, 1, 0, MAX_QUEUED + 5, MAX_QUEUED + 5].map(&mut queued_count);
        assert_eq!(counts, [1, 0, 0, MAX_QUEUED, 5]);
    }
}
