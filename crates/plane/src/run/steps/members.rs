//! The steps of a highly available plane: growing and repairing its etcd, and publishing its API's address.

use k8s_openapi::api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset, Endpoints};
use k8s_openapi::api::discovery::v1::{self as discovery, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use towline_kube::{Api, object_meta};

use crate::config::Component;
use crate::error::StepError;
use crate::flow::{Reporter, StepRunner};
use crate::hosted::{HostedProvider, MEMBERS, MemberState};
use crate::run::FlowRun;
use crate::state::Plane;

/// The name of the API server's Service in the namespace `default`.
const SERVICE: &str = "kubernetes";

fn labelled(label: &str, value: &str) -> ObjectMeta {
    let labels = Some([(label.to_owned(), value.to_owned())].into());
    ObjectMeta { labels, ..object_meta(None, SERVICE) }
}

impl FlowRun<'_> {
    fn replicated<'a>(&'a self, plane: &'a Plane) -> Option<HostedProvider<'a>> {
        let host = plane.spec.hosted.as_ref().filter(|host| host.high_availability)?;
        Some(HostedProvider { hub: self.hub, context: self.context, host })
    }

    /// Lets a restore found a new etcd if every volume is gone. Fails if some are left, and too few.
    pub(super) async fn forget_lost_members(&self) -> Result<(), StepError> {
        let plane = self.plane();
        let provider = self.replicated(&plane).filter(|_| !plane.status.etcd_members.is_empty());
        let Some(provider) = provider else { return Ok(()) };
        if !provider.has_lost_all_volumes(&plane).await? {
            return provider.check_volumes(&plane).await;
        }
        self.stop(Component::Etcd, &drop).await?;
        self.update(|status| {
            status.etcd_members.clear();
            status.etcd_learner = None;
        });
        self.save().await
    }

    /// Brings etcd to three members that are ready and up to date. Each change waits for the one before it.
    pub(crate) async fn complete_etcd(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let plane = self.plane();
        let Some(provider) = self.replicated(&plane) else { return Ok(()) };
        for member in 0..MEMBERS {
            self.complete_member(&provider, member, reporter).await?;
        }
        let config = self.config().await?;
        let files = self.files(Component::Etcd, &config)?;
        provider.roll_members(&self.plane(), &config, &files, reporter).await
    }

    /// Takes a member one or more stages further, and fails with a transient error until it is a ready voter.
    /// Each stage is read from etcd's own list, so an interrupted replacement continues where it stopped.
    async fn complete_member(
        &self,
        provider: &HostedProvider<'_>,
        member: usize,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let config = self.config().await?;
        let etcd = self.etcd()?;
        let url = config.peer_url(member);
        let listed = etcd.members().await?;
        if let ([only], 0) = (&listed[..], member)
            && !only.has_url(&url)
        {
            // A single member has known itself by its loopback address.
            etcd.move_member(only, &url).await?;
            return Err(StepError::transient("etcd's first member has a new address"));
        }
        let states = provider.member_states(&self.plane()).await?;
        let mut own = listed.into_iter().find(|listed| listed.has_url(&url));
        let others =
            self.plane().status.joined_members().into_iter().filter(|other| *other != member);
        let others = Vec::from_iter(others.map(|other| states[other].is_ready()));
        if let MemberState::Lost(cause) = &states[member]
            && let Some(lost) = own.take_if(|_| !others.is_empty() && !others.contains(&false))
        {
            tracing::warn!(
                "plane \"{}\": member {member} of etcd is replaced, since {cause}",
                self.plane().name
            );
            etcd.remove_member(&lost).await?;
            self.crash_point("member removed");
        }
        let own = match own {
            Some(own) => own,
            None => {
                self.set_learner(provider, Some(member), reporter).await?;
                if self.plane().status.etcd_members.contains(&member) {
                    provider.wipe_member(&self.plane(), member, reporter).await?;
                }
                let learner = etcd.add_learner(&url).await?;
                self.crash_point("learner added");
                learner
            }
        };
        if self.update(|status| status.etcd_members.insert(member)) {
            self.save().await?;
        }
        let not_ready = |otherwise: String| {
            let cause = match &states[member] {
                MemberState::Starting(cause) if !cause.is_empty() => cause.clone(),
                MemberState::Lost(cause) => format!(": {cause}"),
                _ => otherwise,
            };
            StepError::transient(format!("member {member} of etcd is not ready{cause}"))
        };
        if own.is_learner {
            let files = self.files(Component::Etcd, &config)?;
            provider.start_member(&self.plane(), member, &config, &files, reporter).await?;
            etcd.promote(&own).await.map_err(|error| not_ready(format!(": {error}")))?;
        }
        if self.plane().status.etcd_learner == Some(member) {
            self.set_learner(provider, None, reporter).await?;
        }
        if states[member].is_ready() { Ok(()) } else { Err(not_ready(String::new())) }
    }

    /// Closes the learner's Service to clients, and opens those of the voters. The status follows the Services,
    /// so that an interrupted change is made again.
    async fn set_learner(
        &self,
        provider: &HostedProvider<'_>,
        learner: Option<usize>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let mut plane = self.plane();
        plane.status.etcd_learner = learner;
        provider.apply_base(&plane, reporter).await?;
        self.update(|status| status.etcd_learner = learner);
        self.save().await
    }

    /// Points the Service `kubernetes` at the address that the API servers share.
    pub(crate) async fn publish_endpoints(&self) -> Result<(), StepError> {
        let Plane { name, status, .. } = self.plane();
        let (Some(address), Some(ports)) = (status.advertised(), status.ports) else {
            return Ok(());
        };
        let port_name = Some("https".to_owned());
        let subset = EndpointSubset {
            addresses: Some(vec![EndpointAddress {
                ip: address.to_string(),
                ..Default::default()
            }]),
            ports: Some(vec![EndpointPort {
                name: port_name.clone(),
                port: ports.api.into(),
                ..Default::default()
            }]),
            not_ready_addresses: None,
        };
        let endpoints = Endpoints {
            metadata: labelled("endpointslice.kubernetes.io/skip-mirror", "true"),
            subsets: Some(vec![subset]),
        };
        let slice = EndpointSlice {
            metadata: labelled("kubernetes.io/service-name", SERVICE),
            address_type: "IPv4".to_owned(),
            endpoints: vec![discovery::Endpoint {
                addresses: vec![address.to_string()],
                ..Default::default()
            }]
            .into(),
            ports: Some(vec![discovery::EndpointPort {
                name: port_name,
                port: Some(ports.api.into()),
                ..Default::default()
            }]),
        };
        let client = self.hub.client(&name).await?;
        Api::<Endpoints>::namespaced(&client, "default")
            .apply(SERVICE, "towline", &endpoints)
            .await?;
        Api::<EndpointSlice>::namespaced(&client, "default")
            .apply(SERVICE, "towline", &slice)
            .await?;
        Ok(())
    }
}
