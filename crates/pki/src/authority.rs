//! A certificate authority.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, SerialNumber,
};
use towline_api::{Period, Principal};

use crate::{Certificate, Credentials, Error, Key, PublicKey};

const CA_LIFETIME: Period = Period::from_secs(20 * 365 * 86_400);

/// Certificates start this early, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy)]
pub enum Usage {
    Server,
    Client,
    Both,
}

/// All that a certificate says, apart from its key.
#[derive(Debug, Clone)]
pub struct Profile {
    pub common_name: String,
    pub organization: Option<String>,
    /// DNS names and IP addresses.
    pub hosts: Vec<String>,
    pub principal: Option<Principal>,
    pub usage: Usage,
    pub lifetime: Period,
}

impl Profile {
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

pub struct Authority {
    certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self, Error> {
        // Names differ, so that a bundle can hold the CAs of several hubs.
        let name = format!("{name} {:08x}", u32::from_be_bytes(crate::random::<4, _>()));
        let mut params = Profile::new(name, Usage::Both, CA_LIFETIME).params()?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = Key::generate()?;
        let certificate = Certificate::from_der(params.self_signed(&key.0)?.der())?;
        Ok(Self { certificate, issuer: Issuer::new(params, key.0) })
    }

    pub fn from_pem(certificate_pem: &str, key_pem: &str) -> Result<Self, Error> {
        let certificate = Certificate::from_pem(certificate_pem)?;
        Credentials::new(std::slice::from_ref(&certificate), key_pem)?;
        let issuer = Issuer::from_ca_cert_der(certificate.der(), Key::from_pem(key_pem)?.0)?;
        Ok(Self { certificate, issuer })
    }

    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    pub(crate) fn secret(&self) -> Vec<u8> {
        self.issuer.key().serialize_der()
    }

    pub fn expose_key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn issue(&self, key: &PublicKey, profile: &Profile) -> Result<Certificate, Error> {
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

    /// A certificate for a new key.
    pub fn issue_with_key(&self, profile: &Profile) -> Result<(Certificate, Key), Error> {
        let key = Key::generate()?;
        Ok((self.issue(&key.public(), profile)?, key))
    }

    /// Credentials for a new key. The chain ends in this CA, for peers that know only its digest.
    pub fn credentials(&self, profile: &Profile) -> Result<Credentials, Error> {
        let (certificate, key) = self.issue_with_key(profile)?;
        Credentials::new(&[certificate, self.certificate.clone()], &key.expose_pem())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gives_its_key_and_none_of_its_wishes() {
        let key = Key::generate().unwrap();
        let mut wishes = CertificateParams::default();
        wishes.subject_alt_names.push(SanType::URI("towline://hub".try_into().unwrap()));
        let request = wishes.serialize_request(&key.0).unwrap().pem().unwrap();
        let profile = Profile::new("agent", Usage::Client, Period::from_secs(60));
        let ca = Authority::generate("test").unwrap();
        let issued = ca.issue(&PublicKey::from_request(&request).unwrap(), &profile).unwrap();
        assert_eq!(issued.principal(), None);
        assert_eq!(issued.not_after().duration_since(issued.not_before()).as_secs(), 3660);
        assert!(Credentials::new(&[issued], &key.expose_pem()).is_ok());
    }

    #[test]
    fn an_authority_refuses_the_key_of_another() {
        let (one, other) = (Authority::generate("a").unwrap(), Authority::generate("b").unwrap());
        let pem = one.certificate().to_pem();
        assert!(Authority::from_pem(&pem, &one.expose_key_pem()).is_ok());
        assert!(matches!(
            Authority::from_pem(&pem, &other.expose_key_pem()),
            Err(Error::KeyMismatch)
        ));
    }
}
