//! Implements `towline install agent`.

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::{Map, Value};
use towline_addon::ApplyEvent;
use towline_agent::EnrolmentInfo;
use towline_api::v1::NewJoinToken;
use towline_api::v1::{self, NewCluster, RelabelRequest};
use towline_api::{ClusterName, Group, HubUrl, JoinToken, Labels, Namespace, Period};
use towline_client::Client;
use towline_kube::{Api, ClusterDomain};
use towline_pki::Certificate;
use towline_runtime::Failure;

use crate::cluster_dns::is_loopback;
use crate::installation::{Installation, Reporter, Target, restart_if_not_serving};
use crate::installer::Installer;
use crate::manifests::agent::{JOIN_KEY, build, join_secret};
use crate::options::{AgentOptions, OptionChanges};
use crate::part::Part;
use crate::views::{RbacObject, unless_forbidden};

/// The lifetime of the join token, which allows for a slow first pull of the image.
const JOIN_TTL: Period = Period::from_secs(6 * 3600);

/// One run of `towline install agent`.
#[derive(Default)]
pub struct AgentInstaller {
    /// This run's changes to the stored options.
    pub changes: OptionChanges,
    /// The join token to use. With `None`, the hub is asked for one if the agent needs it.
    pub join: Option<JoinToken>,
    /// Labels to set on the cluster in the hub. Setting them needs a config for that hub.
    pub labels: Labels,
    /// Enrols again, even if the agent has an identity or another agent uses the cluster's name.
    pub rejoin: bool,
    /// Takes over existing objects that `towline install` did not create.
    pub adopt: bool,
}

/// The result of installing an agent.
pub struct InstalledAgent {
    /// The namespace in which the agent runs.
    pub namespace: Namespace,
    /// The name under which the agent is enrolled.
    pub cluster: ClusterName,
    /// The URL of the hub, as the agent's identity records it.
    pub hub: HubUrl,
    /// The cluster domain, if it was given or could be detected.
    pub domain: Option<ClusterDomain>,
    /// Whether a request has passed through the tunnel. Without a config for the agent's hub, none is sent.
    pub is_tunnel_verified: bool,
    /// The groups that are bound to `cluster-admin`.
    pub admin_groups: Vec<Group>,
    /// The only groups that the agent impersonates. `None` allows every group.
    pub allowed_groups: Option<Vec<Group>>,
}

pub(crate) fn belongs_to_hub(enrolment: &EnrolmentInfo, hub: &v1::HubInfo) -> bool {
    enrolment.ca == hub.ca || enrolment.hub == hub.url
}

/// A hub that the user has a config for.
struct ConfiguredHub<'a> {
    client: &'a Client,
    info: v1::HubInfo,
}

impl Installer for AgentInstaller {
    const PART: Part = Part::Agent;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        let join = self.join.as_ref().map(JoinToken::expose);
        Ok(build(
            namespace,
            &self.changes.merged_over(earlier.unwrap_or(&Map::new()))?,
            join.as_deref(),
        ))
    }
}

