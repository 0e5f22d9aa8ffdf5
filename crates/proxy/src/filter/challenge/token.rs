//! The puzzles and passes of the challenge. They are signed, so no replica keeps any state.
//!
//! A token is `BITS.TIME.SIGNATURE`. The signature also covers the token's use and its holder, which are
//! not in the text. An answer is a puzzle, a dot, and any text that gives the whole answer a SHA-256 digest
//! with `BITS` leading zero bits.

use std::net::IpAddr;
use std::time::Duration;

use aws_lc_rs::hmac;

use crate::limits::client_network;

/// How far the clock of the replica that has signed a token may be ahead.
const MAX_CLOCK_SKEW_SECONDS: u64 = 60;
const SIGNATURE_BYTES: usize = 16;

/// The key with which all replicas sign puzzles and passes.
pub struct ChallengeKey(hmac::Key);

impl ChallengeKey {
    /// Creates the key from a random secret.
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Use {
    Puzzle,
    Pass,
}

/// The client that a token is for, at one moment.
#[derive(Clone, Copy)]
pub(super) struct Holder<'a> {
    pub(super) key: &'a ChallengeKey,
    pub(super) host: &'a str,
    pub(super) address: IpAddr,
    pub(super) user_agent: &'a [u8],
    /// The time in Unix seconds.
    pub(super) now: u64,
}

impl Holder<'_> {
    fn signed(&self, token_use: Use, bits: u32, time: u64) -> String {
        let network = client_network(self.address);
        let fields = format!("{} {bits} {time} {network} {} ", token_use as u8, self.host);
        let mut context = hmac::Context::with_key(&self.key.0);
        context.update(fields.as_bytes());
        context.update(self.user_agent);
        format!("{bits}.{time}.{}", hex::encode(&context.sign().as_ref()[..SIGNATURE_BYTES]))
    }

    pub(super) fn issue(&self, token_use: Use, bits: u32) -> String {
        self.signed(token_use, bits, self.now)
    }

    /// Returns the token's bits if it is this client's, and no older than `lifetime`.
    pub(super) fn verify(&self, token_use: Use, token: &str, lifetime: Duration) -> Option<u32> {
        let mut parts = token.split('.');
        let bits = parts.next()?.parse().ok()?;
        let time: u64 = parts.next()?.parse().ok()?;
        let is_current = time <= self.now + MAX_CLOCK_SKEW_SECONDS
            && self.now <= time.saturating_add(lifetime.as_secs());
        let expected = self.signed(token_use, bits, time);
        (is_current && towline_pki::is_same_secret(expected.as_bytes(), token.as_bytes()))
            .then_some(bits)
    }

    /// Returns the bits of the puzzle that `answer` solves.
    pub(super) fn verify_answer(&self, answer: &str, solve_time: Duration) -> Option<u32> {
        let (puzzle, _) = answer.rsplit_once('.')?;
        let digest = towline_pki::digest(answer.as_bytes()).0;
        let zeros = u32::from_be_bytes(*digest.first_chunk()?).leading_zeros();
        self.verify(Use::Puzzle, puzzle, solve_time).filter(|bits| zeros >= *bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn holder(key: &ChallengeKey) -> Holder<'_> {
        let address = "2001:db8::1".parse().unwrap();
        Holder { key, host: "shop.test", address, user_agent: b"browser", now: 1000 }
    }

    #[test]
    fn a_pass_is_only_for_its_holder_and_its_time() {
        let [key, other_key] = [b"one", b"two"].map(|secret| ChallengeKey::new(secret));
        let own = holder(&key);
        let pass = own.issue(Use::Pass, 8);
        let neighbour = Holder { address: "2001:db8::2".parse().unwrap(), now: 1060, ..own };
        assert_eq!(neighbour.verify(Use::Pass, &pass, MINUTE), Some(8));
        for other in [
            Holder { key: &other_key, ..own },
            Holder { host: "blog.test", ..own },
            Holder { address: "2001:db8:1::1".parse().unwrap(), ..own },
            Holder { user_agent: b"curl", ..own },
            Holder { now: 1061, ..own },
            Holder { now: 900, ..own },
        ] {
            assert_eq!(other.verify(Use::Pass, &pass, MINUTE), None);
        }
        for forged in [own.issue(Use::Puzzle, 8), pass.replacen('8', "9", 1), format!("{pass}.")] {
            assert_eq!(own.verify(Use::Pass, &forged, MINUTE), None);
        }
    }

    #[test]
    fn about_one_answer_in_two_to_the_bits_solves_a_puzzle() {
        let key = ChallengeKey::new(b"one");
        let own = holder(&key);
        let puzzle = own.issue(Use::Puzzle, 6);
        let solves =
            |count: &u32| own.verify_answer(&format!("{puzzle}.{count}"), MINUTE).is_some();
        assert!((40..90).contains(&(0..4096).filter(solves).count()));
    }
}
