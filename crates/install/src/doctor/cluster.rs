//! The steps that concern the cluster: its kubeconfig, rights, domain and pods.

use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use towline_agent::Membership;
use towline_api::{Domain, Group, Namespace};
use towline_kube::{Client, ClusterDomain, DomainSource, Error};
use towline_pki::Certificate;
use towline_ready::State;
use towline_runtime::{DialError, Failure};

use super::{Chart, Step, Verdict, Wanted};
use crate::options::{AgentOptions, HubOptions};
use crate::preflight::found_domain;
use crate::status::{Standing, variable_of};
use crate::{Part, Target, manifests, rights};

/// What the later steps need of the cluster.
pub(super) struct Seen {
    pub(super) client: Arc<Client>,
    pub(super) domain: Option<ClusterDomain>,
    /// Of an installed agent, with what else it trusts.
    pub(super) member: Option<(Membership, Vec<Certificate>)>,
    /// Each with its Deployment.
    pub(super) parts: Vec<(Standing, Value)>,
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

async fn user(client: &Client) -> Result<String, Error> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    match client
        .call(
            Method::POST,
            "/apis/authentication.k8s.io/v1/selfsubjectreviews",
            HeaderMap::new(),
            Some(&review),
        )
        .await
    {
        Ok(answer) => {
            Ok(answer["status"]["userInfo"]["username"].as_str().unwrap_or("its user").to_owned())
        }
        // Before Kubernetes 1.28.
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

impl Seen {
    async fn rights(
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
            let needs = rights::of_an_agent(
                Some(namespace),
                &groups_of(towline_runtime::variable("TOWLINE_ALLOW_GROUPS")),
            );
            let missing = rights::missing(client, None, needs).await?;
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
        for (standing, deployment) in
            self.parts.iter().filter(|(standing, _)| standing.part == Part::Agent)
        {
            let (namespace, account) = (
                standing.namespace.as_ref().unwrap_or(namespace),
                &deployment["spec"]["template"]["spec"]["serviceAccountName"],
            );
            let needs = rights::of_an_agent(
                Some(namespace),
                &groups_of(variable_of(deployment, "TOWLINE_ALLOW_GROUPS").map(str::to_owned)),
            );
            match rights::missing(
                client,
                Some((namespace, account.as_str().unwrap_or("default"))),
                needs,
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
            rights::missing(client, None, rights::to_apply(&objects, namespace)).await
        };
        let for_agent =
            to_install(manifests::agent::all(namespace, &AgentOptions::default(), None)).await?;
        let for_hub =
            to_install(manifests::hub::all(namespace, &HubOptions::default(), None)).await?;
        let to_run =
            rights::missing(client, None, rights::of_an_agent(None, &groups_of(None))).await?;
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

    pub(super) fn pods(&self, clusters: &[towline_api::v1::Cluster]) -> Verdict {
        let is_away = |member: &&Membership| {
            clusters.iter().any(|one| one.name == member.cluster && !one.connected)
        };
        if let Some(Membership { cluster, hub, .. }) =
            self.member.as_ref().map(|(member, _)| member).filter(is_away)
        {
            return Verdict::failed(
                format!("the hub has no link from the agent of \"{cluster}\", which dials {hub}"),
                "if the hub has moved, run towline install agent --hub URL; if not, run this in the agent's pod, with kubectl exec",
            );
        }
        let place = |standing: &Standing| {
            format!(
                "the {} in {}",
                standing.part,
                standing.namespace.as_ref().map_or("", Namespace::as_str)
            )
        };
        match self
            .parts
            .iter()
            .map(|(standing, _)| standing)
            .find(|standing| standing.state != State::Ready)
        {
            Some(standing) => {
                let (namespace, name) = (
                    standing.namespace.as_ref().map_or("", Namespace::as_str),
                    standing.part.name(),
                );
                Verdict::failed(
                    format!("{} is not ready: {}", place(standing), standing.reason),
                    match standing.part {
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
                    .map(|(standing, _)| place(standing))
                    .collect::<Vec<_>>()
                    .join(", ")
            )),
        }
    }
}

/// `told` is each domain that someone has given, and who did.
fn judge_domain(found: Option<&ClusterDomain>, told: &[(String, Domain)]) -> Verdict {
    match (found, told.iter().find(|(_, domain)| found.is_some_and(|found| found.value != *domain)))
    {
        (Some(found), Some((who, domain))) => Verdict::failed(
            format!("{who} says {domain}, but the cluster's domain is {found}"),
            format!(
                "leave out --cluster-domain (from an installed part, with --unset cluster-domain), or make it {}",
                found.value
            ),
        ),
        (Some(found), None) => Verdict::ok(found),
        (None, _) => match told.first() {
            Some((who, domain)) => {
                Verdict::ok(format!("{domain}, from {who}; the cluster does not say"))
            }
            None => Verdict::warning(
                "it is unknown from here, though pods find it in their resolv.conf",
                "if an addon needs it, give --cluster-domain",
            ),
        },
    }
}

/// None if the kubeconfig does not work.
pub(super) async fn examine(
    chart: &mut Chart<'_>,
    target: Result<Target, Failure>,
    wanted: &Wanted,
) -> Option<Seen> {
    let reached = async {
        let target = target.map_err(|failure| {
            Verdict::failed(
                failure,
                "name a kubeconfig with --kubeconfig, and its context with --context",
            )
        })?;
        let failed = |error: Error| Verdict::failed(&error, kubeconfig_fix(&error));
        let user = user(&target.client).await.map_err(failed)?;
        let version = target.client.get("/version").await.map_err(failed)?["gitVersion"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        Ok((target, user, version))
    };
    let (mut target, user, version) =
        reached.await.map_err(|verdict| chart.note(Step::Kubeconfig, verdict)).ok()?;
    let client = target.client.clone();
    chart.note(
        Step::Kubeconfig,
        Verdict::ok(format!("Kubernetes {version} at {}, as {user}", client.server())),
    );
    if wanted.is_in_pod && target.namespace.is_none() {
        target.namespace = client.namespace().parse().ok();
    }

    let mut seen = Seen { client: client.clone(), domain: None, member: None, parts: Vec::new() };
    // Whatever this user may not read is passed over: the next step names that.
    for part in Part::ALL {
        for site in target.all(part).await.unwrap_or_default() {
            seen.parts.extend(site.standing().await.ok().flatten());
            if let (Part::Agent, None, Ok(Some(member))) =
                (part, &seen.member, site.membership().await)
            {
                let ca = site
                    .look("configmaps", &part.own("outer-ca"))
                    .await
                    .ok()
                    .flatten()
                    .unwrap_or_default();
                seen.member = Some((
                    member,
                    Certificate::all_from_pem(ca["data"]["ca.crt"].as_str().unwrap_or_default())
                        .unwrap_or_default(),
                ));
            }
        }
    }
    let namespace = target
        .namespace
        .clone()
        .or_else(|| seen.parts.iter().find(|one| one.0.part != Part::Balancer)?.0.namespace.clone())
        .unwrap_or_else(|| Part::Hub.default_namespace());
    let rights = seen.rights(&user, &namespace, wanted.is_in_pod).await;
    chart.note(
        Step::Rights,
        rights.unwrap_or_else(|error| {
            Verdict::failed(format!("cannot ask for rights: {error}"), kubeconfig_fix(&error))
        }),
    );

    let installed = seen.parts.iter().filter_map(|(standing, deployment)| {
        Some((
            format!("the installed {}", standing.part),
            variable_of(deployment, "TOWLINE_CLUSTER_DOMAIN")?.parse().ok()?,
        ))
    });
    let told: Vec<_> = wanted
        .cluster_domain
        .iter()
        .map(|domain| ("--cluster-domain".to_owned(), domain.clone()))
        .chain(installed)
        .collect();
    let found = found_domain(&client).await;
    chart.note(Step::ClusterDomain, judge_domain(found.as_ref(), &told));
    seen.domain = match (&wanted.cluster_domain, found) {
        (Some(value), _) => {
            Some(ClusterDomain { value: value.clone(), source: DomainSource::Flag })
        }
        (None, found) => found,
    };
    Some(seen)
}
