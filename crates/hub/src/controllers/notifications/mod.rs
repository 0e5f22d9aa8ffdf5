//! Delivering each Notifier's events, in order and at least once.
//!
//! The registry stores an event in the transaction that makes it true. One replica delivers it, and then
//! deletes it.

mod request;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use towline_api::objects::{Event, Kind, Notifier, ObjectReference};
use towline_api::{HubUrl, ObjectName, Status, printable};
use towline_pki::Certificate;
use towline_runtime::Backoff;
use towline_runtime::web::WebClient;
use towline_store::{Delivery, ObjectEdit, Store};

use super::per_object::serve_each;
use super::sealed::SealedObjects;
use crate::database::store_call;
use crate::limits;
use crate::registry::transact;
use crate::replicas::{Replicas, is_leader};

pub(crate) struct NotificationController {
    pub(crate) store: Arc<Store>,
    pub(crate) sealed: Arc<SealedObjects>,
    pub(crate) replicas: Option<Arc<Replicas>>,
    pub(crate) url: HubUrl,
}

/// Why an event was not delivered. The message holds no URL, which may be a secret.
struct DeliveryError {
    message: String,
    /// Whether the receiver has refused this one event, so that trying again would only hold up the others.
    is_final: bool,
}

impl NotificationController {
    async fn send(&self, notifier: &Notifier, event: &Event) -> Result<(), DeliveryError> {
        let Some((url, request)) = request::request(notifier, &self.url, event) else {
            return Ok(());
        };
        let passing = |message: String| DeliveryError { message, is_final: false };
        let request = request.map_err(|_| {
            passing("its token has a character that a header cannot hold".to_owned())
        })?;
        let ca = notifier
            .ca
            .as_deref()
            .and_then(|pem| Certificate::all_from_pem(pem).ok())
            .unwrap_or_default();
        let answer = WebClient::trusting(&ca).fetch(&url, request).await;
        match answer.map_err(|error| passing(printable(&error.to_string(), 300)))?.status() {
            status if status.is_success() => Ok(()),
            status => Err(DeliveryError {
                message: format!(
                    "it answers {status} to the event that {} {}",
                    event.object, event.message
                ),
                is_final: status.is_client_error()
                    && ![401, 403, 408, 429].contains(&status.as_u16())
                    || status == StatusCode::NOT_IMPLEMENTED,
            }),
        }
    }

    async fn note_problem(&self, name: &ObjectName, problem: Option<String>) -> Result<(), Status> {
        let reference = ObjectReference { kind: Kind::Notifier, name: name.clone() };
        if self.sealed.objects.snapshot().state(&reference).delivery_problem == problem {
            return Ok(());
        }
        problem
            .iter()
            .for_each(|problem| tracing::warn!("notifier \"{name}\" cannot deliver: {problem}"));
        transact(&self.store, |stored| {
            let mut edit = ObjectEdit::default();
            if stored.get(Kind::Notifier, name).is_some() {
                stored.edit_state(&mut edit, &reference).delivery_problem = problem;
            }
            Ok((edit, ()))
        })
        .await?
    }

    /// Tries to deliver one event. Returns whether it has left the queue.
    async fn deliver(
        &self,
        name: &ObjectName,
        notifier: &Notifier,
        Delivery { place, event }: Delivery,
    ) -> Result<bool, Status> {
        let is_fresh = |event: &Event| Timestamp::now() < event.time + limits::DELIVERY_TIME;
        let problem = match event.filter(is_fresh) {
            Some(event) => self.send(notifier, &event).await.err(),
            None => Some(DeliveryError {
                message: "an event was dropped, after a day of tries".to_owned(),
                is_final: true,
            }),
        };
        let is_done = problem.as_ref().is_none_or(|problem| problem.is_final);
        if is_done {
            store_call(self.store.finish_delivery(name, place)).await?;
        }
        self.note_problem(name, problem.map(|problem| problem.message)).await.map(|()| is_done)
    }

    /// Delivers one Notifier's events for as long as it exists and this replica leads.
    async fn serve(&self, name: &ObjectName) {
        let mut changes = self.sealed.objects.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        loop {
            changes.mark_unchanged();
            let notifier = self.sealed.spec::<Notifier>(name.as_str());
            let Some(notifier) = notifier.filter(|_| is_leader(self.replicas.as_deref())) else {
                return;
            };
            let has_moved_on = match store_call(self.store.next_delivery(name)).await {
                Ok(None) => changes.changed().await.is_ok(),
                Ok(Some(delivery)) => self.deliver(name, &notifier, delivery).await == Ok(true),
                Err(_) => false,
            };
            if has_moved_on {
                backoff.reset();
            } else {
                backoff.wait().await;
            }
        }
    }

    pub(crate) async fn run(&self) -> Infallible {
        let serve = async |name: &ObjectName| self.serve(name).await;
        serve_each(&self.sealed.objects, Kind::Notifier, self.replicas.as_deref(), serve).await
    }
}
