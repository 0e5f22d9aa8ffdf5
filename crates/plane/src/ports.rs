//! Finds free ports for programs that cannot inherit a socket.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use towline_runtime::Failure;

/// The range lies below Linux's ephemeral ports, so no outbound connection takes a port before it is bound.
const FIRST: u16 = 16_384;
const COUNT: u16 = 16_384;

/// Returns a loopback port that is free now, and that this process has not handed out recently.
pub fn free_port() -> Result<u16, Failure> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..)));
    (0..COUNT)
        .map(|_| FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT)
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .ok_or_else(|| Failure::failed("no loopback port is free"))
}
