//! Per-address limits on callers who have shown no valid credential.
//!
//! Behind a load balancer or a NAT, all callers share one address. So these limits never apply to a valid
//! credential, and they need no list of trusted proxies.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::limits;

/// Reduces an IPv6 address to its /64, since one machine often has that whole network.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

/// The connections of each address that have shown no valid credential yet, the oldest first.
#[derive(Clone, Default)]
pub(crate) struct PendingConnections(Arc<Mutex<Queues>>);

#[derive(Default)]
struct Queues {
    by_address: HashMap<IpAddr, BTreeMap<u64, (Instant, CancellationToken)>>,
    next_number: u64,
}

/// One connection's place among the [`PendingConnections`], which it keeps until it is admitted or dropped.
pub(crate) struct PendingConnection {
    all: PendingConnections,
    address: IpAddr,
    number: u64,
    is_admitted: AtomicBool,
    /// The connection must close when this is cancelled.
    pub(crate) evicted: CancellationToken,
}

impl PendingConnections {
    /// Registers a new connection. At the limit, the oldest connection is evicted if it has had time to show
    /// a credential. Otherwise this returns `None`, and the new connection is refused.
    pub(crate) fn enter(&self, address: IpAddr) -> Option<Arc<PendingConnection>> {
        let address = network(address);
        let Queues { by_address, next_number } = &mut *self.0.lock();
        let queue = by_address.entry(address).or_default();
        if queue.len() >= limits::PENDING_CONNECTIONS_PER_ADDRESS {
            let oldest = queue.first_entry()?;
            if oldest.get().0.elapsed() < limits::PENDING_CONNECTION_GRACE {
                return None;
            }
            oldest.remove().1.cancel();
        }
        *next_number += 1;
        let evicted = CancellationToken::new();
        queue.insert(*next_number, (Instant::now(), evicted.clone()));
        let is_admitted = AtomicBool::new(false);
        Some(Arc::new(PendingConnection {
            all: self.clone(),
            address,
            number: *next_number,
            is_admitted,
            evicted,
        }))
    }
}

impl PendingConnection {
    pub(crate) fn is_admitted(&self) -> bool {
        self.is_admitted.load(Ordering::Relaxed)
    }

    /// Stops counting the connection against its address's limit.
    pub(crate) fn admit(&self) {
        self.is_admitted.store(true, Ordering::Relaxed);
        let by_address = &mut self.all.0.lock().by_address;
        let Some(queue) = by_address.get_mut(&self.address) else { return };
        queue.remove(&self.number);
        if queue.is_empty() {
            by_address.remove(&self.address);
        }
    }
}

impl Drop for PendingConnection {
    fn drop(&mut self) {
        self.admit();
    }
}

/// Where a request comes from: the address that connected, and the client that `X-Forwarded-For` names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    peer: IpAddr,
    /// The client. `None` stands for all clients of the peer together.
    client: Option<IpAddr>,
}

impl Origin {
    /// Returns a request's origin. A load balancer puts its client last in `X-Forwarded-For`.
    pub(crate) fn of(peer: IpAddr, headers: &HeaderMap) -> Self {
        let line = headers.get_all("x-forwarded-for").iter().next_back();
        let client =
            line.and_then(|line| line.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
        Self { peer: network(peer), client: Some(network(client.unwrap_or(peer))) }
    }

    /// Lists the rate limits that a failed login counts against, each with the failure's cost. The header can
    /// be forged, so all clients of one peer also share a larger limit.
    fn costs(self) -> [(Self, Duration); 2] {
        let shared = Self { client: None, ..self };
        [(self, limits::FAILURE_COST), (shared, limits::FAILURE_COST / limits::CLIENTS_PER_PROXY)]
    }
}

/// Holds, for each origin, the time by which its failed logins are paid off.
#[derive(Default)]
pub(crate) struct FailedLogins {
    debts: Mutex<HashMap<Origin, Instant>>,
    /// Whether any origin may be over its limit. While none is, requests skip the lock.
    is_any_throttled: AtomicBool,
}

impl FailedLogins {
    pub(crate) fn is_throttled(&self, origin: Origin) -> bool {
        self.is_any_throttled.load(Ordering::Relaxed) && {
            let debts = self.debts.lock();
            let threshold = Instant::now() + limits::FAILURE_DEBT;
            origin.costs().iter().any(|(key, _)| debts.get(key).is_some_and(|due| *due > threshold))
        }
    }

    pub(crate) fn count(&self, origin: Origin) {
        let mut debts = self.debts.lock();
        let now = Instant::now();
        for (key, cost) in origin.costs() {
            if debts.len() < limits::FAILING_ORIGINS || debts.contains_key(&key) {
                let due = debts.entry(key).or_insert(now);
                *due = now.max(*due) + cost;
                self.is_any_throttled
                    .fetch_or(*due > now + limits::FAILURE_DEBT, Ordering::Relaxed);
            }
        }
    }

    pub(crate) async fn run_cleanup(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(limits::FAILURE_DEBT).await;
            let mut debts = self.debts.lock();
            let now = Instant::now();
            debts.retain(|_, due| *due > now);
            self.is_any_throttled.fetch_and(!debts.is_empty(), Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BALANCER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));

    #[tokio::test(start_paused = true)]
    async fn idle_pending_connections_are_evicted_and_admitted_ones_do_not_count() {
        let all = PendingConnections::default();
        let fill = || Vec::from_iter(std::iter::from_fn(|| all.enter(BALANCER)));
        let admitted = fill();
        assert_eq!(admitted.len(), limits::PENDING_CONNECTIONS_PER_ADDRESS);
        assert!(all.enter("10.0.0.2".parse().unwrap()).is_some());
        admitted.iter().for_each(|one| one.admit());
        let idle = fill();
        tokio::time::advance(limits::PENDING_CONNECTION_GRACE).await;
        let _late = all.enter(BALANCER).unwrap();
        let is_evicted = |one: &&Arc<PendingConnection>| one.evicted.is_cancelled();
        assert!(is_evicted(&&idle[0]));
        assert_eq!(idle.iter().chain(&admitted).filter(is_evicted).count(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_is_throttled_alone_and_forged_headers_only_go_so_far() {
        let logins = FailedLogins::default();
        let from = |client: u32| Origin { peer: BALANCER, client: Some(IpAddr::V4(client.into())) };
        let failures_until_throttled = |origin: &dyn Fn(u32) -> Origin| {
            (0..)
                .take_while(|n| !logins.is_throttled(origin(*n)))
                .inspect(|n| logins.count(origin(*n)))
                .count()
        };
        assert_eq!(failures_until_throttled(&|_| from(1)), 301);
        assert!(!logins.is_throttled(from(2)));
        tokio::time::advance(limits::FAILURE_DEBT * 2).await;
        assert_eq!(failures_until_throttled(&from), 15_001);
    }
}
