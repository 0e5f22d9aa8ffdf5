//! Connects to the hub: the outer TLS, a WebSocket, the inner TLS, and the `Hello` exchange.

use std::io;
use std::sync::Arc;

use http::StatusCode;
use rustls::ClientConfig;
use tokio_rustls::TlsConnector;
use towline_api::link::{CONNECT_PATH, Hello, HelloReply, PROTOCOL, Rejection};
use towline_api::{Digest, HUB_SERVER_NAME, HubUrl, Status, printable};
use towline_pki::{Certificate, Credentials, Trust, UntrustedCertificate};
use towline_runtime::{DialError, Dialer, Failure, Loopback};
use towline_tunnel::websocket::{HandshakeError, WebSocket};
use towline_tunnel::{Pipe, message, tls, websocket};

use crate::error::{ConnectError, HANDSHAKE_TIMEOUT, HubError};

pub(crate) type InnerTls = tokio_rustls::client::TlsStream<Pipe>;

pub(crate) struct HubDialer {
    /// The URL in `--hub`, which replaces every other address of the hub.
    pub(crate) url_override: Option<HubUrl>,
    pub(crate) outer_ca: Vec<Certificate>,
    /// Whether the hub itself listens at that URL. The agent then asks for the hub's own certificate.
    pub(crate) is_direct: bool,
}

/// One address of the hub. It keeps the outer TLS session, which makes a resume quicker.
pub(crate) struct HubEndpoint {
    url: HubUrl,
    dialer: Dialer,
    outer: Arc<ClientConfig>,
    pub(crate) inner: TlsConnector,
    name: Option<&'static str>,
}

impl HubEndpoint {
    pub(crate) async fn open(&self, path: &str) -> Result<WebSocket, HubError> {
        let Self { url, dialer, name, .. } = self;
        let mut outer = dialer
            .tls(self.outer.clone(), *name)
            .await
            .map_err(|error| outer_tls_error(url, error))?;
        // A larger buffer lets a whole message of the pipe leave in one system call.
        outer.get_mut().1.set_buffer_limit(Some(256 << 10));
        let binding = tls::channel_binding(outer.get_ref().1);
        let host = url.authority();
        let handshake = websocket::connect(outer, &host, path, PROTOCOL);
        with_handshake_timeout(url, async {
            Ok(handshake.await.map_err(|error| websocket_error(url, error))?.within(binding))
        })
        .await
    }
}

async fn with_handshake_timeout<T>(
    url: &HubUrl,
    step: impl Future<Output = Result<T, HubError>>,
) -> Result<T, HubError> {
    let late = |_| HubError::unreachable(url, ConnectError::Timeout);
    tokio::time::timeout(HANDSHAKE_TIMEOUT, step).await.map_err(late)?
}

impl HubDialer {
    /// Sends `hello` and returns the reply. Nothing is sent until the peer has proved to be the hub whose
    /// CA has the digest `pin`.
    pub(crate) async fn handshake(
        &self,
        url: &HubUrl,
        pin: Digest,
        credentials: Option<&Credentials>,
        hello: &mut Hello,
    ) -> Result<(HelloReply, InnerTls, HubEndpoint), HubError> {
        let outer_trust = Trust::default().with_hub(pin).with(&self.outer_ca).with_system_roots();
        let endpoint = HubEndpoint {
            url: url.clone(),
            dialer: dialer_for(url)?,
            name: self.is_direct.then_some(HUB_SERVER_NAME),
            outer: Arc::new(outer_trust.client_config(None)),
            inner: Arc::new(Trust::default().with_hub(pin).client_config(credentials)).into(),
        };
        let socket = endpoint.open(CONNECT_PATH).await?;
        if let Hello::Link { binding, .. } = hello {
            *binding = socket.binding();
        }
        let handshake = async {
            let mut stream = tls::connect(&endpoint.inner, Pipe::new(socket))
                .await
                .map_err(|error| inner_tls_error(url, error))?;
            message::write(&mut stream, hello)
                .await
                .map_err(|error| HubError::unreachable(url, error))?;
            match message::read(&mut stream)
                .await
                .map_err(|error| HubError::unreachable(url, error))?
            {
                HelloReply::Refused(rejection) => Err(HubError::Refused(Rejection {
                    message: printable(&rejection.message, 1000),
                    ..rejection
                })),
                reply => Ok((reply, stream, endpoint)),
            }
        };
        with_handshake_timeout(url, handshake).await
    }
}

pub(crate) fn dialer_for(url: &HubUrl) -> Result<Dialer, Failure> {
    Ok(Dialer::from_env(url.host(), url.port(), Loopback::Proxied)?)
}

fn outer_tls_error(url: &HubUrl, error: DialError) -> HubError {
    match error {
        DialError::Untrusted(why) => HubError::OuterCertificate { url: url.clone(), why },
        other => HubError::unreachable(url, other),
    }
}

fn inner_tls_error(url: &HubUrl, error: io::Error) -> HubError {
    match UntrustedCertificate::of(&error) {
        Some(UntrustedCertificate::UnknownCa) => HubError::WrongHub { url: url.clone() },
        Some(why) => HubError::InnerCertificate { url: url.clone(), why },
        None => HubError::unreachable(url, error),
    }
}

fn websocket_error(url: &HubUrl, error: HandshakeError) -> HubError {
    let HandshakeError::Refused { status, body } = error else {
        return HubError::unreachable(url, ConnectError::NoWebSocket(error));
    };
    let rejection = Status::from_response(status, &body);
    if status == StatusCode::GONE {
        HubError::Gone
    } else if status == StatusCode::BAD_REQUEST || status.is_server_error() {
        HubError::unreachable(url, ConnectError::Refused(rejection))
    } else {
        HubError::unreachable(url, ConnectError::UnexpectedStatus(rejection))
    }
}
