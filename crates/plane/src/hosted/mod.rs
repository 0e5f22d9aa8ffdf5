//! Runs planes as pods in an enrolled cluster. Each component is an addon in that cluster. A further addon
//! holds the objects that outlast the pods, such as the Services and the volume.

mod manifests;
mod pod;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use async_trait::async_trait;
use http::StatusCode;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, Namespace, PersistentVolumeClaim, Pod};
use towline_addon::{Addon, ApplyOptions};
use towline_api::JoinToken;
use towline_api::link::addon::ProtectedKind;
use towline_api::objects::{self, KubernetesVersion};
use towline_kube::{Api, Error, KindName, Resource, ServiceAddresses, object_meta};
use towline_ready::{ObjectSelection, WaitCriteria, WaitTarget};

use self::manifests::{ManifestBuilder, PORTS};
use self::pod::{SCRATCH, VOLUME};
use crate::addons::{apply, report_waits, wait};
use crate::config::{AgentSettings, Component, ControlPlaneConfig, Ports};
use crate::context::PlaneContext;
use crate::error::StepError;
use crate::flow::Reporter;
use crate::hub::HubHandle;
use crate::provider::{ExpectedData, Provider, data_is_gone};
use crate::state::Plane;

const BASE: &str = "base";

pub(crate) struct HostedProvider<'a> {
    pub(crate) hub: &'a dyn HubHandle,
    pub(crate) context: &'a PlaneContext,
    pub(crate) host: &'a objects::Hosted,
}

/// Picks an IPv4 address. It keeps `current` while that is among `found`, because a change restarts the API
/// server.
fn choose_address(found: impl Iterator<Item = IpAddr>, current: Option<&String>) -> Option<String> {
    let found = found.filter(IpAddr::is_ipv4).map(|address| address.to_string());
    found.min_by_key(|address| (Some(address) != current, address.clone()))
}

impl HostedProvider<'_> {
    fn builder<'a>(&'a self, plane: &'a Plane) -> ManifestBuilder<'a> {
        ManifestBuilder {
            plane,
            host: self.host,
            towline: plane.spec.images.towline.as_ref().unwrap_or(&self.context.image),
        }
    }

    /// Returns one of the plane's addons. Its name has the plane's ID, so it never adopts objects left by an
    /// earlier plane of the same name, or by another hub's.
    async fn addon(&self, plane: &Plane, suffix: &str) -> Result<Addon, StepError> {
        let client = self.hub.client(&self.host.cluster).await?;
        let name = format!("plane-{}-{suffix}", plane.id);
        Ok(Addon {
            client,
            name: name.parse().map_err(StepError::permanent)?,
            inventory_namespace: self.host.namespace(),
            timeout: self.context.step_timeout,
        })
    }

    async fn wait(
        &self,
        resource: Resource,
        selection: ObjectSelection,
        criteria: WaitCriteria,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let kind = KindName::Exact {
            api_version: resource.api_version(),
            kind: resource.kind.to_string(),
        };
        let targets = vec![WaitTarget {
            kind,
            namespace: Some(self.host.namespace()),
            selection,
            hints: None,
        }];
        let wait_spec = towline_ready::WaitSpec {
            targets,
            criteria,
            absences: Vec::new(),
            stable_for: None,
            timeout: self.context.step_timeout,
        };
        wait(self.hub.client(&self.host.cluster).await?, &wait_spec, reporter).await
    }

    fn read_error(&self, error: Error) -> StepError {
        if !error.is_status(StatusCode::FORBIDDEN) {
            return error.into();
        }
        StepError::permanent(format!(
            "cluster \"{}\" gives towline:addons too few rights to host a plane: {error}",
            self.host.cluster
        ))
    }
}

