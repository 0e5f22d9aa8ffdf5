//! A plane's CAs, and the certificates of its parts.

use serde::{Deserialize, Serialize};
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser, Period};
use towline_pki::{Authority, CertificateProfile, Error, Key, Usage};
use towline_runtime::yaml;

/// PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyPair {
    pub certificate: String,
    pub key: String,
}

/// etcd and the aggregation layer each have a CA apart, so that no certificate of the cluster's opens them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    pub cluster: KeyPair,
    pub(crate) etcd: KeyPair,
    pub(crate) front_proxy: KeyPair,
    /// Signs service accounts' tokens. In place of a certificate it has its public key.
    pub(crate) signing: KeyPair,
}

/// Someone who has a certificate.
#[derive(Debug, Clone, Copy, Default)]
pub struct CertificateSubject<'a> {
    /// Names its files.
    pub name: &'a str,
    pub user: &'a str,
    pub group: Option<&'a str>,
    /// Where it also serves.
    pub hosts: &'a [&'a str],
}

impl Keys {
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
    /// With `self` as the CA.
    pub fn issue(&self, account: &CertificateSubject<'_>, lifetime: Period) -> Result<Self, Error> {
        let usage = if account.hosts.is_empty() { Usage::Client } else { Usage::Both };
        let (certificate, key) = Authority::from_pem(&self.certificate, &self.key)?
            .issue_with_key(&CertificateProfile {
                organization: account.group.map(String::from),
                hosts: account.hosts.iter().map(|host| (*host).to_owned()).collect(),
                ..CertificateProfile::new(account.user, usage, lifetime)
            })?;
        Ok(Self { certificate: certificate.to_pem(), key: key.expose_pem() })
    }
}
