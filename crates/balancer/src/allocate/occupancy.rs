//! Who has which address, while a plan is being made.

use std::collections::HashMap;
use std::net::IpAddr;

use super::allocations::{Entries, Owner};
use super::sharing::{self, Obstacle, Sharer, SharingConflict};
use crate::service::{Service, Services, Uid};

/// The most addresses that are tried for a Service that may share one, but names none.
const MAX_SHARED_CANDIDATES: usize = 64;

pub(super) struct Occupancy<'a> {
    services: &'a Services,
    /// The ledger, with what the plan has added so far.
    pub(super) entries: Entries,
    /// The number of owners in all entries.
    count: usize,
    /// The Services that use each address, whoever gave it to them.
    occupants: HashMap<IpAddr, Vec<&'a Service>>,
    by_owner: HashMap<Uid, Vec<IpAddr>>,
    by_sharing_key: HashMap<&'a str, Vec<IpAddr>>,
    /// The Services that can no longer share an address that they have.
    evictions: HashMap<(IpAddr, &'a Uid), SharingConflict>,
}

fn sharer<'a>(services: &'a Services, owner: &Owner) -> Option<Sharer<'a>> {
    services.get(&owner.key).filter(|service| *service.uid() == owner.uid).map(Sharer::new)
}

impl<'a> Occupancy<'a> {
    pub(super) fn new(services: &'a Services, entries: &Entries) -> Self {
        let mut occupancy = Self {
            services,
            entries: entries.clone(),
            count: entries.values().map(Vec::len).sum(),
            occupants: HashMap::new(),
            by_owner: HashMap::new(),
            by_sharing_key: HashMap::new(),
            evictions: HashMap::new(),
        };
        for (&address, owners) in entries {
            for owner in owners {
                occupancy.by_owner.entry(owner.uid.clone()).or_default().push(address);
            }
            let sharers: Vec<_> =
                owners.iter().filter_map(|owner| sharer(services, owner)).collect();
            if let Some(key) = sharers.iter().find_map(|one| one.key) {
                occupancy.by_sharing_key.entry(key).or_default().push(address);
            }
            if sharers.len() > 1 {
                let leaving = sharing::evictions(sharers).into_iter();
                occupancy
                    .evictions
                    .extend(leaving.map(|(service, why)| ((address, service.uid()), why)));
            }
        }
        for service in services.values() {
            for address in service.occupied_addresses() {
                occupancy.occupants.entry(address).or_default().push(service);
            }
        }
        occupancy
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn is_free(&self, address: IpAddr) -> bool {
        !self.entries.contains_key(&address) && !self.occupants.contains_key(&address)
    }

    /// Returns the addresses that are recorded for `service`.
    pub(super) fn recorded(&self, service: &Service) -> &[IpAddr] {
        self.by_owner.get(service.uid()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn eviction(
        &self,
        service: &'a Service,
        address: IpAddr,
    ) -> Option<&SharingConflict> {
        self.evictions.get(&(address, service.uid()))
    }

    /// Returns the latest addresses that Services with the same sharing key have.
    pub(super) fn shared_candidates(&self, service: &Service) -> impl Iterator<Item = IpAddr> {
        let all = Sharer::new(service).key.and_then(|key| self.by_sharing_key.get(key));
        all.into_iter().flatten().rev().take(MAX_SHARED_CANDIDATES).copied()
    }

    /// Checks `service` against the other Services that the ledger has for `address`.
    pub(super) fn check_owners(
        &self,
        service: &Service,
        address: IpAddr,
    ) -> Result<(), SharingConflict> {
        let others = self
            .entries
            .get(&address)
            .into_iter()
            .flatten()
            .filter(|one| one.uid != *service.uid());
        // An owner that the watch does not show may be one that it has yet to show.
        let unseen = |owner: &Owner| SharingConflict {
            other: owner.key.clone(),
            obstacle: Obstacle::NotShared,
        };
        let others = others.map(|owner| sharer(self.services, owner).ok_or_else(|| unseen(owner)));
        Sharer::new(service).joins(&others.collect::<Result<Vec<_>, _>>()?)
    }

    /// Checks `service` against all other Services that have `address`, or are about to get it.
    pub(super) fn check_users(
        &self,
        service: &Service,
        address: IpAddr,
    ) -> Result<(), SharingConflict> {
        let mut occupants = self.occupants.get(&address).into_iter().flatten();
        match occupants.find(|other| other.uid() != service.uid()) {
            Some(other) if !self.entries.contains_key(&address) => {
                Err(SharingConflict { other: other.key().clone(), obstacle: Obstacle::NotShared })
            }
            _ => self.check_owners(service, address),
        }
    }

    pub(super) fn record(&mut self, service: &'a Service, address: IpAddr) {
        if self.recorded(service).contains(&address) {
            return;
        }
        let owners = self.entries.entry(address).or_default();
        if let Some(key) = Sharer::new(service).key.filter(|_| owners.is_empty()) {
            self.by_sharing_key.entry(key).or_default().push(address);
        }
        owners.push(service.into());
        self.by_owner.entry(service.uid().clone()).or_default().push(address);
        self.count += 1;
    }
}
