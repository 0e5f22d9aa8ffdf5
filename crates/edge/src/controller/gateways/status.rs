//! Writes the status of Gateway API objects, whenever it differs from what it should be.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use jiff::Timestamp;
use towline_kube::{Api, Error, ReconcileLoop, Reconciled};

use super::Gateways;
use crate::controller::Controller;
use crate::gateway::{Exposure, Exposures, KindKey, StatusWrite};
use crate::watches::Listing;

const CONCURRENCY: usize = 8;
/// Between passes, the Gateways' own statuses get their turn.
const MAX_ROUTES_IN_A_PASS: usize = 100;
const DEBOUNCE: Duration = Duration::from_millis(25);

fn exposures(gateways: &Gateways) -> Exposures {
    let by_sockets = gateways.by_sockets.lock();
    if gateways.own_pods.is_none() {
        return by_sockets.clone();
    }
    let by_services = gateways.by_services.lock();
    let both = by_services.iter().filter_map(|(uid, exposure)| {
        let closed_ports = by_sockets.get(uid)?.closed_ports.clone();
        Some((uid.clone(), Exposure { closed_ports, ..exposure.clone() }))
    });
    both.collect()
}

async fn write(
    controller: &Controller,
    StatusWrite { object, resource, patch }: StatusWrite,
) -> Option<(KindKey, Error)> {
    let api = Api::<()>::new(controller.client(), resource, Some(&object.1.namespace))
        .subresource("status");
    let error = api.patch(&object.1.name, &patch).await.err()?;
    // The watch brings the newer version or the deletion, and with it another pass.
    let is_outdated =
        error.is_status(StatusCode::CONFLICT) || error.is_status(StatusCode::NOT_FOUND);
    (!is_outdated).then_some((object, error))
}

pub(super) async fn write_statuses(controller: &Controller) -> Infallible {
    let Controller { watches, gateways, .. } = controller;
    let mut passes = ReconcileLoop::new(gateways.status_due.subscribe()).debounce(DEBOUNCE);
    let mut logged = String::new();
    watches.snapshot.lock().gateway_objects.unsettle_all();
    loop {
        let mut writes = Vec::new();
        if watches.gateways.borrow().listing() == Listing::Complete {
            writes = watches.snapshot.lock().status_writes(
                &exposures(gateways),
                MAX_ROUTES_IN_A_PASS,
                Timestamp::now(),
            );
        }
        let is_full = writes.len() >= MAX_ROUTES_IN_A_PASS;
        let outcomes: Vec<_> = stream::iter(writes)
            .map(|one| write(controller, one))
            .buffer_unordered(CONCURRENCY)
            .collect()
            .await;
        let mut outcome = if is_full { Reconciled::Partly } else { Reconciled::Done };
        for (position, (object, error)) in outcomes.into_iter().flatten().enumerate() {
            let line = format!("cannot write the status of the {} {}: {error}", object.0, object.1);
            if position == 0 && line != logged {
                tracing::warn!("{line}");
                logged = line;
            }
            // A status that the CRD refuses would be refused again.
            if !error.is_status(StatusCode::UNPROCESSABLE_ENTITY) {
                watches.snapshot.lock().gateway_objects.unsettle(object);
                outcome = Reconciled::Requeue;
            }
        }
        passes.wait(outcome).await;
    }
}
