//! Gives a cluster that has Gateway API an installed edge's GatewayClass, and the CRD of EdgePolicy.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use tokio::time::sleep;
use towline_kube::{Api, Error, ObjectKey, Resource, optional};
use towline_runtime::Backoff;

use super::manifests::class_owner;
use crate::controller::{COMPONENT, Controller};
use crate::gateway::{Kind, policy};
use crate::objects::CONTROLLER;
use crate::watches::Listing;

/// The least time between two passes, in which the watches catch up with what was written.
const PAUSE: Duration = Duration::from_millis(200);

/// Returns the edge's GatewayClass, if it is missing. It is deleted with the edge's IngressClass.
fn missing_class(controller: &Controller) -> Option<(String, Value)> {
    controller.gateways.own_pods.as_ref()?;
    controller.watches.gateways.borrow().is_served(Kind::GatewayClass).then_some(())?;
    let snapshot = controller.watches.snapshot.lock();
    let name = snapshot.selection.class.as_ref()?.to_string();
    let owner = class_owner(&snapshot)?;
    let metadata = json!({"name": name, "ownerReferences": [owner]});
    let class = json!({"kind": Kind::GatewayClass.name(), "metadata": metadata, "spec": {"controllerName": CONTROLLER}});
    (!snapshot.gateway_objects.classes.contains_key(&ObjectKey::new("", &name)))
        .then_some((name, class))
}

async fn create_class(controller: &Controller, name: &str, mut class: Value) -> Result<(), Error> {
    for version in Kind::GatewayClass.versions() {
        let resource = Resource { version: (*version).to_owned(), ..Kind::GatewayClass.resource() };
        class["apiVersion"] = resource.api_version().into();
        let api = Api::<()>::new(controller.client(), resource, None);
        // Only a create cannot overwrite a class that somebody has just made.
        match optional(api.create(&class).await) {
            Ok(None) => continue,
            Ok(Some(_)) => tracing::info!("created the GatewayClass {name}"),
            Err(error) if error.is_status(http::StatusCode::CONFLICT) => {}
            Err(error) => return Err(error),
        }
        break;
    }
    Ok(())
}

async fn pass(controller: &Controller, has_applied: &mut bool) -> Result<(), String> {
    if let Some((name, class)) = missing_class(controller) {
        let created = create_class(controller, &name, class).await;
        created.map_err(|error| format!("cannot create the GatewayClass {name}: {error}"))?;
    }
    let (listing, is_served) = {
        let watch = controller.watches.gateways.borrow();
        (watch.listing(), watch.is_served(Kind::EdgePolicy))
    };
    let has_classes = listing == Listing::Complete
        && !controller.watches.snapshot.lock().gateways.classes().is_empty();
    if has_classes && !(*has_applied && is_served) {
        let api = Api::<CustomResourceDefinition>::all(controller.client());
        let applied = api.apply(policy::DEFINITION_NAME, COMPONENT, &policy::definition()).await;
        applied.map_err(|error| {
            format!("cannot apply the CRD of EdgePolicy, which is in deploy/crds: {error}")
        })?;
        *has_applied = true;
    }
    Ok(())
}

pub(super) async fn ensure(controller: &Controller) -> Infallible {
    let mut listings = controller.watches.gateways.subscribe();
    let mut resolutions = controller.gateways.resolved.subscribe();
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
    let mut has_applied = false;
    let mut logged = None;
    loop {
        let failure = pass(controller, &mut has_applied).await.err();
        if let Some(line) = failure.as_ref().filter(|_| failure != logged) {
            tracing::warn!("{line}");
        }
        logged = failure;
        sleep(PAUSE).await;
        tokio::select! {
            _ = listings.changed() => {}
            _ = resolutions.changed() => {}
            () = backoff.wait(), if logged.is_some() => {}
        }
    }
}
