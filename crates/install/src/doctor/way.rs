//! The steps from this machine to the hub: DNS, proxy, TLS, clock, WebSocket, credential and versions.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use towline_api::link::{CONNECT_PATH, PROTOCOL};
use towline_api::way::{Beat, PathTest};
use towline_api::{Digest, HUB_SERVER_NAME, HubUrl, Period, Status, Version, v1};
use towline_client::Client;
use towline_pki::{Certificate, Distrust, Trust};
use towline_runtime::{DialError, Dialer, Failure, Loopback, TlsIo, causes};
use towline_tunnel::Pipe;
use towline_tunnel::websocket::{self, HandshakeError};

use super::cluster::Seen;
use super::{Chart, Step, Verdict, Wanted, path};
use crate::preflight::{service_host, unresolvable};

const STEP_TIME: Duration = Duration::from_secs(10);
/// What an ID token's start is allowed.
const CLOCK_LIMIT: SignedDuration = SignedDuration::from_secs(30);

pub(super) struct Way {
    pub(super) url: HubUrl,
    tls: Arc<ClientConfig>,
    /// The hub's CA, as an agent knows it.
    pin: Option<Digest>,
    /// And as the config does.
    configured: Option<Digest>,
}

fn trust_fix(why: Distrust) -> &'static str {
    match why {
        Distrust::UnknownCa => {
            "if a load balancer or a proxy ends TLS there, name its CA with --outer-ca on the hub and its agents, or in TOWLINE_CA; \
             if not, the CA here is another hub's or a retired one, so get the hub's ca.crt or admin.yaml again"
        }
        Distrust::Expired | Distrust::Early => "set this machine's clock, or renew the certificate",
        Distrust::OtherHost => {
            "use a name that the certificate has, or start the hub with this URL as its --url"
        }
        Distrust::Unfit => "give the hub, or its load balancer, a server's certificate",
    }
}

