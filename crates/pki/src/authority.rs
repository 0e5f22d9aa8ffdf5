//! A certificate authority.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, SerialNumber,
};
use towline_api::{Period, Principal};

use crate::rotation::{CrossSignature, RotationHistory, Seed};
use crate::{Certificate, Credentials, Error, Key, PublicKey};

const CA_LIFETIME: Period = Period::from_secs(20 * 365 * 86_400);

/// Certificates start this early, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// The side of a TLS connection that a certificate may authenticate.
#[derive(Debug, Clone, Copy)]
pub enum Usage {
    /// Only a server.
    Server,
    /// Only a client.
    Client,
    /// A server or a client.
    Both,
}

/// Everything that a certificate says, apart from its key.
#[derive(Debug, Clone)]
pub struct CertificateProfile {
    /// The subject's common name, which Kubernetes reads as the user.
    pub common_name: String,
    /// The subject's organization, which Kubernetes reads as a group.
    pub organization: Option<String>,
    /// The DNS names and IP addresses that the certificate is valid for.
    pub hosts: Vec<String>,
    /// The holder's role in towline, which is written as a URI name.
    pub principal: Option<Principal>,
    /// The extended key usage.
    pub usage: Usage,
    /// How long the certificate is valid, from the time of its issue.
    pub lifetime: Period,
}

impl CertificateProfile {
    /// Makes a profile with no organization, hosts or principal.
    pub fn new(common_name: impl Into<String>, usage: Usage, lifetime: Period) -> Self {
        let common_name = common_name.into();
        Self {
            common_name,
            organization: None,
            hosts: Vec::new(),
            principal: None,
            usage,
            lifetime,
        }
    }

    fn params(&self) -> Result<CertificateParams, Error> {
        let mut params = CertificateParams::new(self.hosts.clone())?;
        if let Some(principal) = self.principal {
            params.subject_alt_names.push(SanType::URI(principal.to_string().try_into()?));
        }
        params.distinguished_name = DistinguishedName::new();
        if let Some(organization) = &self.organization {
            params.distinguished_name.push(DnType::OrganizationName, organization);
        }
        params.distinguished_name.push(DnType::CommonName, &self.common_name);
        params.serial_number = Some(SerialNumber::from_slice(&crate::random::<16, [u8; 16]>()));
        let now = SystemTime::now();
        params.not_before = (now - CLOCK_SKEW).into();
        params.not_after = (now + self.lifetime.duration()).into();
        Ok(params)
    }
}

/// A CA with its private key, and the history of the CAs that it replaced.
pub struct Authority {
    certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
    /// The history, or `None` if this CA has replaced no other.
    history: Option<RotationHistory>,
}

