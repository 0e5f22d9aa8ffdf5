//! A plane's keys, certificates and kubeconfigs, as files in one folder.

use std::path::{Path, PathBuf};

use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser, Period};
use towline_pki::{Authority, Key, Profile, Usage};
use towline_runtime::{Failure, files, yaml};

use crate::{KUBERNETES_SERVICE, Spec};

const LIFETIME: Period = Period::from_secs(365 * 86_400);

/// Someone who talks to the API server with a certificate.
#[derive(Debug, Clone, Copy, Default)]
pub struct Account<'a> {
    /// Names its files.
    pub name: &'a str,
    pub user: &'a str,
    pub group: Option<&'a str>,
    /// Where it also serves, as a kubelet does.
    pub hosts: &'a [&'a str],
}

#[derive(Debug, Clone)]
pub struct AccountFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub kubeconfig: PathBuf,
}

pub(crate) struct Pki {
    dir: PathBuf,
    server: String,
    cluster: Authority,
}

impl Pki {
    /// etcd and the aggregation layer each get a CA apart, so that no cluster certificate opens them.
    pub(crate) fn create(spec: &Spec, server: String) -> Result<Self, Failure> {
        let pki = Self { dir: spec.dir.clone(), server, cluster: authority(&spec.dir, "ca")? };
        let loopback =
            Account { name: "etcd", user: "etcd", hosts: &["127.0.0.1"], ..Account::default() };
        pki.issue(&authority(&spec.dir, "etcd-ca")?, &loopback)?;
        let front =
            Account { name: "front-proxy", user: "front-proxy-client", ..Account::default() };
        pki.issue(&authority(&spec.dir, "front-proxy-ca")?, &front)?;

        let (service, advertised) = (
            format!("kubernetes.default.svc.{}", spec.domain),
            spec.advertise.map(|ip| ip.to_string()),
        );
        let mut hosts = vec![
            "127.0.0.1",
            "localhost",
            KUBERNETES_SERVICE,
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            &service,
        ];
        hosts.extend(advertised.as_deref());
        pki.issue(
            &pki.cluster,
            &Account { name: "apiserver", user: "kube-apiserver", group: None, hosts: &hosts },
        )?;
        let to_kubelets = Account {
            name: "kubelet-client",
            user: "kube-apiserver-kubelet-client",
            group: Some("system:masters"),
            hosts: &[],
        };
        pki.issue(&pki.cluster, &to_kubelets)?;
        let signing = Key::generate()?;
        files::write_private(&spec.dir.join("service-accounts.key"), signing.expose_pem())?;
        files::write_public(&spec.dir.join("service-accounts.pub"), &signing.public_pem())?;
        Ok(pki)
    }

    /// Returns the certificate and the key, as PEM.
    fn issue(&self, ca: &Authority, account: &Account<'_>) -> Result<(String, String), Failure> {
        let usage = if account.hosts.is_empty() { Usage::Client } else { Usage::Both };
        let (certificate, key) = ca.issue_with_key(&Profile {
            organization: account.group.map(String::from),
            hosts: account.hosts.iter().map(|host| (*host).to_owned()).collect(),
            ..Profile::new(account.user, usage, LIFETIME)
        })?;
        write_pair(&self.dir, account.name, certificate.to_pem(), key.expose_pem())
    }

    pub(crate) fn account(&self, account: &Account<'_>) -> Result<AccountFiles, Failure> {
        let (certificate, key) = self.issue(&self.cluster, account)?;
        let cluster =
            KubeconfigCluster::new(self.server.clone(), Some(&self.cluster.certificate().to_pem()));
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.add(
            account.name,
            None,
            cluster,
            KubeconfigUser::certificate(&certificate, &key),
        );
        let file = |extension| self.dir.join(format!("{}.{extension}", account.name));
        files::write_private(&file("kubeconfig"), yaml::write_for_kubectl(&kubeconfig))?;
        Ok(AccountFiles {
            certificate: file("crt"),
            key: file("key"),
            kubeconfig: file("kubeconfig"),
        })
    }
}

fn authority(dir: &Path, name: &str) -> Result<Authority, Failure> {
    let ca = Authority::generate(&format!("kubernetes {name}"))?;
    write_pair(dir, name, ca.certificate().to_pem(), ca.expose_key_pem())?;
    Ok(ca)
}

fn write_pair(
    dir: &Path,
    name: &str,
    certificate: String,
    key: String,
) -> Result<(String, String), Failure> {
    files::write_private(&dir.join(format!("{name}.key")), &key)?;
    files::write_public(&dir.join(format!("{name}.crt")), &certificate)?;
    Ok((certificate, key))
}
