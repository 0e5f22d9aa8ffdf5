//! Runs planes as pods in an enrolled cluster. Each component is an addon in that cluster. A further addon
//! holds the objects that outlast the pods, such as the Services and the volume.

mod manifests;
mod members;
mod part;
mod pod;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use async_trait::async_trait;
use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, Namespace, Pod};
use towline_addon::{Addon, ApplyOptions};
use towline_api::link::addon::ProtectedKind;
use towline_api::objects::{self, KubernetesVersion};
use towline_api::{JoinToken, Period};
use towline_kube::{Api, Error, KindName, Resource, ServiceAddresses, object_meta};
use towline_ready::{ObjectSelection, WaitCriteria, WaitTarget};

use self::manifests::{ManifestBuilder, PORTS};
pub(crate) use self::members::MemberState;
pub(crate) use self::part::MEMBERS;
use self::part::Part;
use self::pod::{SCRATCH, VOLUME};
use crate::addons::{apply, report_waits, wait};
use crate::config::{AgentSettings, Component, ControlPlaneConfig, Ports};
use crate::context::PlaneContext;
use crate::error::StepError;
use crate::flow::Reporter;
use crate::hub::HubHandle;
use crate::provider::{ExpectedData, Provider};
use crate::state::Plane;
use crate::views::PodView;

