//! Authenticating claims, so that no other host on the link can silence the speakers.
//!
//! A seal follows each claim. It has 8 bytes that the sender chose at its start, a counter of 8 bytes, and an
//! HMAC-SHA256 of the sender's Ethernet address, the claim and those 16 bytes.

use std::collections::HashMap;

use towline_pki::{hmac_sha256, is_same_secret};

use super::claim::Claim;
use super::frame::{EtherType, Frame, Mac};

/// The most runs of speakers whose counters are remembered.
const MAX_SENDERS: usize = 8192;

type RunId = [u8; 8];

struct Heard {
    counter: u64,
    /// The value of [`Seal::accepted`] at the sender's last claim.
    order: u64,
}

/// Seals the claims of one speaker, and checks those that it hears.
pub(super) struct Seal {
    own: Mac,
    run: RunId,
    counter: u64,
    heard: HashMap<RunId, Heard>,
    accepted: u64,
}

impl Seal {
    pub(super) fn new(own: Mac) -> Self {
        Self { own, run: towline_pki::random(), counter: 0, heard: HashMap::new(), accepted: 0 }
    }

    pub(super) fn frame(&mut self, key: &[u8], claim: &Claim) -> Frame {
        self.counter += 1;
        let body = [&claim.to_bytes()[..], &self.run, &self.counter.to_be_bytes()].concat();
        let tag = hmac_sha256(key, &[&self.own.0[..], &body].concat());
        Frame::new(self.own, Mac::BROADCAST, EtherType::Claims, &[&body, &tag.0])
    }

    /// Returns the claim in `payload`, unless it has another key or has been heard before.
    pub(super) fn open(&mut self, key: &[u8], from: Mac, payload: &[u8]) -> Option<Claim> {
        let (claim, rest) = Claim::read(payload)?;
        let (run, rest) = rest.split_first_chunk()?;
        let (counter, rest) = rest.split_first_chunk()?;
        let expected =
            hmac_sha256(key, &[&from.0[..], &payload[..payload.len() - rest.len()]].concat());
        let counter = u64::from_be_bytes(*counter);
        let is_new = self.heard.get(run).is_none_or(|heard| counter > heard.counter);
        if !is_same_secret(rest.first_chunk::<32>()?, &expected.0) || !is_new {
            return None;
        }
        self.accepted += 1;
        self.heard.insert(*run, Heard { counter, order: self.accepted });
        if self.heard.len() > MAX_SENDERS {
            let oldest = self.heard.values().map(|heard| heard.order).min();
            self.heard.retain(|_, heard| Some(heard.order) != oldest);
        }
        Some(claim)
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::super::claim::ClaimKind;
    use super::super::frame::HEADER;
    use super::*;

    const SENDER: Mac = Mac([2; 6]);

    #[test]
    fn a_claim_opens_once_and_only_whole_from_its_sender_with_its_key() {
        let addresses: Vec<_> =
            (0..100).map(|n| IpAddr::from([n; 16])).chain([[10, 0, 0, 1].into()]).collect();
        let mut sender = Seal::new(SENDER);
        let mut receiver = Seal::new(Mac([4; 6]));
        for claim in Claim::split(ClaimKind::Release, 7, &addresses) {
            let Frame(bytes) = sender.frame(b"key", &claim);
            let payload = &bytes[HEADER..];
            assert!(payload.len() <= 1280);
            for offset in 0..payload.len() {
                let mut changed = payload.to_vec();
                changed[offset] ^= 1;
                assert_eq!(receiver.open(b"key", SENDER, &changed), None);
                assert_eq!(receiver.open(b"key", SENDER, &payload[..offset]), None);
            }
            assert_eq!(receiver.open(b"other", SENDER, payload), None);
            assert_eq!(receiver.open(b"key", Mac([6; 6]), payload), None);
            assert_eq!(receiver.open(b"key", SENDER, payload), Some(claim));
            assert_eq!(receiver.open(b"key", SENDER, payload), None);
        }
    }
}
