//! Opening a TCP port to serve on.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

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
    let lacks_ipv6 = address.is_ipv6()
        && address.ip().is_unspecified()
        && Socket::new(Domain::IPV6, Type::STREAM, None).is_err();
    let usable = if lacks_ipv6 { SocketAddr::from(([0; 4], address.port())) } else { address };
    listen(usable).map_err(|source| BindError { address, flag: flag.to_owned(), source })
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from_std(socket.into())?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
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
