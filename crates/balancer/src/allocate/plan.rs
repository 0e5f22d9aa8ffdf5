//! Deciding which Service gets which address. This module does no I/O.

use std::collections::HashMap;
use std::iter::Peekable;
use std::net::IpAddr;

use towline_kube::ObjectKey;

use super::allocations::{Entries, Owner};
use super::error::{AdoptionError, AllocationError, RequestError};
use super::request::{AddressRequest, ignored_annotations};
use crate::class::ClassFilter;
use crate::events::{Reason, ServiceEvent};
use crate::pool::{Family, MAX_ADDRESSES, Pool, PoolName, Pools};
use crate::service::{Service, Services, Uid};

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The entries that the ledger must hold before any Service is changed.
    pub(super) entries: Entries,
    /// The owners whose entries are removed. The next plan can allocate their addresses.
    pub(super) freed: Vec<Owner>,
    /// The Services to change, each with the addresses that its status is to have.
    pub(super) changes: Vec<(Service, Vec<IpAddr>)>,
    pub(super) warnings: Vec<ServiceEvent>,
}

type Candidates<'a> = Peekable<Box<dyn Iterator<Item = IpAddr> + 'a>>;

struct Planner<'a> {
    pools: &'a Pools,
    /// The Services that use each address, whoever gave it to them.
    occupants: HashMap<IpAddr, Vec<&'a Service>>,
    allocated: HashMap<&'a Uid, Vec<IpAddr>>,
    /// The position of the search in each pool and family, so that a thousand new Services take one pass
    /// over a pool.
    assignable: HashMap<(&'a PoolName, Family), Candidates<'a>>,
    plan: Plan,
}

pub(super) fn list(addresses: &[IpAddr]) -> String {
    addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" and ")
}

pub(super) fn plan(
    pools: &Pools,
    classes: &ClassFilter,
    services: &Services,
    allocations: &Entries,
) -> Plan {
    let mut planner = Planner {
        pools,
        occupants: HashMap::new(),
        allocated: HashMap::new(),
        assignable: HashMap::new(),
        plan: Plan { entries: allocations.clone(), ..Plan::default() },
    };
    for (address, owner) in allocations {
        planner.allocated.entry(&owner.uid).or_default().push(*address);
    }
    for service in services.values() {
        service
            .occupied_addresses()
            .for_each(|one| planner.occupants.entry(one).or_default().push(service));
    }
    let mut queue: Vec<_> =
        services.values().map(|one| (one, AddressRequest::of(one, pools))).collect();
    // Services that have an address go first. Those that request an address go next, so that it is not given
    // to a Service that would take any. Among equals, the oldest goes first.
    queue.sort_by_key(|(service, request)| {
        let is_specific = request.as_ref().is_ok_and(AddressRequest::names_an_address);
        (service.addresses().next().is_none(), !is_specific, service.metadata.creation_timestamp)
    });
    let mut kept: HashMap<&Uid, Vec<IpAddr>> = HashMap::new();
    for (service, request) in queue {
        let current: Vec<_> = service.addresses().collect();
        let next = match classes.serves(service) {
            true => planner.allocate(service, request),
            false => planner.withdraw(service),
        };
        if let Some(next) = next.as_ref().filter(|next| **next != current) {
            planner.plan.changes.push((service.clone(), next.clone()));
        }
        kept.insert(service.uid(), current.into_iter().chain(next.into_iter().flatten()).collect());
    }
    let mut plan = planner.plan;
    plan.entries.retain(|address, owner| {
        let is_kept = kept.get(&owner.uid).is_some_and(|all| all.contains(address));
        plan.freed.extend((!is_kept).then(|| owner.clone()));
        is_kept
    });
    plan
}

impl<'a> Planner<'a> {
    fn warn(&mut self, service: &Service, reason: Reason, message: String) {
        self.plan.warnings.push(ServiceEvent::new(service, reason, message));
    }

    fn is_allocated_to(&self, service: &Service, address: IpAddr) -> bool {
        self.plan.entries.get(&address).is_some_and(|owner| owner.uid == *service.uid())
    }

    /// Returns another Service that has this address, or is about to get it.
    fn other_user(&self, service: &Service, address: IpAddr) -> Option<&ObjectKey> {
        match self.plan.entries.get(&address) {
            Some(owner) => (owner.uid != *service.uid()).then_some(&owner.key),
            None => {
                let mut all = self.occupants.get(&address)?.iter();
                all.find(|other| other.uid() != service.uid()).map(|other| other.key())
            }
        }
    }

    /// Returns the addresses for a Service that this balancer no longer serves. `None` leaves its status as
    /// it is.
    fn withdraw(&self, service: &Service) -> Option<Vec<IpAddr>> {
        let is_all_ours = service.addresses().all(|address| self.is_allocated_to(service, address));
        (is_all_ours && service.hostname().is_none()).then(Vec::new)
    }

