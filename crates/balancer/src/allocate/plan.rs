//! Deciding which Service gets which address. This module does no I/O.

use std::collections::HashMap;
use std::iter::Peekable;
use std::net::IpAddr;

use super::allocations::{Entries, Owner};
use super::error::{AdoptionError, AllocationError, RequestError};
use super::occupancy::Occupancy;
use super::request::{AddressRequest, ignored_annotations};
use crate::class::ClassFilter;
use crate::cluster::NamespaceLabels;
use crate::events::{Reason, ServiceEvent};
use crate::node::NodeAddresses;
use crate::pool::{Applicant, Family, MAX_ADDRESSES, Pool, PoolName, Pools};
use crate::selectors::Labels;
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

/// What a plan is made from.
pub(super) struct Snapshot<'a> {
    pub(super) services: &'a Services,
    pub(super) namespaces: &'a NamespaceLabels,
    pub(super) nodes: &'a NodeAddresses,
}

type Candidates<'a> = Peekable<Box<dyn Iterator<Item = IpAddr> + 'a>>;

struct Planner<'a> {
    pools: &'a Pools,
    namespaces: &'a NamespaceLabels,
    /// Whether some pool is reserved by the labels of a namespace.
    needs_namespaces: bool,
    /// The name of the node that has each address as its own.
    nodes: HashMap<IpAddr, &'a str>,
    occupancy: Occupancy<'a>,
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
    &Snapshot { services, namespaces, nodes }: &Snapshot<'_>,
    allocations: &Entries,
) -> Plan {
    let nodes = nodes.iter().flat_map(|(name, all)| all.iter().map(|one| (*one, name.as_str())));
    let mut planner = Planner {
        pools,
        namespaces,
        needs_namespaces: pools.selects_namespaces(),
        nodes: nodes.collect(),
        occupancy: Occupancy::new(services, allocations),
        assignable: HashMap::new(),
        plan: Plan::default(),
    };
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
    let mut plan = Plan { entries: planner.occupancy.entries, ..planner.plan };
    plan.entries.retain(|address, owners| {
        let is_kept = |owner: &Owner| kept.get(&owner.uid).is_some_and(|all| all.contains(address));
        plan.freed.extend(owners.extract_if(.., |owner| !is_kept(owner)));
        !owners.is_empty()
    });
    plan
}

impl<'a> Planner<'a> {
    fn warn(&mut self, service: &Service, reason: Reason, message: String) {
        self.plan.warnings.push(ServiceEvent::new(service, reason, message));
    }

