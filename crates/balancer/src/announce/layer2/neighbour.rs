//! ARP (RFC 826 and 5227) and neighbour discovery (RFC 4861), as one protocol.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::frame::{EtherType, Frame, Mac, bytes_at};

/// The start of an ARP packet: the types for Ethernet and IPv4, and the lengths of their addresses.
const ARP_START: [u8; 6] = [0, 1, 8, 0, 6, 4];
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

const IPV6_HEADER: usize = 40;
pub(super) const ICMPV6: u8 = 58;
pub(super) const SOLICITATION: u8 = 135;
pub(super) const ADVERTISEMENT: u8 = 136;
/// A packet that still has this hop limit has not passed through a router.
const HOP_LIMIT: u8 = 255;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// An ARP or neighbour discovery message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    /// The sender asks who has an address.
    WhoHas {
        /// The address that is asked for.
        address: IpAddr,
        /// The sender's own address. It is unspecified if the sender only probes whether `address` is free.
        asker: IpAddr,
    },
    /// The sender has this address.
    Has(IpAddr),
}

impl Message {
    /// Decodes an ARP packet. A gratuitous request counts as [`Self::Has`]. Returns `None` for an invalid
    /// packet.
    pub fn from_arp(packet: &[u8]) -> Option<Self> {
        let ipv4 = |offset| bytes_at::<4>(packet, offset).map(IpAddr::from);
        let sender = ipv4(14)?;
        let target = ipv4(24)?;
        match bytes_at(packet.strip_prefix(&ARP_START)?, 0)? {
            [0, REQUEST] if sender != target => {
                Some(Self::WhoHas { address: target, asker: sender })
            }
            [0, REQUEST | REPLY] => Some(Self::Has(sender)),
            _ => None,
        }
    }

    /// Decodes an IPv6 packet. Returns `None` unless it is a valid neighbour solicitation or advertisement.
    pub fn from_ipv6(packet: &[u8]) -> Option<Self> {
        let ipv6 = |bytes, offset| bytes_at::<16>(bytes, offset).map(Ipv6Addr::from);
        let from = ipv6(packet, 8)?;
        let to = ipv6(packet, 24)?;
        let length = u16::from_be_bytes(bytes_at(packet, 4)?);
        let message = packet.get(IPV6_HEADER..IPV6_HEADER + usize::from(length))?;
        if bytes_at(packet, 6)? != [ICMPV6, HOP_LIMIT]
            || from.is_multicast()
            || checksum(from, to, message) != 0
        {
            return None;
        }
        let address = ipv6(message, 8)?.into();
        match bytes_at(message, 0)? {
            [SOLICITATION, 0] => Some(Self::WhoHas { address, asker: from.into() }),
            [ADVERTISEMENT, 0] => Some(Self::Has(address)),
            _ => None,
        }
    }
}