#[async_trait(?Send)]
impl Provider for HostedProvider<'_> {
    async fn prepare(
        &self,
        plane: &Plane,
        data: ExpectedData,
        reporter: Reporter<'_>,
    ) -> Result<Ports, StepError> {
        let addon = self.addon(plane, BASE).await?;
        let claim = self.builder(plane).name(Component::Etcd);
        let namespaces = Api::<Namespace>::all(&addon.client);
        if !namespaces
            .exists(addon.inventory_namespace.as_str())
            .await
            .map_err(|error| self.read_error(error))?
        {
            let mut metadata = object_meta(None, addon.inventory_namespace.as_str());
            let level = ("pod-security.kubernetes.io/enforce".to_owned(), "restricted".to_owned());
            metadata.labels = Some([level].into());
            match namespaces.create(&Namespace { metadata, ..Default::default() }).await {
                Err(error) if !error.is_status(StatusCode::CONFLICT) => return Err(error.into()),
                _ => {}
            }
        }
        let claims = Api::<PersistentVolumeClaim>::namespaced(
            &addon.client,
            addon.inventory_namespace.as_str(),
        );
        if data == ExpectedData::Required
            && !claims.exists(&claim).await.map_err(|error| self.read_error(error))?
        {
            return Err(data_is_gone(
                plane,
                &format_args!(
                    "the PersistentVolumeClaim {}/{claim} of cluster \"{}\"",
                    addon.inventory_namespace, self.host.cluster
                ),
            ));
        }
        apply(&addon, self.builder(plane).base(), reporter).await.map(|()| PORTS)
    }

    async fn addresses(
        &self,
        plane: &Plane,
        reporter: Reporter<'_>,
    ) -> Result<Vec<String>, StepError> {
        let name = self.builder(plane).name(Component::Api);
        let client = self.hub.client(&self.host.cluster).await?;
        if self.host.load_balancer {
            self.wait(
                Resource::of::<core::Service>(),
                ObjectSelection::Named(name.clone()),
                WaitCriteria::default(),
                reporter,
            )
            .await?;
        }
        let services = Api::<core::Service>::namespaced(&client, self.host.namespace().as_str())
            .view::<ServiceAddresses>();
        let found = services
            .get_optional(&name)
            .await
            .map_err(|error| self.read_error(error))?
            .unwrap_or_default();
        let urls =
            if self.host.load_balancer { found.load_balancer_urls() } else { found.cluster_ips() };
        let mut hosts: Vec<String> = urls.iter().map(|url| url.host().to_owned()).collect();
        hosts.sort_by_key(|host| host.parse::<Ipv4Addr>().is_err());
        let first = hosts
            .first()
            .ok_or_else(|| StepError::transient(format!("the Service {name} has no address")))?;
        // Pods find the API server through Endpoints, which hold no names.
        if first.parse::<Ipv4Addr>().is_err() {
            let found = tokio::net::lookup_host((first.as_str(), PORTS.api)).await;
            let found = found.into_iter().flatten().map(|address| address.ip());
            let chosen = choose_address(found, plane.status.addresses.first())
                .ok_or_else(|| StepError::transient(format!("{first} has no IPv4 address yet")))?;
            hosts.insert(0, chosen);
        }
        Ok(hosts)
    }

    fn config(
        &self,
        plane: &Plane,
        version: KubernetesVersion,
        ports: Ports,
        token: JoinToken,
    ) -> ControlPlaneConfig {
        let builder = self.builder(plane);
        let domain = plane.spec.domain();
        let [api_host, etcd_host] = [Component::Api, Component::Etcd]
            .map(|component| format!("{}.{}.svc", builder.name(component), self.host.namespace()));
        let agent = AgentSettings {
            token,
            hub: self.host.hub.clone(),
            domain: domain.clone(),
            etcd: format!("{etcd_host}:{}", ports.etcd),
            egress: format!("{SCRATCH}/egress.sock"),
            secret: builder.agent_name().parse().ok(),
            outer_ca: self.context.outer_ca.clone(),
        };
        ControlPlaneConfig {
            version,
            domain,
            networks: plane.spec.networks,
            ports,
            bind: Ipv4Addr::UNSPECIFIED,
            advertise: plane.status.advertised(),
            api_host,
            etcd_host,
            hosts: Vec::new(),
            data: format!("{VOLUME}/etcd"),
            scratch: SCRATCH.to_owned(),
            etcd_prefix_index: plane.status.etcd_prefix_index,
            quota: plane.etcd_quota(),
            agent: Some(agent),
        }
    }

    async fn start(
        &self,
        plane: &Plane,
        component: Component,
        config: &ControlPlaneConfig,
        files: BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let builder = self.builder(plane);
        let addon = self.addon(plane, component.name()).await?;
        let mut objects = builder.component(component, config, &files);
        towline_kube::openshift::remove_fixed_ids(&addon.client, &mut objects).await?;
        apply(&addon, objects, reporter).await?;
        self.wait(
            Resource::of::<Deployment>(),
            ObjectSelection::Named(builder.name(component)),
            WaitCriteria { fail_fast: true, ..WaitCriteria::default() },
            reporter,
        )
        .await
    }

    async fn stop(
        &self,
        plane: &Plane,
        component: Component,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.addon(plane, component.name())
            .await?
            .delete(&ApplyOptions::default(), &report_waits(reporter))
            .await?;
        let pods = ObjectSelection::Selected {
            labels: Some(self.builder(plane).selector(component)),
            fields: None,
            min_count: 0,
        };
        let criteria = WaitCriteria {
            conditions: vec!["delete".parse().map_err(StepError::permanent)?],
            ..WaitCriteria::default()
        };
        self.wait(Resource::of::<Pod>(), pods, criteria, reporter).await
    }

    async fn erase(&self, plane: &Plane, reporter: Reporter<'_>) -> Result<(), StepError> {
        let options = ApplyOptions {
            also_delete: vec![ProtectedKind::Claims],
            delete_kept: true,
            ..ApplyOptions::default()
        };
        Ok(self
            .addon(plane, BASE)
            .await?
            .delete(&options, &report_waits(reporter))
            .await
            .map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_kept_only_while_the_name_has_it() {
        let choose = |found: &str| {
            let found = found.split(' ').map(|address| address.parse().unwrap());
            choose_address(found, Some(&"192.0.2.5".to_owned()))
        };
        assert_eq!(choose("192.0.2.1 192.0.2.5").as_deref(), Some("192.0.2.5"));
        assert_eq!(choose("2001:db8::1 192.0.2.7 192.0.2.6").as_deref(), Some("192.0.2.6"));
    }
}
