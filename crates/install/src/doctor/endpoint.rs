//! Chooses the hub to check, and connects to it as its agent or its user would.

use std::sync::Arc;

use rustls::ClientConfig;
use towline_api::{Digest, HubUrl};
use towline_pki::{Certificate, Trust};
use towline_runtime::{DialError, Dialer, Failure, Loopback, ProxyError, TlsIo};

use super::DoctorOptions;
use super::cluster::ClusterFacts;

#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
    #[error(transparent)]
    Proxy(#[from] ProxyError),
    #[error(transparent)]
    Dial(#[from] DialError),
}

pub(super) struct HubEndpoint {
    pub(super) url: HubUrl,
    pub(super) tls: Arc<ClientConfig>,
    /// The digest of the hub's CA, from the agent's identity or a join token.
    pub(super) pin: Option<Digest>,
    /// The digest of the hub's CA, from the user's config.
    pub(super) configured: Option<Digest>,
}

impl HubEndpoint {
    /// Returns `None` if no flag, token, config or installed agent names a hub.
    pub(super) fn choose(
        options: &DoctorOptions,
        cluster_facts: Option<&ClusterFacts>,
    ) -> Result<Option<Self>, Failure> {
        let config = options.config.as_ref().ok().and_then(Option::as_ref);
        let enrolment = cluster_facts.and_then(|cluster_facts| cluster_facts.enrolment.as_ref());
        let from_enrolment = enrolment.map(|(enrolment, ca)| {
            (
                &enrolment.hub,
                Certificate::from_pem(&enrolment.ca).ok().map(|ca| ca.digest()),
                ca.clone(),
            )
        });
        let from_token =
            options.join.as_ref().map(|token| (&token.hub, Some(token.pin), Vec::new()));
        let from_config = config.map(|config| (config.url(), None, config.trusted()));
        // In a pod the identity comes first: the join token is old, and the hub may have moved since.
        let known = if options.is_in_pod {
            from_enrolment.or(from_token).or(from_config)
        } else {
            from_token.or(from_config).or(from_enrolment)
        };
        let Some(url) = options.hub.as_ref().or(known.as_ref().map(|(url, ..)| *url)).cloned()
        else {
            return options.config.clone().map(|_| None);
        };
        let (pin, trusted) = known.map(|(_, pin, trusted)| (pin, trusted)).unwrap_or_default();
        let trust = Trust::default().with(&trusted).with(&options.outer_ca).with_system_roots();
        let tls = Arc::new(pin.into_iter().fold(trust, Trust::with_hub).client_config(None));
        Ok(Some(Self {
            url,
            tls,
            pin,
            configured: config.and_then(|config| config.hub_ca()).map(Certificate::digest),
        }))
    }

    pub(super) fn dialer(&self) -> Result<Dialer, ProxyError> {
        let loopback = if self.pin.is_some() { Loopback::Proxied } else { Loopback::Direct };
        Dialer::from_env(self.url.host(), self.url.port(), loopback)
    }

    pub(super) async fn connect(&self) -> Result<TlsIo, ConnectError> {
        Ok(self.dialer()?.tls(self.tls.clone(), None).await?)
    }
}
