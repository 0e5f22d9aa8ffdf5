//! A certificate that is to be kept fresh by ACME.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::Ingress;
use towline_kube::{ObjectKey, Resource};
use towline_proxy::Host;

use crate::settings::Acme;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Order {
    pub(crate) owner: Owner,
    pub(crate) hosts: BTreeSet<Host>,
    pub(crate) acme: Acme,
}

/// The object that gets the Events about something.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Owner {
    Ingress(ObjectKey),
    Other { resource: Resource, key: ObjectKey, uid: String },
}

impl Owner {
    pub(crate) fn key(&self) -> &ObjectKey {
        match self {
            Self::Ingress(key) | Self::Other { key, .. } => key,
        }
    }

    pub(crate) fn resource(&self) -> Resource {
        match self {
            Self::Ingress(_) => Resource::of::<Ingress>(),
            Self::Other { resource, .. } => resource.clone(),
        }
    }
}
