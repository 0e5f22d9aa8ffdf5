//! One part in one namespace: finding it, reading its options, and removing it.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Map, Value};
use towline_addon::{Addon, Rules};
use towline_agent::Membership;
use towline_api::addon::Guarded;
use towline_api::{ClusterName, Namespace, Period};
use towline_kube::{Client, Error, Secret, SecretData};
use towline_ready::{Goal, Which};
use towline_runtime::Failure;

use crate::manifests::{OPTIONS_KEY, OPTIONS_LABEL};
use crate::{Part, Tell, items};

/// Where a command is to work.
#[derive(Clone)]
pub struct Target {
    pub client: Arc<Client>,
    /// By default, where the part is already, or else its usual one.
    pub namespace: Option<Namespace>,
    pub timeout: Period,
}

/// It need not exist.
pub struct Installation {
    pub part: Part,
    pub namespace: Namespace,
    pub(crate) client: Arc<Client>,
    pub(crate) timeout: Period,
}

/// None if it is not there.
pub(crate) async fn look(client: &Client, path: &str) -> Result<Option<Value>, Error> {
    match client.get(path).await {
        Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(None),
        found => found.map(Some),
    }
}

impl Target {
    fn at(&self, part: Part, namespace: Namespace) -> Installation {
        Installation { part, namespace, client: self.client.clone(), timeout: self.timeout }
    }

    /// Every place where the part runs, or has left data. Whoever may not list them is given the usual one.
    pub(crate) async fn all(&self, part: Part) -> Result<Vec<Installation>, Failure> {
        let mut namespaces = Vec::from_iter(self.namespace.clone());
        for path in [
            format!("{}?labelSelector={}", part.workload().path(None), part.selector()),
            format!("/api/v1/configmaps?labelSelector={OPTIONS_LABEL}={}", part.name()),
        ] {
            if self.namespace.is_some() {
                break;
            }
            match self.client.get(&path).await {
                Ok(list) => namespaces.extend(
                    items(&list["items"])
                        .iter()
                        .filter_map(|one| one["metadata"]["namespace"].as_str()?.parse().ok()),
                ),
                Err(error) if error.is_status(StatusCode::FORBIDDEN) => {
                    namespaces.push(part.default_namespace())
                }
                Err(error) => return Err(error.into()),
            }
        }
        namespaces.sort();
        namespaces.dedup();
        Ok(namespaces.into_iter().map(|namespace| self.at(part, namespace)).collect())
    }

    pub async fn find(&self, part: Part) -> Result<Installation, Failure> {
        let mut all = self.all(part).await?;
        if all.len() > 1 {
            let names: Vec<_> = all.iter().map(|one| one.namespace.as_str()).collect();
            return Err(Failure::input(format!(
                "the {part} is in several namespaces ({}); choose with -n",
                names.join(", ")
            )));
        }
        Ok(all.pop().unwrap_or_else(|| self.at(part, part.default_namespace())))
    }
}

impl Installation {
    /// Its inventory is beside it, so that a hub needs no right outside its namespace.
    pub(crate) fn addon(&self) -> Addon {
        let name = self.part.name().parse().expect("it is an addon's name");
        Addon {
            client: self.client.clone(),
            name,
            home: self.namespace.clone(),
            timeout: self.timeout,
        }
    }

    /// An object of the core group.
    pub(crate) async fn look(&self, plural: &str, name: &str) -> Result<Option<Value>, Error> {
        look(&self.client, &format!("/api/v1/namespaces/{}/{plural}/{name}", self.namespace)).await
    }

    /// Its Deployment or DaemonSet.
    pub(crate) async fn workload(&self) -> Result<Option<Value>, Error> {
        let path = self.part.workload().path_of(Some(self.namespace.as_str()), self.part.name());
        look(&self.client, &path).await
    }

    pub(crate) async fn secret(&self, name: &str) -> Result<SecretData, Error> {
        Secret::new(&self.client, &self.namespace, name).read().await
    }

    /// Of an agent that has enrolled.
    pub(crate) async fn membership(&self) -> Result<Option<Membership>, Error> {
        Ok(Membership::in_secret(&self.secret(self.part.name()).await?))
    }

    /// The name that an agent has on its hub.
    pub async fn cluster(&self) -> Option<ClusterName> {
        Some(self.membership().await.ok()??.cluster)
    }

    pub async fn check_readable(&self) -> Result<(), Failure> {
        Ok(self.look("configmaps", &self.part.own("options")).await.map(drop)?)
    }

    /// None if `towline install` has left none.
    pub(crate) async fn options(&self) -> Result<Option<Map<String, Value>>, Failure> {
        let name = self.part.own("options");
        let Some(record) = self.look("configmaps", &name).await? else { return Ok(None) };
        serde_json::from_str(record["data"][OPTIONS_KEY].as_str().unwrap_or_default()).map(Some).map_err(|error| {
            Failure::input(format!(
                "cannot read the ConfigMap {}/{name}: {error}; mend it, or delete it and give every option again",
                self.namespace
            ))
        })
    }

    /// Returns whether there was anything of it, once its pods are gone.
    pub async fn uninstall(&self, delete_data: bool, tell: Tell<'_>) -> Result<bool, Failure> {
        let also_delete = Vec::from_iter(delete_data.then_some(Guarded::Claims));
        let rules = Rules { also_delete, delete_kept: delete_data, ..Rules::default() };
        if !self.addon().delete(&rules, tell).await? {
            return match self.workload().await? {
                Some(_) => Err(Failure::failed(format!(
                    "the {} in {} is not from towline install, so it is left; remove it as it was put there, with helm or kubectl",
                    self.part, self.namespace
                ))),
                None => Ok(false),
            };
        }
        if self.workload().await?.is_none() {
            let pods =
                Which::Selected { labels: Some(self.part.selector()), fields: None, least: 0 };
            let goal = Goal {
                conditions: vec!["delete".parse().map_err(Failure::failed)?],
                ..Goal::default()
            };
            self.wait(("v1", "Pod"), pods, goal, tell).await?;
        }
        Ok(true)
    }
}
