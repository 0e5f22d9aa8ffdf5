//! Implements `towline install edge`.

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::IngressClass;
use serde::Deserialize;
use serde_json::{Map, Value};
use towline_addon::ApplyEvent;
use towline_api::{Namespace, Period};
use towline_edge::{
    DEFAULT_CLASS_ANNOTATION, NginxConfigMapChoice, nginx_configmap_queries,
    undecided_nginx_configmap,
};
use towline_kube::{Api, Page, PartialObject, Resource};
use towline_ready::{ObjectSelection, WaitCriteria};
use towline_runtime::Failure;

use crate::installation::{Installation, Reporter, Target, restart_if_not_serving};
use crate::installer::Installer;
use crate::manifests::edge::{REDIS_KEY, build};
pub use crate::options::RuleFiles;
use crate::options::{EdgeOptions, OptionChanges};
use crate::part::Part;
use crate::views::{self, Workload, unless_forbidden};

/// How long to wait for the Service's address. A balancer in the cluster assigns one well within this. A
/// cloud's load balancer takes minutes, and the edge serves in the meantime.
const ADDRESS_TIMEOUT: Period = Period::from_secs(10);

/// One run of `towline install edge`.
pub struct EdgeInstaller {
    /// This run's changes to the stored options.
    pub changes: OptionChanges,
    /// Takes over existing objects that `towline install` did not create.
    pub adopt: bool,
}

/// The result of installing an edge.
pub struct InstalledEdge {
    /// The namespace in which the edge runs.
    pub namespace: Namespace,
    /// The name of the IngressClass that it serves.
    pub class: String,
    /// The addresses that the edge writes into Ingresses. Empty if its Service has no address yet.
    pub addresses: Vec<String>,
}

impl Installer for EdgeInstaller {
    const PART: Part = Part::Edge;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        Ok(build(namespace, &self.options(earlier)?))
    }
}

impl EdgeInstaller {
    fn options(&self, earlier: Option<&Map<String, Value>>) -> Result<EdgeOptions, Failure> {
        let options: EdgeOptions = self.changes.merged_over(earlier.unwrap_or(&Map::new()))?;
        options.check()?;
        Ok(options)
    }

    /// Installs or updates the edge, and waits until it is ready. It waits only briefly for an address.
    pub fn install<'a>(
        &'a self,
        target: &'a Target,
        reporter: Reporter<'a>,
    ) -> LocalBoxFuture<'a, Result<InstalledEdge, Failure>> {
        Box::pin(async move {
            let installation = target.find(Self::PART).await?;
            let mut options = self.options(installation.earlier_options(self).await?.as_ref())?;
            let before = installation.workload().await?;
            installation.check_pod(&options.pod, reporter).await?;
            if let Some(name) = &options.redis_secret {
                installation.check_secret("--redis-secret", name, &[REDIS_KEY]).await?;
            }
            for wanted in options.integrations.secret_variables().filter(|one| !one.is_optional) {
                installation.check_secret(wanted.flag, wanted.secret, &[wanted.key]).await?;
            }
            if options.default_class {
                warn_of_another_default(&installation, options.class(), reporter).await?;
            }
            check_nginx_configmap(&installation, &options, reporter).await?;
            restart_if_not_serving(&mut options.pod, before.as_ref());
            installation
                .roll_out(
                    build(&installation.namespace, &options),
                    before.as_ref(),
                    self.adopt,
                    reporter,
                )
                .await?;
            if options.publish_address.is_none() {
                let own = ObjectSelection::Named(Self::PART.name().to_owned());
                let timeout = ADDRESS_TIMEOUT.min(installation.timeout);
                installation
                    .wait_outcome(
                        Resource::of::<Service>(),
                        own,
                        WaitCriteria::default(),
                        timeout,
                        reporter,
                    )
                    .await?;
            }
            let workload = installation.workload().await?.unwrap_or_default();
            let addresses = published_addresses(
                &workload,
                installation.service::<views::Service>().await?.status,
            );
            Ok(InstalledEdge {
                namespace: installation.namespace,
                class: options.class().to_owned(),
                addresses,
            })
        })
    }
}

/// Fails if the named ingress-nginx ConfigMap is missing, and warns if one exists and none is named. The edge
/// would close routes in either case, so the operator is told before it runs.
async fn check_nginx_configmap(
    installation: &Installation,
    options: &EdgeOptions,
    reporter: Reporter<'_>,
) -> Result<(), Failure> {
    match options.nginx_configmap.as_deref().map(str::parse).transpose().map_err(Failure::input)? {
        Some(NginxConfigMapChoice::Ignore) => {}
        Some(NginxConfigMapChoice::Use(key)) => {
            let api = Api::<ConfigMap>::namespaced(&installation.client, &key.namespace)
                .with_field("metadata.name", &key.name)
                .view::<PartialObject>();
            if unless_forbidden(api.list().await)?.is_some_and(|found| found.is_empty()) {
                return Err(Failure::input(format!(
                    "--nginx-configmap: the ConfigMap {key} does not exist"
                )));
            }
        }
        None => {
            let mut all = Vec::new();
            for query in nginx_configmap_queries() {
                let list = installation.client.get(&format!("/api/v1/configmaps?{query}")).await;
                let page =
                    unless_forbidden(list)?.and_then(|list| Page::<Value>::deserialize(list).ok());
                all.extend(page.into_iter().flat_map(|page| page.items));
            }
            if let Some(text) = all.iter().find_map(undecided_nginx_configmap) {
                reporter(ApplyEvent::Warning(format!(
                    "{text}; until then, Ingresses that were written for ingress-nginx stay closed"
                )));
            }
        }
    }
    Ok(())
}

async fn warn_of_another_default(
    installation: &Installation,
    own: &str,
    reporter: Reporter<'_>,
) -> Result<(), Failure> {
    let classes =
        Api::<IngressClass>::all(&installation.client).view::<PartialObject>().list().await;
    for class in unless_forbidden(classes)?.unwrap_or_default() {
        let name = &class.metadata.name;
        if name != own && class.metadata.annotation(DEFAULT_CLASS_ANNOTATION) == Some("true") {
            reporter(ApplyEvent::Warning(format!(
                "the IngressClass {name} is a default too, so two controllers may serve an Ingress that names no class"
            )));
        }
    }
    Ok(())
}

/// Returns the addresses that the edge writes into Ingresses.
pub(crate) fn published_addresses(
    workload: &Workload,
    service: views::ServiceStatus,
) -> Vec<String> {
    match workload.env_value("TOWLINE_PUBLISH_ADDRESS") {
        Some(published) => published.split(',').map(str::to_owned).collect(),
        None => service.load_balancer_addresses(),
    }
}
