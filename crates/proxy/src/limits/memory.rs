//! The counters of one replica. Times are in microseconds on the monotonic clock.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Ban, BanPolicy, BanQuery, LimitScope, Rate, Refused, client_network};
use crate::clock::in_micros;

/// The limit on counters, which is about 35 MiB. Past it, the quarter that expires soonest is dropped.
const MAX_COUNTS: usize = 400_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum CounterKind {
    /// A rate, with its window in seconds.
    Rate(u64),
    Strikes,
    Ban,
}

#[derive(Debug, Default, Clone, Copy)]
struct Counter {
    /// When the counter expires. For a rate, this is when the client's debt is paid.
    until: u64,
    number: u32,
}

type Counters = HashMap<(LimitScope, CounterKind, IpAddr), Counter>;

#[derive(Default)]
pub(crate) struct LocalCounters {
    counts: Mutex<Counters>,
    /// The number of open requests and connections. Those have their own limits, which bound this map.
    open: Mutex<HashMap<(LimitScope, IpAddr), u32>>,
    /// The name of each scope that has a ban.
    sites: Mutex<HashMap<LimitScope, String>>,
}

/// A permit for one of the requests or connections that a client may have open at once.
pub(crate) struct ConcurrencyPermit(Arc<LocalCounters>, (LimitScope, IpAddr));

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        if let Entry::Occupied(mut open) = self.0.open.lock().entry(self.1) {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }
}

fn evict_if_full(counts: &mut Counters) {
    if counts.len() >= MAX_COUNTS {
        let mut ends = Vec::from_iter(counts.values().map(|count| count.until));
        let soonest = *ends.select_nth_unstable(MAX_COUNTS / 4).1;
        counts.retain(|_, count| count.until > soonest);
    }
}

impl LocalCounters {
    pub(super) fn admit(
        &self,
        now: u64,
        client: IpAddr,
        bans: Option<LimitScope>,
        scope: LimitScope,
        rates: &[Rate],
    ) -> Result<(), Refused> {
        let mut counts = self.counts.lock();
        let left = |counts: &Counters, key| {
            counts.get(&key).map_or(0, |count: &Counter| count.until.saturating_sub(now))
        };
        if let Some(left @ 1..) = bans.map(|scope| left(&counts, (scope, CounterKind::Ban, client)))
        {
            return Err(Refused::Banned(Duration::from_micros(left)));
        }
        let key = |rate: &Rate| (scope, CounterKind::Rate(rate.window.as_secs()), client);
        let debt =
            |counts: &Counters, rate: &Rate| left(counts, key(rate)) + rate.cost_and_debt_limit().0;
        if let Some(wait @ 1..) = rates
            .iter()
            .map(|rate| debt(&counts, rate).saturating_sub(rate.cost_and_debt_limit().1))
            .max()
        {
            return Err(Refused::TooFast(Duration::from_micros(wait)));
        }
        evict_if_full(&mut counts);
        for rate in rates {
            let until = now + debt(&counts, rate);
            counts.insert(key(rate), Counter { until, number: 0 });
        }
        Ok(())
    }

    /// Counts a bad response, and returns whether that begins a ban.
    pub(super) fn strike(
        &self,
        now: u64,
        client: IpAddr,
        scope: LimitScope,
        bans: &BanPolicy,
    ) -> bool {
        let mut counts = self.counts.lock();
        let key = (scope, CounterKind::Strikes, client);
        evict_if_full(&mut counts);
        let earlier = counts.remove(&key).filter(|count| count.until > now);
        let mut count =
            earlier.unwrap_or(Counter { until: now + in_micros(bans.window), number: 0 });
        count.number += 1;
        let is_ban = count.number >= bans.threshold;
        match is_ban {
            true => counts.insert(
                (scope, CounterKind::Ban, client),
                Counter { until: now + in_micros(bans.time), number: 0 },
            ),
            false => counts.insert(key, count),
        };
        is_ban
    }

    pub(super) fn name_site(&self, scope: LimitScope, site: &str) {
        self.sites.lock().insert(scope, site.to_owned());
    }

