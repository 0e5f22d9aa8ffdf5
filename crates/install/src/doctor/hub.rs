//! Runs the checks that concern the hub, and judges its clock, its versions and the user's credential.

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;
use towline_api::link::path_test::{PathTest, PathTestLine};
use towline_api::{Period, Version, v1};
use towline_client::Client;
use towline_pki::Certificate;
use towline_runtime::Failure;

use super::cluster::ClusterFacts;
use super::endpoint::HubEndpoint;
use super::report::{CheckName, Checklist, Verdict};
use super::{DoctorOptions, streaming};

/// How far in the future an ID token's validity may start.
const CLOCK_LIMIT: SignedDuration = SignedDuration::from_secs(30);

/// `skew` is how far this machine's clock is ahead of the hub's, give or take `uncertainty`.
fn judge_clock(skew: SignedDuration, uncertainty: SignedDuration) -> Verdict {
    let min_skew = skew.abs() - uncertainty;
    let direction = if skew.is_negative() { "behind" } else { "ahead of" };
    let message = format!("this machine is {} s {direction} the hub", skew.abs().as_secs());
    let fix = "run a time service, such as chrony, on both";
    match min_skew {
        _ if min_skew > CLOCK_LIMIT => {
            Verdict::failed(format!("{message}, so tokens may be refused"), fix)
        }
        _ if min_skew.as_secs() >= 5 => Verdict::warning(message, fix),
        _ => Verdict::ok("this machine and the hub agree"),
    }
}

fn judge_versions(own: &Version, hub: &Version, clusters: &[v1::Cluster]) -> Verdict {
    let agents = || {
        clusters.iter().filter_map(|cluster| Some((&cluster.name, cluster.agent_version.as_ref()?)))
    };
    if let Some((name, version)) = agents().find(|(_, version)| version.is_after(hub)) {
        return Verdict::failed(
            format!("the agent of \"{name}\" is {version}, which is newer than the hub's {hub}"),
            "upgrade the hub first",
        );
    }
    match agents().filter(|(_, version)| hub.is_after(version)).count() {
        _ if own.is_after(hub) => Verdict::warning(
            format!("this towline is {own}, which is newer than the hub's {hub}"),
            "upgrade the hub, or take its own binary from /towline/download/",
        ),
        _ if hub.is_after(own) => {
            Verdict::ok(format!("the hub is {hub}, and serves this older {own}"))
        }
        0 => Verdict::ok(format!("all are {hub}")),
        older => Verdict::ok(format!("the hub is {hub}, and serves {older} older agents")),
    }
}

impl HubEndpoint {
    /// Checks the config's token. Also returns the hub's clusters, if that token may list them.
    async fn check_credential(
        &self,
        client: Result<Option<Client>, Failure>,
        first_line: &PathTestLine,
    ) -> (Verdict, Vec<v1::Cluster>) {
        let client = match client {
            Ok(Some(client)) if *client.settings().url() == self.url => client,
            Ok(_) => return (Verdict::skipped("there is no config for this hub"), Vec::new()),
            Err(failure) => {
                return (
                    Verdict::failed(failure, "mend that, or set TOWLINE_CONFIG to another file"),
                    Vec::new(),
                );
            }
        };
        let verdict = match client.whoami().await {
            Ok(_) if self.configured.is_some_and(|ca| ca != first_line.ca) => Verdict::warning(
                "it is accepted, but the config has an earlier CA, which stops working when the rotation is finished",
                "get admin.yaml again or run towline install hub, and then make new kubeconfigs",
            ),
            Ok(me) => {
                let who = me
                    .actor
                    .alias
                    .or(me.actor.user.map(|user| user.to_string()))
                    .unwrap_or_default();
                Verdict::ok(format!(
                    "{who}, with {}; clusters in reach: {}",
                    me.role.map_or("no role".to_owned(), |role| format!("the {role} role")),
                    me.clusters.len()
                ))
            }
            Err(error) => Verdict::failed(error, "run towline login, or get a new token"),
        };
        (verdict, client.clusters().await.unwrap_or_default())
    }

