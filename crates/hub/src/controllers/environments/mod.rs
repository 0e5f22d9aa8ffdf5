//! A namespace for each CI environment.
//!
//! The record is stored before the namespace is made, and is deleted only after the namespace is gone. So a
//! crash at any step leaves nothing behind.

mod namespace;
mod removal;

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::v1::{Environment, Role};
use towline_api::{Status, printable};
use towline_kube::Client;
use towline_store::{EnvironmentEdit, EnvironmentRecord, Store};

use self::namespace::{EnvironmentNamespace, Presence};
use super::loopback::Loopback;
use crate::audit::AuditLog;
use crate::auth::{Permissions, SystemUser};
use crate::database::{now_millis, store_call};
use crate::error::internal_error;
use crate::fleet::{Cluster, Fleet};
use crate::mirror::Mirror;
use crate::replicas::Replicas;

pub(crate) struct EnvironmentController {
    pub(crate) store: Arc<Store>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) loopback: Arc<Loopback>,
    pub(crate) replicas: Option<Arc<Replicas>>,
}

/// A cluster's refusal is final, and an outage is worth another try.
fn cluster_error(error: towline_kube::Error) -> Status {
    match error.is_transient() {
        true => Status::unavailable(error),
        false => {
            Status::conflict(format!("the cluster refuses the environment's namespace: {error}"))
        }
    }
}

fn being_removed(record: &EnvironmentRecord) -> Status {
    Status::unavailable(format!(
        "the namespace {} is still being removed",
        record.environment.namespace
    ))
}

impl EnvironmentController {
    async fn client(&self, cluster: &Cluster) -> Result<Client, Status> {
        let source = self.loopback.source(&cluster.record.name, SystemUser::Environments);
        Client::new(source.map_err(internal_error)?).await.map_err(internal_error)
    }

    async fn edit<T>(
        &self,
        record: &EnvironmentRecord,
        decide: impl FnOnce(Option<EnvironmentRecord>, i64) -> (EnvironmentEdit, T),
    ) -> Result<T, Status> {
        let Environment { namespace, grant, .. } = &record.environment;
        store_call(self.store.edit_environment(record.cluster_id, namespace, grant, decide)).await
    }

    /// Changes the stored form of `record`, and returns it. Returns `None` if it is gone.
    async fn update(
        &self,
        record: &EnvironmentRecord,
        change: impl FnOnce(&mut EnvironmentRecord),
    ) -> Result<Option<EnvironmentRecord>, Status> {
        self.edit(record, |stored, _| {
            let Some(before) = stored.filter(|stored| stored.nonce == record.nonce) else {
                return (EnvironmentEdit::Keep, None);
            };
            let mut after = before.clone();
            change(&mut after);
            let edit = if after == before {
                EnvironmentEdit::Keep
            } else {
                EnvironmentEdit::Put(Box::new(after.clone()))
            };
            (edit, Some(after))
        })
        .await
    }

    fn is_own(&self, permissions: &Permissions, record: &EnvironmentRecord) -> bool {
        let reach =
            self.fleet.by_id(record.cluster_id).and_then(|cluster| permissions.reach(&cluster));
        reach.is_some_and(|reach| reach.groups.contains(&record.group))
    }

    async fn visible(&self, permissions: &Permissions) -> Result<Vec<EnvironmentRecord>, Status> {
        let mut all = store_call(self.store.environments_ending_by(Timestamp::MAX)).await?;
        all.retain(|record| permissions.role.is_some() || self.is_own(permissions, record));
        Ok(all)
    }

    pub(crate) async fn list(&self, permissions: &Permissions) -> Result<Vec<Environment>, Status> {
        Ok(self.visible(permissions).await?.into_iter().map(|record| record.environment).collect())
    }

    /// Stores the caller's environment, or renews its lifetime.
    async fn reserve(
        &self,
        wanted: &EnvironmentRecord,
        limit: u16,
    ) -> Result<EnvironmentRecord, Status> {
        let Environment { namespace, grant, expires, .. } = &wanted.environment;
        self.edit(wanted, |stored, count| {
            let reserved = match stored {
                None if count >= limit.into() => Err(Status::conflict(format!(
                    "grant \"{grant}\" has {limit} namespaces, which is its maxNamespaces; see: towline environment list"
                ))),
                None => Ok(wanted.clone()),
                Some(other) if other.group != wanted.group => {
                    Err(Status::conflict(format!("the namespace {namespace} belongs to another environment")))
                }
                Some(own) if own.environment.removing => Err(being_removed(&own)),
                Some(mut own) => {
                    own.environment.expires = *expires;
                    Ok(own)
                }
            };
            (reserved.clone().map_or(EnvironmentEdit::Keep, |it| EnvironmentEdit::Put(Box::new(it))), reserved)
        })
        .await?
    }