/// `apart` is how far this machine is ahead of the hub, give or take `doubt`.
fn judge_clock(apart: SignedDuration, doubt: SignedDuration) -> Verdict {
    let (least, way) =
        (apart.abs() - doubt, if apart.is_negative() { "behind" } else { "ahead of" });
    let (message, fix) = (
        format!("this machine is {} s {way} the hub", apart.abs().as_secs()),
        "run a time service, such as chrony, on both",
    );
    match least {
        _ if least > CLOCK_LIMIT => {
            Verdict::failed(format!("{message}, so tokens may be refused"), fix)
        }
        _ if least.as_secs() >= 5 => Verdict::warning(message, fix),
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

impl Way {
    /// None if nothing names a hub.
    pub(super) fn choose(wanted: &Wanted, seen: Option<&Seen>) -> Result<Option<Self>, Failure> {
        let (config, member) = (
            wanted.config.as_ref().ok().and_then(Option::as_ref),
            seen.and_then(|seen| seen.member.as_ref()),
        );
        let of_member = member.map(|(member, ca)| {
            (&member.hub, Certificate::from_pem(&member.ca).ok().map(|ca| ca.digest()), ca.clone())
        });
        let of_token = wanted.join.as_ref().map(|token| (&token.hub, Some(token.pin), Vec::new()));
        let of_config = config.map(|config| (config.url(), None, config.trusted()));
        // A pod's token was used long ago, and the hub may have moved since.
        let known = if wanted.is_in_pod {
            of_member.or(of_token).or(of_config)
        } else {
            of_token.or(of_config).or(of_member)
        };
        let Some(url) = wanted.hub.as_ref().or(known.as_ref().map(|(url, ..)| *url)).cloned()
        else {
            return wanted.config.clone().map(|_| None);
        };
        let (pin, trusted) = known.map(|(_, pin, trusted)| (pin, trusted)).unwrap_or_default();
        let trust = Trust::default().with(&trusted).with(&wanted.outer_ca).with_system_roots();
        let tls = Arc::new(pin.into_iter().fold(trust, Trust::with_hub).client_config(None));
        Ok(Some(Self {
            url,
            tls,
            pin,
            configured: config.and_then(|config| config.hub_ca()).map(Certificate::digest),
        }))
    }

    fn dialer(&self) -> Result<Dialer, Failure> {
        let loopback = if self.pin.is_some() { Loopback::Proxied } else { Loopback::Direct };
        Ok(Dialer::from_env(self.url.host(), self.url.port(), loopback)?)
    }

    pub(super) async fn connect(&self) -> Result<TlsIo, String> {
        self.dialer()
            .map_err(|failure| failure.message)?
            .tls(self.tls.clone(), None)
            .await
            .map_err(|error| error.to_string())
    }

    async fn dns(&self, seen: Option<&Seen>, is_in_pod: bool) -> Verdict {
        let (own, dialer) = (self.url.host(), self.dialer().ok());
        let proxy = dialer.as_ref().and_then(Dialer::proxy);
        let host = proxy.map_or(own, |(host, _)| host);
        let cause = match timeout(STEP_TIME, tokio::net::lookup_host((host, 443))).await {
            _ if host.parse::<std::net::IpAddr>().is_ok() => {
                return Verdict::ok(format!("{host} needs no lookup"));
            }
            Ok(Ok(found)) => {
                let addresses: Vec<_> = found.map(|address| address.ip().to_string()).collect();
                return Verdict::ok(format!("{host} is {}", addresses.join(", ")));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {STEP_TIME:?}"),
        };
        if let Some(seen) = seen.filter(|_| proxy.is_none()) {
            if let Some((cause, fix)) = unresolvable(&seen.client, own, seen.domain.as_ref()).await
            {
                return Verdict::failed(cause, format!("in the hub's URL, {fix}"));
            }
            if service_host(own).is_some() && !is_in_pod {
                return Verdict::skipped(format!(
                    "{own} is a name inside the cluster; run this there, with kubectl exec"
                ));
            }
        }
        let fix = if proxy.is_some() {
            "check HTTPS_PROXY"
        } else {
            "make a DNS record for it, or set HTTPS_PROXY if only a proxy can reach it"
        };
        Verdict::failed(format!("cannot resolve {host}: {cause}"), fix)
    }

    async fn proxy(&self) -> Verdict {
        let dialer = match self.dialer() {
            Ok(dialer) => dialer,
            Err(failure) => return Verdict::failed(failure, "mend or unset HTTPS_PROXY"),
        };
        let authority = self.url.authority();
        match (dialer.plain().await, dialer.proxy()) {
            (Ok(_), Some((host, port))) => Verdict::ok(format!(
                "{host}:{port}, from HTTPS_PROXY, gives a tunnel to {authority}"
            )),
            (Ok(_), None) => {
                Verdict::ok(format!("none is used, and {authority} accepts a connection"))
            }
            (Err(error), Some(_)) => Verdict::failed(
                error,
                format!(
                    "have the proxy allow CONNECT to {authority}, check the password in HTTPS_PROXY, or put the host in NO_PROXY"
                ),
            ),
            (Err(error), None) => Verdict::failed(
                format!("none is used, and {authority} accepts no connection: {error}"),
                "check that the hub runs there and that the firewall lets it through, or set HTTPS_PROXY",
            ),
        }
    }

    async fn tls(&self) -> Verdict {
        let Ok(dialer) = self.dialer() else { return Verdict::skipped("there is no way") };
        match dialer.tls(self.tls.clone(), None).await {
            Ok(io) => {
                let leaf = io
                    .get_ref()
                    .1
                    .peer_certificates()
                    .and_then(|chain| Certificate::from_der(chain.first()?).ok());
                let whose = if leaf.as_ref().and_then(Certificate::principal).is_some() {
                    "the hub's own certificate"
                } else {
                    "the certificate"
                };
                let end = leaf.map_or(Timestamp::MAX, |leaf| leaf.not_after());
                let message = format!("{whose} is trusted, and valid until {end:.0}");
                if end.duration_since(Timestamp::now()).as_hours() < 7 * 24 {
                    Verdict::warning(message, "renew it")
                } else {
                    Verdict::ok(message)
                }
            }
            Err(DialError::Untrusted(why)) => {
                Verdict::failed(format!("the certificate of {} {why}", self.url), trust_fix(why))
            }
            Err(error) => Verdict::failed(
                error,
                "check the URL's port, and that what listens there speaks TLS",
            ),
        }
    }

    /// An agent's first steps: a WebSocket, and in it TLS with the hub's own CA.
    async fn websocket(&self, beat: &Beat) -> Verdict {
        let fix = "have the proxy pass the Upgrade and Connection headers over HTTP/1.1; for nginx: proxy_http_version 1.1; \
                   proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade;";
        let refused = |cause: String| {
            Verdict::failed(format!("something on the way does not pass WebSocket: {cause}"), fix)
        };
        let greet = async {
            let socket = websocket::connect(
                self.connect().await.map_err(refused)?,
                &self.url.authority(),
                CONNECT_PATH,
                PROTOCOL,
            )
            .await;
            let socket = socket.map_err(|error| match error {
                HandshakeError::Refused { status: StatusCode::BAD_REQUEST, body }
                    if body.starts_with(b"{") =>
                {
                    refused("the request reached the hub without its Upgrade header".to_owned())
                }
                HandshakeError::Refused { status, body } => {
                    refused(Status::from_response(status, &body).message)
                }
                other => refused(causes(&other)),
            })?;
            let inner = Trust::default().with_hub(self.pin.unwrap_or(beat.ca)).client_config(None);
            let name = ServerName::try_from(HUB_SERVER_NAME).expect("a valid DNS name");
            TlsConnector::from(Arc::new(inner)).connect(name, Pipe::new(socket)).await.map_err(|error| match Distrust::of(&error) {
                Some(Distrust::UnknownCa) => Verdict::failed(
                    format!("the hub at {} has another CA than the agent or its join token knows", self.url),
                    "enrol the agent again, with a new join token or towline install agent --rejoin",
                ),
                Some(why) => Verdict::failed(format!("the hub's own certificate {why}"), trust_fix(why)),
                None => refused(format!("it opened, but then: {error}")),
            })
        };
        match timeout(STEP_TIME * 2, greet).await {
            Ok(Ok(_)) => Verdict::ok("one opens, and carries the link's own TLS"),
            Ok(Err(verdict)) => verdict,
            Err(_) => refused("no answer came".to_owned()),
        }
    }

    /// With the clusters, for whoever may list them.
    async fn credential(
        &self,
        client: Result<Option<Client>, Failure>,
        beat: &Beat,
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
            Ok(_) if self.configured.is_some_and(|ca| ca != beat.ca) => Verdict::warning(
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

    /// It fills in the hub's clusters.
    pub(super) async fn examine(
        &self,
        chart: &mut Chart<'_>,
        wanted: &Wanted,
        seen: Option<&Seen>,
        (client, fleet): (Result<Option<Client>, Failure>, &mut super::Fleet),
    ) {
        let dns = self.dns(seen, wanted.is_in_pod).await;
        let is_out_of_reach = dns.status == super::Status::Skipped;
        if !chart.note(Step::Dns, dns) {
            return;
        }
        if is_out_of_reach {
            return chart.skip_through(Step::IdleTimeout, "the hub is out of reach from here");
        }
        if !chart.note(Step::Proxy, self.proxy().await) || !chart.note(Step::Tls, self.tls().await)
        {
            return;
        }
        let (began, sent) = (Instant::now(), Timestamp::now());
        let beat = match path::run(self, PathTest { pause: Period::from_secs(0), count: 0 })
            .await
            .first()
        {
            Ok(beat) => beat,
            Err(cause) => {
                let fix = "check that the hub runs, and that any load balancer sends every path to it, over HTTPS";
                chart.note(
                    Step::Hub,
                    Verdict::failed(
                        format!("{} does not answer as a towline hub: {cause}", self.url),
                        fix,
                    ),
                );
                return;
            }
        };
        let half = SignedDuration::try_from(began.elapsed() / 2).unwrap_or_default();
        chart.note(
            Step::Hub,
            Verdict::ok(format!(
                "it answers at {}, in {} ms on a new connection",
                self.url,
                began.elapsed().as_millis()
            )),
        );
        chart.note(Step::Clock, judge_clock(sent.duration_since(beat.time) + half, half));
        chart.note(Step::Websocket, self.websocket(&beat).await);
        let (credential, clusters) = self.credential(client, &beat).await;
        chart.note(Step::Credential, credential);
        chart.note(Step::Version, judge_versions(&Version::current(), &beat.version, &clusters));
        let member = seen.and_then(|seen| Certificate::from_pem(&seen.member.as_ref()?.0.ca).ok());
        fleet.has_installed_agent = member.is_some_and(|ca| ca.digest() == beat.ca);
        fleet.clusters = clusters;
        let buffering = async { chart.note(Step::Buffering, path::buffering(self).await) };
        let (_, idle) =
            tokio::join!(buffering, path::idle_timeout(self, beat.keepalive, wanted.idle_time));
        chart.note(Step::IdleTimeout, idle);
    }
}

#[cfg(test)]
mod tests {
    use super::super::Status::{Failed, Ok, Warning};
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
        for (apart, doubt, expected) in
            [(0, 0, Ok), (-6, 0, Warning), (-31, 0, Failed), (31, 0, Failed), (35, 33, Ok)]
        {
            assert_eq!(
                judge_clock(SignedDuration::from_secs(apart), SignedDuration::from_secs(doubt))
                    .status,
                expected,
                "{apart}"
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
