//! Outbound connections, directly or through a proxy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsConnector;
use towline_pki::{Trust, UntrustedCertificate};

use crate::proxy::{Loopback, Proxy, ProxyError, authority};
use crate::socket::{Io, Socket};

/// For the name lookup, TCP, the proxy and TLS together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// For one of a host's addresses, when there are others to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);

pub type TlsIo = tokio_rustls::client::TlsStream<Box<dyn Io>>;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("{0}")]
    Connect(io::Error),
    #[error("the proxy {proxy} gave no tunnel: {source}")]
    Proxy { proxy: String, source: io::Error },
    #[error("its certificate {0}")]
    Untrusted(UntrustedCertificate),
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
}

/// The way to one host and port.
#[derive(Debug, Clone)]
pub struct Dialer {
    host: String,
    port: u16,
    proxy: Option<Proxy>,
}

impl Dialer {
    pub fn direct(host: &str, port: u16) -> Self {
        Self { host: host.to_owned(), port, proxy: None }
    }

    /// Honours `HTTPS_PROXY` and `NO_PROXY`, in either case.
    pub fn from_env(host: &str, port: u16, loopback: Loopback) -> Result<Self, ProxyError> {
        Ok(Self { proxy: Proxy::from_env(host, loopback)?, ..Self::direct(host, port) })
    }

    /// Goes through the proxy at `url`, which an error names as `setting`.
    pub fn through(
        host: &str,
        port: u16,
        setting: &'static str,
        url: &str,
    ) -> Result<Self, ProxyError> {
        Ok(Self { proxy: Proxy::choose(setting, url, "", host)?, ..Self::direct(host, port) })
    }

    /// The host and port of the proxy that it goes through, if any.
    pub fn proxy(&self) -> Option<(&str, u16)> {
        self.proxy.as_ref().map(|proxy| (&*proxy.host, proxy.port))
    }

    pub async fn plain(&self) -> Result<Box<dyn Io>, DialError> {
        self.open(Instant::now() + DIAL_TIMEOUT).await
    }

    /// `name` is the name to ask for and to check, where that is not the host.
    pub async fn tls(
        &self,
        config: Arc<ClientConfig>,
        name: Option<&str>,
    ) -> Result<TlsIo, DialError> {
        let deadline = Instant::now() + DIAL_TIMEOUT;
        let io = self.open(deadline).await?;
        before(deadline, handshake(io, config, name.unwrap_or(&self.host))).await.map_err(|error| {
            UntrustedCertificate::of(&error).map_or(DialError::Tls(error), DialError::Untrusted)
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

/// Tries each address in turn, so that one that drops packets does not use up all the time.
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
