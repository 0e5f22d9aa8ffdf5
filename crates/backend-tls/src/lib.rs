//! TLS from the edge to a backend. It encrypts, and **accepts any certificate**.
//!
//! A pod's certificate names no address and has no known CA, and many pods run old servers. rustls
//! refuses certificates of X.509 version 1, small keys, CBC and RSA key exchange, all of which nginx
//! accepts. So these connections use s2n-tls, over the same aws-lc.
//!
//! [`connect`] is the whole interface. This crate does not know HTTP messages, routes or settings.

use std::net::IpAddr;
use std::sync::LazyLock;

use s2n_tls::config::Config;
pub use s2n_tls::error::Error;
use s2n_tls::security::Policy;
use s2n_tls_tokio::TlsConnector;
use towline_runtime::Io;

/// The policy of s2n-tls that offers TLS 1.3 and GCM first, and then the older cipher suites.
const POLICY: &str = "20210825_gcm";

fn config(protocol: &str) -> Result<Config, Error> {
    let mut builder = Config::builder();
    builder.with_system_certs(false)?.set_security_policy(&Policy::from_version(POLICY)?)?;
    // Otherwise a failed handshake is reported only after 10 to 30 s.
    builder.set_application_protocol_preference([protocol])?.set_max_blinding_delay(0)?;
    // SAFETY: No memory is at stake. The call is marked because it turns verification off.
    #[expect(unsafe_code)]
    unsafe {
        builder.disable_x509_verification()?;
    }
    builder.build()
}

/// Performs the TLS handshake over `stream`. `name` is sent by SNI, unless it is an IP address.
pub async fn connect(
    stream: impl Io + 'static,
    name: &str,
    is_http2: bool,
) -> Result<Box<dyn Io>, Error> {
    static HTTP1: LazyLock<Result<Config, Error>> = LazyLock::new(|| config("http/1.1"));
    static HTTP2: LazyLock<Result<Config, Error>> = LazyLock::new(|| config("h2"));
    let config = if is_http2 { &*HTTP2 } else { &*HTTP1 };
    let config = config.as_ref().map_err(|error| Error::application(error.to_string().into()))?;
    let name = if name.parse::<IpAddr>().is_ok() { "" } else { name };
    Ok(Box::new(TlsConnector::new(config.clone()).connect(name, stream).await?))
}
