//! The claims that speakers broadcast to each other on the link itself.
//!
//! After the magic number come one byte for the kind, one byte for the number of addresses, the addresses,
//! each after its length, and two bytes for the sender's preference. Then follows the [seal](super::seal).

use std::net::IpAddr;

use super::frame::bytes_at;

/// The start of every claim. Its last byte is the protocol's version.
const MAGIC: &[u8] = b"towline1";
/// The number of IPv6 addresses that fit IPv6's smallest MTU, with the seal.
const MAX_PER_CLAIM: usize = 70;

/// What a speaker says about a list of addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClaimKind {
    /// The sender answers for the addresses.
    Hold = 1,
    /// The sender has stopped answering for the addresses, so nobody need wait for its claim to lapse.
    Release = 2,
}

/// A claim that fits one frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub(super) kind: ClaimKind,
    /// How strongly the sender's node is preferred for the addresses.
    pub(super) preference: u16,
    pub(super) addresses: Vec<IpAddr>,
}

impl Claim {
    /// Returns as many claims as `addresses` need. An empty list needs none.
    pub fn split(
        kind: ClaimKind,
        preference: u16,
        addresses: &[IpAddr],
    ) -> impl Iterator<Item = Self> {
        addresses.chunks(MAX_PER_CLAIM).map(move |some| Self {
            kind,
            preference,
            addresses: some.to_vec(),
        })
    }

    /// Encodes the claim, without its seal.
    pub fn to_bytes(&self) -> Vec<u8> {
        let count = u8::try_from(self.addresses.len()).unwrap_or(u8::MAX);
        let mut bytes = [MAGIC, &[self.kind as u8, count]].concat();
        for address in &self.addresses {
            match address {
                IpAddr::V4(address) => bytes.extend([4].into_iter().chain(address.octets())),
                IpAddr::V6(address) => bytes.extend([16].into_iter().chain(address.octets())),
            }
        }
        bytes.extend(self.preference.to_be_bytes());
        bytes
    }

    /// Decodes the start of a frame's payload, and returns the rest too. Returns `None` if it is not a
    /// complete claim.
    pub fn read(payload: &[u8]) -> Option<(Self, &[u8])> {
        let (&[kind, count], mut rest) = payload.strip_prefix(MAGIC)?.split_first_chunk()?;
        let kind =
            [ClaimKind::Hold, ClaimKind::Release].into_iter().find(|one| *one as u8 == kind)?;
        let addresses = (0..count).map(|_| {
            let (&length, after) = rest.split_first()?;
            rest = after.get(length.into()..)?;
            match length {
                4 => bytes_at::<4>(after, 0).map(IpAddr::from),
                16 => bytes_at::<16>(after, 0).map(IpAddr::from),
                _ => None,
            }
        });
        let addresses = addresses.collect::<Option<_>>()?;
        let (preference, rest) = rest.split_first_chunk()?;
        Some((Self { kind, preference: u16::from_be_bytes(*preference), addresses }, rest))
    }
}
