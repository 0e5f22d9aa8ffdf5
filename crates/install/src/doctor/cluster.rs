//! Runs the checks that concern the cluster: its kubeconfig, permissions, domain and pods.

use std::sync::Arc;

use http::StatusCode;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde::Deserialize;
use serde_json::Value;
use towline_agent::EnrolmentInfo;
use towline_api::{Domain, Group, Namespace};
use towline_kube::{Api, Client, ClusterDomain, DomainSource, Error};
use towline_pki::Certificate;
use towline_ready::ReadinessState;
use towline_runtime::{DialError, Failure};

use super::DoctorOptions;
use super::report::{CheckName, Checklist, Verdict};
use crate::cluster_dns::discover_domain;
use crate::installation::Target;
use crate::options::{AgentOptions, HubOptions};
use crate::part::Part;
use crate::status::PartStatus;
use crate::views::Workload;
use crate::{manifests, permissions};

/// What later checks need to know about the cluster.
pub(super) struct ClusterFacts {
    pub(super) client: Arc<Client>,
    pub(super) domain: Option<ClusterDomain>,
    /// An installed agent's enrolment, with the outer CAs that the agent trusts.
    pub(super) enrolment: Option<(EnrolmentInfo, Vec<Certificate>)>,
    /// The installed parts, each with its workload.
    pub(super) parts: Vec<(PartStatus, Workload)>,
}

