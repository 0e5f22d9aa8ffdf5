//! The certificate that a replica serves.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio_rustls::TlsAcceptor;
use towline_api::Period;
use towline_pki::{
    Authority, Certificate, CertificateProfile, CertificateSlot, Credentials, Usage,
};
use towline_runtime::Failure;
use towline_runtime::files::{self, DataDir};

use super::startup::{AUTHORITY, failure};
use crate::limits;
use crate::records::{Layout, Records};
use crate::storage::Storage;

const LIFETIME: Period = Period::from_secs(90 * 86_400);
const RELOAD_INTERVAL: Duration = Duration::from_secs(10);

/// Where a replica's certificate comes from.
pub enum Tls {
    /// The service's own CA issues it. All replicas share that CA, and a rebuild keeps it.
    Own,
    /// It is in PEM files, which are read again while the replica runs.
    Files {
        /// The certificate, followed by any intermediates.
        certificate: PathBuf,
        /// The certificate's key.
        key: PathBuf,
        /// The CA to hand to clients, unless the certificate is from a public one.
        ca: Option<PathBuf>,
    },
    /// The replica speaks plain HTTP.
    Off,
}

enum Source {
    Authority(Box<Authority>, CertificateProfile),
    Files { certificate: PathBuf, key: PathBuf },
}

impl Source {
    fn credentials(&self) -> Result<Credentials, Failure> {
        match self {
            Self::Authority(authority, profile) => Ok(authority.credentials(profile)?),
            Self::Files { certificate, key } => {
                Credentials::new(&files::read_certificates(certificate)?, &files::read_text(key)?)
                    .map_err(|problem| files::Error::content(key, problem).into())
            }
        }
    }
}

pub(super) struct Certificates {
    served: Option<(Source, Arc<CertificateSlot>)>,
    /// The CA that clients must trust, as a file and as PEM.
    pub(super) ca_file: Option<PathBuf>,
    pub(super) ca_pem: Option<String>,
}

async fn authority(storage: &Storage) -> Result<Authority, Failure> {
    let stored = storage
        .index
        .read(|view| Ok(view.get_or_default(&Layout::authority_key())?))
        .await
        .map_err(failure)?;
    let opened = storage.key.open(AUTHORITY, &STANDARD.decode(stored).unwrap_or_default());
    let pem = opened
        .map_err(|cause| Failure::failed(format!("cannot read the CA in the index: {cause}")))?;
    let pem = String::from_utf8_lossy(&pem);
    let (certificate, key) = pem.split_at(pem.rfind("-----BEGIN").unwrap_or(0));
    Ok(Authority::from_pem(certificate, key)?)
}

impl Certificates {
    pub(super) async fn load(
        tls: Tls,
        storage: &Storage,
        data_dir: &DataDir,
        hosts: Vec<String>,
    ) -> Result<Self, Failure> {
        let (source, ca_pem) = match tls {
            Tls::Off => return Ok(Self { served: None, ca_file: None, ca_pem: None }),
            Tls::Own => {
                let authority = authority(storage).await?;
                let pem = authority.certificate().to_pem();
                let profile = CertificateProfile {
                    hosts,
                    ..CertificateProfile::new("towline S3", Usage::Server, LIFETIME)
                };
                (Source::Authority(Box::new(authority), profile), Some(pem))
            }
            Tls::Files { certificate, key, ca } => {
                let ca = ca.map(|path| files::read_certificates(&path)).transpose()?;
                (Source::Files { certificate, key }, ca.map(|all| Certificate::bundle(&all)))
            }
        };
        let path = std::path::absolute(data_dir.file("ca.crt")).map_err(Failure::failed)?;
        ca_pem.iter().try_for_each(|pem| files::write_public(&path, pem))?;
        let slot = CertificateSlot::new(source.credentials()?);
        Ok(Self { served: Some((source, slot)), ca_file: ca_pem.is_some().then_some(path), ca_pem })
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        let (_, slot) = self.served.as_ref()?;
        let mut config = towline_pki::server_config(slot.clone(), |_| None);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Some(Arc::new(config).into())
    }

    /// Replaces the certificate at intervals. One that cannot be read leaves the previous one in use.
    pub(super) async fn renew(&self) -> Infallible {
        let Some((source, slot)) = &self.served else { return std::future::pending().await };
        let mut is_failing = false;
        loop {
            tokio::time::sleep(if matches!(source, Source::Files { .. }) {
                RELOAD_INTERVAL
            } else {
                limits::DAY
            })
            .await;
            let renewed = source.credentials().map(|credentials| slot.replace(credentials));
            if let (Err(cause), false) = (&renewed, is_failing) {
                tracing::warn!("keeping the previous certificate: {cause}");
            }
            is_failing = renewed.is_err();
        }
    }
}