impl AgentInstaller {
    /// Returns the hub to register the cluster with and to verify the tunnel through. Returns `None` if the
    /// agent belongs, or will belong, to another hub than the config's.
    async fn matching_hub<'a>(
        &self,
        client: Option<&'a Client>,
        enrolment: Option<&EnrolmentInfo>,
        reporter: Reporter<'_>,
    ) -> Result<Option<ConfiguredHub<'a>>, Failure> {
        let Some(client) = client else { return Ok(None) };
        let is_needed = self.join.is_none() && (enrolment.is_none() || self.rejoin);
        let info = match client.hub().await {
            Ok(info) => info,
            Err(error) if is_needed => return Err(error.into()),
            Err(error) => {
                reporter(ApplyEvent::Warning(format!("the tunnel will not be checked: {error}")));
                return Ok(None);
            }
        };
        let is_agents_hub = match (&self.join, enrolment) {
            (Some(token), _) => token.hub == info.url,
            (None, Some(enrolment)) => self.rejoin || belongs_to_hub(enrolment, &info),
            (None, None) => true,
        };
        if let (false, None, Some(enrolment)) = (is_agents_hub, &self.join, enrolment) {
            reporter(ApplyEvent::Warning(format!(
                "the agent stays with the hub at {}; to move it to {}, give --rejoin",
                enrolment.hub, info.url
            )));
        }
        Ok(is_agents_hub.then_some(ConfiguredHub { client, info }))
    }

    /// Returns `None` if no new join token is needed, and otherwise whether the hub already has the cluster.
    async fn needs_token(
        &self,
        hub: &ConfiguredHub<'_>,
        name: &ClusterName,
        enrolment: Option<&EnrolmentInfo>,
    ) -> Result<Option<bool>, Failure> {
        let known = hub.client.cluster(name).await?;
        match (&known, enrolment) {
            _ if self.rejoin => {}
            (Some(known), Some(_)) if known.since.is_some() => return Ok(None),
            (Some(known), None) if known.connected => {
                return Err(Failure::input(format!(
                    "the hub's cluster \"{name}\" has an agent already, whose requests would come here; choose another --name, or give --rejoin"
                )));
            }
            _ => {}
        }
        Ok(Some(known.is_some()))
    }

    /// Installs or updates the agent, and waits until it is ready. With a client for the agent's hub, it also
    /// registers the cluster and verifies the tunnel.
    pub fn install<'a>(
        &'a self,
        target: &'a Target,
        hub: Option<&'a Client>,
        reporter: Reporter<'a>,
    ) -> LocalBoxFuture<'a, Result<InstalledAgent, Failure>> {
        Box::pin(
            async move { self.install_at(&target.find(Part::Agent).await?, hub, reporter).await },
        )
    }

    pub(crate) async fn install_at(
        &self,
        installation: &Installation,
        hub: Option<&Client>,
        reporter: Reporter<'_>,
    ) -> Result<InstalledAgent, Failure> {
        let earlier = installation.options().await;
        // A failure to read the options is reported later, so that the user sees every missing permission.
        let mut options: AgentOptions =
            self.changes.merged_over(&earlier.clone().ok().flatten().unwrap_or_default())?;
        installation.check_permissions(&build(&installation.namespace, &options, None)).await?;
        earlier?;
        if !options.bound_groups().contains(&Group::admins())
            && installation.client.goes_through_a_hub().await?
        {
            return Err(Failure::input(
                "this kubeconfig leads through a hub, whose rights would end half way; limit the agent with the cluster's own",
            ));
        }
        installation.check_pod(&options.pod, reporter).await?;
        let domain = installation.check_domain(options.pod.cluster_domain.as_ref(), reporter).await;
        let enrolment = installation.enrolment().await?;
        let before = installation.workload().await?;
        let hub = self.matching_hub(hub, enrolment.as_ref(), reporter).await?;
        let own_name = enrolment.as_ref().map(|enrolment| &enrolment.cluster);
        if let (Some(own), Some(given), None, false) = (
            own_name,
            self.changes.set.get("name").and_then(Value::as_str),
            &self.join,
            self.rejoin,
        ) && own.as_str() != given
        {
            return Err(Failure::input(format!(
                "this cluster is \"{own}\" already; check the kubeconfig's context or, to enrol it as \"{given}\", give --rejoin"
            )));
        }
        let stored = installation
            .secret(&join_secret())
            .await?
            .text(JOIN_KEY)
            .and_then(|token| token.parse::<JoinToken>().ok());
        let name =
            own_name.filter(|_| !self.rejoin).or(options.name.as_ref()).or(own_name).cloned();
        let registration = match (&self.join, &hub) {
            (None, Some(hub)) => {
                let name =
                    name.ok_or_else(|| Failure::input("give the cluster a name, with --name"))?;
                self.needs_token(hub, &name, enrolment.as_ref())
                    .await?
                    .map(|exists| (hub, name, exists))
            }
            (None, None) if enrolment.is_none() && stored.is_none() || self.rejoin => {
                return Err(Failure::input(
                    "there is no config for a hub; set TOWLINE_CONFIG, or put a token from towline cluster add in TOWLINE_JOIN",
                ));
            }
            _ => None,
        };
        if !self.labels.is_empty() && hub.is_none() {
            return Err(Failure::input(
                "--label needs the config of the agent's hub; set TOWLINE_CONFIG",
            ));
        }

        let enrols_at = registration
            .as_ref()
            .map(|(hub, ..)| &hub.info.url)
            .or(self.join.as_ref().map(|token| &token.hub));
        if let Some(url) = options.hub.as_ref().or(enrols_at) {
            let what = format!("the hub's URL, {url} (another goes in --hub)");
            if is_loopback(url.host()) {
                return Err(Failure::input(format!(
                    "cannot use {what}: in a pod that is the pod itself; start the hub with --url"
                )));
            }
            installation.check_host(&what, url.host(), domain.as_ref()).await?;
        }
        if let Some(hub) =
            hub.as_ref().filter(|_| enrols_at.is_some() && options.pod.outer_ca.is_none())
        {
            let ca = hub.client.public_ca().await?.0.as_deref().map(Certificate::bundle);
            options.pod.outer_ca = ca.filter(|ca| *ca != hub.info.ca).or(hub.info.outer_ca.clone());
        }
        match (&registration, &enrolment, &hub) {
            (Some((_, name, false)), Some(_), _) if !self.rejoin => {
                reporter(ApplyEvent::Warning(format!(
                    "the hub had no cluster \"{name}\", so it is added again, with only this run's labels"
                )));
            }
            (None, Some(enrolment), Some(ConfiguredHub { info, .. }))
                if options.hub.is_none() && enrolment.hub != info.url =>
            {
                reporter(ApplyEvent::Warning(format!(
                    "the agent dials {}; if that is gone, give --hub {}",
                    enrolment.hub, info.url
                )));
            }
            _ => {}
        }
        warn_of_other_bindings(installation, &options, reporter).await?;
        let join = match registration {
            Some((hub, name, true)) => {
                let request = NewJoinToken { ttl: JOIN_TTL, rebuilt: false };
                Some(hub.client.join_token(&name, &request).await?.token)
            }
            Some((hub, name, false)) => Some(
                hub.client
                    .add_cluster(&NewCluster { name, labels: self.labels.clone(), ttl: JOIN_TTL })
                    .await?
                    .token,
            ),
            None => self.join.clone().or(stored),
        };
        restart_if_not_serving(&mut options.pod, before.as_ref());
        let objects = build(
            &installation.namespace,
            &options,
            join.as_ref().map(JoinToken::expose).as_deref(),
        );
        installation.roll_out(objects, before.as_ref(), self.adopt, reporter).await?;

        let enrolment = installation.enrolment().await?.ok_or_else(|| {
            Failure::failed("the agent is ready, but its Secret holds no identity")
        })?;
        if let Some(ConfiguredHub { client, .. }) = &hub {
            if !self.labels.is_empty() {
                client
                    .relabel(
                        &enrolment.cluster,
                        &RelabelRequest { set: self.labels.clone(), remove: Vec::new() },
                    )
                    .await?;
            }
            client
                .wait_for_cluster(&enrolment.cluster, installation.timeout, |cause| {
                    reporter(ApplyEvent::Waiting(cause.to_owned()))
                })
                .await?;
        }
        let EnrolmentInfo { cluster, hub: url, .. } = enrolment;
        Ok(InstalledAgent {
            namespace: installation.namespace.clone(),
            cluster,
            hub: url,
            domain,
            is_tunnel_verified: hub.is_some(),
            admin_groups: options.bound_groups(),
            allowed_groups: options.allow_groups,
        })
    }
}

