//! Events on Services, at a pace that cannot hurt the API server.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::{Instant, sleep};
use towline_kube::{Client, Event, ObjectKey, Resource};

use crate::service::{Service, Uid};

const MAX_WAITING: usize = 512;
const SPACING: Duration = Duration::from_millis(50);
/// A cluster forgets an event after an hour, so a warning that still holds is given again.
const REMINDER: Duration = Duration::from_secs(1800);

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
pub(crate) struct Notice {
    pub(crate) service: ObjectKey,
    uid: Uid,
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

impl Notice {
    pub(crate) fn new(service: &Service, reason: Reason, message: String) -> Self {
        Self { service: service.key().clone(), uid: service.uid().clone(), reason, message }
    }
}

pub(crate) struct Notices(Sender<Notice>);

/// The warnings that one source has given, and that still hold.
#[derive(Default)]
pub(crate) struct Standing(HashMap<Notice, Instant>);

impl Notices {
    pub(crate) fn new() -> (Self, Receiver<Notice>) {
        let (sender, receiver) = channel(MAX_WAITING);
        (Self(sender), receiver)
    }

    /// It is logged in any case. Returns whether there was room for its event.
    pub(crate) fn tell(&self, notice: Notice) -> bool {
        let (service, message) = (&notice.service, towline_api::printable(&notice.message, 1000));
        match notice.reason.is_warning() {
            true => tracing::warn!("{service}: {message}"),
            false => tracing::info!("{service}: {message}"),
        }
        self.0.try_send(notice).is_ok()
    }

    /// `all` hold now. Those that are new, or were told long ago, are told.
    pub(crate) fn uphold(&self, Standing(told): &mut Standing, all: Vec<Notice>) {
        let earlier = std::mem::take(told);
        for notice in all {
            match earlier.get(&notice).filter(|at| at.elapsed() < REMINDER) {
                Some(at) => told.insert(notice, *at),
                None if self.0.capacity() > 0 && self.tell(notice.clone()) => {
                    told.insert(notice, Instant::now())
                }
                None => None,
            };
        }
    }
}

pub(crate) async fn send(client: &Client, mut waiting: Receiver<Notice>) -> Infallible {
    let resource = Resource::built_in("Service");
    while let Some(Notice { service, uid, reason, message }) = waiting.recv().await {
        let event = Event {
            resource: &resource,
            namespace: Some(&service.namespace),
            name: &service.name,
            uid: &uid.0,
            is_warning: reason.is_warning(),
            reason: &format!("{reason:?}"),
            message: &message,
        };
        if let Err(error) = event.raise(client, "towline-balancer").await {
            tracing::warn!("cannot record an event for {service}: {error}");
        }
        sleep(SPACING).await;
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_warning_is_told_when_it_begins_and_one_without_room_is_told_later() {
        let ((notices, mut waiting), mut standing) = (Notices::new(), Standing::default());
        let service = Service::sample("web", json!({}));
        let mut told = |count: usize| {
            let notice = |n: usize| Notice::new(&service, Reason::NoInterface, n.to_string());
            notices.uphold(&mut standing, (0..count).map(notice).collect());
            std::iter::from_fn(|| waiting.try_recv().ok()).count()
        };
        let counts = [1, 1, 0, MAX_WAITING + 5, MAX_WAITING + 5].map(&mut told);
        assert_eq!(counts, [1, 0, 0, MAX_WAITING, 5]);
    }
}
