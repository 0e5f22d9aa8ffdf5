//! The claims that speakers broadcast to each other on the link itself.
//!
//! After the magic number come one byte for the kind, one byte for the number of addresses, and the
//! addresses, each after its length. Any bytes after the addresses are ignored.

use std::net::IpAddr;

use super::frame::{EtherType, Frame, Mac, bytes_at};

/// The start of every claim. Its last byte is the protocol's version.
const MAGIC: &[u8] = b"towline1";
/// The number of IPv6 addresses that fit IPv6's smallest MTU.
const MAX_PER_FRAME: u8 = 72;

/// What a speaker says about a list of addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The sender answers for the addresses.
    Hold = 1,
    /// The sender has stopped answering for the addresses, so nobody need wait for its claim to lapse.
    Release = 2,
}

impl Claim {
    /// Encodes this claim for `addresses` as broadcasts from `own`. An empty list gives no frame.
    pub fn frames(self, own: Mac, addresses: &[IpAddr]) -> impl Iterator<Item = Frame> {
        addresses.chunks(MAX_PER_FRAME.into()).map(move |some| {
            let mut body = vec![self as u8, u8::try_from(some.len()).unwrap_or(MAX_PER_FRAME)];
            for address in some {
                match address {
                    IpAddr::V4(address) => body.extend([4].into_iter().chain(address.octets())),
                    IpAddr::V6(address) => body.extend([16].into_iter().chain(address.octets())),
                }
            }
            Frame::new(own, Mac::BROADCAST, EtherType::Claims, &[MAGIC, &body])
        })
    }

    /// Decodes a frame's payload. Returns `None` if it is not a complete claim.
    pub fn read(payload: &[u8]) -> Option<(Self, Vec<IpAddr>)> {
        let (&[kind, count], mut rest) = payload.strip_prefix(MAGIC)?.split_first_chunk()?;
        let claim = [Self::Hold, Self::Release].into_iter().find(|claim| *claim as u8 == kind)?;
        let addresses = (0..count).map(|_| {
            let (&length, after) = rest.split_first()?;
            rest = after.get(length.into()..)?;
            match length {
                4 => bytes_at::<4>(after, 0).map(IpAddr::from),
                16 => bytes_at::<16>(after, 0).map(IpAddr::from),
                _ => None,
            }
        });
        Some((claim, addresses.collect::<Option<_>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::super::frame::HEADER;
    use super::*;

    #[test]
    fn claims_of_any_size_read_back_and_a_cut_one_does_not() {
        let both = |n: u8| [IpAddr::from([10, 0, 0, n]), IpAddr::from([n; 16])];
        let all: Vec<_> = (0..100).flat_map(both).collect();
        let mut heard = Vec::new();
        for Frame(bytes) in Claim::Release.frames(Mac([2; 6]), &all) {
            let payload = &bytes[HEADER..];
            assert!((0..payload.len()).all(|end| Claim::read(&payload[..end]).is_none()));
            let (claim, addresses) = Claim::read(payload).unwrap();
            assert_eq!(claim, Claim::Release);
            heard.extend(addresses);
        }
        assert_eq!(heard, all);
    }
}
