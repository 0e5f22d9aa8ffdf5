//! Outbound connections, directly or through a proxy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use towline_pki::{Trust, UntrustedCertificate};

use crate::proxy::{Loopback, Proxy, ProxyError, authority};
use crate::socket::{Io, Socket};

/// The time limit for the name lookup, TCP, the proxy and TLS together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for one of a host's addresses, when there are others left to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);

/// The client's end of a TLS connection.
pub type TlsIo = tokio_rustls::client::TlsStream<Box<dyn Io>>;

/// Why no connection was made.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// The name lookup or the direct TCP connection failed.
    #[error("{0}")]
    Connect(io::Error),
    /// The proxy could not be reached, or did not open a tunnel.
    #[error("the proxy {proxy} gave no tunnel: {source}")]
    Proxy {
        /// The proxy's `HOST:PORT`.
        proxy: String,
        /// The cause of the failure.
        source: io::Error,
    },
    /// The server's certificate failed verification.
    #[error("its certificate {0}")]
    Untrusted(UntrustedCertificate),
    /// The TLS handshake failed for another reason than the server's certificate.
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
}

/// Opens connections to one host and port, directly or through a proxy.
#[derive(Debug, Clone)]
pub struct Dialer {
    host: String,
    port: u16,
    proxy: Option<Proxy>,
}

impl Dialer {
    /// Creates a dialer that uses no proxy.
    pub fn direct(host: &str, port: u16) -> Self {
        Self { host: host.to_owned(), port, proxy: None }
    }

    /// Creates a dialer that honours `HTTPS_PROXY` and `NO_PROXY`, in upper or lower case.
    pub fn from_env(host: &str, port: u16, loopback: Loopback) -> Result<Self, ProxyError> {
        Ok(Self { proxy: Proxy::from_env(host, loopback)?, ..Self::direct(host, port) })
    }

    /// Creates a dialer that uses the proxy at `url`. An error names `setting` as the source of that URL.
    pub fn through(
        host: &str,
        port: u16,
        setting: &'static str,
        url: &str,
    ) -> Result<Self, ProxyError> {
        Ok(Self { proxy: Proxy::choose(setting, url, "", host)?, ..Self::direct(host, port) })
    }

    /// Returns the host and port of the proxy, if the dialer uses one.
    pub fn proxy(&self) -> Option<(&str, u16)> {
        self.proxy.as_ref().map(|proxy| (&*proxy.host, proxy.port))
    }

    /// Opens a connection without TLS, within 10 seconds.
    pub fn plain(&self) -> BoxFuture<'_, Result<Box<dyn Io>, DialError>> {
        Box::pin(async move { self.open(Instant::now() + DIAL_TIMEOUT).await })
    }

    /// Opens a TLS connection, within 10 seconds. `name` replaces the host in SNI and in the certificate
    /// check.
    pub fn tls<'a>(
        &'a self,
        config: Arc<ClientConfig>,
        name: Option<&'a str>,
    ) -> BoxFuture<'a, Result<TlsIo, DialError>> {
        Box::pin(async move {
            let deadline = Instant::now() + DIAL_TIMEOUT;
            let io = self.open(deadline).await?;
            before(deadline, handshake(io, config, name.unwrap_or(&self.host))).await.map_err(
                |error| {
                    UntrustedCertificate::of(&error)
                        .map_or(DialError::Tls(error), DialError::Untrusted)
                },
            )
        })
    }

    async fn open(&self, deadline: Instant) -> Result<Box<dyn Io>, DialError> {
        let Some(proxy) = &self.proxy else {
            return before(deadline, connect(&self.host, self.port))
                .await
                .map_err(DialError::Connect);
        };
        let tunnel = async {
            let mut io = connect(&proxy.host, proxy.port).await?;
            if proxy.tls {
                let config = Trust::default().with_system_roots().client_config(None);
                io = Box::new(handshake(io, Arc::new(config), &proxy.host).await?);
            }
            proxy.open_tunnel(&mut io, &self.host, self.port).await?;
            Ok(io)
        };
        before(deadline, tunnel).await.map_err(|source| DialError::Proxy {
            proxy: authority(&proxy.host, proxy.port),
            source,
        })
    }
}

async fn before<T>(deadline: Instant, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {DIAL_TIMEOUT:?}"));
    timeout_at(deadline, step).await.map_err(late)?
}

async fn handshake(io: Box<dyn Io>, config: Arc<ClientConfig>, name: &str) -> io::Result<TlsIo> {
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(config).connect(name, io).await
}

/// Tries each of the host's addresses in turn. Each has its own time limit, so that an address that drops
/// packets does not use up all the time.
async fn connect(host: &str, port: u16) -> io::Result<Box<dyn Io>> {
    let mut addresses = tokio::net::lookup_host((host, port)).await?.peekable();
    let mut failure = io::Error::other("the name has no address");
    while let Some(address) = addresses.next() {
        let limit = if addresses.peek().is_some() { ADDRESS_TIMEOUT } else { DIAL_TIMEOUT };
        match timeout(limit, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(Box::new(Socket::new(stream)?)),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}
