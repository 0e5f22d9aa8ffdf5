//! Random bytes and digests, for ids and secrets.

use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;
use towline_api::{Digest, Secret};

/// Returns an id or a secret of `N` bytes from the system's random number generator.
pub fn random<const N: usize, T: From<[u8; N]>>() -> T {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has a random number generator");
    bytes.into()
}

/// Returns the first eight bytes of the SHA-256 digest of `bytes`.
pub fn fingerprint(bytes: &[u8]) -> towline_api::Fingerprint {
    let whole = digest(bytes).0;
    std::array::from_fn::<u8, 8, _>(|index| whole[index]).into()
}

/// Returns the SHA-256 digest of `bytes`.
pub fn digest(bytes: &[u8]) -> Digest {
    let mut out = [0; 32];
    out.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref());
    Digest(out)
}

/// Remembers the last digest, for a caller that gets the same long text again and again. Comparing is far
/// quicker than hashing.
#[derive(Default)]
pub struct DigestCache(Option<(Vec<u8>, Digest)>);

impl DigestCache {
    const MAX_BYTES: usize = 4096;

    /// Returns the digest of `bytes`, from the cache if they equal the previous input.
    pub fn of(&mut self, bytes: &[u8]) -> Digest {
        // The previous input may be another caller's secret, so the timing must not reveal where the two
        // differ.
        let differing = |last: &[u8]| last.iter().zip(bytes).fold(0, |bits, (a, b)| bits | (a ^ b));
        match &self.0 {
            Some((last, known))
                if last.len() == bytes.len() && bool::from(differing(last).ct_eq(&0)) =>
            {
                *known
            }
            _ => {
                let fresh = digest(bytes);
                self.0 = (bytes.len() <= Self::MAX_BYTES).then(|| (bytes.to_vec(), fresh));
                fresh
            }
        }
    }
}

/// Whether `secret` has the `stored` digest, compared in constant time. A plain digest is enough, because
/// secrets are 256 random bits.
pub fn matches_digest(secret: &Secret, stored: &Digest) -> bool {
    digest(secret.expose()).0.ct_eq(&stored.0).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_digest_is_of_that_text_only() {
        let mut last = DigestCache::default();
        for text in
            [&b"token"[..], b"token", b"tokem", b"toke", b"token", b"", &[0; 5000], b"token"]
        {
            assert_eq!(last.of(text), digest(text));
        }
    }
}