    /// Records the addresses that the Service has from elsewhere, if this balancer could have allocated all
    /// of them.
    fn adopt(
        &mut self,
        service: &Service,
        request: Option<&AddressRequest<'_>>,
    ) -> Result<(), AdoptionError> {
        if let Some(name) = service.hostname() {
            return Err(AdoptionError::Hostname(name.to_owned()));
        }
        let new: Vec<_> =
            service.addresses().filter(|one| !self.is_allocated_to(service, *one)).collect();
        for &address in &new {
            let family = Family::of(address);
            let is_wanted = request.is_some_and(|request| request.allows(address))
                && service.spec.ip_families.contains(&family)
                && service.addresses().filter(|one| Family::of(*one) == family).count() == 1;
            let error = match self.plan.entries.get(&address) {
                Some(owner) => AdoptionError::Taken { address, owner: owner.key.clone() },
                None if !self.pools.contains(address) => AdoptionError::OutsideAllPools(address),
                None if !is_wanted => AdoptionError::NotRequested(address),
                None if self.plan.entries.len() + new.len() > MAX_ADDRESSES => {
                    AdoptionError::LimitReached(address)
                }
                None => continue,
            };
            return Err(error);
        }
        self.plan.entries.extend(new.into_iter().map(|address| (address, service.into())));
        Ok(())
    }

    /// Returns the addresses that the Service is to have. `None` leaves its status as it is.
    fn allocate(
        &mut self,
        service: &Service,
        request: Result<AddressRequest<'a>, RequestError<'a>>,
    ) -> Option<Vec<IpAddr>> {
        ignored_annotations(service)
            .for_each(|message| self.warn(service, Reason::IgnoredAnnotation, message));
        if let Err(cause) = self.adopt(service, request.as_ref().ok()) {
            let message = format!("{cause}; it is left alone until status.loadBalancer is cleared");
            self.warn(service, Reason::ForeignAddress, message);
            return None;
        }
        let mut next = Vec::new();
        let mut causes = Vec::new();
        for &family in &service.spec.ip_families {
            let is_usable = |one: &IpAddr| Family::of(*one) == family && self.pools.contains(*one);
            // The Service's current address comes first, and then any that an interrupted pass recorded for
            // it.
            let allocated = self.allocated.get(service.uid()).into_iter().flatten().copied();
            let own: Vec<_> = service.addresses().chain(allocated).filter(is_usable).collect();
            let present = service.addresses().find(is_usable);
            let chosen = request
                .as_ref()
                .map_err(|error| AllocationError::Request(error.clone()))
                .and_then(|request| {
                    let kept = own.into_iter().find(|address| request.allows(*address));
                    kept.map_or_else(|| self.choose(service, request, family, &next), Ok)
                });
            // A mistake in a request must not take a Service off the network.
            next.extend(chosen.as_ref().ok().copied().or(present));
            causes.extend(chosen.err().map(|error| error.to_string()));
        }
        causes.dedup();
        if service.requires_dual_stack() && next.len() < service.spec.ip_families.len() {
            next.retain(|address| service.addresses().any(|own| own == *address));
            causes.push("it requires both families".to_owned());
        }
        if !causes.is_empty() {
            causes.extend((!next.is_empty()).then(|| format!("meanwhile it has {}", list(&next))));
            self.warn(service, Reason::AddressNotAssigned, causes.join("; "));
        }
        self.plan.entries.extend(next.iter().map(|address| (*address, service.into())));
        Some(next)
    }

    /// Chooses an address of `family`. `beside` holds the Service's address of the other family, whose pool
    /// is tried first.
    fn choose(
        &mut self,
        service: &Service,
        request: &AddressRequest<'a>,
        family: Family,
        beside: &[IpAddr],
    ) -> Result<IpAddr, AllocationError<'a>> {
        let unrecorded = beside.iter().filter(|one| !self.plan.entries.contains_key(one)).count();
        if self.plan.entries.len() + unrecorded >= MAX_ADDRESSES {
            return Err(AllocationError::LimitReached);
        }
        if let Some(address) = request.address(family) {
            return match self.other_user(service, address) {
                Some(other) => Err(AllocationError::InUse { address, service: other.clone() }),
                None => Ok(address),
            };
        }
        let allowed = request.pool.map_or(self.pools.automatic(), std::slice::from_ref);
        let mut pools: Vec<&'a Pool> = allowed.iter().filter(|pool| pool.has(family)).collect();
        pools.sort_by_key(|pool| !beside.iter().any(|other| pool.contains(*other)));
        for &pool in &pools {
            let assignable = self.assignable.entry((&pool.name, family)).or_insert_with(|| {
                (Box::new(pool.assignable(family)) as Box<dyn Iterator<Item = IpAddr>>).peekable()
            });
            let is_taken = |one: &IpAddr| {
                self.plan.entries.contains_key(one) || self.occupants.contains_key(one)
            };
            while assignable.next_if(is_taken).is_some() {}
            if let Some(address) = assignable.peek() {
                return Ok(*address);
            }
        }
        Err(match pools.is_empty() {
            true => AllocationError::NoRange { family, pools: allowed },
            false => AllocationError::Exhausted { family, pools: allowed },
        })
    }
}