    /// Returns the bans that `query` selects, and lifts them if it says so.
    pub(super) fn query_bans(&self, now: u64, query: &BanQuery) -> Vec<Ban> {
        let mut counts = self.counts.lock();
        let sites = self.sites.lock();
        let mut found = Vec::new();
        counts.retain(|&(scope, kind, address), count| {
            if kind != CounterKind::Ban || count.until <= now {
                return true;
            }
            let site = sites.get(&scope).cloned().unwrap_or_default();
            let ban = Ban { address, site, seconds: (count.until - now).div_ceil(1_000_000) };
            let is_selected = query.selects(&ban);
            found.extend(is_selected.then_some(ban));
            !(is_selected && query.lifts)
        });
        found
    }

    pub(crate) fn acquire_permit(
        self: &Arc<Self>,
        scope: LimitScope,
        client: IpAddr,
        limit: u32,
    ) -> Option<ConcurrencyPermit> {
        let mut open = self.open.lock();
        let key = (scope, client_network(client));
        let count = Some(open.entry(key).or_default()).filter(|count| **count < limit)?;
        *count += 1;
        Some(ConcurrencyPermit(self.clone(), key))
    }

    pub(crate) fn sweep(&self, now: u64) {
        let mut counts = self.counts.lock();
        counts.retain(|_, count| count.until > now);
        let capacity = counts.len() * 2;
        counts.shrink_to(capacity);
        let bans = counts.keys().filter(|(_, kind, _)| *kind == CounterKind::Ban);
        let with_bans = HashSet::<_>::from_iter(bans.map(|(scope, ..)| scope));
        self.sites.lock().retain(|scope, _| with_bans.contains(scope));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000;
    const CLIENT: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    #[test]
    fn a_burst_passes_and_then_the_rate_and_no_more() {
        let memory = LocalCounters::default();
        let rates = [Rate { burst: 3, ..Rate::per_second(10) }];
        let admit = |now| memory.admit(now, CLIENT, None, LimitScope::of("a"), &rates);
        assert_eq!((0..100).filter(|_| admit(0).is_ok()).count(), 30);
        assert_eq!(admit(0), Err(Refused::TooFast(Duration::from_millis(100))));
        assert_eq!((1..=5000).filter(|millis| admit(millis * 1000).is_ok()).count(), 50);
        assert!(memory.admit(5 * SECOND, CLIENT, None, LimitScope::of("b"), &rates).is_ok());
    }

    #[test]
    fn strikes_within_the_window_bring_a_ban_that_ends() {
        let memory = LocalCounters::default();
        let scope = LimitScope::of("a");
        let bans = BanPolicy {
            statuses: Vec::new(),
            threshold: 3,
            window: Duration::from_secs(10),
            time: Duration::from_secs(60),
        };
        assert_eq!(
            [0, 9, 11, 12, 13].map(|at| memory.strike(at * SECOND, CLIENT, scope, &bans)),
            [false, false, false, false, true]
        );
        let admit = |at| memory.admit(at * SECOND, CLIENT, Some(scope), scope, &[]);
        assert_eq!((admit(72), admit(73)), (Err(Refused::Banned(Duration::from_secs(1))), Ok(())));
        memory.sweep(73 * SECOND);
        assert!(memory.counts.lock().is_empty());
    }

    #[test]
    fn a_flood_of_addresses_stays_within_the_limit_and_lifts_no_ban() {
        let memory = LocalCounters::default();
        let scope = LimitScope::of("a");
        let bans = BanPolicy {
            statuses: Vec::new(),
            threshold: 1,
            window: Duration::from_secs(1),
            time: Duration::from_secs(60),
        };
        memory.strike(0, CLIENT, scope, &bans);
        for number in 0..420_000_u32 {
            memory
                .admit(
                    number.into(),
                    IpAddr::V4(number.into()),
                    None,
                    scope,
                    &[Rate::per_second(1)],
                )
                .unwrap();
        }
        assert!(memory.counts.lock().len() <= MAX_COUNTS);
        assert!(memory.admit(SECOND, CLIENT, Some(scope), scope, &[]).is_err());
    }

    #[test]
    fn one_ipv6_network_shares_its_permits() {
        let memory = Arc::new(LocalCounters::default());
        let take = |address: &str| {
            memory.acquire_permit(LimitScope::Connections, address.parse().unwrap(), 1)
        };
        let first = take("2001:db8::1");
        assert!(
            first.is_some() && take("2001:db8::2").is_none() && take("2001:db8:0:1::1").is_some()
        );
        drop(first);
        assert!(take("2001:db8::2").is_some() && memory.open.lock().is_empty());
    }
}
