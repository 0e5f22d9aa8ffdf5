//! `towline install edge`

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_addon::Note;
use towline_api::{LabelKey, Namespace, ObjectName, Period, WebUrl};
use towline_balancer::ClassName;
use towline_edge::{
    DEFAULT_CLASS_MARK, NginxChoice, nginx_configmap_queries, undecided_nginx_configmap,
};
use towline_ready::{Goal, Which};
use towline_runtime::Failure;

use crate::manifests::edge::{REDIS_KEY, all};
use crate::options::PodOptions;
use crate::rollout::start_afresh;
pub use crate::rules::RuleFiles;
use crate::status::{Addresses, variable_of};
use crate::{Changes, Installation, Part, Recipe, Target, Tell, items};

/// A balancer in the cluster answers well within this. A cloud's takes minutes, and the edge serves meanwhile.
const ADDRESS_TIME: Period = Period::from_secs(10);

/// Those that are plain text go to the edge as they are, and are checked by its own flags.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EdgeOptions {
    #[serde(flatten)]
    pub(crate) pod: PodOptions,
    pub(crate) class: Option<ObjectName>,
    pub(crate) default_class: bool,
    pub(crate) settings_namespace: Option<Namespace>,
    pub(crate) nginx_configmap: Option<String>,
    pub(crate) default_certificate: Option<String>,
    pub(crate) acme_directory: Option<WebUrl>,
    pub(crate) acme_email: Option<String>,
    pub(crate) trusted_proxies: Option<Vec<String>>,
    pub(crate) proxy_protocol: bool,
    pub(crate) access_log: bool,
    pub(crate) rules: Option<RuleFiles>,
    pub(crate) redis_secret: Option<ObjectName>,
    pub(crate) service_annotations: BTreeMap<LabelKey, String>,
    pub(crate) load_balancer_class: Option<ClassName>,
    /// For HTTP and for HTTPS.
    pub(crate) node_ports: Option<[u16; 2]>,
    pub(crate) publish_address: Option<Vec<String>>,
}

impl EdgeOptions {
    pub(crate) fn class(&self) -> &str {
        self.class.as_ref().map_or("towline", ObjectName::as_str)
    }
}

pub struct Wanted {
    pub changes: Changes,
    pub adopt: bool,
}

pub struct Installed {
    pub namespace: Namespace,
    pub class: String,
    /// Empty if its Service has none yet.
    pub addresses: Vec<String>,
}

impl Recipe for Wanted {
    const PART: Part = Part::Edge;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        Ok(all(namespace, &self.options(earlier)?))
    }
}

impl Wanted {
    fn options(&self, earlier: Option<&Map<String, Value>>) -> Result<EdgeOptions, Failure> {
        let options: EdgeOptions = self.changes.over(earlier.unwrap_or(&Map::new()))?;
        let rule = match options.node_ports {
            Some(_) if options.publish_address.is_none() => {
                "--node-ports needs --publish-address, with the address of a node or of what is in front of them"
            }
            Some(_) if options.load_balancer_class.is_some() => {
                "with --node-ports there is no load balancer, so --load-balancer-class does nothing"
            }
            _ if options.proxy_protocol && options.trusted_proxies.is_none() => {
                "--proxy-protocol needs --trusted-proxies, the addresses of the load balancer"
            }
            _ => return Ok(options),
        };
        Err(Failure::input(format!("{rule} (--unset drops any option that an earlier run gave)")))
    }

    pub async fn install(&self, target: &Target, tell: Tell<'_>) -> Result<Installed, Failure> {
        let site = target.find(Self::PART).await?;
        let mut options = self.options(site.earlier_options(self).await?.as_ref())?;
        let before = site.workload().await?;
        site.check_pod(&options.pod, tell).await?;
        if let Some(name) = &options.redis_secret {
            site.check_secret("--redis-secret", name, &[REDIS_KEY]).await?;
        }
        if options.default_class {
            warn_of_another_default(&site, options.class(), tell).await?;
        }
        check_nginx_configmap(&site, &options, tell).await?;
        start_afresh(&mut options.pod, before.as_ref());
        site.roll_out(all(&site.namespace, &options), before.as_ref(), self.adopt, tell).await?;
        if options.publish_address.is_none() {
            let (own, time) =
                (Which::Named(Self::PART.name().to_owned()), ADDRESS_TIME.min(site.timeout));
            site.outcome(("v1", "Service"), own, Goal::default(), time, tell).await?;
        }
        let addresses =
            addresses(&site, &site.workload().await?.unwrap_or_default()).await?.outside;
        Ok(Installed { namespace: site.namespace, class: options.class().to_owned(), addresses })
    }
}

/// The edge would close routes for either fault, so the operator hears of it before it runs.
async fn check_nginx_configmap(
    site: &Installation,
    options: &EdgeOptions,
    tell: Tell<'_>,
) -> Result<(), Failure> {
    match options.nginx_configmap.as_deref().map(str::parse).transpose().map_err(Failure::input)? {
        Some(NginxChoice::Ignore) => {}
        Some(NginxChoice::Use(key)) => {
            let (namespace, name) = (&key.namespace, &key.name);
            let path = format!(
                "/api/v1/namespaces/{namespace}/configmaps?fieldSelector=metadata.name={name}"
            );
            if site.list(&path).await?.is_some_and(|found| found.is_empty()) {
                return Err(Failure::input(format!(
                    "--nginx-configmap: the ConfigMap {key} does not exist"
                )));
            }
        }
        None => {
            let mut all = Vec::new();
            for query in nginx_configmap_queries() {
                all.extend(
                    site.list(&format!("/api/v1/configmaps?{query}")).await?.unwrap_or_default(),
                );
            }
            if let Some(text) = all.iter().find_map(undecided_nginx_configmap) {
                tell(Note::Warning(format!(
                    "{text}; until then, Ingresses that were written for ingress-nginx stay closed"
                )));
            }
        }
    }
    Ok(())
}

async fn warn_of_another_default(
    site: &Installation,
    own: &str,
    tell: Tell<'_>,
) -> Result<(), Failure> {
    for class in site.list("/apis/networking.k8s.io/v1/ingressclasses").await?.unwrap_or_default() {
        let name = class["metadata"]["name"].as_str().unwrap_or_default();
        if name != own && class["metadata"]["annotations"][DEFAULT_CLASS_MARK] == "true" {
            tell(Note::Warning(format!(
                "the IngressClass {name} is a default too, so two controllers may serve an Ingress that names no class"
            )));
        }
    }
    Ok(())
}

/// Outside are those that it writes into Ingresses.
pub(crate) async fn addresses(
    site: &Installation,
    deployment: &Value,
) -> Result<Addresses, Failure> {
    let service = site.look("services", site.part.name()).await?.unwrap_or_default();
    let given = items(&service["status"]["loadBalancer"]["ingress"]).iter();
    let outside = match variable_of(deployment, "TOWLINE_PUBLISH_ADDRESS") {
        Some(published) => published.split(',').map(str::to_owned).collect(),
        None => given
            .filter_map(|one| Some(one["hostname"].as_str().or(one["ip"].as_str())?.to_owned()))
            .collect(),
    };
    let inside = items(&service["spec"]["clusterIPs"]).iter().filter_map(Value::as_str);
    Ok(Addresses { inside: inside.map(str::to_owned).collect(), outside, node_port: None })
}
