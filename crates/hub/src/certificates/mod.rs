//! The certificates that the hub presents in the outer and the inner TLS, which are renewed while it runs.

mod apps;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio_rustls::TlsAcceptor;
use towline_api::{HUB_SERVER_NAME, HubUrl, Period, Principal, ReplicaId, Version, v1};
use towline_pki::{
    AssertionKey, Authority, Certificate, CertificateProfile, CertificateSlot, Credentials, Trust,
    Usage,
};
use towline_runtime::{Failure, files};

use self::apps::AppCertificates;

const OWN_LIFETIME: Period = Period::from_secs(90 * 86_400);
const OWN_RENEWAL: Period = Period::from_secs(30 * 86_400);
/// How often the provided files are read. They are compared by content, because Kubernetes swaps a mounted
/// Secret by moving a symlink above them.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The PEM files of a certificate that the operator provides. The hub reloads them whenever they change.
#[derive(Clone)]
pub struct TlsFiles {
    /// The certificate chain, with the leaf first.
    pub chain: PathBuf,
    /// The private key of the leaf.
    pub key: PathBuf,
}

/// The inputs to the hub's certificates, apart from its CA.
pub(crate) struct CertificateSettings {
    pub(crate) url: HubUrl,
    /// The hub's other names and addresses, such as those of its Service.
    pub(crate) aliases: Vec<String>,
    pub(crate) replica: ReplicaId,
    pub(crate) tls_files: Option<TlsFiles>,
    pub(crate) outer_ca: Option<PathBuf>,
}

pub(crate) struct Certificates {
    pub(crate) outer: TlsAcceptor,
    url: HubUrl,
    /// The hub's other names and addresses, such as those of its Service.
    aliases: Vec<String>,
    own: Arc<CertificateSlot>,
    replica: ReplicaId,
    mutual: Mutex<MutualTls>,
    provided: Option<Arc<ProvidedCertificate>>,
    apps: Arc<AppCertificates>,
    outer_ca: Option<String>,
}

/// The TLS settings that change when the CA does.
struct MutualTls {
    authority: Arc<Authority>,
    inner: TlsAcceptor,
    as_replica: Arc<ClientConfig>,
    assertion_key: Arc<AssertionKey>,
}

impl MutualTls {
    fn new(
        authority: Arc<Authority>,
        own: &Arc<CertificateSlot>,
        replica: ReplicaId,
    ) -> Result<Self, towline_pki::Error> {
        let inner = towline_pki::mutual_server_config(own.clone(), &authority.trusted())?;
        let as_replica = issue_replica(&authority, replica)?;
        let assertion_key = Arc::new(AssertionKey::of(&authority));
        Ok(Self { authority, inner: Arc::new(inner).into(), as_replica, assertion_key })
    }
}

struct ProvidedCertificate {
    files: TlsFiles,
    slot: Arc<CertificateSlot>,
    chain: Mutex<Vec<Certificate>>,
}

fn issue_own(
    authority: &Authority,
    url: &HubUrl,
    aliases: &[String],
) -> Result<Credentials, towline_pki::Error> {
    let mut hosts: Vec<String> = Vec::new();
    let local = [HUB_SERVER_NAME, "localhost", "127.0.0.1", "::1"];
    for host in [url.host()].into_iter().chain(aliases.iter().map(String::as_str)).chain(local) {
        if !hosts.iter().any(|known| known == host) {
            hosts.push(host.to_owned());
        }
    }
    let base = CertificateProfile::new("towline hub", Usage::Server, OWN_LIFETIME);
    authority.credentials(&CertificateProfile { hosts, principal: Some(Principal::Hub), ..base })
}

fn issue_replica(
    authority: &Authority,
    id: ReplicaId,
) -> Result<Arc<ClientConfig>, towline_pki::Error> {
    let base = CertificateProfile::new("towline replica", Usage::Client, OWN_LIFETIME);
    let credentials = authority
        .credentials(&CertificateProfile { principal: Some(Principal::Replica(id)), ..base })?;
    Ok(Arc::new(
        Trust::default()
            .with_hub(authority.certificate().digest())
            .client_config(Some(&credentials)),
    ))
}

#[derive(Debug, thiserror::Error)]
enum Defect {
    #[error("it is valid only from {from} to {to}")]
    NotCurrent { from: Timestamp, to: Timestamp },
    #[error("it is not for {host}, the host of --url")]
    OtherHost { host: String },
}

/// Returns why a client that comes to `url` would refuse `leaf`, even if it trusts the CA.
fn defect(leaf: &Certificate, url: &HubUrl) -> Option<Defect> {
    let from = leaf.not_before();
    let to = leaf.not_after();
    if !(from..=to).contains(&Timestamp::now()) {
        return Some(Defect::NotCurrent { from, to });
    }
    (!leaf.covers(url.host())).then(|| Defect::OtherHost { host: url.host().to_owned() })
}

impl TlsFiles {
    fn credentials(&self, chain: &[Certificate]) -> Result<Credentials, files::Error> {
        Credentials::new(chain, &files::read_text(&self.key)?).map_err(|problem| {
            files::Error::content(&self.key, format!("{problem} ({})", self.chain.display()))
        })
    }
}