    /// Runs the checks from DNS to the idle timeout, and records the hub's clusters in `fleet`.
    pub(super) async fn check_hub(
        &self,
        checklist: &mut Checklist<'_>,
        options: &DoctorOptions,
        cluster_facts: Option<&ClusterFacts>,
        client: Result<Option<Client>, Failure>,
        fleet: &mut super::Fleet,
    ) {
        let dns = self.check_dns(cluster_facts, options.is_in_pod).await;
        let is_out_of_reach = dns.status == super::CheckStatus::Skipped;
        if !checklist.record(CheckName::Dns, dns) {
            return;
        }
        if is_out_of_reach {
            return checklist
                .skip_through(CheckName::IdleTimeout, "the hub is out of reach from here");
        }
        if !checklist.record(CheckName::Proxy, self.check_proxy().await)
            || !checklist.record(CheckName::Tls, self.check_tls().await)
        {
            return;
        }
        let started = Instant::now();
        let sent = Timestamp::now();
        let first_line = match streaming::run(
            self,
            PathTest { pause: Period::from_secs(0), count: 0 },
        )
        .await
        .first()
        {
            Ok(first_line) => first_line,
            Err(cause) => {
                let fix = "check that the hub runs, and that any load balancer sends every path to it, over HTTPS";
                checklist.record(
                    CheckName::Hub,
                    Verdict::failed(
                        format!("{} does not answer as a towline hub: {cause}", self.url),
                        fix,
                    ),
                );
                return;
            }
        };
        let half = SignedDuration::try_from(started.elapsed() / 2).unwrap_or_default();
        checklist.record(
            CheckName::Hub,
            Verdict::ok(format!(
                "it answers at {}, in {} ms on a new connection",
                self.url,
                started.elapsed().as_millis()
            )),
        );
        checklist.record(
            CheckName::Clock,
            judge_clock(sent.duration_since(first_line.time) + half, half),
        );
        checklist.record(CheckName::Websocket, self.check_websocket(&first_line).await);
        let (credential, clusters) = self.check_credential(client, &first_line).await;
        checklist.record(CheckName::Credential, credential);
        checklist.record(
            CheckName::Version,
            judge_versions(&Version::current(), &first_line.version, &clusters),
        );
        let agents_ca = cluster_facts.and_then(|cluster_facts| {
            Certificate::from_pem(&cluster_facts.enrolment.as_ref()?.0.ca).ok()
        });
        fleet.has_installed_agent = agents_ca.is_some_and(|ca| ca.digest() == first_line.ca);
        fleet.clusters = clusters;
        let buffering =
            async { checklist.record(CheckName::Buffering, streaming::buffering(self).await) };
        let (_, idle) = tokio::join!(
            buffering,
            streaming::idle_timeout(self, first_line.keepalive, options.idle_time)
        );
        checklist.record(CheckName::IdleTimeout, idle);
    }
}

#[cfg(test)]
mod tests {
    use super::super::CheckStatus::{Failed, Ok, Warning};
    use super::*;

    #[test]
    fn a_slow_response_is_not_mistaken_for_clock_skew() {
        for (skew, uncertainty, expected) in
            [(0, 0, Ok), (-6, 0, Warning), (-31, 0, Failed), (31, 0, Failed), (35, 33, Ok)]
        {
            assert_eq!(
                judge_clock(
                    SignedDuration::from_secs(skew),
                    SignedDuration::from_secs(uncertainty)
                )
                .status,
                expected,
                "{skew}"
            );
        }
        assert!(
            judge_clock(SignedDuration::from_secs(-90), SignedDuration::ZERO)
                .message
                .contains("90 s behind")
        );
    }

    #[test]
    fn only_what_is_newer_than_the_hub_is_skew() {
        for (own, agent, expected) in [
            ("1.10.0", "1.10.0", Ok),
            ("1.9.0", "1.2.0", Ok),
            ("1.11.0", "1.10.0", Warning),
            ("1.10.0", "1.10.1", Failed),
        ] {
            let cluster = serde_json::json!({"name": "a", "id": "0101010101010101", "labels": {}, "created": "2030-01-01T00:00:00Z", "connected": true, "agentVersion": agent});
            let verdict = judge_versions(
                &own.parse().unwrap(),
                &"1.10.0".parse().unwrap(),
                &[serde_json::from_value(cluster).unwrap()],
            );
            assert_eq!(verdict.status, expected, "{own} {agent}");
        }
    }
}
