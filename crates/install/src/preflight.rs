//! What would keep a part from starting, found before anything is written.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use towline_addon::Note;
use towline_api::{Domain, ObjectName};
use towline_kube::{Client, ClusterDomain, Direct, DomainSource, SecretData, cluster_domain};
use towline_runtime::Failure;

use crate::installation::look;
use crate::options::PodOptions;
use crate::rollout::image_of;
use crate::{Installation, Tell, rights};

const DOMAIN_TIME: Duration = Duration::from_secs(20);

/// What the cluster itself says.
pub(crate) async fn found_domain(client: &Arc<Client>) -> Option<ClusterDomain> {
    tokio::time::timeout(DOMAIN_TIME, cluster_domain(&Direct::new(client.clone()), None))
        .await
        .ok()
        .flatten()
}

/// The name, the namespace and any domain of a host that is a Service's.
pub(crate) fn service_host(host: &str) -> Option<(&str, &str, Option<&str>)> {
    let (start, domain) = match host.split_once(".svc.") {
        Some((start, domain)) => (start, Some(domain.trim_end_matches('.'))),
        None => (host.strip_suffix(".svc")?, None),
    };
    let mut labels = start.rsplit('.');
    let (namespace, name) = (labels.next()?, labels.next()?);
    Some((name, namespace, domain))
}

/// Why no pod of this cluster could resolve `host`, and the fix.
pub(crate) async fn unresolvable(
    client: &Client,
    host: &str,
    own: Option<&ClusterDomain>,
) -> Option<(String, String)> {
    let (name, namespace, domain) = service_host(host)?;
    let is_here = look(client, &format!("/api/v1/namespaces/{namespace}/services/{name}"))
        .await
        .ok()
        .map(|found| found.is_some());
    match (domain, own) {
        // Any other may be a name in public DNS, or another cluster's.
        (Some(domain), Some(own)) if domain != own.value.as_str() => (is_here == Some(true) || domain == "cluster.local").then(|| {
            let short = host.trim_end_matches('.').trim_end_matches(domain).trim_end_matches('.');
            (format!("{host} is in the domain {domain}, but this cluster's is {own}"), format!("write it as {short}, which needs no domain"))
        }),
        _ => (is_here == Some(false)).then(|| {
            (format!("{host} is a name inside a cluster, and this one has no Service {name} in {namespace}"), "use an address that this cluster can reach".to_owned())
        }),
    }
}

impl Installation {
    pub(crate) async fn check_rights(&self, objects: &[Value]) -> Result<(), Failure> {
        let Some(missing) =
            rights::missing(&self.client, None, rights::to_apply(objects, &self.namespace)).await?
        else {
            return Ok(());
        };
        Err(Failure::access(format!(
            "to install the {}, you also need to {missing}; use an administrator's kubeconfig, or give one the output of --dry-run",
            self.part
        )))
    }

    /// A part that is taken over has no stored options, so none of its settings may go unnoticed.
    pub(crate) async fn check_adoption(
        &self,
        before: Option<&Value>,
        objects: &[Value],
    ) -> Result<(), Failure> {
        let (Some(before), None) = (before, self.options().await?) else { return Ok(()) };
        let Some(after) = objects.iter().find(|object| image_of(object).is_some()) else {
            return Ok(());
        };
        let env = |deployment| {
            crate::items(
                Value::pointer(deployment, "/spec/template/spec/containers/0/env")
                    .unwrap_or(&Value::Null),
            )
        };
        let is_kept = |old: &&Value| env(after).iter().any(|new| new["name"] == old["name"]);
        let mut changes: Vec<_> = env(before)
            .iter()
            .filter(|old| !is_kept(old))
            .map(|old| format!("drop {}", old["name"].as_str().unwrap_or_default()))
            .collect();
        if image_of(after) != image_of(before) {
            changes.push(format!("replace the image {}", image_of(before).unwrap_or_default()));
        }
        for binding in objects.iter().filter(|object| object["roleRef"]["name"] == "cluster-admin")
        {
            let name = binding["metadata"]["name"].as_str().unwrap_or_default();
            if look(
                &self.client,
                &format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{name}"),
            )
            .await?
            .is_none()
            {
                changes.push(format!(
                    "bind {} to cluster-admin",
                    binding["subjects"][0]["name"].as_str().unwrap_or_default()
                ));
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

    /// The domain that its pods will go by.
    pub(crate) async fn check_domain(
        &self,
        given: Option<&Domain>,
        tell: Tell<'_>,
    ) -> Option<ClusterDomain> {
        let found = found_domain(&self.client).await;
        let Some(given) = given else { return found };
        if let Some(found) = found.filter(|found| found.value != *given) {
            tell(Note::Warning(format!(
                "--cluster-domain is {given}, but the cluster says {found}"
            )));
        }
        Some(ClusterDomain { value: given.clone(), source: DomainSource::Flag })
    }

    /// `what` leads up to the host in an error.
    pub(crate) async fn check_host(
        &self,
        what: &str,
        host: &str,
        domain: Option<&ClusterDomain>,
    ) -> Result<(), Failure> {
        let flaw = unresolvable(&self.client, host, domain).await;
        flaw.map_or(Ok(()), |(cause, fix)| {
            Err(Failure::input(format!("cannot use {what}: {cause}; {fix}")))
        })
    }

    pub(crate) async fn check_secret(
        &self,
        flag: &str,
        name: &ObjectName,
        keys: &[&str],
    ) -> Result<SecretData, Failure> {
        let (found, namespace) = (self.secret(name.as_str()).await?, &self.namespace);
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

    pub(crate) async fn check_pod(&self, pod: &PodOptions, tell: Tell<'_>) -> Result<(), Failure> {
        if let Some(name) = &pod.env_secret {
            self.check_secret("--env-secret", name, &[]).await?;
        }
        // Some clusters put one into each new namespace.
        if let Some(name) = &pod.image_pull_secret
            && let Err(failure) = self.check_secret("--image-pull-secret", name, &[]).await
        {
            tell(Note::Warning(failure.message));
        }
        Ok(())
    }

    /// None for a caller who may not list them.
    pub(crate) async fn list(&self, path: &str) -> Result<Option<Vec<Value>>, Failure> {
        match self.client.get(path).await {
            Err(error) if error.is_status(StatusCode::FORBIDDEN) => Ok(None),
            found => Ok(Some(crate::items(&found?["items"]).to_vec())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_services_name_is_taken_for_one() {
        for (host, expected) in [
            ("hub.ops.svc", Some(("hub", "ops", None))),
            ("db-0.db.ops.svc.corp.example.", Some(("db", "ops", Some("corp.example")))),
            ("hub.svc.example.com", None),
            ("hub.example.com", None),
        ] {
            assert_eq!(service_host(host), expected, "{host}");
        }
    }
}
