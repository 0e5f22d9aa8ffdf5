//! Finds free ports for programs that cannot inherit a socket.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use towline_runtime::Failure;

/// The range lies below Linux's ephemeral ports, so no outbound connection takes a port before it is bound.
const FIRST: u16 = 16_384;
/// The range also ends before Kubernetes' node ports. kube-proxy diverts those even from a bound socket.
const COUNT: u16 = 30_000 - FIRST;

fn port_at(turn: u16) -> u16 {
    FIRST + turn % COUNT
}

/// Returns a loopback port that is free now, and that this process has not handed out recently.
pub fn free_port() -> Result<u16, Failure> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..)));
    (0..COUNT)
        .map(|_| port_at(NEXT.fetch_add(1, Ordering::Relaxed)))
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .ok_or_else(|| Failure::failed("no loopback port is free"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_port_is_a_node_port() {
        assert!((0..=u16::MAX).all(|turn| (1024..30_000).contains(&port_at(turn))));
    }
}
