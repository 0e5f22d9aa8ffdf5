//! Finds one part in one namespace, reads its options, and removes it.

mod preflight;
mod readiness;
mod rollout;
mod volume;

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use serde_json::{Map, Value};
use towline_addon::{Addon, ApplyEvent, ApplyOptions};
use towline_agent::EnrolmentInfo;
use towline_api::link::addon::ProtectedKind;
use towline_api::{ClusterName, Namespace, Period};
use towline_kube::{Api, Client, Error, PartialObject, Resource, SecretData, SecretRef};
use towline_ready::{ObjectSelection, WaitCriteria};
use towline_runtime::Failure;

pub(crate) use self::rollout::restart_if_not_serving;
use crate::manifests::{OPTIONS_KEY, OPTIONS_LABEL};
use crate::part::Part;
use crate::views::{self, Workload, unless_forbidden};

/// Receives each change, wait and warning as it happens.
pub type Reporter<'a> = &'a dyn Fn(ApplyEvent);

/// The cluster and namespace on which a command works.
#[derive(Clone)]
pub struct Target {
    /// The client for the cluster's API server.
    pub client: Arc<Client>,
    /// The namespace to use. `None` means where the part is already installed, or else its default namespace.
    pub namespace: Option<Namespace>,
    /// The time limit for applying a part's objects, and for each wait.
    pub timeout: Period,
}

/// One part in one namespace. The part need not be installed there yet.
pub struct Installation {
    /// Which part this is.
    pub part: Part,
    /// The namespace that holds the part's objects and its inventory.
    pub namespace: Namespace,
    pub(crate) client: Arc<Client>,
    pub(crate) timeout: Period,
}

impl Target {
    fn at(&self, part: Part, namespace: Namespace) -> Installation {
        Installation { part, namespace, client: self.client.clone(), timeout: self.timeout }
    }

    /// Returns each namespace's installation in which the part runs or has left data. A user who may not list
    /// across namespaces gets the default namespace.
    pub(crate) async fn all(&self, part: Part) -> Result<Vec<Installation>, Failure> {
        let mut namespaces = Vec::from_iter(self.namespace.clone());
        for (resource, selector) in [
            (part.workload(), part.selector()),
            (Resource::of::<ConfigMap>(), format!("{OPTIONS_LABEL}={}", part.name())),
        ] {
            if self.namespace.is_some() {
                break;
            }
            let api =
                Api::<PartialObject>::new(&self.client, resource, None).with_labels(&selector);
            match unless_forbidden(api.list().await)? {
                Some(found) => namespaces.extend(
                    found.into_iter().filter_map(|one| one.metadata.namespace?.parse().ok()),
                ),
                None => namespaces.push(part.default_namespace()),
            }
        }
        namespaces.sort();
        namespaces.dedup();
        Ok(namespaces.into_iter().map(|namespace| self.at(part, namespace)).collect())
    }

    /// Returns the part's installation, which is in the default namespace if there is none yet. Fails if the
    /// part is in several namespaces.
    pub fn find(&self, part: Part) -> LocalBoxFuture<'_, Result<Installation, Failure>> {
        Box::pin(async move {
            let mut all = self.all(part).await?;
            if all.len() > 1 {
                let names: Vec<_> = all.iter().map(|one| one.namespace.as_str()).collect();
                return Err(Failure::input(format!(
                    "the {part} is in several namespaces ({}); choose with -n",
                    names.join(", ")
                )));
            }
            Ok(all.pop().unwrap_or_else(|| self.at(part, part.default_namespace())))
        })
    }
}

impl Installation {
    /// Returns the part's addon. The inventory is in the part's own namespace, so that installing a hub needs
    /// no permission outside that namespace.
    pub(crate) fn addon(&self) -> Addon {
        let name = self.part.name().parse().expect("it is an addon's name");
        Addon {
            client: self.client.clone(),
            name,
            inventory_namespace: self.namespace.clone(),
            timeout: self.timeout,
        }
    }

