//! Which Service gets which address. It does no I/O.

use std::collections::HashMap;
use std::iter::Peekable;
use std::net::IpAddr;

use towline_kube::ObjectKey;

use super::ledger::{Entries, Owner};
use super::wishes::{self, Wishes};
use crate::notices::{Notice, Reason};
use crate::pool::Family;
use crate::service::{Service, Uid};
use crate::view::Services;
use crate::{Classes, MAX_ADDRESSES, Pool, PoolName, Pools};

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// What the ledger must say before any Service is changed.
    pub(super) entries: Entries,
    /// Whose entries are struck out. Their addresses can be given by the next plan.
    pub(super) freed: Vec<Owner>,
    /// Each with the addresses that its status is to have.
    pub(super) changes: Vec<(Service, Vec<IpAddr>)>,
    pub(super) warnings: Vec<Notice>,
}

type Offers<'a> = Peekable<Box<dyn Iterator<Item = IpAddr> + 'a>>;

struct Planner<'a> {
    pools: &'a Pools,
    /// Whoever gave them these.
    occupants: HashMap<IpAddr, Vec<&'a Service>>,
    entered: HashMap<&'a Uid, Vec<IpAddr>>,
    /// Where each search has got to, so that a thousand new Services take one pass over a pool.
    offers: HashMap<(&'a PoolName, Family), Offers<'a>>,
    plan: Plan,
}

pub(super) fn list(addresses: &[IpAddr]) -> String {
    addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" and ")
}