    /// Makes the namespace of the caller's environment in a cluster that it reaches, or renews it.
    pub(crate) async fn ensure(
        &self,
        permissions: &Permissions,
        cluster: &Cluster,
    ) -> Result<Environment, Status> {
        let name = &cluster.record.name;
        let found = permissions.environment(cluster);
        let found = found.and_then(|(grant, identity)| {
            Some((&grant.name, grant.spec.environments.as_ref()?, identity))
        });
        let (grant, template, identity) = found.ok_or_else(|| {
            Status::forbidden(format!(
                "no grant gives this job an environment in cluster \"{name}\"; it needs a Grant with environments, \
                 and a token that has each claim in its environments.claims, which are by default the project's id and environment; see: towline explain"
            ))
        })?;
        let now = now_millis();
        let environment = Environment {
            cluster: name.clone(),
            namespace: identity.namespace.clone(),
            grant: grant.clone(),
            claims: identity.claims.clone(),
            created: now,
            expires: template.lifetime.after(now),
            removing: false,
            problem: None,
        };
        let wanted = EnvironmentRecord {
            cluster_id: cluster.record.id,
            environment,
            group: identity.group.clone(),
            nonce: towline_pki::random(),
        };
        let record = self.reserve(&wanted, template.max_namespaces()).await?;
        let namespace =
            EnvironmentNamespace { client: &self.client(cluster).await?, record: &record };
        let created = namespace.create(template).await;
        // A removal that ran meanwhile may have found no namespace yet, and deleted the record.
        self.edit(&record, |stored, _| match stored {
            None => (EnvironmentEdit::Put(Box::new(record.clone())), ()),
            Some(_) => (EnvironmentEdit::Keep, ()),
        })
        .await?;
        let presence = match created {
            Ok(Presence::Own(own)) => {
                namespace.configure(template, &own.uid).await.map(|()| Presence::Own(own))
            }
            other => other,
        };
        let problem = presence.as_ref().err().map(|error| printable(&error.to_string(), 300));
        self.update(&record, |stored| stored.environment.problem.clone_from(&problem)).await?;
        match presence.map_err(cluster_error)? {
            Presence::Own(_) => {}
            Presence::Missing | Presence::Terminating => return Err(being_removed(&record)),
            Presence::Foreign => {
                self.edit(&record, |_, _| (EnvironmentEdit::Remove, ())).await?;
                return Err(Status::conflict(format!(
                    "cluster \"{name}\" has a namespace {} that this hub has not made, so it is left alone",
                    identity.namespace
                )));
            }
        }
        Ok(Environment { problem, ..record.environment })
    }

    /// Ends an environment's lifetime now.
    pub(crate) async fn end(
        &self,
        permissions: &Permissions,
        namespace: &str,
        cluster: &str,
    ) -> Result<Environment, Status> {
        let missing = || {
            let [namespace, cluster] = [namespace, cluster].map(|name| printable(name, 80));
            Status::not_found(format!(
                "there is no environment {namespace} in cluster \"{cluster}\"; see: towline environment list"
            ))
        };
        let is_named = |it: &EnvironmentRecord| {
            it.environment.namespace.as_str() == namespace
                && it.environment.cluster.as_str() == cluster
        };
        let record =
            self.visible(permissions).await?.into_iter().find(is_named).ok_or_else(missing)?;
        if permissions.role != Some(Role::Administrator) && !self.is_own(permissions, &record) {
            return Err(Status::forbidden(
                "only an administrator, or a job of that environment, may remove it",
            ));
        }
        let end = |stored: &mut EnvironmentRecord| {
            stored.environment.expires = stored.environment.expires.min(now_millis());
            stored.environment.removing = true;
        };
        Ok(self.update(&record, end).await?.ok_or_else(missing)?.environment)
    }
}
