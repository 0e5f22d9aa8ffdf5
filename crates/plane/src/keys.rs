//! A plane's CAs, the certificates of its components, and the stages in which the CAs are replaced.

use serde::{Deserialize, Serialize};
use towline_api::v1::RotationPhase;
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser, Period};
use towline_pki::{Authority, CertificateProfile, Error, Key, Usage};
use towline_runtime::yaml;

const CLUSTER_CA: &str = "kubernetes";
/// A pod that has run through more rotations than this must be restarted.
const MAX_CROSS_SIGNATURES: usize = 4;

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
    /// How many rotations lie between the plane's first keys and these.
    #[serde(default)]
    pub(crate) generation: u32,
    /// The cluster's CA as its predecessor signed it, then that one as its own predecessor signed it, and so
    /// on, as PEM. A pod that read an earlier CA at its start verifies the API server through these.
    #[serde(default)]
    cross_signatures: Vec<String>,
    /// During a rotation, the keys that are accepted and not used: first the new ones, and then the old.
    #[serde(default)]
    standby: Option<Box<Keys>>,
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
        Self::with_cluster_ca(&Authority::generate(CLUSTER_CA)?)
    }

    fn with_cluster_ca(cluster: &Authority) -> Result<Self, Error> {
        let pair = |ca: &Authority| KeyPair {
            certificate: ca.certificate().to_pem(),
            key: ca.expose_key_pem(),
        };
        let signing = Key::generate()?;
        Ok(Self {
            cluster: pair(cluster),
            etcd: pair(&Authority::generate("etcd")?),
            front_proxy: pair(&Authority::generate("front proxy")?),
            signing: KeyPair { certificate: signing.public_pem(), key: signing.expose_pem() },
            generation: 0,
            cross_signatures: Vec::new(),
            standby: None,
        })
    }

    /// Generates the next keys as the standby ones, unless a rotation is under way.
    pub(crate) fn add_successor(&mut self) -> Result<(), Error> {
        if self.standby.is_some() {
            return Ok(());
        }
        let current = Authority::from_pem(&self.cluster.certificate, &self.cluster.key)?;
        let (cluster, signed) = current.cross_signed(CLUSTER_CA)?;
        let chain = [signed.to_pem()].into_iter().chain(self.cross_signatures.clone());
        self.standby = Some(Box::new(Self {
            generation: self.generation + 1,
            cross_signatures: chain.take(MAX_CROSS_SIGNATURES).collect(),
            ..Self::with_cluster_ca(&cluster)?
        }));
        Ok(())
    }

    /// Starts using the next keys, and keeps accepting the old ones.
    pub(crate) fn activate_successor(&mut self) {
        if let Some(next) = self.standby.take_if(|next| next.generation > self.generation) {
            let old = std::mem::replace(self, *next);
            self.standby = Some(Box::new(old));
        }
    }

    pub(crate) fn drop_predecessor(&mut self) {
        self.standby.take_if(|old| old.generation < self.generation);
    }

    /// Returns the phase that a plane is in if it starts with these keys.
    pub(crate) fn rotation(&self) -> Option<RotationPhase> {
        self.standby.as_ref().map(|_| RotationPhase::Preparing)
    }

    /// Lists the keys that are accepted, starting with those in use.
    pub(crate) fn accepted(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.standby.as_deref())
    }

    /// Returns the accepted certificates of one CA, or the accepted public keys, as PEM.
    pub(crate) fn bundle(&self, part: fn(&Self) -> &KeyPair) -> String {
        self.accepted().map(|keys| part(keys).certificate.as_str()).collect()
    }

    /// Returns the cluster's accepted CAs as PEM, starting with the one that issues certificates.
    pub fn cluster_bundle(&self) -> String {
        self.bundle(|keys| &keys.cluster)
    }

    /// Adds the cross-signatures to a certificate from the cluster's CA.
    pub(crate) fn with_chain(&self, leaf: KeyPair) -> KeyPair {
        KeyPair { certificate: leaf.certificate + &self.cross_signatures.concat(), key: leaf.key }
    }

    /// Returns a kubeconfig, as YAML, that trusts the cluster's CA and authenticates to `server` with `pair`.
    pub fn kubeconfig(&self, server: &str, pair: &KeyPair) -> String {
        let mut kubeconfig = Kubeconfig::default();
        let cluster = KubeconfigCluster::new(server.to_owned(), Some(&self.cluster_bundle()));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stage_of_a_rotation_can_be_repeated() {
        let mut keys = Keys::generate().unwrap();
        let old = keys.cluster_bundle();
        let generations = |keys: &Keys| Vec::from_iter(keys.accepted().map(|one| one.generation));
        keys.add_successor().unwrap();
        let new = keys.cluster_bundle().strip_prefix(&old).unwrap().to_owned();
        keys.add_successor().unwrap();
        keys.drop_predecessor();
        assert_eq!(generations(&keys), [0, 1]);
        for _ in 0..2 {
            keys.activate_successor();
            keys.add_successor().unwrap();
            assert_eq!(keys.cluster_bundle(), format!("{new}{old}"));
        }
        keys.drop_predecessor();
        keys.activate_successor();
        assert_eq!((generations(&keys), keys.cluster_bundle()), (vec![1], new));
    }
}
