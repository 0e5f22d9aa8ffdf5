//! Packet sockets on one interface.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::Ipv6Addr;
use std::os::fd::AsRawFd;
use std::task::{Context, Poll};

use socket2::{Domain, SockFilter, SockRef, Socket, Type};
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;

use super::frame::{EtherType, Frame};
use super::interface::Interface;
use super::neighbour::{ADVERTISEMENT, ICMPV6, SOLICITATION, solicited_group};

const MAX_FRAME: usize = 1514;

pub(super) struct PacketSockets {
    index: u32,
    /// One socket for each of [`EtherType::ALL`], in that order, so that a flood of ARP cannot crowd out the
    /// claims. They are not UDP sockets, but `UdpSocket` can wait for datagrams of any kind.
    sockets: Vec<UdpSocket>,
    /// The multicast memberships. One socket can join only so many groups, so each address has its own
    /// socket.
    memberships: HashMap<Ipv6Addr, Socket>,
}

/// Opens a packet socket. With no protocol, the socket receives nothing until it is bound.
pub(super) fn packet_socket(protocol: Option<EtherType>) -> io::Result<Socket> {
    let number = protocol.map(|protocol| i32::from((protocol as u16).to_be()).into());
    Socket::new(Domain::PACKET, Type::RAW.nonblocking(), number)
}

/// Builds a classic BPF program, so that the kernel copies none of the node's own traffic.
fn filter(protocol: EtherType, index: u32) -> Vec<SockFilter> {
    const LOAD_WORD: u16 = 0x20;
    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_EQUAL: u16 = 0x15;
    const RETURN: u16 = 0x06;
    const PACKET_TYPE: u32 = 0xffff_f004;
    const INTERFACE_INDEX: u32 = 0xffff_f008;
    const TO_HOST_BROADCAST_OR_MULTICAST: &[u32] = &[0, 1, 2];
    const NEXT_HEADER: u32 = 20;
    const ICMP_TYPE: u32 = 54;

    let require = |load, offset, allowed: &[u32]| {
        let jumps = allowed
            .iter()
            .zip(1..)
            .map(|(value, rest)| SockFilter::new(JUMP_IF_EQUAL, rest, 0, *value));
        let mut steps = vec![SockFilter::new(load, 0, 0, offset)];
        steps.extend(Vec::from_iter(jumps).into_iter().rev());
        steps.push(SockFilter::new(RETURN, 0, 0, 0));
        steps
    };
    // A socket also hears the VLANs on top of its interface, which are other links.
    let mut program = require(LOAD_WORD, INTERFACE_INDEX, &[index]);
    program.extend(require(LOAD_WORD, PACKET_TYPE, TO_HOST_BROADCAST_OR_MULTICAST));
    if protocol == EtherType::Ipv6 {
        program.extend(require(LOAD_BYTE, NEXT_HEADER, &[ICMPV6.into()]));
        program.extend(require(LOAD_BYTE, ICMP_TYPE, &[SOLICITATION.into(), ADVERTISEMENT.into()]));
    }
    program.push(SockFilter::new(RETURN, 0, 0, u32::MAX));
    program
}

impl PacketSockets {
    pub(super) fn open(interface: &Interface) -> io::Result<Self> {
        let index = u32::try_from(interface.link.ifindex()).map_err(io::Error::other)?;
        let open = |protocol| {
            let socket = packet_socket(Some(protocol))?;
            socket.attach_filter(&filter(protocol, index))?;
            nix::sys::socket::bind(socket.as_raw_fd(), &interface.link)?;
            // Frames that arrived before the filter may be from any interface, so they are discarded.
            while (&socket).read(&mut [0]).is_ok() {}
            UdpSocket::from_std(socket.into())
        };
        let sockets = EtherType::ALL.into_iter().map(open).collect::<io::Result<_>>()?;
        Ok(Self { index, sockets, memberships: HashMap::new() })
    }

    pub(super) fn send(&self, Frame(bytes): &Frame) -> io::Result<()> {
        let protocol = super::frame::parse_frame(bytes).map(|(_, protocol, _)| protocol);
        let socket_index =
            EtherType::ALL.iter().position(|one| Some(*one) == protocol).unwrap_or(0);
        SockRef::from(&self.sockets[socket_index]).send(bytes).map(drop)
    }

    /// Passes at most one frame of each protocol to `receive`. It is pending if there was no frame.
    pub(super) fn poll_frames(
        &self,
        cx: &mut Context<'_>,
        mut receive: impl FnMut(&[u8]),
    ) -> Poll<()> {
        let mut buffer = [0; MAX_FRAME];
        let mut result = Poll::Pending;
        for socket in &self.sockets {
            let mut frame = ReadBuf::new(&mut buffer);
            // An error means that the interface went down, which the next read of the interfaces finds.
            if socket.poll_recv(cx, &mut frame).is_ready() {
                receive(frame.filled());
                result = Poll::Ready(());
            }
        }
        result
    }

    /// Makes the card, and any switch that snoops, deliver the solicitations for `address`.
    pub(super) fn join(&mut self, address: Ipv6Addr) -> io::Result<()> {
        let socket = Socket::new(Domain::IPV6, Type::DGRAM, None)?;
        socket.join_multicast_v6(&solicited_group(address), self.index)?;
        self.memberships.insert(address, socket);
        Ok(())
    }

    pub(super) fn leave(&mut self, address: Ipv6Addr) {
        self.memberships.remove(&address);
    }
}
