//! Planes as pods in an enrolled cluster. Each part is an addon there, and so is what outlasts them: Services and a volume.

mod manifests;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use towline_addon::{Addon, Rules};
use towline_api::JoinToken;
use towline_api::addon::Guarded;
use towline_api::objects::{self, KubernetesVersion};
use towline_kube::{Client, KindName, Service};
use towline_ready::{Goal, Target, Which};

use self::manifests::{Maker, PORTS, SCRATCH};
use crate::addons::{apply, aside, wait};
use crate::flow::Tell;
use crate::provider::{Data, Provider, data_is_gone};
use crate::{AgentSettings, Blueprint, Fleet, Part, Plane, Ports, Setback, Yard};

pub(crate) const DEFAULT_VERSION: KubernetesVersion =
    KubernetesVersion { minor: 34, patch: Some(3) };
const BASE: &str = "base";

pub(crate) struct Hosted<'a> {
    pub(crate) fleet: &'a dyn Fleet,
    pub(crate) yard: &'a Yard,
    pub(crate) place: &'a objects::Hosted,
}

/// A change restarts the API server, so the `present` address stays while its name still has it.
fn choose_address(found: impl Iterator<Item = IpAddr>, present: Option<&String>) -> Option<String> {
    let found = found.filter(IpAddr::is_ipv4).map(|address| address.to_string());
    found.min_by_key(|address| (Some(address) != present, address.clone()))
}

impl Hosted<'_> {
    fn maker<'a>(&'a self, plane: &'a Plane) -> Maker<'a> {
        Maker {
            plane,
            place: self.place,
            towline: plane.spec.images.towline.as_ref().unwrap_or(&self.yard.image),
        }
    }

    /// Named by the plane's id, so that it never takes over what an earlier plane, or another hub's, has left.
    async fn addon(&self, plane: &Plane, which: &str) -> Result<Addon, Setback> {
        let (client, name) =
            (self.fleet.client(&self.place.cluster).await?, format!("plane-{}-{which}", plane.id));
        Ok(Addon {
            client,
            name: name.parse().map_err(Setback::stop)?,
            home: self.place.namespace(),
            timeout: self.yard.step_timeout,
        })
    }

    async fn wait(
        &self,
        (api_version, kind): (&str, &str),
        which: Which,
        goal: Goal,
        tell: Tell<'_>,
    ) -> Result<(), Setback> {
        let kind = KindName::Exact { api_version: api_version.to_owned(), kind: kind.to_owned() };
        let targets =
            vec![Target { kind, namespace: Some(self.place.namespace()), which, declared: None }];
        let wanted = towline_ready::Wanted {
            targets,
            goal,
            absences: Vec::new(),
            stable_for: None,
            timeout: self.yard.step_timeout,
        };
        wait(self.fleet.client(&self.place.cluster).await?, &wanted, tell).await
    }

    async fn look(&self, client: &Arc<Client>, path: &str) -> Result<Option<Value>, Setback> {
        match client.get(&format!("/api/v1/namespaces/{}{path}", self.place.namespace())).await {
            Err(error) if error.is_status(StatusCode::FORBIDDEN) => Err(Setback::stop(format!(
                "cluster \"{}\" gives towline:addons too few rights to host a plane: {error}",
                self.place.cluster
            ))),
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(None),
            found => Ok(Some(found?)),
        }
    }
}

