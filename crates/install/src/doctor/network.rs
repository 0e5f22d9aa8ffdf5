//! Checks the network between this machine and the hub: DNS, any proxy, TLS and WebSocket.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use towline_api::link::path_test::PathTestLine;
use towline_api::link::{CONNECT_PATH, PROTOCOL};
use towline_api::{HUB_SERVER_NAME, Status};
use towline_pki::{Certificate, Trust, UntrustedCertificate};
use towline_runtime::{DialError, Dialer, causes};
use towline_tunnel::Pipe;
use towline_tunnel::websocket::{self, HandshakeError};

use super::cluster::ClusterFacts;
use super::endpoint::HubEndpoint;
use super::report::Verdict;
use crate::cluster_dns::{check_resolvable, service_host};

const STEP_TIMEOUT: Duration = Duration::from_secs(10);

fn trust_fix(why: UntrustedCertificate) -> &'static str {
    match why {
        UntrustedCertificate::UnknownCa => {
            "if a load balancer or a proxy ends TLS there, name its CA with --outer-ca on the hub and its agents, or in TOWLINE_CA; \
             if not, the CA here is another hub's or a retired one, so get the hub's ca.crt or admin.yaml again"
        }
        UntrustedCertificate::Expired | UntrustedCertificate::NotYetValid => {
            "set this machine's clock, or renew the certificate"
        }
        UntrustedCertificate::WrongHost => {
            "use a name that the certificate has, or start the hub with this URL as its --url"
        }
        UntrustedCertificate::Unusable => {
            "give the hub, or its load balancer, a server's certificate"
        }
    }
}

impl HubEndpoint {
    pub(super) async fn check_dns(
        &self,
        cluster_facts: Option<&ClusterFacts>,
        is_in_pod: bool,
    ) -> Verdict {
        let hub_host = self.url.host();
        let dialer = self.dialer().ok();
        let proxy = dialer.as_ref().and_then(Dialer::proxy);
        let host = proxy.map_or(hub_host, |(host, _)| host);
        let cause = match timeout(STEP_TIMEOUT, tokio::net::lookup_host((host, 443))).await {
            _ if host.parse::<std::net::IpAddr>().is_ok() => {
                return Verdict::ok(format!("{host} needs no lookup"));
            }
            Ok(Ok(found)) => {
                let addresses: Vec<_> = found.map(|address| address.ip().to_string()).collect();
                return Verdict::ok(format!("{host} is {}", addresses.join(", ")));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {STEP_TIMEOUT:?}"),
        };
        if let Some(cluster_facts) = cluster_facts.filter(|_| proxy.is_none()) {
            if let Err(cause) =
                check_resolvable(&cluster_facts.client, hub_host, cluster_facts.domain.as_ref())
                    .await
            {
                return Verdict::failed(&cause, format!("in the hub's URL, {}", cause.fix()));
            }
            if service_host(hub_host).is_some() && !is_in_pod {
                return Verdict::skipped(format!(
                    "{hub_host} is a name inside the cluster; run this there, with kubectl exec"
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

    pub(super) async fn check_proxy(&self) -> Verdict {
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

    pub(super) async fn check_tls(&self) -> Verdict {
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

    /// Repeats an agent's first steps: it opens a WebSocket, and starts TLS with the hub's own CA inside it.
    pub(super) async fn check_websocket(&self, first_line: &PathTestLine) -> Verdict {
        let fix = "have the proxy pass the Upgrade and Connection headers over HTTP/1.1; for nginx: proxy_http_version 1.1; \
                   proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade;";
        let refused = |cause: String| {
            Verdict::failed(format!("something on the way does not pass WebSocket: {cause}"), fix)
        };
        let handshake = async {
            let socket = websocket::connect(
                self.connect().await.map_err(|error| refused(error.to_string()))?,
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
            let inner =
                Trust::default().with_hub(self.pin.unwrap_or(first_line.ca)).client_config(None);
            let name = ServerName::try_from(HUB_SERVER_NAME).expect("a valid DNS name");
            TlsConnector::from(Arc::new(inner)).connect(name, Pipe::new(socket)).await.map_err(|error| match UntrustedCertificate::of(&error) {
                Some(UntrustedCertificate::UnknownCa) => Verdict::failed(
                    format!("the hub at {} has another CA than the agent or its join token knows", self.url),
                    "enrol the agent again, with a new join token or towline install agent --rejoin",
                ),
                Some(why) => Verdict::failed(format!("the hub's own certificate {why}"), trust_fix(why)),
                None => refused(format!("it opened, but then: {error}")),
            })
        };
        match timeout(STEP_TIMEOUT * 2, handshake).await {
            Ok(Ok(_)) => Verdict::ok("one opens, and carries the link's own TLS"),
            Ok(Err(verdict)) => verdict,
            Err(_) => refused("no answer came".to_owned()),
        }
    }
}
