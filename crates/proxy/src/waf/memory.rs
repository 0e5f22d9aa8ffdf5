//! The memory for bodies under inspection, which hosts and clients share.
//!
//! Each host and client may hold only a multiple of what it leaves free, so none can take all the
//! memory.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::limits::{LimitScope, client_network};

/// The total size of all bodies that wait for a verdict, or for their backend after the verdict.
const MAX_HELD_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MemoryOwner {
    Host(LimitScope),
    /// A client of one host. The host is in the key, since a load balancer may give all clients one
    /// address.
    Client(LimitScope, IpAddr),
}

impl MemoryOwner {
    /// Returns how much this owner may hold while `free` bytes are left. A lone client can send the
    /// largest body that a firewall may be set to read, and still leaves memory for its host's other
    /// clients.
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
    by_owner: HashMap<MemoryOwner, usize>,
}

#[derive(Default)]
pub(crate) struct BodyMemory(Mutex<Usage>);

/// The host and the client that one request's bodies are charged to.
#[derive(Clone)]
pub(crate) struct MemoryAccount {
    memory: Arc<BodyMemory>,
    owners: [MemoryOwner; 2],
}

impl MemoryAccount {
    pub(crate) fn new(memory: Arc<BodyMemory>, host: LimitScope, client: IpAddr) -> Self {
        Self {
            memory,
            owners: [MemoryOwner::Host(host), MemoryOwner::Client(host, client_network(client))],
        }
    }

    pub(crate) fn buffer(&self) -> BodyBuffer {
        BodyBuffer { bytes: Vec::new(), account: self.clone() }
    }

    fn take(&self, bytes: usize) -> Result<(), OutOfMemory> {
        let mut usage = self.memory.0.lock();
        let free = MAX_HELD_BYTES.checked_sub(usage.total + bytes).ok_or(OutOfMemory)?;
        let held = |owner| usage.by_owner.get(owner).copied().unwrap_or(0);
        if self.owners.iter().any(|owner| held(owner) + bytes > owner.share(free)) {
            return Err(OutOfMemory);
        }
        usage.total += bytes;
        self.owners.iter().for_each(|owner| *usage.by_owner.entry(*owner).or_default() += bytes);
        Ok(())
    }

    fn give_back(&self, bytes: usize) {
        let mut usage = self.memory.0.lock();
        usage.total -= bytes;
        for owner in self.owners {
            let rest = usage.by_owner.remove(&owner).unwrap_or(0) - bytes;
            usage.by_owner.extend((rest > 0).then_some((owner, rest)));
        }
    }
}

#[derive(Debug)]
pub(crate) struct OutOfMemory;

/// A body in memory. Its memory is released to the account once all its `Bytes` have been dropped.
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

    /// Appends data. Memory is charged as bytes arrive, not when their length is announced.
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
