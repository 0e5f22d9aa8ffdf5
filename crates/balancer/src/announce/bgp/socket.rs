//! Dialling a router, and finding what the node is on that connection.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use towline_api::ObjectName;

use super::error::ConnectionError;
use super::session::Identity;
use crate::announce::host;
use crate::config::Peer;
use crate::pool::Family;

/// It is longer than the 3 s in which the kernel finds that no neighbour has an address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A router that takes no bytes for this long has routes that can no longer be withdrawn (RFC 9687).
const SEND_HOLD_TIME: Duration = Duration::from_secs(8 * 60);

fn is_single_hop(peer: &Peer) -> bool {
    !peer.is_multihop && !peer.is_internal()
}

fn needs_multihop(peer: &Peer) -> bool {
    is_single_hop(peer) && !host::is_neighbour(peer.address.ip())
}

fn open(peer: &Peer) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(peer.address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(SEND_HOLD_TIME))?;
    host::set_ttl(&socket, peer.address.ip(), if is_single_hop(peer) { 1 } else { 255 })?;
    if let Some(password) = &peer.password {
        towline_libc::set_tcp_md5_key(&socket, peer.address, password.expose())?;
    }
    if let Some(source) = peer.source {
        match socket.bind(&SocketAddr::new(source, 0).into()) {
            // One BGPPeer may serve all nodes, of which only one has the source. MetalLB goes on too.
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {}
            bound => bound?,
        }
    }
    Ok(socket)
}

pub(super) async fn connect(peer: &Peer) -> Result<TcpStream, ConnectionError> {
    let socket =
        TcpSocket::from_std_stream(open(peer).map_err(ConnectionError::CannotConnect)?.into());
    let connected = timeout(CONNECT_TIMEOUT, socket.connect(peer.address)).await.map_err(|_| {
        ConnectionError::NoAnswer {
            waited: CONNECT_TIMEOUT,
            has_password: peer.password.is_some(),
            needs_multihop: needs_multihop(peer),
        }
    })?;
    connected.map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused => ConnectionError::Refused,
        ErrorKind::HostUnreachable if needs_multihop(peer) => ConnectionError::TooFar,
        ErrorKind::NetworkUnreachable | ErrorKind::HostUnreachable => {
            ConnectionError::NoRoute(error)
        }
        _ => ConnectionError::CannotConnect(error),
    })
}

/// Chooses the router id and the next hops. `siblings` are the addresses of the interface that has `local`.
pub(super) fn identity(
    peer: &Peer,
    node: &ObjectName,
    local: IpAddr,
    siblings: &[IpAddr],
) -> Identity {
    let of =
        |family| [local].iter().chain(siblings).copied().find(|one| Family::of(*one) == family);
    let router_id = peer.router_id.unwrap_or_else(|| match of(Family::V4) {
        Some(IpAddr::V4(address)) => address,
        _ => {
            let [a, b, c, d, ..] = towline_pki::digest(node.as_str().as_bytes()).0;
            Ipv4Addr::new(a % 126 + 1, b, c, d)
        }
    });
    let next_hop = |family| match of(family) {
        _ if family != Family::of(local) && !peer.is_dual_stack => None,
        // IPv4 routes can go by an IPv6 next hop, if the router agrees (RFC 8950).
        None if family == Family::V4 => Some((family, local)),
        address => Some((family, address?)),
    };
    Identity { router_id, next_hops: Family::BOTH.into_iter().filter_map(next_hop).collect() }
}
