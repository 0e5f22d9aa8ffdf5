//! A plane's CAs, and the certificates of its components.

use serde::{Deserialize, Serialize};
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser, Period};
use towline_pki::{Authority, CertificateProfile, Error, Key, Usage};
use towline_runtime::yaml;

/// A certificate and its private key.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyPair {
    /// The certificate, as PEM.
    pub certificate: String,
    /// The private key, as PEM.
    pub key: String,
}

/// A plane's CAs and signing key. etcd and the aggregation layer each have their own CA, so that no
/// certificate from the cluster's CA is accepted by them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    /// The cluster's CA, which signs the certificates of the API server, its clients and the kubelets.
    pub cluster: KeyPair,
    pub(crate) etcd: KeyPair,
    pub(crate) front_proxy: KeyPair,
    /// The key that signs ServiceAccount tokens. Its `certificate` field holds the public key.
    pub(crate) signing: KeyPair,
}

/// The identity for which a certificate is issued.
#[derive(Debug, Clone, Copy, Default)]
pub struct CertificateSubject<'a> {
    /// The base name of the certificate's files.
    pub name: &'a str,
    /// The Kubernetes user, which becomes the common name.
    pub user: &'a str,
    /// The Kubernetes group, which becomes the organisation.
    pub group: Option<&'a str>,
    /// The hosts at which the subject serves. If there are none, the certificate is only for a client.
    pub hosts: &'a [&'a str],
}

impl Keys {
    /// Generates the three CAs and the signing key of a new plane.
    pub fn generate() -> Result<Self, Error> {
        let authority = |name| {
            let ca = Authority::generate(name)?;
            Ok::<_, Error>(KeyPair {
                certificate: ca.certificate().to_pem(),
                key: ca.expose_key_pem(),
            })
        };
        let signing = Key::generate()?;
        Ok(Self {
            cluster: authority("kubernetes")?,
            etcd: authority("etcd")?,
            front_proxy: authority("front proxy")?,
            signing: KeyPair { certificate: signing.public_pem(), key: signing.expose_pem() },
        })
    }

    /// Returns a kubeconfig, as YAML, that trusts the cluster's CA and authenticates to `server` with `pair`.
    pub fn kubeconfig(&self, server: &str, pair: &KeyPair) -> String {
        let mut kubeconfig = Kubeconfig::default();
        let cluster = KubeconfigCluster::new(server.to_owned(), Some(&self.cluster.certificate));
        kubeconfig.add(
            "plane",
            None,
            cluster,
            KubeconfigUser::certificate(&pair.certificate, &pair.key),
        );
        yaml::write_for_kubectl(&kubeconfig)
    }
}

impl KeyPair {
    /// Issues a certificate and a new key, with `self` as the CA.
    pub fn issue(&self, subject: &CertificateSubject<'_>, lifetime: Period) -> Result<Self, Error> {
        let usage = if subject.hosts.is_empty() { Usage::Client } else { Usage::Both };
        let (certificate, key) = Authority::from_pem(&self.certificate, &self.key)?
            .issue_with_key(&CertificateProfile {
                organization: subject.group.map(String::from),
                hosts: subject.hosts.iter().map(|host| (*host).to_owned()).collect(),
                ..CertificateProfile::new(subject.user, usage, lifetime)
            })?;
        Ok(Self { certificate: certificate.to_pem(), key: key.expose_pem() })
    }
}