pub(super) fn plan(
    pools: &Pools,
    classes: &Classes,
    services: &Services,
    ledger: &Entries,
) -> Plan {
    let mut planner = Planner {
        pools,
        occupants: HashMap::new(),
        entered: HashMap::new(),
        offers: HashMap::new(),
        plan: Plan { entries: ledger.clone(), ..Plan::default() },
    };
    for (address, owner) in ledger {
        planner.entered.entry(&owner.uid).or_default().push(*address);
    }
    for service in services.values() {
        service.occupies().for_each(|one| planner.occupants.entry(one).or_default().push(service));
    }
    let mut queue: Vec<_> = services.values().map(|one| (one, Wishes::of(one, pools))).collect();
    // An address that is asked for must not go to one who would take any. Then the oldest goes first.
    queue.sort_by_key(|(service, wishes)| {
        let is_choosy = wishes.as_ref().is_ok_and(Wishes::name_an_address);
        (service.addresses().next().is_none(), !is_choosy, service.metadata.creation_timestamp)
    });
    let mut kept: HashMap<&Uid, Vec<IpAddr>> = HashMap::new();
    for (service, wishes) in queue {
        let now: Vec<_> = service.addresses().collect();
        let next = match classes.serves(service) {
            true => planner.settle(service, wishes),
            false => planner.withdraw(service),
        };
        if let Some(next) = next.as_ref().filter(|next| **next != now) {
            planner.plan.changes.push((service.clone(), next.clone()));
        }
        kept.insert(service.uid(), now.into_iter().chain(next.into_iter().flatten()).collect());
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
        self.plan.warnings.push(Notice::new(service, reason, message));
    }

    fn was_given(&self, service: &Service, address: IpAddr) -> bool {
        self.plan.entries.get(&address).is_some_and(|owner| owner.uid == *service.uid())
    }

    /// Another Service that has this address, or is about to.
    fn rival(&self, service: &Service, address: IpAddr) -> Option<&ObjectKey> {
        match self.plan.entries.get(&address) {
            Some(owner) => (owner.uid != *service.uid()).then_some(&owner.key),
            None => {
                let mut all = self.occupants.get(&address)?.iter();
                all.find(|other| other.uid() != service.uid()).map(|other| other.key())
            }
        }
    }

    /// For a Service that is no longer this balancer's. None leaves it as it is.
    fn withdraw(&self, service: &Service) -> Option<Vec<IpAddr>> {
        let is_all_ours = service.addresses().all(|address| self.was_given(service, address));
        (is_all_ours && service.hostname().is_none()).then(Vec::new)
    }

    /// Enters the addresses that it has from elsewhere, if all are as it might have got them here.
    fn adopt(&mut self, service: &Service, wishes: Option<&Wishes<'_>>) -> Result<(), String> {
        if let Some(name) = service.hostname() {
            return Err(format!("it has the name \"{name}\" from another balancer"));
        }
        let new: Vec<_> =
            service.addresses().filter(|one| !self.was_given(service, *one)).collect();
        for &address in &new {
            let family = Family::of(address);
            let is_wanted = wishes.is_some_and(|wishes| wishes.allow(address))
                && service.spec.ip_families.contains(&family)
                && service.addresses().filter(|one| Family::of(*one) == family).count() == 1;
            let flaw = match self.plan.entries.get(&address) {
                Some(owner) => format!("belongs to {}", owner.key),
                None if !self.pools.contains(address) => "is in no pool".to_owned(),
                None if !is_wanted => "is not what it asks for".to_owned(),
                None if self.plan.entries.len() + new.len() > MAX_ADDRESSES => {
                    format!("is past the limit of {MAX_ADDRESSES} addresses")
                }
                None => continue,
            };
            return Err(format!("it has {address} from elsewhere, which {flaw}"));
        }
        self.plan.entries.extend(new.into_iter().map(|address| (address, service.into())));
        Ok(())
    }

    /// The addresses that it is to have. None leaves it as it is.
    fn settle(
        &mut self,
        service: &Service,
        wishes: Result<Wishes<'a>, String>,
    ) -> Option<Vec<IpAddr>> {
        wishes::ignored(service)
            .for_each(|said| self.warn(service, Reason::IgnoredAnnotation, said));
        if let Err(cause) = self.adopt(service, wishes.as_ref().ok()) {
            let message = format!("{cause}; it is left alone until status.loadBalancer is cleared");
            self.warn(service, Reason::ForeignAddress, message);
            return None;
        }
        let (mut next, mut causes) = (Vec::new(), Vec::new());
        for &family in &service.spec.ip_families {
            let is_usable = |one: &IpAddr| Family::of(*one) == family && self.pools.contains(*one);
            // What it has comes first, and then what a round that was cut short has entered for it.
            let entered = self.entered.get(service.uid()).into_iter().flatten().copied();
            let own: Vec<_> = service.addresses().chain(entered).filter(is_usable).collect();
            let present = service.addresses().find(is_usable);
            let chosen = wishes.as_ref().map_err(String::clone).and_then(|wishes| {
                let kept = own.into_iter().find(|address| wishes.allow(*address));
                kept.map_or_else(|| self.choose(service, wishes, family, &next), Ok)
            });
            // A slip in a wish must not take a Service off the network.
            next.extend(chosen.as_ref().ok().copied().or(present));
            causes.extend(chosen.err());
        }
        causes.dedup();
        if service.needs_every_family() && next.len() < service.spec.ip_families.len() {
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

    /// `beside` is what it has of another family, whose pool is tried first.
    fn choose(
        &mut self,
        service: &Service,
        wishes: &Wishes<'a>,
        family: Family,
        beside: &[IpAddr],
    ) -> Result<IpAddr, String> {
        let unentered = beside.iter().filter(|one| !self.plan.entries.contains_key(one)).count();
        if self.plan.entries.len() + unentered >= MAX_ADDRESSES {
            return Err(format!(
                "the balancer has given {MAX_ADDRESSES} addresses, which is its limit"
            ));
        }
        if let Some(address) = wishes.address(family) {
            return match self.rival(service, address) {
                Some(other) => Err(format!("{address} is in use by {other}")),
                None => Ok(address),
            };
        }
        let allowed = wishes.pool.map_or(self.pools.automatic(), std::slice::from_ref);
        let mut pools: Vec<&'a Pool> = allowed.iter().filter(|pool| pool.has(family)).collect();
        pools.sort_by_key(|pool| !beside.iter().any(|other| pool.contains(*other)));
        for &pool in &pools {
            let offers = self.offers.entry((&pool.name, family)).or_insert_with(|| {
                (Box::new(pool.offers(family)) as Box<dyn Iterator<Item = IpAddr>>).peekable()
            });
            let is_taken = |one: &IpAddr| {
                self.plan.entries.contains_key(one) || self.occupants.contains_key(one)
            };
            while offers.next_if(is_taken).is_some() {}
            if let Some(address) = offers.peek() {
                return Ok(*address);
            }
        }
        let names: Vec<_> = allowed.iter().map(|pool| pool.name.as_str()).collect();
        let place =
            format!("the pool{} {}", if names.len() > 1 { "s" } else { "" }, names.join(", "));
        Err(match pools.is_empty() {
            true => format!("there is no {family} range in {place}"),
            false => format!("no {family} address is free in {place}"),
        })
    }
}
