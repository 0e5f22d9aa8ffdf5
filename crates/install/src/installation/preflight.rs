//! Checks, before anything is written, for what would keep a part from starting.

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::Value;
use towline_addon::ApplyEvent;
use towline_api::{Domain, ObjectName};
use towline_kube::{Api, ClusterDomain, DomainSource, SecretData};
use towline_runtime::Failure;

use super::{Installation, Reporter};
use crate::cluster_dns::{check_resolvable, discover_domain};
use crate::options::PodOptions;
use crate::permissions;
use crate::views::{RbacObject, Workload};

impl Installation {
    pub(crate) async fn check_permissions(&self, objects: &[Value]) -> Result<(), Failure> {
        let Some(missing) = permissions::missing(
            &self.client,
            permissions::Subject::Caller,
            permissions::required_to_apply(objects, &self.namespace),
        )
        .await?
        else {
            return Ok(());
        };
        Err(Failure::access(format!(
            "to install the {}, you also need to {missing}; use an administrator's kubeconfig, or give one the output of --dry-run",
            self.part
        )))
    }

    /// Fails if adopting a part would change its settings. An adopted part has no stored options, so a
    /// setting could otherwise be lost unnoticed.
    pub(crate) async fn check_adoption(
        &self,
        before: Option<&Workload>,
        objects: &[Value],
    ) -> Result<(), Failure> {
        let (Some(before), None) = (before, self.options().await?) else { return Ok(()) };
        let Some(after) = Workload::among(objects) else { return Ok(()) };
        let dropped =
            before.env().iter().filter(|old| after.env().iter().all(|new| new.name != old.name));
        let mut changes = Vec::from_iter(dropped.map(|old| format!("drop {}", old.name)));
        if after.image() != before.image() {
            changes.push(format!("replace the image {}", before.image().unwrap_or_default()));
        }
        for binding in RbacObject::all(objects).filter(RbacObject::binds_cluster_admin) {
            if !Api::<ClusterRoleBinding>::all(&self.client).exists(&binding.metadata.name).await? {
                let subject = binding.subjects.first().map_or("", |subject| &subject.name);
                changes.push(format!("bind {subject} to cluster-admin"));
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        Err(Failure::input(format!(
            "taking the {} over would {}; give --adopt with the options that it has now, and change them in a later run",
            self.part,
            changes.join(", ")
        )))
    }

    /// Returns the cluster domain that the part's pods will use, and warns if `given` is not the detected
    /// one.
    pub(crate) async fn check_domain(
        &self,
        given: Option<&Domain>,
        reporter: Reporter<'_>,
    ) -> Option<ClusterDomain> {
        let found = discover_domain(&self.client).await;
        let Some(given) = given else { return found };
        if let Some(found) = found.filter(|found| found.value != *given) {
            reporter(ApplyEvent::Warning(format!(
                "--cluster-domain is {given}, but the cluster says {found}"
            )));
        }
        Some(ClusterDomain { value: given.clone(), source: DomainSource::Flag })
    }

    /// Fails if no pod could resolve `host`. `what` names the setting in the error.
    pub(crate) async fn check_host(
        &self,
        what: &str,
        host: &str,
        domain: Option<&ClusterDomain>,
    ) -> Result<(), Failure> {
        check_resolvable(&self.client, host, domain)
            .await
            .map_err(|cause| Failure::input(format!("cannot use {what}: {cause}; {}", cause.fix())))
    }

    pub(crate) async fn check_secret(
        &self,
        flag: &str,
        name: &ObjectName,
        keys: &[&str],
    ) -> Result<SecretData, Failure> {
        let found = self.secret(name.as_str()).await?;
        let namespace = &self.namespace;
        match keys.iter().find(|key| found.text(key).is_none()) {
            _ if !found.exists() => Err(Failure::input(format!(
                "{flag}: there is no Secret {name} in the namespace {namespace}; make it first"
            ))),
            Some(key) => Err(Failure::input(format!(
                "{flag}: the Secret {namespace}/{name} has no key {key}"
            ))),
            None => Ok(found),
        }
    }

    pub(crate) async fn check_pod(
        &self,
        pod: &PodOptions,
        reporter: Reporter<'_>,
    ) -> Result<(), Failure> {
        if let Some(name) = &pod.env_secret {
            self.check_secret("--env-secret", name, &[]).await?;
        }
        // A missing pull secret is only a warning, because some clusters copy one into each new namespace.
        if let Some(name) = &pod.image_pull_secret
            && let Err(failure) = self.check_secret("--image-pull-secret", name, &[]).await
        {
            reporter(ApplyEvent::Warning(failure.message));
        }
        Ok(())
    }
}
