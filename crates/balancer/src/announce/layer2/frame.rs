//! Ethernet frames, as bytes.

use std::fmt;

pub(super) const HEADER: usize = 14;
/// The length of the shortest frame, without the checksum that the network card adds.
const SHORTEST: usize = 60;

/// An Ethernet address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub(super) const BROADCAST: Self = Self([0xff; 6]);

    pub(super) fn is_unicast(self) -> bool {
        self.0[0] & 1 == 0 && self.0 != [0; 6]
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// The protocols that a speaker handles. Each discriminant is the protocol's EtherType.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub enum EtherType {
    /// ARP, for IPv4 addresses.
    Arp = 0x0806,
    /// IPv6, which carries neighbour discovery.
    Ipv6 = 0x86dd,
    /// The speakers' own claims. IEEE 802 reserves this number for local use.
    Claims = 0x88b5,
}

impl EtherType {
    pub(super) const ALL: [Self; 3] = [Self::Claims, Self::Arp, Self::Ipv6];
}

/// An Ethernet frame, with its header and without its checksum.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame(pub Vec<u8>);

impl Frame {
    pub(super) fn new(from: Mac, to: Mac, protocol: EtherType, payload: &[&[u8]]) -> Self {
        let mut bytes =
            [&to.0[..], &from.0, &(protocol as u16).to_be_bytes(), &payload.concat()].concat();
        bytes.resize(bytes.len().max(SHORTEST), 0);
        Self(bytes)
    }
}

/// Returns a frame's sender, protocol and payload. Returns `None` for a truncated frame, another protocol,
/// or a sender that is not unicast.
pub fn parse_frame(frame: &[u8]) -> Option<(Mac, EtherType, &[u8])> {
    let from = Mac(bytes_at(frame, 6)?);
    let kind = u16::from_be_bytes(bytes_at(frame, 12)?);
    let protocol = EtherType::ALL.into_iter().find(|protocol| *protocol as u16 == kind)?;
    from.is_unicast().then_some((from, protocol, frame.get(HEADER..)?))
}

pub(super) fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
