//! The PROXY protocol header, in which a load balancer names the client of a connection.

use std::io;
use std::net::{IpAddr, SocketAddr};

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

const V1_MAX_BYTES: usize = 107;
/// How many bytes are read first. No header of either version is shorter.
const START_BYTES: usize = 15;
const V2_MAX_BYTES: usize = 4096;

/// Returns the version 1 header that tells a backend of this connection.
pub(super) fn header(client: SocketAddr, local: SocketAddr) -> Vec<u8> {
    let canonical =
        |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    v1::Addresses::from((canonical(client), canonical(local))).to_string().into_bytes()
}

/// Reads exactly the header, and returns the client's address. Returns `None` for a connection of the
/// load balancer itself, such as a health check.
pub(super) async fn client(io: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<IpAddr>> {
    let invalid = || io::Error::from(io::ErrorKind::InvalidData);
    let mut header = vec![0; START_BYTES];
    io.read_exact(&mut header).await?;
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        header.push(io.read_u8().await?);
        let fixed = header.len();
        let length = usize::from(u16::from_be_bytes([header[14], header[15]]));
        if length > V2_MAX_BYTES {
            return Err(invalid());
        }
        header.resize(fixed + length, 0);
        io.read_exact(&mut header[fixed..]).await?;
        let header = v2::Header::try_from(&header[..]).map_err(|_| invalid())?;
        return Ok(match (header.command, header.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(pair)) => Some(pair.source_address.into()),
            (v2::Command::Proxy, v2::Addresses::IPv6(pair)) => {
                Some(pair.source_address.to_canonical())
            }
            _ => None,
        });
    }
    while !header.ends_with(b"\n") {
        if !header.starts_with(b"PROXY ") || header.len() >= V1_MAX_BYTES {
            return Err(invalid());
        }
        header.push(io.read_u8().await?);
    }
    Ok(match v1::Header::try_from(&header[..]).map_err(|_| invalid())?.addresses {
        v1::Addresses::Tcp4(pair) => Some(pair.source_address.into()),
        v1::Addresses::Tcp6(pair) => Some(pair.source_address.to_canonical()),
        v1::Addresses::Unknown => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_versions_are_read_to_their_end_and_no_further() {
        let second =
            [v2::PROTOCOL_PREFIX, &[0x21, 0x11, 0, 12, 192, 0, 2, 7, 10, 0, 0, 1, 0, 9, 0, 80]]
                .concat();
        let local = [v2::PROTOCOL_PREFIX, &[0x20, 0, 0, 0]].concat();
        for (header, expected) in [
            (&b"PROXY TCP4 192.0.2.7 10.0.0.1 9 80\r\n"[..], Some("192.0.2.7")),
            (b"PROXY TCP6 2001:db8::7 ::1 9 80\r\n", Some("2001:db8::7")),
            (b"PROXY UNKNOWN\r\n", None),
            (&second, Some("192.0.2.7")),
            (&local, None),
        ] {
            let all = [header, b"GET"].concat();
            let mut rest = &all[..];
            assert_eq!(client(&mut rest).await.unwrap(), expected.map(|ip| ip.parse().unwrap()));
            assert_eq!(rest, b"GET");
        }
        assert!(client(&mut &b"GET / HTTP/1.1\r\n\r\n"[..]).await.is_err());
    }
}