fn ca_params(name: &str) -> Result<CertificateParams, Error> {
    // A random suffix makes each name unique, so that a bundle can hold the CAs of several hubs.
    let name = format!("{name} {:08x}", u32::from_be_bytes(crate::random::<4, _>()));
    let mut params = CertificateProfile::new(name, Usage::Both, CA_LIFETIME).params()?;
    // The path length is unlimited, because clients that know only this CA see its successors as
    // intermediates.
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

impl Authority {
    /// Creates a self-signed CA that is valid for 20 years. Its common name is `name` with a random suffix.
    pub fn generate(name: &str) -> Result<Self, Error> {
        Self::of(ca_params(name)?, Key::generate()?)
    }

    fn of(params: CertificateParams, key: Key) -> Result<Self, Error> {
        let certificate = Certificate::from_der(params.self_signed(&key.0)?.der())?;
        Ok(Self { certificate, issuer: Issuer::new(params, key.0), history: None })
    }

    /// Creates a CA with a new key, cross-signed so that clients that trust this CA also accept the new CA.
    /// Both CAs have the same [`DataCipher`](crate::DataCipher).
    pub fn successor(&self, name: &str) -> Result<Self, Error> {
        let (successor, signed) = self.cross_signed(name)?;
        let new =
            || RotationHistory { seed: self.seed(), predecessors: Vec::new(), retired: Vec::new() };
        let mut history = self.history.clone().unwrap_or_else(new);
        history.predecessors.insert(0, CrossSignature { from: self.certificate.clone(), signed });
        Ok(Self { history: Some(history), ..successor })
    }

    /// Creates a CA with no history, and a certificate for that CA which this CA has signed. A peer that
    /// trusts only this CA accepts the new CA's leaves if they come with that certificate.
    pub fn cross_signed(&self, name: &str) -> Result<(Self, Certificate), Error> {
        let params = ca_params(name)?;
        let key = Key::generate()?;
        let mut cross_signed = params.clone();
        cross_signed.use_authority_key_identifier_extension = true;
        let signed = Certificate::from_der(cross_signed.signed_by(&key.0, &self.issuer)?.der())?;
        Ok((Self::of(params, key)?, signed))
    }

    /// Returns this CA with its predecessors no longer [trusted](Self::trusted).
    pub fn with_previous_retired(&self) -> Result<Self, Error> {
        let mut same = Self::from_pem(&self.certificate.to_pem(), &self.expose_key_pem())?;
        if let Some(RotationHistory { predecessors, retired, .. }) = &mut same.history {
            retired.splice(..0, predecessors.drain(..).map(|ca| ca.from));
        }
        Ok(same)
    }

    /// Loads a CA. If the CA has replaced another, `key_pem` also holds the CA's certificate, and
    /// `certificate_pem` is ignored.
    pub fn from_pem(certificate_pem: &str, key_pem: &str) -> Result<Self, Error> {
        let (certificate, history) = match RotationHistory::from_pem(key_pem)? {
            Some((certificate, history)) => (certificate, Some(history)),
            None => (Certificate::from_pem(certificate_pem)?, None),
        };
        Credentials::new(std::slice::from_ref(&certificate), key_pem)?;
        let issuer = Issuer::from_ca_cert_der(certificate.der(), Key::from_pem(key_pem)?.0)?;
        Ok(Self { certificate, issuer, history })
    }

    /// Returns the CA's current certificate.
    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    fn predecessors(&self) -> impl Iterator<Item = &CrossSignature> {
        self.history.iter().flat_map(|history| &history.predecessors)
    }

    /// Returns the CA's own certificate, followed by those of the predecessors that have not been retired.
    pub fn trusted(&self) -> Vec<Certificate> {
        [&self.certificate]
            .into_iter()
            .chain(self.predecessors().map(|ca| &ca.from))
            .cloned()
            .collect()
    }

    /// Returns the certificates of this CA and of all its predecessors, with the latest first.
    pub fn all(&self) -> impl Iterator<Item = &Certificate> {
        let retired = self.history.iter().flat_map(|history| &history.retired);
        [&self.certificate].into_iter().chain(self.predecessors().map(|ca| &ca.from)).chain(retired)
    }

    /// Returns the certificate of the first CA, which no rotation changes.
    pub fn first(&self) -> &Certificate {
        self.all().last().unwrap_or(&self.certificate)
    }

    pub(crate) fn key_der(&self) -> Vec<u8> {
        self.issuer.key().serialize_der()
    }

    /// Returns the seed of the data keys: the result of HKDF-Extract over the first CA's key.
    pub(crate) fn seed(&self) -> Seed {
        self.history.as_ref().map_or_else(
            || {
                let salt = hmac::Key::new(hmac::HMAC_SHA256, b"towline locker");
                let tag = hmac::sign(&salt, &self.key_der());
                tag.as_ref().try_into().expect("it is a SHA-256 digest")
            },
            |history| history.seed,
        )
    }

    /// Returns the private key as PEM, followed by the rotation history if there is one.
    pub fn expose_key_pem(&self) -> String {
        let rest = self.history.as_ref().map(|history| history.to_pem(&self.certificate));
        self.issuer.key().serialize_pem() + &rest.unwrap_or_default()
    }

    /// Issues a leaf certificate for `key`.
    pub fn issue(
        &self,
        key: &PublicKey,
        profile: &CertificateProfile,
    ) -> Result<Certificate, Error> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let mut params = profile.params()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match profile.usage {
            Usage::Server => vec![ServerAuth],
            Usage::Client => vec![ClientAuth],
            Usage::Both => vec![ServerAuth, ClientAuth],
        };
        Certificate::from_der(params.signed_by(key, &self.issuer)?.der())
    }

    /// Generates a key, and issues a leaf certificate for it.
    pub fn issue_with_key(
        &self,
        profile: &CertificateProfile,
    ) -> Result<(Certificate, Key), Error> {
        let key = Key::generate()?;
        Ok((self.issue(&key.public(), profile)?, key))
    }

    /// Generates a key, and returns it with a full chain. The chain ends in every trusted CA, for peers that
    /// know only a CA's digest.
    pub fn credentials(&self, profile: &CertificateProfile) -> Result<Credentials, Error> {
        let (certificate, key) = self.issue_with_key(profile)?;
        let cross_signatures = self.predecessors().map(|ca| ca.signed.clone());
        let chain: Vec<_> =
            [certificate].into_iter().chain(cross_signatures).chain(self.trusted()).collect();
        Credentials::new(&chain, &key.expose_pem())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gives_its_key_and_none_of_its_names() {
        let key = Key::generate().unwrap();
        let mut requested = CertificateParams::default();
        requested.subject_alt_names.push(SanType::URI("towline://hub".try_into().unwrap()));
        let request = requested.serialize_request(&key.0).unwrap().pem().unwrap();
        let profile = CertificateProfile::new("agent", Usage::Client, Period::from_secs(60));
        let ca = Authority::generate("test").unwrap();
        let issued = ca.issue(&PublicKey::from_request(&request).unwrap(), &profile).unwrap();
        assert_eq!(issued.principal(), None);
        assert_eq!(issued.not_after().duration_since(issued.not_before()).as_secs(), 3660);
        assert!(Credentials::new(&[issued], &key.expose_pem()).is_ok());
    }

    #[test]
    fn a_successor_is_saved_whole_with_its_key_and_holds_no_earlier_one() {
        let first = Authority::generate("a").unwrap();
        let third =
            first.successor("a").unwrap().with_previous_retired().unwrap().successor("a").unwrap();
        let saved = third.expose_key_pem();
        assert_eq!(saved.matches("BEGIN PRIVATE KEY").count(), 1);
        assert!(!saved.contains(&first.expose_key_pem()));
        // As after a crash between the writes of the two files.
        let read = Authority::from_pem(&first.certificate().to_pem(), &saved.replace('\n', "\r\n"))
            .unwrap();
        assert_eq!((read.trusted(), read.all().count()), (third.trusted(), 3));
        assert_eq!((read.first(), read.seed()), (first.certificate(), first.seed()));
    }

    #[test]
    fn an_authority_refuses_the_key_of_another() {
        let ca = Authority::generate("a").unwrap();
        let other = Authority::generate("b").unwrap();
        let pem = ca.certificate().to_pem();
        assert!(Authority::from_pem(&pem, &ca.expose_key_pem()).is_ok());
        assert!(matches!(
            Authority::from_pem(&pem, &other.expose_key_pem()),
            Err(Error::KeyMismatch)
        ));
    }
}
