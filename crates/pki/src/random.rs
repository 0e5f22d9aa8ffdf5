//! Random bytes and digests, for ids and secrets.

use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;
use towline_api::{Digest, Secret};

/// An id or a secret from the system's generator.
pub fn random<const N: usize, T: From<[u8; N]>>() -> T {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has a random number generator");
    bytes.into()
}

pub fn digest(bytes: &[u8]) -> Digest {
    let mut out = [0; 32];
    out.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref());
    Digest(out)
}

/// Compares in constant time. A plain digest is enough, since secrets are 256 random bits.
pub fn matches_digest(secret: &Secret, stored: &Digest) -> bool {
    digest(secret.expose()).0.ct_eq(&stored.0).into()
}
