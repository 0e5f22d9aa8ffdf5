//! Watching the Services, and the labels of their namespaces.

use std::collections::HashMap;
use std::convert::Infallible;

use k8s_openapi::api::core::v1;
use towline_kube::{Collection, Error, Mirror, ObjectKey, PartialObject, Resource, RetryingReader};

use crate::selectors::Labels;
use crate::service::{Service, Services};

pub(crate) type NamespaceLabels = HashMap<String, Labels>;

pub(crate) async fn follow_services(
    reader: &RetryingReader,
    mirror: &Mirror<Services>,
) -> Result<Infallible, Error> {
    let collection = Collection::of(Resource::of::<v1::Service>(), None);
    let store = |services: &mut Services, key, service: Option<Service>| match service
        .filter(Service::is_relevant)
    {
        Some(service) => {
            services.insert(key, service);
            true
        }
        None => services.remove(&key).is_some(),
    };
    mirror.follow(reader, collection, store).await
}

/// Follows the namespaces, and calls `changed` when the labels of one change.
pub(crate) async fn follow_namespaces(
    reader: &RetryingReader,
    mirror: &Mirror<NamespaceLabels>,
    changed: impl Fn(),
) -> Result<Infallible, Error> {
    let collection =
        Collection { only_metadata: true, ..Collection::of(Resource::of::<v1::Namespace>(), None) };
    let store = |all: &mut NamespaceLabels, key: ObjectKey, namespace: Option<PartialObject>| {
        match namespace {
            Some(namespace) => all.insert(key.name.to_string(), namespace.metadata.labels),
            None => all.remove(&*key.name),
        };
        changed();
        true
    };
    mirror.follow(reader, collection, store).await
}