    fn is_allocated_to(&self, service: &Service, address: IpAddr) -> bool {
        self.occupancy.recorded(service).contains(&address)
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
        service: &'a Service,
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
            let error = match self.occupancy.check_owners(service, address) {
                Err(conflict) => AdoptionError::Taken { address, conflict },
                Ok(()) if !self.pools.contains(address) => AdoptionError::OutsideAllPools(address),
                Ok(()) if !is_wanted => AdoptionError::NotRequested(address),
                Ok(()) if self.occupancy.count() + new.len() > MAX_ADDRESSES => {
                    AdoptionError::LimitReached(address)
                }
                Ok(()) => continue,
            };
            return Err(error);
        }
        new.into_iter().for_each(|address| self.occupancy.record(service, address));
        Ok(())
    }

    /// Returns the addresses that the Service is to have. `None` leaves its status as it is.
    fn allocate(
        &mut self,
        service: &'a Service,
        request: Result<AddressRequest<'a>, RequestError<'a>>,
    ) -> Option<Vec<IpAddr>> {
        ignored_annotations(service)
            .for_each(|message| self.warn(service, Reason::IgnoredAnnotation, message));
        if let Err(cause) = self.adopt(service, request.as_ref().ok()) {
            let message = format!("{cause}; it is left alone until status.loadBalancer is cleared");
            self.warn(service, Reason::ForeignAddress, message);
            return None;
        }
        // The watch shows a new namespace in a moment. Until then, the wrong pool might be chosen.
        if self.needs_namespaces && !self.namespaces.contains_key(&*service.key().namespace) {
            return None;
        }
        let mut next = Vec::new();
        let mut causes = Vec::new();
        for &family in &service.spec.ip_families {
            let is_usable = |one: &IpAddr| {
                Family::of(*one) == family
                    && self.pools.contains(*one)
                    && !self.nodes.contains_key(one)
            };
            // The Service's current address comes first, and then any that an interrupted pass recorded for
            // it.
            let recorded = self.occupancy.recorded(service).iter().copied();
            let own: Vec<_> = service.addresses().chain(recorded).filter(is_usable).collect();
            let present = service.addresses().find(is_usable);
            let chosen = request
                .as_ref()
                .map_err(|error| AllocationError::Request(error.clone()))
                .and_then(|request| {
                    let can_stay = |address: &IpAddr| {
                        request.allows(*address)
                            && self.occupancy.eviction(service, *address).is_none()
                    };
                    let kept = own.into_iter().find(can_stay);
                    kept.map_or_else(|| self.choose(service, request, family, &next), Ok)
                });
            // A mistake in a request must not take a Service off the network.
            next.extend(chosen.as_ref().ok().copied().or(present));
            if let Err(error) = chosen {
                let eviction = present.and_then(|address| {
                    let conflict = self.occupancy.eviction(service, address)?.clone();
                    Some(AllocationError::InUse { address, conflict })
                });
                causes.extend(eviction.into_iter().chain([error]).map(|error| error.to_string()));
            }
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
        next.iter().for_each(|address| self.occupancy.record(service, *address));
        Some(next)
    }

    /// Chooses an address of `family`. `beside` holds the Service's address of the other family, whose pool
    /// is tried first. Pools that have both families go before those that do not.
    fn choose(
        &mut self,
        service: &Service,
        request: &AddressRequest<'a>,
        family: Family,
        beside: &[IpAddr],
    ) -> Result<IpAddr, AllocationError<'a>> {
        let unrecorded = beside.iter().filter(|one| !self.is_allocated_to(service, **one)).count();
        if self.occupancy.count() + unrecorded >= MAX_ADDRESSES {
            return Err(AllocationError::LimitReached);
        }
        let namespace = &*service.key().namespace;
        let no_labels = Labels::new();
        let namespace_labels = self.namespaces.get(namespace).unwrap_or(&no_labels);
        let applicant = Applicant { namespace, namespace_labels, labels: &service.metadata.labels };
        let address = request.address(family);
        let named = request.pool.or_else(|| self.pools.holding(address?));
        if let Some(pool) = named.filter(|pool| !pool.admits(applicant)) {
            return Err(AllocationError::Reserved(&pool.name));
        }
        if let Some(address) = address {
            if let Some(node) = self.nodes.get(&address) {
                return Err(AllocationError::NodesOwn { address, node });
            }
            let checked = self.occupancy.check_users(service, address);
            return checked
                .map(|()| address)
                .map_err(|conflict| AllocationError::InUse { address, conflict });
        }
        let allowed = named.map_or_else(|| self.pools.automatic(applicant), |pool| vec![pool]);
        let mut pools: Vec<&'a Pool> =
            allowed.iter().copied().filter(|pool| pool.has(family)).collect();
        pools.sort_by_key(|pool| {
            let is_beside = beside.iter().any(|other| pool.contains(*other));
            let has_both = service.spec.ip_families.iter().all(|family| pool.has(*family));
            (!is_beside, pool.reservation.is_none(), !has_both)
        });
        for &pool in &pools {
            if let Some(address) =
                self.shared(service, pool, family).or_else(|| self.first_free(pool, family))
            {
                return Ok(address);
            }
        }
        Err(match (allowed.is_empty(), pools.is_empty()) {
            (true, _) => AllocationError::NoAutomaticPool,
            (false, true) => AllocationError::NoRange { family, pools: allowed },
            (false, false) => AllocationError::Exhausted { family, pools: allowed },
        })
    }

    /// Returns an address of `pool` that the Service can share with those that have it.
    fn shared(&self, service: &Service, pool: &Pool, family: Family) -> Option<IpAddr> {
        self.occupancy.shared_candidates(service).find(|&address| {
            Family::of(address) == family
                && pool.contains(address)
                && !self.nodes.contains_key(&address)
                && self.occupancy.check_users(service, address).is_ok()
        })
    }

    fn first_free(&mut self, pool: &'a Pool, family: Family) -> Option<IpAddr> {
        let assignable = self.assignable.entry((&pool.name, family)).or_insert_with(|| {
            (Box::new(pool.assignable(family)) as Box<dyn Iterator<Item = IpAddr>>).peekable()
        });
        let is_taken = |one: &IpAddr| !self.occupancy.is_free(*one) || self.nodes.contains_key(one);
        while assignable.next_if(is_taken).is_some() {}
        assignable.peek().copied()
    }
}
