//! Reaching the hub: outer TLS, a WebSocket, the inner TLS, and one greeting.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use towline_api::link::{CONNECT_PATH, Hello, PROTOCOL, Refusal, Remedy, Reply};
use towline_api::{Digest, HUB_SERVER_NAME, HubUrl, Status, printable};
use towline_pki::{Certificate, Credentials, Distrust, Trust};
use towline_runtime::{DialError, Dialer, Failure, Loopback, causes};
use towline_tunnel::websocket::{self, HandshakeError, WebSocket};
use towline_tunnel::{Pipe, message};

/// For the WebSocket, and again for all that follows it.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type LinkStream = tokio_rustls::client::TlsStream<Pipe>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Setback {
    #[error("{0}")]
    Passing(String),
    /// Someone must mend this. It ends an enrolment, where that person is watching; an enrolled
    /// agent keeps trying until it is mended.
    #[error(transparent)]
    Setup(#[from] Failure),
    #[error("the hub refused: {0}")]
    Refused(Refusal),
    #[error("the hub no longer holds it")]
    Gone,
}

impl Setback {
    pub(crate) fn unexpected_reply() -> Self {
        Self::Passing("the hub's reply did not fit the request".to_owned())
    }

    pub(crate) fn needs_enrolment(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.remedy == Remedy::Enrol)
    }

    pub(crate) fn into_failure(self) -> Failure {
        match self {
            Self::Setup(failure) => failure,
            other => Failure::access(other),
        }
    }
}

pub(crate) struct HubDialer {
    /// From `--hub`.
    pub(crate) fixed: Option<HubUrl>,
    pub(crate) outer_ca: Vec<Certificate>,
    /// That address is where the hub itself listens, so it is asked for its own certificate.
    pub(crate) is_direct: bool,
}

/// The way to one address of the hub. It keeps the outer TLS session, which makes a resume quicker.
pub(crate) struct Way {
    url: HubUrl,
    dialer: Dialer,
    tls: Arc<ClientConfig>,
    name: Option<&'static str>,
}

impl Way {
    pub(crate) async fn open(&self, path: &str) -> Result<WebSocket, Setback> {
        let Self { url, dialer, tls, name } = self;
        let mut outer =
            dialer.tls(tls.clone(), *name).await.map_err(|error| no_outer_tls(url, error))?;
        // So that a whole message of the pipe leaves in one system call.
        outer.get_mut().1.set_buffer_limit(Some(256 << 10));
        let host = url.authority();
        let handshake = websocket::connect(outer, &host, path, PROTOCOL);
        in_time(url, async { handshake.await.map_err(|error| no_websocket(url, error)) }).await
    }
}

async fn in_time<T>(
    url: &HubUrl,
    step: impl Future<Output = Result<T, Setback>>,
) -> Result<T, Setback> {
    let late = |_| unreachable(url, format!("no answer within {HANDSHAKE_TIMEOUT:?}"));
    tokio::time::timeout(HANDSHAKE_TIMEOUT, step).await.map_err(late)?
}

impl HubDialer {
    /// Nothing of `hello` leaves until the peer has proved to be the hub whose CA is `pin`.
    pub(crate) async fn greet(
        &self,
        url: &HubUrl,
        pin: Digest,
        credentials: Option<&Credentials>,
        hello: &Hello,
    ) -> Result<(Reply, LinkStream, Way), Setback> {
        let outer_trust = Trust::default().with_hub(pin).with(&self.outer_ca).with_system_roots();
        let way = Way {
            url: url.clone(),
            dialer: route_to(url)?,
            name: self.is_direct.then_some(HUB_SERVER_NAME),
            tls: Arc::new(outer_trust.client_config(None)),
        };
        let pipe = Pipe::new(way.open(CONNECT_PATH).await?);
        let handshake = async {
            let inner = Trust::default().with_hub(pin).client_config(credentials);
            let name = ServerName::try_from(HUB_SERVER_NAME).expect("a valid DNS name");
            let mut stream = TlsConnector::from(Arc::new(inner))
                .connect(name, pipe)
                .await
                .map_err(|error| no_inner_tls(url, error))?;
            message::write(&mut stream, hello).await.map_err(|error| unreachable(url, error))?;
            match message::read(&mut stream).await.map_err(|error| unreachable(url, error))? {
                Reply::Refused(refusal) => Err(Setback::Refused(Refusal {
                    message: printable(&refusal.message, 1000),
                    ..refusal
                })),
                reply => Ok((reply, stream, way)),
            }
        };
        in_time(url, handshake).await
    }
}

pub(crate) fn route_to(url: &HubUrl) -> Result<Dialer, Failure> {
    Ok(Dialer::from_env(url.host(), url.port(), Loopback::Proxied)?)
}

fn unreachable(url: &HubUrl, cause: impl std::fmt::Display) -> Setback {
    Setback::Passing(format!("cannot reach the hub at {url}: {cause}"))
}

fn no_outer_tls(url: &HubUrl, error: DialError) -> Setback {
    let message = match error {
        DialError::Untrusted(why @ Distrust::UnknownCa) => format!(
            "the certificate of {url} {why}: either this is not the hub that made the join token, \
             or its CA was replaced for good while this agent was away, or a load balancer ends TLS there and --outer-ca must name its CA"
        ),
        DialError::Untrusted(why) => format!("the certificate of {url} {why}"),
        other => return unreachable(url, other),
    };
    Setback::Setup(Failure::access(message))
}

fn no_inner_tls(url: &HubUrl, error: std::io::Error) -> Setback {
    let message = match Distrust::of(&error) {
        Some(why @ Distrust::UnknownCa) => format!(
            "the hub at {url} is not the one that made the join token (or has retired that CA): its certificate {why}"
        ),
        Some(why) => format!("the certificate of the hub at {url} {why}"),
        None => return unreachable(url, error),
    };
    Setback::Setup(Failure::access(message))
}

fn no_websocket(url: &HubUrl, error: HandshakeError) -> Setback {
    let HandshakeError::Refused { status, body } = error else {
        return unreachable(
            url,
            format!("{} (a proxy in front of the hub must speak HTTPS to it)", causes(&error)),
        );
    };
    let said = Status::from_response(status, &body);
    if status == StatusCode::GONE {
        Setback::Gone
    } else if status == StatusCode::BAD_REQUEST || status.is_server_error() {
        unreachable(url, said)
    } else {
        unreachable(url, format!("{said} to a WebSocket request for {CONNECT_PATH}"))
    }
}
