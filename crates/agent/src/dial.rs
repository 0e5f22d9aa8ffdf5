//! Reaching the hub: outer TLS, a WebSocket, the inner TLS, and one greeting.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use towline_api::link::{CONNECT_PATH, Hello, PROTOCOL, Refusal, Remedy, Reply};
use towline_api::{Digest, HUB_SERVER_NAME, HubUrl, Status, printable};
use towline_pki::{Certificate, Credentials, Distrust, Trust};
use towline_runtime::{DialError, Dialer, Failure, Loopback, causes};
use towline_tunnel::websocket::{self, HandshakeError};
use towline_tunnel::{Pipe, message};

/// For all that follows the outer TLS.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) type LinkStream = tokio_rustls::client::TlsStream<Pipe<TokioIo<Upgraded>>>;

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
}

impl HubDialer {
    /// Nothing of `hello` leaves until the peer has proved to be the hub whose CA is `pin`.
    pub(crate) async fn greet(
        &self,
        url: &HubUrl,
        pin: Digest,
        credentials: Option<&Credentials>,
        hello: &Hello,
    ) -> Result<(Reply, LinkStream), Setback> {
        let outer_trust = Trust::default().with_hub(pin).with(&self.outer_ca).with_system_roots();
        let dialer = route_to(url)?;
        let outer = dialer
            .tls(Arc::new(outer_trust.client_config(None)), None)
            .await
            .map_err(|error| no_outer_tls(url, error))?;

        let handshake = async {
            let pipe = websocket::connect(outer, &url.authority(), CONNECT_PATH, PROTOCOL)
                .await
                .map_err(|error| no_websocket(url, error))?;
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
                reply => Ok((reply, stream)),
            }
        };
        let late = |_| unreachable(url, format!("no answer within {HANDSHAKE_TIMEOUT:?}"));
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(late)?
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
             or a load balancer ends TLS there and --outer-ca must name its CA"
        ),
        DialError::Untrusted(why) => format!("the certificate of {url} {why}"),
        other => return unreachable(url, other),
    };
    Setback::Setup(Failure::access(message))
}

fn no_inner_tls(url: &HubUrl, error: std::io::Error) -> Setback {
    let message = match Distrust::of(&error) {
        Some(why @ Distrust::UnknownCa) => format!(
            "the hub at {url} is not the one that made the join token: its certificate {why}"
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
    if status == StatusCode::BAD_REQUEST || status.is_server_error() {
        unreachable(url, said)
    } else {
        unreachable(url, format!("{said} to a WebSocket request for {CONNECT_PATH}"))
    }
}
