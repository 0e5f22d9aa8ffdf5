//! Opening a TCP or UDP port to serve on.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};

use crate::failure::Failure;

const BACKLOG: i32 = 4096;

/// A port could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; choose another with {flag}")]
pub struct BindError {
    address: SocketAddr,
    flag: String,
    source: io::Error,
}

impl BindError {
    /// Converts the error to a [`Failure`], with the two common causes in plain words instead of the
    /// system's.
    pub fn in_plain_words(mut self) -> Failure {
        self.source = match self.source.kind() {
            ErrorKind::AddrInUse => io::Error::other("another program is using that port"),
            ErrorKind::AddrNotAvailable => {
                io::Error::other("this machine does not have that address")
            }
            _ => self.source,
        };
        self.into()
    }
}

impl From<BindError> for Failure {
    fn from(error: BindError) -> Self {
        Self::failed(error)
    }
}

/// Listens on `address`, and returns the address that was bound. `[::]` means every address of
/// both families, also on a machine that has no IPv6.
///
/// An error names `flag` as the way to choose another address.
pub fn bind(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr), BindError> {
    let bound = bind_tcp(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
    let (bound, socket) =
        bound.map_err(|source| BindError { address, flag: flag.to_owned(), source })?;
    Ok((socket, bound))
}

fn open(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let lacks_ipv6 = address.is_ipv6()
        && address.ip().is_unspecified()
        && Socket::new(Domain::IPV6, kind, None).is_err();
    let address = if lacks_ipv6 { SocketAddr::from(([0; 4], address.port())) } else { address };
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // For UDP, this option would let two programs share the port.
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Like [`bind`], for an address that no flag has named.
pub fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = open(address, Type::STREAM)?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Like [`bind_tcp`], for UDP.
pub fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    UdpSocket::from_std(open(address, Type::DGRAM)?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_port_in_use_is_an_error_that_names_the_flag() {
        let (_listener, address) = bind(([127, 0, 0, 1], 0).into(), "--listen").unwrap();
        assert_eq!(
            bind(address, "--listen").unwrap_err().in_plain_words().message,
            format!(
                "cannot listen on {address}: another program is using that port; choose another with --listen"
            )
        );
    }
}