    /// Addresses a resource in the part's namespace.
    pub(crate) fn api<V>(&self, resource: Resource) -> Api<'_, V> {
        Api::new(&self.client, resource, Some(self.namespace.as_str()))
    }

    /// Reads the part's Deployment or DaemonSet.
    pub(crate) async fn workload(&self) -> Result<Option<Workload>, Error> {
        self.api(self.part.workload()).get_optional(self.part.name()).await
    }

    /// Reads the part's Service, which is empty if there is none.
    pub(crate) async fn service<V: Default + serde::de::DeserializeOwned>(
        &self,
    ) -> Result<V, Error> {
        let found = self.api(Resource::of::<Service>()).get_optional(self.part.name()).await?;
        Ok(found.unwrap_or_default())
    }

    /// Reads one key of the part's ConfigMap with this suffix. A missing key reads as empty.
    pub(crate) async fn config_map_entry(
        &self,
        suffix: &str,
        key: &str,
    ) -> Result<Option<String>, Error> {
        let api = self.api::<views::ConfigMap>(Resource::of::<ConfigMap>());
        let found = api.get_optional(&self.part.object_name(suffix)).await?;
        Ok(found.map(|mut found| found.data.remove(key).unwrap_or_default()))
    }

    pub(crate) async fn secret(&self, name: &str) -> Result<SecretData, Error> {
        SecretRef::new(&self.client, &self.namespace, name).read().await
    }

    /// Reads an agent's enrolment from its Secret. Returns `None` if the agent has not enrolled.
    pub(crate) async fn enrolment(&self) -> Result<Option<EnrolmentInfo>, Error> {
        Ok(EnrolmentInfo::in_secret(&self.secret(self.part.name()).await?))
    }

    /// Returns the name that an agent has on its hub, or `None` if no identity can be read.
    pub async fn cluster(&self) -> Option<ClusterName> {
        Some(self.enrolment().await.ok()??.cluster)
    }

    /// Fails if the ConfigMap of the part's options cannot be requested. A missing ConfigMap is not an error.
    pub async fn check_readable(&self) -> Result<(), Failure> {
        Ok(self.config_map_entry("options", OPTIONS_KEY).await.map(drop)?)
    }

    /// Reads the stored options. Returns `None` if `towline install` has stored none.
    pub(crate) async fn options(&self) -> Result<Option<Map<String, Value>>, Failure> {
        let name = self.part.object_name("options");
        let Some(text) = self.config_map_entry("options", OPTIONS_KEY).await? else {
            return Ok(None);
        };
        serde_json::from_str(&text).map(Some).map_err(|error| {
            Failure::input(format!(
                "cannot read the ConfigMap {}/{name}: {error}; mend it, or delete it and give every option again",
                self.namespace
            ))
        })
    }

    /// Deletes the part, and waits until its pods are gone. Returns whether there was anything to delete.
    /// Fails if the part was installed by other means.
    pub fn uninstall<'a>(
        &'a self,
        delete_data: bool,
        reporter: Reporter<'a>,
    ) -> LocalBoxFuture<'a, Result<bool, Failure>> {
        Box::pin(async move {
            let also_delete = Vec::from_iter(delete_data.then_some(ProtectedKind::Claims));
            let apply_options =
                ApplyOptions { also_delete, delete_kept: delete_data, ..ApplyOptions::default() };
            if !self.addon().delete(&apply_options, reporter).await? {
                return match self.workload().await? {
                    Some(_) => Err(Failure::failed(format!(
                        "the {} in {} is not from towline install, so it is left; remove it as it was put there, with helm or kubectl",
                        self.part, self.namespace
                    ))),
                    None => Ok(false),
                };
            }
            if self.workload().await?.is_none() {
                let pods = ObjectSelection::Selected {
                    labels: Some(self.part.selector()),
                    fields: None,
                    min_count: 0,
                };
                let criteria = WaitCriteria {
                    conditions: vec!["delete".parse().map_err(Failure::failed)?],
                    ..WaitCriteria::default()
                };
                self.wait(Resource::of::<Pod>(), pods, criteria, reporter).await?;
            }
            Ok(true)
        })
    }
}
