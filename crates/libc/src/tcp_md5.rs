//! The socket option `TCP_MD5SIG`, for which no safe crate has a call.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use socket2::{SockAddr, SockAddrStorage, Socket};

/// The kernel's `struct tcp_md5sig`.
#[repr(C)]
struct TcpMd5Sig {
    address: SockAddrStorage,
    flags: u8,
    prefix_length: u8,
    key_length: u16,
    interface_index: libc::c_int,
    key: [u8; libc::TCP_MD5SIG_MAXKEYLEN],
}

/// Makes `socket` sign the segments that it sends to `peer`, and drop those from `peer` that are not signed
/// with `key` (RFC 2385). A key has at most 80 bytes.
pub fn set_tcp_md5_key(socket: &Socket, peer: SocketAddr, key: &[u8]) -> io::Result<()> {
    let mut option = TcpMd5Sig {
        address: SockAddr::from(peer).as_storage(),
        flags: 0,
        prefix_length: 0,
        key_length: key.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?,
        interface_index: 0,
        key: [0; libc::TCP_MD5SIG_MAXKEYLEN],
    };
    option.key.get_mut(..key.len()).ok_or(io::ErrorKind::InvalidInput)?.copy_from_slice(key);
    // SAFETY: the pointer and the length describe `option`, which outlives the call and is only read.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_MD5SIG,
            (&raw const option).cast(),
            size_of::<TcpMd5Sig>() as libc::socklen_t,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