/// Computes the ICMPv6 checksum. The result is zero for a message that already holds the right checksum.
fn checksum(from: Ipv6Addr, to: Ipv6Addr, message: &[u8]) -> u16 {
    let words =
        message.chunks(2).map(|pair| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
    let words = from.segments().into_iter().chain(to.segments()).chain(words);
    let length = u16::try_from(message.len()).unwrap_or(u16::MAX);
    !words.chain([length, ICMPV6.into()]).fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

/// The sender or the receiver of a packet.
#[derive(Clone, Copy)]
struct Host<Ip> {
    mac: Mac,
    ip: Ip,
}

fn arp(operation: u8, from: Host<Ipv4Addr>, to: Host<Ipv4Addr>) -> Frame {
    let target = if operation == REQUEST { [0; 6] } else { to.mac.0 };
    let packet =
        [&ARP_START[..], &[0, operation], &from.mac.0, &from.ip.octets(), &target, &to.ip.octets()];
    Frame::new(from.mac, to.mac, EtherType::Arp, &packet)
}

fn icmp(from: Host<Ipv6Addr>, to: Host<Ipv6Addr>, parts: &[&[u8]]) -> Frame {
    let mut message = parts.concat();
    let sum = checksum(from.ip, to.ip, &message);
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    let length = u8::try_from(message.len()).unwrap_or(u8::MAX);
    let start = [0x60, 0, 0, 0, 0, length, ICMPV6, HOP_LIMIT];
    let packet = [&start[..], &from.ip.octets(), &to.ip.octets(), &message];
    Frame::new(from.mac, to.mac, EtherType::Ipv6, &packet)
}

fn advertise(own: Mac, address: Ipv6Addr, to: Host<Ipv6Addr>, flags: u8) -> Frame {
    let start = [ADVERTISEMENT, 0, 0, 0, flags, 0, 0, 0];
    let target_link_address = [2, 1];
    let from = Host { mac: own, ip: address };
    icmp(from, to, &[&start, &address.octets(), &target_link_address, &own.0])
}

fn multicast(group: Ipv6Addr) -> Host<Ipv6Addr> {
    let [.., a, b, c, d] = group.octets();
    Host { mac: Mac([0x33, 0x33, a, b, c, d]), ip: group }
}

/// Returns the solicited-node multicast group, in which neighbours ask for `address`.
pub(super) fn solicited_group(address: Ipv6Addr) -> Ipv6Addr {
    let [.., high, low] = address.segments();
    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00 | high, low)
}

/// Builds the reply that tells the asker that `own` has `address`. An IPv6 probe is answered to all nodes.
pub fn answer(own: Mac, address: IpAddr, asker_mac: Mac, asker: IpAddr) -> Frame {
    match (address, asker) {
        (IpAddr::V4(address), IpAddr::V4(asker)) => {
            arp(REPLY, Host { mac: own, ip: address }, Host { mac: asker_mac, ip: asker })
        }
        (IpAddr::V6(address), IpAddr::V6(asker)) if !asker.is_unspecified() => {
            advertise(own, address, Host { mac: asker_mac, ip: asker }, SOLICITED | OVERRIDE)
        }
        _ => announcement(own, address, false),
    }
}

/// Builds an unsolicited announcement to every neighbour. Some hosts heed only an ARP request, and some only
/// a reply.
pub(super) fn announcement(own: Mac, address: IpAddr, as_reply: bool) -> Frame {
    match address {
        IpAddr::V4(address) => arp(
            if as_reply { REPLY } else { REQUEST },
            Host { mac: own, ip: address },
            Host { mac: Mac::BROADCAST, ip: address },
        ),
        IpAddr::V6(address) => advertise(own, address, multicast(ALL_NODES), OVERRIDE),
    }
}

/// Builds a probe, which any other host that has `address` answers.
pub fn probe(own: Mac, address: IpAddr) -> Frame {
    match address {
        IpAddr::V4(address) => arp(
            REQUEST,
            Host { mac: own, ip: Ipv4Addr::UNSPECIFIED },
            Host { mac: Mac::BROADCAST, ip: address },
        ),
        IpAddr::V6(address) => icmp(
            Host { mac: own, ip: Ipv6Addr::UNSPECIFIED },
            multicast(solicited_group(address)),
            &[&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0], &address.octets()],
        ),
    }
}

/// Builds a question for `address`. MetalLB answers no IPv6 probe, so the question is an ordinary
/// solicitation if the interface has a link-local address.
pub(super) fn question(own: Mac, link_local: Option<Ipv6Addr>, address: IpAddr) -> Frame {
    let (IpAddr::V6(address), Some(ip)) = (address, link_local) else { return probe(own, address) };
    let source_link_address = [1, 1];
    let parts =
        [&[SOLICITATION, 0, 0, 0, 0, 0, 0, 0][..], &address.octets(), &source_link_address, &own.0];
    icmp(Host { mac: own, ip }, multicast(solicited_group(address)), &parts)
}

#[cfg(test)]
mod tests {
    use super::super::frame::{HEADER, parse_frame};
    use super::*;

    const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);

    fn read(frame: &[u8]) -> Option<Message> {
        match parse_frame(frame)? {
            (_, EtherType::Arp, packet) => Message::from_arp(packet),
            (_, _, packet) => Message::from_ipv6(packet),
        }
    }

    #[test]
    fn every_frame_reads_back_and_no_part_of_one_does() {
        for (address, nobody, length) in [("192.0.2.7", "0.0.0.0", 28), ("2001:db8::7", "::", 64)] {
            let address = address.parse().unwrap();
            let asker = nobody.parse().unwrap();
            for (Frame(bytes), expected) in [
                (probe(OWN, address), Message::WhoHas { address, asker }),
                (announcement(OWN, address, false), Message::Has(address)),
                (announcement(OWN, address, true), Message::Has(address)),
                (answer(OWN, address, OWN, asker), Message::Has(address)),
            ] {
                assert_eq!(read(&bytes), Some(expected));
                assert!((0..HEADER + length).all(|end| read(&bytes[..end]).is_none()));
            }
        }
    }

    #[test]
    fn a_solicitation_that_is_damaged_or_came_through_a_router_is_dropped() {
        let Frame(good) = probe(OWN, "2001:db8::12:3456".parse().unwrap());
        assert_eq!(good[..6], [0x33, 0x33, 0xff, 0x12, 0x34, 0x56]);
        for offset in HEADER + 4..good.len() {
            let mut bad = good.clone();
            bad[offset] ^= 1;
            assert_eq!(read(&bad), None, "{offset}");
        }
    }
}
