//! The UDP sockets of one BFD session (RFC 5881, and RFC 5883 for multihop).

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use futures_util::future::select_all;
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
    /// Whether the session changes between single-hop and multihop to match the router. Routers differ in
    /// which of the two they take iBGP for.
    pub(crate) follows_router: bool,
}

/// A socket for what the router sends to one of the two ports.
struct Receiver {
    socket: UdpSocket,
    port: u16,
}

pub(super) struct Sockets {
    /// Where packets are sent.
    router: SocketAddr,
    receivers: Vec<Receiver>,
    sender: std::net::UdpSocket,
}

fn udp_socket(local: IpAddr) -> io::Result<Socket> {
    Socket::new(Domain::for_address(SocketAddr::new(local, 0)), Type::DGRAM.nonblocking(), None)
}

impl Receiver {
    fn open(Endpoints { local, peer, .. }: Endpoints, port: u16) -> io::Result<Self> {
        let socket = udp_socket(local)?;
        match local {
            IpAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)?,
            IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvHopLimit, &true)?,
        }
        // Sessions share the port. A socket that is connected to port 0 gets what its peer sends from any
        // port, and nothing else.
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::new(local, port).into())?;
        socket.connect(&SocketAddr::new(peer, 0).into())?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, port })
    }

    async fn receive(&self, minimum_ttl: u8) -> Packet {
        let minimum_ttl = if self.port == MULTIHOP_PORT { minimum_ttl } else { FULL_TTL };
        loop {
            match self.socket.async_io(Interest::READABLE, || self.read()).await {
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
            self.socket.as_raw_fd(),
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

impl Sockets {
    pub(super) fn open(endpoints: Endpoints) -> io::Result<Self> {
        let Endpoints { local, peer, is_multihop, follows_router } = endpoints;
        let at = |address, port| SocketAddr::new(address, port).into();
        let port = if is_multihop { MULTIHOP_PORT } else { SINGLE_HOP_PORT };
        let ports = [SINGLE_HOP_PORT, MULTIHOP_PORT]
            .into_iter()
            .filter(|one| *one == port || follows_router);
        let receivers =
            ports.map(|port| Receiver::open(endpoints, port)).collect::<io::Result<_>>()?;
        let sender = udp_socket(local)?;
        host::set_ttl(&sender, peer, FULL_TTL.into())?;
        let mut attempts = (0..SOURCE_PORT_ATTEMPTS)
            .map(|_| sender.bind(&at(local, fastrand::u16(FIRST_SOURCE_PORT..))));
        attempts.find(Result::is_ok).unwrap_or(Err(ErrorKind::AddrInUse.into()))?;
        Ok(Self { router: SocketAddr::new(peer, port), receivers, sender: sender.into() })
    }

    pub(super) fn port(&self) -> u16 {
        self.router.port()
    }

    /// Sends `packet`. One that cannot be sent is lost, which is what BFD is there to find.
    pub(super) fn send(&self, packet: Packet) {
        let _ = self.sender.send_to(&packet.to_bytes(), self.router);
    }

    /// Waits for a valid packet. A multihop session takes one whose TTL is at least `minimum_ttl`.
    pub(super) async fn receive(&mut self, minimum_ttl: u8) -> Packet {
        let each = self.receivers.iter().map(|receiver| Box::pin(receiver.receive(minimum_ttl)));
        let (packet, index, _) = select_all(each).await;
        self.router.set_port(self.receivers[index].port);
        packet
    }
}
