//! Private and public keys, certificate signing requests, and TLS credentials.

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
    /// Generates a random key.
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    /// Reads a key that [`Self::expose_pem`] wrote.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        KeyPair::from_pem(pem).map(Self).map_err(|_| Error::BadKey)
    }

    /// Returns the private key as unencrypted PEM.
    pub fn expose_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// Returns the public half of the key.
    pub fn public(&self) -> PublicKey {
        PublicKey::of(&self.0)
    }

    /// Returns the public half of the key as PEM.
    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }

    /// Returns a certificate signing request as PEM. The request has only the key, and asks for no names.
    pub fn request(&self) -> Result<String, Error> {
        Ok(CertificateParams::default().serialize_request(&self.0)?.pem()?)
    }
}

/// A public key that an [`Authority`](crate::Authority) can issue a certificate for.
pub struct PublicKey {
    der: Vec<u8>,
    algorithm: &'static rcgen::SignatureAlgorithm,
}

impl PublicKey {
    fn of(key: &impl PublicKeyData) -> Self {
        Self { der: key.der_bytes().to_vec(), algorithm: key.algorithm() }
    }

    /// Verifies a certificate signing request, and returns its key. Any names that the request asks for are
    /// dropped.
    pub fn from_request(pem: &str) -> Result<Self, Error> {
        let request =
            CertificateSigningRequestParams::from_pem(pem).map_err(|_| Error::BadRequest)?;
        Ok(Self::of(&request.public_key))
    }

    /// Returns the SHA-256 digest of the key's bytes.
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
    /// Pairs a chain, whose leaf comes first, with the leaf's key. The key may be RSA, ECDSA or Ed25519, in
    /// any of the usual PEM forms. The leaf may be of X.509 version 1, which `openssl x509 -req` makes.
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