/// Warns of other bindings to `cluster-admin`. One that a manually started agent has left behind would defeat
/// `--no-admin-binding`.
async fn warn_of_other_bindings(
    installation: &Installation,
    options: &AgentOptions,
    reporter: Reporter<'_>,
) -> Result<(), Failure> {
    let admitted = AgentOptions { no_admin_binding: false, ..options.clone() }.bound_groups();
    if !options.no_admin_binding || admitted.is_empty() {
        return Ok(());
    }
    let own = format!("{}/{} ", installation.namespace, installation.part.name());
    let bindings =
        Api::<ClusterRoleBinding>::all(&installation.client).view::<RbacObject>().list().await;
    for binding in unless_forbidden(bindings)?.unwrap_or_default() {
        let owner = binding.metadata.annotation("towline.dev/owner");
        let is_own = owner.is_some_and(|owner| owner.starts_with(&own));
        let group = admitted
            .iter()
            .find(|group| binding.subjects.iter().any(|subject| subject.name == group.as_str()));
        if let Some(group) = group.filter(|_| !is_own && binding.binds_cluster_admin()) {
            let name = &binding.metadata.name;
            reporter(ApplyEvent::Warning(format!(
                "the ClusterRoleBinding {name} binds {group} to cluster-admin all the same"
            )));
        }
    }
    Ok(())
}
