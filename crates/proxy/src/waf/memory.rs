//! The memory for bodies under inspection, which hosts and clients share.
//!
//! Each may hold only a multiple of what it leaves free, so none can take the last of it.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::limits::{LimitScope, client_network};

/// For all the bodies that wait for a verdict, or for their backend after it.
const MAX_HELD_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MemoryOwner {
    Host(LimitScope),
    /// Of one host, since a load balancer may give all clients one address.
    Client(LimitScope, IpAddr),
}

impl MemoryOwner {
    /// How much it may hold while `free` bytes are left. Alone, a client gets the largest body that
    /// a firewall may be set to read, and leaves room for its host's other clients.
    fn share(self, free: usize) -> usize {
        match self {
            Self::Host(_) => free * 2,
            Self::Client(..) => free + free / 4,
        }
    }
}

#[derive(Default)]
struct Usage {
    total: usize,
    by_holder: HashMap<MemoryOwner, usize>,
}

#[derive(Default)]
pub(crate) struct BodyMemory(Mutex<Usage>);

/// Whom the bodies of one request are counted for.
#[derive(Clone)]
pub(crate) struct MemoryAccount {
    memory: Arc<BodyMemory>,
    holders: [MemoryOwner; 2],
}

impl MemoryAccount {
    pub(crate) fn new(memory: Arc<BodyMemory>, host: LimitScope, client: IpAddr) -> Self {
        Self {
            memory,
            holders: [MemoryOwner::Host(host), MemoryOwner::Client(host, client_network(client))],
        }
    }

    pub(crate) fn buffer(&self) -> BodyBuffer {
        BodyBuffer { bytes: Vec::new(), account: self.clone() }
    }

    fn take(&self, bytes: usize) -> Result<(), OutOfMemory> {
        let mut usage = self.memory.0.lock();
        let free = MAX_HELD_BYTES.checked_sub(usage.total + bytes).ok_or(OutOfMemory)?;
        let held = |holder| usage.by_holder.get(holder).copied().unwrap_or(0);
        if self.holders.iter().any(|holder| held(holder) + bytes > holder.share(free)) {
            return Err(OutOfMemory);
        }
        usage.total += bytes;
        self.holders
            .iter()
            .for_each(|holder| *usage.by_holder.entry(*holder).or_default() += bytes);
        Ok(())
    }

    fn give_back(&self, bytes: usize) {
        let mut usage = self.memory.0.lock();
        usage.total -= bytes;
        for holder in self.holders {
            let rest = usage.by_holder.remove(&holder).unwrap_or(0) - bytes;
            usage.by_holder.extend((rest > 0).then_some((holder, rest)));
        }
    }
}

#[derive(Debug)]
pub(crate) struct OutOfMemory;

/// A body in memory. Its room is free again once all its `Bytes` are gone.
pub(crate) struct BodyBuffer {
    bytes: Vec<u8>,
    account: MemoryAccount,
}

impl AsRef<[u8]> for BodyBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl BodyBuffer {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Room is taken as bytes come, not as they are announced.
    pub(crate) fn add(&mut self, data: &[u8]) -> Result<(), OutOfMemory> {
        self.account.take(data.len()).map(|()| self.bytes.extend_from_slice(data))
    }

    pub(crate) fn freeze(self) -> Bytes {
        if self.bytes.is_empty() { Bytes::new() } else { Bytes::from_owner(self) }
    }
}

impl Drop for BodyBuffer {
    fn drop(&mut self) {
        self.account.give_back(self.bytes.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_client_nor_a_host_takes_all_the_memory() {
        let memory = Arc::<BodyMemory>::default();
        let account = |host, client| {
            MemoryAccount::new(
                memory.clone(),
                LimitScope::of(host),
                IpAddr::from([10, 0, 0, client]),
            )
        };
        let fill =
            |account: MemoryAccount| (0..).take_while(|_| account.take(1 << 20).is_ok()).count();
        let mebibytes = [("a", 1), ("a", 2), ("a", 3), ("b", 1)];
        assert_eq!(mebibytes.map(|(host, client)| fill(account(host, client))), [142, 28, 0, 47]);
        account("a", 1).give_back(142 << 20);
        assert_eq!(fill(account("a", 3)), 100);
    }
}