fn kubeconfig_fix(error: &Error) -> &'static str {
    match error {
        Error::Unreachable { source: DialError::Untrusted(_), .. } => {
            "the kubeconfig's CA is not this cluster's, or this clock is wrong; get the kubeconfig again"
        }
        Error::Unreachable { source: DialError::Proxy { .. }, .. } => {
            "check HTTPS_PROXY, or put the API server's host in NO_PROXY"
        }
        Error::Unreachable { .. } | Error::Broken(_) => {
            "check the kubeconfig's server and context, and that the cluster runs"
        }
        Error::Rejected(_) | Error::Credentials(_) => {
            "log in to the cluster again, or get a new kubeconfig"
        }
        _ => "check that the kubeconfig's server is a Kubernetes API server",
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServerVersion {
    git_version: String,
}

async fn user(client: &Client) -> Result<String, Error> {
    match Api::<SelfSubjectReview>::all(client).create(&SelfSubjectReview::default()).await {
        Ok(answer) => {
            let status = answer.decode::<SelfSubjectReview>().ok().and_then(|review| review.status);
            let name = status.and_then(|status| status.user_info?.username);
            Ok(name.unwrap_or_else(|| "its user".to_owned()))
        }
        // Kubernetes has no SelfSubjectReview before 1.28.
        Err(error)
            if error.is_status(StatusCode::NOT_FOUND) || error.is_status(StatusCode::FORBIDDEN) =>
        {
            client.get("/api").await.map(|_| "its user".to_owned())
        }
        Err(error) => Err(error),
    }
}

fn groups_of(allowed: Option<String>) -> Vec<String> {
    let all = allowed.unwrap_or_else(|| Group::admins().to_string());
    all.split(',')
        .filter_map(|name| Some(Group::from_short(name.trim()).ok()?.to_string()))
        .collect()
}

impl ClusterFacts {
    async fn check_permissions(
        &self,
        user: &str,
        namespace: &Namespace,
        is_in_pod: bool,
    ) -> Result<Verdict, Error> {
        let client = &self.client;
        let lacks_for_agent = |account: &str, missing| {
            Verdict::failed(
                format!("{account} may not {missing}"),
                "run towline install agent again, which puts its roles and bindings back",
            )
        };
        if is_in_pod && user.ends_with(&format!(":{}", Part::Agent.name())) {
            let required = permissions::required_by_agent(
                Some(namespace),
                &groups_of(towline_runtime::env_var("TOWLINE_ALLOW_GROUPS")),
            );
            let missing =
                permissions::missing(client, permissions::Subject::Caller, required).await?;
            return Ok(missing
                .map_or(Verdict::ok("the agent's account has all that it needs"), |missing| {
                    lacks_for_agent(user, missing)
                }));
        }
        if is_in_pod && user.ends_with(&format!(":{}", Part::Hub.name()))
            || client.goes_through_a_hub().await?
        {
            return Ok(Verdict::skipped(format!("{user} is not one to install anything")));
        }
        for (part_status, workload) in
            self.parts.iter().filter(|(part_status, _)| part_status.part == Part::Agent)
        {
            let namespace = part_status.namespace.as_ref().unwrap_or(namespace);
            let required = permissions::required_by_agent(
                Some(namespace),
                &groups_of(workload.env_value("TOWLINE_ALLOW_GROUPS").map(str::to_owned)),
            );
            match permissions::missing(
                client,
                permissions::Subject::ServiceAccount {
                    namespace,
                    name: workload.service_account(),
                },
                required,
            )
            .await
            {
                Ok(Some(missing)) => {
                    return Ok(lacks_for_agent(
                        &format!("the agent's account in {namespace}"),
                        missing,
                    ));
                }
                Err(error) if !error.is_status(StatusCode::FORBIDDEN) => return Err(error),
                _ => {}
            }
        }
        let to_install = async |objects: Vec<Value>| {
            permissions::missing(
                client,
                permissions::Subject::Caller,
                permissions::required_to_apply(&objects, namespace),
            )
            .await
        };
        let for_agent =
            to_install(manifests::agent::build(namespace, &AgentOptions::default(), None)).await?;
        let for_hub =
            to_install(manifests::hub::build(namespace, &HubOptions::default(), None)).await?;
        let to_run = permissions::missing(
            client,
            permissions::Subject::Caller,
            permissions::required_by_agent(None, &groups_of(None)),
        )
        .await?;
        let fix = "use an administrator's kubeconfig, or give one the output of towline install --dry-run";
        Ok(match (for_agent, for_hub, to_run) {
            (None, None, _) => {
                Verdict::ok(format!("{user} may install a hub and an agent in {namespace}"))
            }
            (Some(missing), Some(_), Some(_)) => Verdict::failed(
                format!("{user} can install nothing and run no agent, and may not {missing}"),
                fix,
            ),
            (Some(missing), ..) => {
                Verdict::warning(format!("to install an agent, {user} must also {missing}"), fix)
            }
            (None, Some(missing), _) => {
                Verdict::warning(format!("to install a hub, {user} must also {missing}"), fix)
            }
        })
    }

    pub(super) fn check_pods(&self, clusters: &[towline_api::v1::Cluster]) -> Verdict {
        let is_disconnected = |enrolment: &&EnrolmentInfo| {
            clusters.iter().any(|one| one.name == enrolment.cluster && !one.connected)
        };
        if let Some(EnrolmentInfo { cluster, hub, .. }) =
            self.enrolment.as_ref().map(|(enrolment, _)| enrolment).filter(is_disconnected)
        {
            return Verdict::failed(
                format!("the hub has no link from the agent of \"{cluster}\", which dials {hub}"),
                "if the hub has moved, run towline install agent --hub URL; if not, run this in the agent's pod, with kubectl exec",
            );
        }
        let place = |part_status: &PartStatus| {
            format!(
                "the {} in {}",
                part_status.part,
                part_status.namespace.as_ref().map_or("", Namespace::as_str)
            )
        };
        match self
            .parts
            .iter()
            .map(|(part_status, _)| part_status)
            .find(|part_status| part_status.state != ReadinessState::Ready)
        {
            Some(part_status) => {
                let namespace = part_status.namespace.as_ref().map_or("", Namespace::as_str);
                let name = part_status.part.name();
                Verdict::failed(
                    format!("{} is not ready: {}", place(part_status), part_status.reason),
                    match part_status.part {
                        Part::Hub | Part::Agent => format!(
                            "if its pod runs, check the way from there: kubectl exec -n {namespace} deployment/{name} -- towline doctor"
                        ),
                        part => format!(
                            "if its pod runs, read its log: kubectl logs -n {namespace} -l {}",
                            part.selector()
                        ),
                    },
                )
            }
            None if self.parts.is_empty() => {
                Verdict::skipped("the cluster has no hub or agent that this user may see")
            }
            None => Verdict::ok(format!(
                "ready: {}",
                self.parts
                    .iter()
                    .map(|(part_status, _)| place(part_status))
                    .collect::<Vec<_>>()
                    .join(", ")
            )),
        }
    }
}

/// Compares the detected domain with those in `configured`, each of which comes with the name of its source.
fn judge_domain(found: Option<&ClusterDomain>, configured: &[(String, Domain)]) -> Verdict {
    match (
        found,
        configured.iter().find(|(_, domain)| found.is_some_and(|found| found.value != *domain)),
    ) {
        (Some(found), Some((origin, domain))) => Verdict::failed(
            format!("{origin} says {domain}, but the cluster's domain is {found}"),
            format!(
                "leave out --cluster-domain (from an installed part, with --unset cluster-domain), or make it {}",
                found.value
            ),
        ),
        (Some(found), None) => Verdict::ok(found),
        (None, _) => match configured.first() {
            Some((origin, domain)) => {
                Verdict::ok(format!("{domain}, from {origin}; the cluster does not say"))
            }
            None => Verdict::warning(
                "it is unknown from here, though pods find it in their resolv.conf",
                "if an addon needs it, give --cluster-domain",
            ),
        },
    }
}

/// Runs the checks up to the cluster domain. Returns `None` if the kubeconfig does not work.
pub(super) async fn check_cluster(
    checklist: &mut Checklist<'_>,
    target: Result<Target, Failure>,
    options: &DoctorOptions,
) -> Option<ClusterFacts> {
    let reached = async {
        let target = target.map_err(|failure| {
            Verdict::failed(
                failure,
                "name a kubeconfig with --kubeconfig, and its context with --context",
            )
        })?;
        let failed = |error: Error| Verdict::failed(&error, kubeconfig_fix(&error));
        let user = user(&target.client).await.map_err(failed)?;
        let version = target.client.get("/version").await.map_err(failed)?;
        let version = ServerVersion::deserialize(version).unwrap_or_default().git_version;
        Ok((target, user, version))
    };
    let (mut target, user, version) =
        reached.await.map_err(|verdict| checklist.record(CheckName::Kubeconfig, verdict)).ok()?;
    let client = target.client.clone();
    checklist.record(
        CheckName::Kubeconfig,
        Verdict::ok(format!("Kubernetes {version} at {}, as {user}", client.server())),
    );
    if options.is_in_pod && target.namespace.is_none() {
        target.namespace = client.namespace().parse().ok();
    }

    let mut cluster_facts =
        ClusterFacts { client: client.clone(), domain: None, enrolment: None, parts: Vec::new() };
    // Whatever this user may not read is skipped here, because the permission check reports it.
    for part in Part::ALL {
        for installation in target.all(part).await.unwrap_or_default() {
            cluster_facts.parts.extend(installation.part_status().await.ok().flatten());
            if let (Part::Agent, None, Ok(Some(enrolment))) =
                (part, &cluster_facts.enrolment, installation.enrolment().await)
            {
                let ca = installation.config_map_entry("outer-ca", "ca.crt").await.ok().flatten();
                let trusted =
                    Certificate::all_from_pem(&ca.unwrap_or_default()).unwrap_or_default();
                cluster_facts.enrolment = Some((enrolment, trusted));
            }
        }
    }
    let namespace = target
        .namespace
        .clone()
        .or_else(|| {
            cluster_facts.parts.iter().find(|one| one.0.part != Part::Balancer)?.0.namespace.clone()
        })
        .unwrap_or_else(|| Part::Hub.default_namespace());
    let verdict = cluster_facts.check_permissions(&user, &namespace, options.is_in_pod).await;
    checklist.record(
        CheckName::Rights,
        verdict.unwrap_or_else(|error| {
            Verdict::failed(format!("cannot ask for rights: {error}"), kubeconfig_fix(&error))
        }),
    );

    let installed = cluster_facts.parts.iter().filter_map(|(part_status, workload)| {
        Some((
            format!("the installed {}", part_status.part),
            workload.env_value("TOWLINE_CLUSTER_DOMAIN")?.parse().ok()?,
        ))
    });
    let configured: Vec<_> = options
        .cluster_domain
        .iter()
        .map(|domain| ("--cluster-domain".to_owned(), domain.clone()))
        .chain(installed)
        .collect();
    let found = discover_domain(&client).await;
    checklist.record(CheckName::ClusterDomain, judge_domain(found.as_ref(), &configured));
    cluster_facts.domain = match (&options.cluster_domain, found) {
        (Some(value), _) => {
            Some(ClusterDomain { value: value.clone(), source: DomainSource::Flag })
        }
        (None, found) => found,
    };
    Some(cluster_facts)
}
