//! Checking the way from a kubeconfig to a hub, step by step.

mod cluster;
mod path;
mod way;

use serde::Serialize;
use towline_api::{Domain, HubUrl, JoinToken, Period};
use towline_client::{Client, Settings};
use towline_kube::ClusterDomain;
use towline_runtime::Failure;

use crate::Target;

pub struct Wanted {
    /// None if there is no kubeconfig at all.
    pub target: Option<Result<Target, Failure>>,
    /// Whether that is the pod's own cluster.
    pub is_in_pod: bool,
    pub cluster_domain: Option<Domain>,
    /// In place of the config's, the join token's and the installed agent's.
    pub hub: Option<HubUrl>,
    pub config: Result<Option<Settings>, Failure>,
    pub join: Option<JoinToken>,
    /// More to trust at the hub's URL.
    pub outer_ca: Vec<towline_pki::Certificate>,
    /// How long a response is left quiet. By default, a little over the hub's `--keepalive`.
    pub idle_time: Option<Period>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Kubeconfig,
    Rights,
    ClusterDomain,
    Dns,
    Proxy,
    Tls,
    Hub,
    Clock,
    Websocket,
    Credential,
    Version,
    Buffering,
    IdleTimeout,
    /// Last, since any of the others may be why they are not ready.
    Pods,
}

impl Step {
    const ALL: [Self; 14] = [
        Self::Kubeconfig,
        Self::Rights,
        Self::ClusterDomain,
        Self::Dns,
        Self::Proxy,
        Self::Tls,
        Self::Hub,
        Self::Clock,
        Self::Websocket,
        Self::Credential,
        Self::Version,
        Self::Buffering,
        Self::IdleTimeout,
        Self::Pods,
    ];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: Step,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub status: Status,
    /// It may hold any text from a cluster or a proxy.
    pub message: String,
    pub fix: Option<String>,
}

impl Verdict {
    fn ok(message: impl ToString) -> Self {
        Self { status: Status::Ok, message: message.to_string(), fix: None }
    }

    fn skipped(message: impl ToString) -> Self {
        Self { status: Status::Skipped, ..Self::ok(message) }
    }

    fn failed(message: impl ToString, fix: impl ToString) -> Self {
        Self { status: Status::Failed, message: message.to_string(), fix: Some(fix.to_string()) }
    }

    fn warning(message: impl ToString, fix: impl ToString) -> Self {
        Self { status: Status::Warning, ..Self::failed(message, fix) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub cluster_domain: Option<ClusterDomain>,
    pub checks: Vec<Check>,
}

/// The hub's clusters, for a caller who may list them.
#[derive(Default)]
struct Fleet {
    clusters: Vec<towline_api::v1::Cluster>,
    /// Whether the agent in the kubeconfig's cluster belongs to this hub.
    has_installed_agent: bool,
}

impl Fleet {
    fn absent_agents(&self) -> Option<Verdict> {
        let absent: Vec<_> = self
            .clusters
            .iter()
            .filter(|one| !one.connected && one.planned_absence().is_none())
            .collect();
        let first = absent.first()?;
        let why = match (&first.last_error, first.since) {
            (Some(error), _) => format!("has no agent: {error}"),
            (None, Some(since)) => format!("has had no agent since {since:.0}"),
            (None, None) => "has never had an agent".to_owned(),
        };
        let others = Some(absent.len() - 1).filter(|count| *count > 0);
        let others = others.map(|count| format!(" (and {count} more; see: towline cluster list)"));
        Some(Verdict::warning(
            format!("cluster \"{}\" {why}{}", first.name, others.unwrap_or_default()),
            "start its agent; if that runs, read its log, and run towline doctor beside it",
        ))
    }
}

/// Takes the checks in their order.
struct Chart<'a> {
    checks: Vec<Check>,
    show: &'a dyn Fn(&Check),
}

impl Chart<'_> {
    /// Returns whether it has not failed.
    fn note(&mut self, name: Step, verdict: Verdict) -> bool {
        let (has_passed, check) = (verdict.status != Status::Failed, Check { name, verdict });
        (self.show)(&check);
        self.checks.push(check);
        has_passed
    }

    /// Every step up to `last` that has not been taken.
    fn skip_through(&mut self, last: Step, why: &str) {
        for step in Step::ALL.into_iter().take(last as usize + 1).skip(self.checks.len()) {
            self.note(step, Verdict::skipped(why));
        }
    }
}

/// `show` is told of each check as it is done.
pub async fn examine(mut wanted: Wanted, show: &dyn Fn(&Check)) -> Report {
    let mut chart = Chart { checks: Vec::new(), show };
    let has_hub =
        wanted.hub.is_some() || wanted.join.is_some() || !matches!(wanted.config, Ok(None));
    let seen = match wanted.target.take() {
        None if has_hub => {
            chart.skip_through(Step::ClusterDomain, "there is no kubeconfig");
            None
        }
        target => {
            let none =
                || Err(Failure::input("found no kubeconfig in KUBECONFIG or ~/.kube/config"));
            cluster::examine(&mut chart, target.unwrap_or_else(none), &wanted).await
        }
    };
    chart.skip_through(Step::ClusterDomain, "it needs a kubeconfig that works");
    let client = wanted.config.clone().map(|settings| settings.map(Client::new));
    let mut fleet = Fleet::default();
    match way::Way::choose(&wanted, seen.as_ref()) {
        Ok(Some(way)) => {
            way.examine(&mut chart, &wanted, seen.as_ref(), (client, &mut fleet)).await
        }
        Ok(None) => chart.skip_through(Step::IdleTimeout, "no hub is known; name one with --hub"),
        Err(failure) => drop(
            chart
                .note(Step::Dns, Verdict::failed(failure, "mend that, or name the hub with --hub")),
        ),
    }
    chart.skip_through(Step::IdleTimeout, "an earlier step failed");
    let own = if fleet.has_installed_agent { &fleet.clusters[..] } else { &[] };
    let pods =
        seen.as_ref().map_or(Verdict::skipped("no cluster was looked at"), |seen| seen.pods(own));
    let absent = fleet.absent_agents().filter(|_| pods.status != Status::Failed);
    chart.note(Step::Pods, absent.unwrap_or(pods));
    Report { cluster_domain: seen.and_then(|seen| seen.domain), checks: chart.checks }
}