impl ProvidedCertificate {
    /// Loads the files. A defective certificate is still served, since a load balancer in front may not check
    /// it.
    fn load(files: TlsFiles, url: &HubUrl) -> Result<Self, files::Error> {
        let chain = files::read_certificates(&files.chain)?;
        if let Some(defect) = defect(&chain[0], url) {
            tracing::warn!(
                "clients will refuse the certificate in {}: {defect}",
                files.chain.display()
            );
        }
        Ok(Self {
            slot: CertificateSlot::new(files.credentials(&chain)?),
            chain: Mutex::new(chain),
            files,
        })
    }

    /// Switches to a new certificate once its key is there too. The old pair also stays if clients accept it
    /// and would reject the new one.
    fn reload(&self, url: &HubUrl) -> Result<(), files::Error> {
        let chain = files::read_certificates(&self.files.chain)?;
        if chain != *self.chain.lock() {
            if let (Some(defect), None) =
                (defect(&chain[0], url), defect(&self.chain.lock()[0], url))
            {
                return Err(files::Error::content(&self.files.chain, defect));
            }
            self.slot.replace(self.files.credentials(&chain)?);
            *self.chain.lock() = chain;
            tracing::info!("now serving the new certificate in {}", self.files.chain.display());
        }
        Ok(())
    }
}

impl Certificates {
    pub(crate) fn new(
        authority: Authority,
        settings: CertificateSettings,
    ) -> Result<Self, Failure> {
        let CertificateSettings { url, aliases, replica, tls_files, outer_ca } = settings;
        let own = CertificateSlot::new(issue_own(&authority, &url, &aliases)?);
        let provided = tls_files
            .map(|files| ProvidedCertificate::load(files, &url))
            .transpose()?
            .map(Arc::new);
        let authority = Arc::new(authority);
        let apps = Arc::new(AppCertificates::new(authority.clone()));
        let outer_ca = outer_ca.as_deref().map(files::read_certificates).transpose()?;
        let public = provided.as_ref().map_or(&own, |provided| &provided.slot).clone();
        let (own_slot, of_apps, given) = (own.clone(), apps.clone(), provided.clone());
        let mut outer = towline_pki::server_config(public, move |name| match name {
            HUB_SERVER_NAME => Some(own_slot.get()),
            _ => of_apps
                .credentials(name)
                .filter(|_| given.as_ref().is_none_or(|given| !given.chain.lock()[0].covers(name))),
        });
        // OpenSSL prefers AES-256, which is slower and gains nothing here.
        outer.ignore_client_order = true;
        outer.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self {
            outer: Arc::new(outer).into(),
            url,
            aliases,
            outer_ca: outer_ca.as_deref().map(Certificate::bundle),
            mutual: Mutex::new(MutualTls::new(authority, &own, replica)?),
            apps,
            replica,
            own,
            provided,
        })
    }

    pub(crate) fn url(&self) -> &HubUrl {
        &self.url
    }

    /// Returns whether `host` is one of the names by which the hub itself is known.
    pub(crate) fn is_own_host(&self, host: &str) -> bool {
        [self.url.host(), HUB_SERVER_NAME].contains(&host)
            || self.aliases.iter().any(|own| own == host)
    }

    /// Sets the host names that get a certificate from the hub's CA, unless `--tls-cert` covers them.
    pub(crate) fn set_app_hosts(&self, hosts: impl Iterator<Item = String>) {
        self.apps.set_hosts(hosts);
    }

    pub(crate) fn assertion_key(&self) -> Arc<AssertionKey> {
        self.mutual.lock().assertion_key.clone()
    }

    pub(crate) fn authority(&self) -> Arc<Authority> {
        self.mutual.lock().authority.clone()
    }

    /// Returns the acceptor for mutual TLS from agents and other replicas.
    pub(crate) fn inner(&self) -> TlsAcceptor {
        self.mutual.lock().inner.clone()
    }

    /// Returns the TLS settings for dialling another replica.
    pub(crate) fn as_replica(&self) -> Arc<ClientConfig> {
        self.mutual.lock().as_replica.clone()
    }

    /// Switches to `authority` for every certificate that the hub presents or issues.
    pub(crate) fn adopt(
        &self,
        authority: impl Into<Arc<Authority>>,
    ) -> Result<(), towline_pki::Error> {
        let mutual = MutualTls::new(authority.into(), &self.own, self.replica)?;
        self.own.replace(issue_own(&mutual.authority, &self.url, &self.aliases)?);
        self.apps.adopt(mutual.authority.clone());
        *self.mutual.lock() = mutual;
        Ok(())
    }

    pub(crate) fn about(&self) -> v1::HubInfo {
        v1::HubInfo {
            url: self.url.clone(),
            version: Version::current(),
            ca: self.authority().certificate().to_pem(),
            outer_ca: self.outer_ca.clone(),
            given_chain_end: self
                .provided
                .as_ref()
                .and_then(|provided| provided.chain.lock().last().map(Certificate::to_pem)),
        }
    }

    pub(crate) async fn run_renewal(&self) -> Infallible {
        let mut renew_at = OWN_RENEWAL.after(Timestamp::now());
        let mut reported = None;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let mut problem = self
                .provided
                .as_ref()
                .and_then(|provided| provided.reload(&self.url).err())
                .map(|error| error.to_string());
            if Timestamp::now() >= renew_at {
                match self.adopt(self.authority()) {
                    Ok(()) => renew_at = OWN_RENEWAL.after(Timestamp::now()),
                    Err(error) => problem = Some(error.to_string()),
                }
            }
            if let Some(new) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!("{new}; still serving the earlier certificate");
            }
            reported = problem;
        }
    }
}