const BASE: &str = "base";
/// The time for a trial, which may have to pull its images.
const TRIAL_TIMEOUT: Period = Period::from_secs(300);
/// A pod that is still there this long after its grace period is on a node that has stopped.
const STUCK_POD_TIME: Period = Period::from_secs(30);
const POLL_INTERVAL: std::time::Duration = std::time::Duration::from_millis(500);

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
        timeout: Period,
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
            timeout,
        };
        wait(self.hub.client(&self.host.cluster).await?, &wait_spec, reporter).await
    }

    async fn pods(&self, plane: &Plane, parts: &[Part]) -> Result<Vec<PodView>, StepError> {
        let client = self.hub.client(&self.host.cluster).await?;
        let pods = Api::<Pod>::namespaced(&client, self.host.namespace().as_str());
        let pods = pods.with_labels(&self.builder(plane).selector(parts)).view::<PodView>();
        pods.list().await.map_err(|error| self.read_error(error))
    }

    async fn apply_part(
        &self,
        plane: &Plane,
        part: Part,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let addon = self.addon(plane, &part.name()).await?;
        let mut objects = self.builder(plane).part(part, config, files);
        towline_kube::openshift::remove_fixed_ids(&addon.client, &mut objects).await?;
        apply(&addon, objects, reporter).await
    }

    /// Applies a part, and returns once only its new pods run, and are ready.
    async fn roll_out(
        &self,
        plane: &Plane,
        part: Part,
        config: &ControlPlaneConfig,
        files: &BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.apply_part(plane, part, config, files, reporter).await?;
        let step_timeout = self.context.step_timeout;
        self.wait(
            Resource::of::<Deployment>(),
            ObjectSelection::Named(self.builder(plane).name(part)),
            WaitCriteria { fail_fast: true, ..WaitCriteria::default() },
            if part == Part::Trial { step_timeout.min(TRIAL_TIMEOUT) } else { step_timeout },
            reporter,
        )
        .await?;
        // An old API server still writes while it drains, with its old keys and settings.
        let is_draining = |pod: &PodView| {
            pod.metadata
                .deletion_timestamp
                .is_some_and(|at| Timestamp::now() < STUCK_POD_TIME.after(at))
        };
        let is_rolling = part == Part::Api && config.is_highly_available();
        while is_rolling && self.pods(plane, &[part]).await?.iter().any(is_draining) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Deletes the addons of these parts, and returns once their pods are gone.
    async fn remove(
        &self,
        plane: &Plane,
        parts: &[Part],
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.delete_addons(plane, parts, reporter).await?;
        let labels = Some(self.builder(plane).selector(parts));
        let pods = ObjectSelection::Selected { labels, fields: None, min_count: 0 };
        let criteria = WaitCriteria {
            conditions: vec!["delete".parse().map_err(StepError::permanent)?],
            ..WaitCriteria::default()
        };
        self.wait(Resource::of::<Pod>(), pods, criteria, self.context.step_timeout, reporter).await
    }

    async fn delete_addons(
        &self,
        plane: &Plane,
        parts: &[Part],
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        for part in parts {
            let addon = self.addon(plane, &part.name()).await?;
            addon.delete(&ApplyOptions::default(), &report_waits(reporter)).await?;
        }
        Ok(())
    }

    /// Removes the trial that a cancelled flow has left running, if there is one.
    async fn remove_trial(&self, plane: &Plane, reporter: Reporter<'_>) -> Result<(), StepError> {
        if self.pods(plane, &[Part::Trial]).await?.is_empty() {
            return Ok(());
        }
        self.remove(plane, &[Part::Trial], reporter).await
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
        if data == ExpectedData::Required {
            self.check_volumes(plane).await?;
        }
        self.remove_trial(plane, reporter).await?;
        apply(&addon, self.builder(plane).base(), reporter).await.map(|()| PORTS)
    }

    async fn addresses(
        &self,
        plane: &Plane,
        reporter: Reporter<'_>,
    ) -> Result<Vec<String>, StepError> {
        let name = self.builder(plane).name(Part::Api);
        let client = self.hub.client(&self.host.cluster).await?;
        if self.host.load_balancer {
            self.wait(
                Resource::of::<core::Service>(),
                ObjectSelection::Named(name.clone()),
                WaitCriteria::default(),
                self.context.step_timeout,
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

    async fn config(
        &self,
        plane: &Plane,
        version: KubernetesVersion,
        ports: Ports,
        token: JoinToken,
    ) -> Result<ControlPlaneConfig, StepError> {
        let builder = self.builder(plane);
        let domain = plane.spec.domain();
        let host_of = |part| format!("{}.{}.svc", builder.name(part), self.host.namespace());
        let etcd_hosts = Vec::from_iter(builder.parts(Component::Etcd).into_iter().map(host_of));
        let etcd_address = |host: &String| format!("{host}:{}", ports.etcd);
        let agent = AgentSettings {
            token,
            hub: self.host.hub.clone(),
            domain: domain.clone(),
            etcd: etcd_address(&etcd_hosts[0]),
            further_etcd: etcd_hosts[1..].iter().map(etcd_address).collect(),
            egress: format!("{SCRATCH}/egress.sock"),
            secret: builder.agent_name().parse().ok(),
            outer_ca: self.context.outer_ca.clone(),
        };
        Ok(ControlPlaneConfig {
            version,
            domain,
            networks: plane.spec.networks,
            ports,
            bind: Ipv4Addr::UNSPECIFIED,
            advertise: plane.status.advertised(),
            api_host: host_of(Part::Api),
            etcd_hosts,
            has_old_etcd: plane.spec.images.etcd.is_some() && !self.host.high_availability,
            settings: plane.status.settings.clone(),
            audit_log: "-".to_owned(),
            hosts: Vec::new(),
            data: format!("{VOLUME}/etcd"),
            scratch: SCRATCH.to_owned(),
            etcd_prefix_index: plane.status.etcd_prefix_index,
            quota: plane.etcd_quota(),
            agent: Some(agent),
        })
    }

    async fn start(
        &self,
        plane: &Plane,
        component: Component,
        config: &ControlPlaneConfig,
        files: BTreeMap<String, String>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        match self.builder(plane).parts(component)[..] {
            [part] => self.roll_out(plane, part, config, &files, reporter).await,
            _ => self.start_members(plane, config, &files, reporter).await,
        }
    }

    async fn try_settings(
        &self,
        plane: &Plane,
        config: &ControlPlaneConfig,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let trial = config.for_trial(PORTS);
        let outcome =
            self.roll_out(plane, Part::Trial, &trial, &trial.trial_files()?, reporter).await;
        self.remove(plane, &[Part::Trial], reporter).await.and(outcome)
    }

    async fn stop(
        &self,
        plane: &Plane,
        component: Component,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.remove(plane, &self.builder(plane).parts(component), reporter).await
    }

    async fn erase(&self, plane: &Plane, reporter: Reporter<'_>) -> Result<(), StepError> {
        self.remove_trial(plane, reporter).await?;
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
