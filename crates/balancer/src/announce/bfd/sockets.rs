//! The UDP sockets of one BFD session (RFC 5881, and RFC 5883 for multihop).

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt,
};
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::packet::Packet;
use crate::announce::host;

const SINGLE_HOP_PORT: u16 = 3784;
const MULTIHOP_PORT: u16 = 4784;
const FIRST_SOURCE_PORT: u16 = 49152;
const SOURCE_PORT_ATTEMPTS: usize = 64;
/// A packet that still has this TTL has not passed through a router.
const FULL_TTL: u8 = 255;

/// The two ends of a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Endpoints {
    pub(crate) local: IpAddr,
    pub(crate) peer: IpAddr,
    pub(crate) is_multihop: bool,
}

impl Endpoints {
    pub(super) fn port(self) -> u16 {
        if self.is_multihop { MULTIHOP_PORT } else { SINGLE_HOP_PORT }
    }
}

pub(super) struct Sockets {
    endpoints: Endpoints,
    receiver: UdpSocket,
    sender: std::net::UdpSocket,
}

impl Sockets {
    pub(super) fn open(endpoints: Endpoints) -> io::Result<Self> {
        let Endpoints { local, peer, .. } = endpoints;
        let at = |address, port| SocketAddr::new(address, port).into();
        let open = || {
            Socket::new(
                Domain::for_address(SocketAddr::new(local, 0)),
                Type::DGRAM.nonblocking(),
                None,
            )
        };

        // Sessions share the port. A socket that is connected to port 0 gets what its peer sends from any
        // port, and nothing else.
        let receiver = open()?;
        receiver.set_reuse_address(true)?;
        match local {
            IpAddr::V4(_) => setsockopt(&receiver, sockopt::Ipv4RecvTtl, &true)?,
            IpAddr::V6(_) => setsockopt(&receiver, sockopt::Ipv6RecvHopLimit, &true)?,
        }
        receiver.bind(&at(local, endpoints.port()))?;
        receiver.connect(&at(peer, 0))?;

        let sender = open()?;
        host::set_ttl(&sender, peer, FULL_TTL.into())?;
        let mut attempts = (0..SOURCE_PORT_ATTEMPTS)
            .map(|_| sender.bind(&at(local, fastrand::u16(FIRST_SOURCE_PORT..))));
        attempts.find(Result::is_ok).unwrap_or(Err(ErrorKind::AddrInUse.into()))?;
        Ok(Self {
            endpoints,
            receiver: UdpSocket::from_std(receiver.into())?,
            sender: sender.into(),
        })
    }

    /// Sends `packet`. One that cannot be sent is lost, which is what BFD is there to find.
    pub(super) fn send(&self, packet: Packet) {
        let _ =
            self.sender.send_to(&packet.to_bytes(), (self.endpoints.peer, self.endpoints.port()));
    }

    /// Waits for a valid packet. A multihop session takes one whose TTL is at least `minimum_ttl`.
    pub(super) async fn receive(&self, minimum_ttl: u8) -> Packet {
        let minimum_ttl = if self.endpoints.is_multihop { minimum_ttl } else { FULL_TTL };
        loop {
            match self.receiver.async_io(Interest::READABLE, || self.read()).await {
                Ok(Some((packet, ttl))) if ttl >= minimum_ttl.into() => return packet,
                _ => tokio::task::yield_now().await,
            }
        }
    }

    fn read(&self) -> io::Result<Option<(Packet, i32)>> {
        let mut bytes = [0; 256];
        let mut control = nix::cmsg_space!(i32);
        let mut buffers = [IoSliceMut::new(&mut bytes)];
        let message = recvmsg::<SockaddrStorage>(
            self.receiver.as_raw_fd(),
            &mut buffers,
            Some(&mut control),
            MsgFlags::empty(),
        )?;
        let ttl = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4Ttl(ttl) | ControlMessageOwned::Ipv6HopLimit(ttl) => Some(ttl),
            _ => None,
        });
        let length = message.bytes;
        Ok(Packet::read(&bytes[..length]).zip(ttl))
    }
}
