//! Why a Service cannot have an address. Each text ends up in an Event on that Service.

use std::net::IpAddr;

use towline_api::printable;

use super::sharing::SharingConflict;
use crate::pool::{Family, MAX_ADDRESSES, Pool, PoolName, Pools};

const MAX_QUOTED: usize = 100;

/// Why a Service's request can never be met. `place` is the annotation or the field that makes the request.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum RequestError<'a> {
    #[error("{place}: {problem}")]
    Invalid { place: &'static str, problem: InvalidValue<'a> },
    #[error("{first} and {second} differ; remove one")]
    Contradictory { first: &'static str, second: &'static str },
}

/// What is wrong with the value of one annotation or field.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum InvalidValue<'a> {
    #[error("\"{}\" is not an IP address", printable(.0, MAX_QUOTED))]
    NotAnAddress(String),
    #[error("give at most one IPv4 and one IPv6 address")]
    TwoOfOneFamily,
    #[error("there is no pool \"{}\"; choose from: {}", printable(.name, MAX_QUOTED), names(.pools.all()))]
    UnknownPool { name: String, pools: &'a Pools },
    #[error("{0} is {family}, which is not in spec.ipFamilies", family = Family::of(*.0))]
    WrongFamily(IpAddr),
    #[error("{address} is not in the pool {pool}")]
    OutsidePool { address: IpAddr, pool: &'a Pool },
    #[error("{address} is in no pool of: {pools}")]
    OutsideAllPools { address: IpAddr, pools: &'a Pools },
}

/// Why a Service gets no address of one family.
#[derive(Debug, thiserror::Error)]
pub(super) enum AllocationError<'a> {
    #[error("{0}")]
    Request(RequestError<'a>),
    #[error("the balancer has given {MAX_ADDRESSES} addresses, which is its limit")]
    LimitReached,
    #[error("{address} is in use by {conflict}")]
    InUse { address: IpAddr, conflict: SharingConflict },
    #[error("{address} is the node {node}'s own")]
    NodesOwn { address: IpAddr, node: &'a str },
    #[error("the pool {0} is kept for other Services, by its serviceAllocation")]
    Reserved(&'a PoolName),
    #[error(
        "no pool gives this Service an address unasked; name one in the annotation towline.dev/address-pool"
    )]
    NoAutomaticPool,
    #[error("there is no {family} range in {}", the_pools(.pools))]
    NoRange { family: Family, pools: Vec<&'a Pool> },
    #[error("no {family} address is free in {}", the_pools(.pools))]
    Exhausted { family: Family, pools: Vec<&'a Pool> },
}

/// Why an address that a Service has from elsewhere is not adopted.
#[derive(Debug, thiserror::Error)]
pub(super) enum AdoptionError {
    #[error("it has the name \"{0}\" from another balancer")]
    Hostname(String),
    #[error("it has {address} from elsewhere, which belongs to {conflict}")]
    Taken { address: IpAddr, conflict: SharingConflict },
    #[error("it has {0} from elsewhere, which is in no pool")]
    OutsideAllPools(IpAddr),
    #[error("it has {0} from elsewhere, which is not what it asks for")]
    NotRequested(IpAddr),
    #[error("it has {0} from elsewhere, which is past the limit of {MAX_ADDRESSES} addresses")]
    LimitReached(IpAddr),
}

fn names<'a>(pools: impl IntoIterator<Item = &'a Pool>) -> String {
    pools.into_iter().map(|pool| pool.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn the_pools(pools: &[&Pool]) -> String {
    format!("the pool{} {}", if pools.len() > 1 { "s" } else { "" }, names(pools.iter().copied()))
}