#[async_trait(?Send)]
impl Provider for Hosted<'_> {
    async fn prepare(&self, plane: &Plane, data: Data, tell: Tell<'_>) -> Result<Ports, Setback> {
        let (addon, claim) = (self.addon(plane, BASE).await?, self.maker(plane).name(Part::Etcd));
        if self.look(&addon.client, "").await?.is_none() {
            let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": addon.home, "labels": labels}});
            match addon
                .client
                .call(Method::POST, "/api/v1/namespaces", HeaderMap::new(), Some(&namespace))
                .await
            {
                Err(error) if !error.is_status(StatusCode::CONFLICT) => return Err(error.into()),
                _ => {}
            }
        }
        if data == Data::Needed
            && self
                .look(&addon.client, &format!("/persistentvolumeclaims/{claim}"))
                .await?
                .is_none()
        {
            return Err(data_is_gone(
                plane,
                &format_args!(
                    "the PersistentVolumeClaim {}/{claim} of cluster \"{}\"",
                    addon.home, self.place.cluster
                ),
            ));
        }
        apply(&addon, self.maker(plane).base(), tell).await.map(|()| PORTS)
    }

    async fn addresses(&self, plane: &Plane, tell: Tell<'_>) -> Result<Vec<String>, Setback> {
        let (name, client) =
            (self.maker(plane).name(Part::Api), self.fleet.client(&self.place.cluster).await?);
        if self.place.load_balancer {
            self.wait(("v1", "Service"), Which::Named(name.clone()), Goal::default(), tell).await?;
        }
        let found = self.look(&client, &format!("/services/{name}")).await?.unwrap_or_default();
        let urls = if self.place.load_balancer {
            Service(&found).outside()
        } else {
            Service(&found).cluster_ips()
        };
        let mut hosts: Vec<String> = urls.iter().map(|url| url.host().to_owned()).collect();
        hosts.sort_by_key(|host| host.parse::<Ipv4Addr>().is_err());
        let first = hosts
            .first()
            .ok_or_else(|| Setback::passing(format!("the Service {name} has no address")))?;
        // Pods find the API server through Endpoints, which hold no names.
        if first.parse::<Ipv4Addr>().is_err() {
            let found = tokio::net::lookup_host((first.as_str(), PORTS.api)).await;
            let found = found.into_iter().flatten().map(|address| address.ip());
            let chosen = choose_address(found, plane.status.addresses.first())
                .ok_or_else(|| Setback::passing(format!("{first} has no IPv4 address yet")))?;
            hosts.insert(0, chosen);
        }
        Ok(hosts)
    }

    fn blueprint(
        &self,
        plane: &Plane,
        version: KubernetesVersion,
        ports: Ports,
        token: JoinToken,
    ) -> Blueprint {
        let (maker, domain) = (self.maker(plane), plane.spec.domain());
        let [api_host, etcd_host] = [Part::Api, Part::Etcd]
            .map(|part| format!("{}.{}.svc", maker.name(part), self.place.namespace()));
        let agent = AgentSettings {
            token,
            hub: self.place.hub.clone(),
            domain: domain.clone(),
            etcd: format!("{etcd_host}:{}", ports.etcd),
            egress: format!("{SCRATCH}/egress.sock"),
            secret: maker.agent_name().parse().ok(),
            outer_ca: self.yard.outer_ca.clone(),
        };
        Blueprint {
            version,
            domain,
            networks: plane.spec.networks,
            ports,
            bind: Ipv4Addr::UNSPECIFIED,
            advertise: plane.status.advertised(),
            api_host,
            etcd_host,
            hosts: Vec::new(),
            data: format!("{}/etcd", manifests::VOLUME),
            scratch: SCRATCH.to_owned(),
            generation: plane.status.generation,
            quota: plane.etcd_quota(),
            agent: Some(agent),
        }
    }

    async fn start(
        &self,
        plane: &Plane,
        part: Part,
        (blueprint, files): (&Blueprint, BTreeMap<String, String>),
        tell: Tell<'_>,
    ) -> Result<(), Setback> {
        let maker = self.maker(plane);
        let addon = self.addon(plane, part.name()).await?;
        let mut objects = maker.part(part, blueprint, &files);
        towline_kube::openshift::leave_ids_to_cluster(&addon.client, &mut objects).await?;
        apply(&addon, objects, tell).await?;
        self.wait(
            ("apps/v1", "Deployment"),
            Which::Named(maker.name(part)),
            Goal { fail_fast: true, ..Goal::default() },
            tell,
        )
        .await
    }

    async fn stop(&self, plane: &Plane, part: Part, tell: Tell<'_>) -> Result<(), Setback> {
        self.addon(plane, part.name()).await?.delete(&Rules::default(), &aside(tell)).await?;
        let pods = Which::Selected {
            labels: Some(self.maker(plane).selector(part)),
            fields: None,
            least: 0,
        };
        let goal =
            Goal { conditions: vec!["delete".parse().map_err(Setback::stop)?], ..Goal::default() };
        self.wait(("v1", "Pod"), pods, goal, tell).await
    }

    async fn erase(&self, plane: &Plane, tell: Tell<'_>) -> Result<(), Setback> {
        let rules =
            Rules { also_delete: vec![Guarded::Claims], delete_kept: true, ..Rules::default() };
        Ok(self.addon(plane, BASE).await?.delete(&rules, &aside(tell)).await.map(drop)?)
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
