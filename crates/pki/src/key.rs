//! Private keys, and what proves that one is held.

use std::sync::Arc;

use rcgen::{CertificateParams, CertificateSigningRequestParams, KeyPair, PublicKeyData};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use towline_api::Digest;

use crate::certificate::unindent;
use crate::{Certificate, Error};

/// A P-256 key that towline made.
pub struct Key(pub(crate) KeyPair);

impl Key {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        KeyPair::from_pem(pem).map(Self).map_err(|_| Error::BadKey)
    }

    pub fn expose_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey::of(&self.0)
    }

    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }

    /// A PEM certificate request, which asks for nothing but that this key be signed.
    pub fn request(&self) -> Result<String, Error> {
        Ok(CertificateParams::default().serialize_request(&self.0)?.pem()?)
    }
}

pub struct PublicKey {
    der: Vec<u8>,
    algorithm: &'static rcgen::SignatureAlgorithm,
}

impl PublicKey {
    fn of(key: &impl PublicKeyData) -> Self {
        Self { der: key.der_bytes().to_vec(), algorithm: key.algorithm() }
    }

    /// Checks the request's signature and takes its key. Any names that it asks for are dropped.
    pub fn from_request(pem: &str) -> Result<Self, Error> {
        let request =
            CertificateSigningRequestParams::from_pem(pem).map_err(|_| Error::BadRequest)?;
        Ok(Self::of(&request.public_key))
    }

    pub fn digest(&self) -> Digest {
        crate::digest(&self.der)
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.der
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.algorithm
    }
}

/// A certificate chain with its key, ready for a handshake.
#[derive(Clone)]
pub struct Credentials(pub(crate) Arc<CertifiedKey>);

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(unindent(pem).as_bytes()).map_err(|_| Error::BadKey)
}

fn ders(chain: &[Certificate]) -> Vec<CertificateDer<'static>> {
    chain.iter().map(|certificate| certificate.der().clone()).collect()
}

impl Credentials {
    /// The key may be RSA, ECDSA or Ed25519, in any of the usual PEM forms. The certificate may be
    /// of X.509 version 1, which `openssl x509 -req` makes.
    pub fn new(chain: &[Certificate], key_pem: &str) -> Result<Self, Error> {
        let key = crate::provider().key_provider.load_private_key(private_key(key_pem)?);
        let key = key.map_err(|_| Error::BadKey)?;
        let leaf = chain.first().ok_or(Error::NoCertificate)?;
        // rustls would compare the two itself, but it reads only version 3.
        if key.public_key().is_some_and(|public| !leaf.has_public_key(&public)) {
            return Err(Error::KeyMismatch);
        }
        Ok(Self(Arc::new(CertifiedKey::new(ders(chain), key))))
    }
}

impl From<Credentials> for Arc<CertifiedKey> {
    fn from(credentials: Credentials) -> Self {
        credentials.0
    }
}
