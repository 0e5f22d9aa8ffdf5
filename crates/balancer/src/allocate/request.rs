//! The pool and the addresses that a Service requests, in towline's annotations or in MetalLB's.

use std::net::IpAddr;

use towline_api::closest_match;

use super::error::{InvalidValue, RequestError};
use super::sharing::SHARING_KEY;
use crate::pool::{Family, Pool, Pools};
use crate::service::{PREFIXES, Service};

const POOL: [&str; 3] =
    ["towline.dev/address-pool", "metallb.io/address-pool", "metallb.universe.tf/address-pool"];
const ADDRESSES: [&str; 3] =
    ["towline.dev/addresses", "metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs"];
const MAX_IGNORED: usize = 8;

/// A request that can be met, if its addresses are free.
#[derive(Debug)]
pub(super) struct AddressRequest<'a> {
    pub(super) pool: Option<&'a Pool>,
    /// The requested addresses, with at most one of each family.
    addresses: Vec<IpAddr>,
}

fn annotated<'a>(
    service: &'a Service,
    keys: [&'static str; 3],
) -> impl Iterator<Item = (&'static str, &'a str)> {
    keys.into_iter().filter_map(|key| Some((key, service.metadata.annotations.get(key)?.as_str())))
}

/// Returns the value on which every spelling of a request agrees, and the first place that has it.
fn agreed<'a, 'text, T: PartialEq>(
    given: impl Iterator<Item = (&'static str, &'text str)>,
    read: impl Fn(&str) -> Result<T, InvalidValue<'a>>,
) -> Result<Option<(&'static str, T)>, RequestError<'a>> {
    let mut agreed = None;
    for (place, text) in given.filter(|(_, text)| !text.trim().is_empty()) {
        let value =
            read(text.trim()).map_err(|problem| RequestError::Invalid { place, problem })?;
        match &agreed {
            None => agreed = Some((place, value)),
            Some((first, earlier)) if *earlier != value => {
                return Err(RequestError::Contradictory { first, second: place });
            }
            Some(_) => {}
        }
    }
    Ok(agreed)
}

fn read_addresses<'a>(text: &str) -> Result<Vec<IpAddr>, InvalidValue<'a>> {
    let read = |one: &str| one.parse().map_err(|_| InvalidValue::NotAnAddress(one.to_owned()));
    let mut all = text.split(',').map(str::trim).map(read).collect::<Result<Vec<IpAddr>, _>>()?;
    all.sort();
    match all.windows(2).any(|pair| Family::of(pair[0]) == Family::of(pair[1])) {
        true => Err(InvalidValue::TwoOfOneFamily),
        false => Ok(all),
    }
}

impl<'a> AddressRequest<'a> {
    /// Reads the request of `service`, and fails if it could never be met.
    pub(super) fn of(service: &Service, pools: &'a Pools) -> Result<Self, RequestError<'a>> {
        let named = |name: &str| {
            pools
                .named(name)
                .ok_or_else(|| InvalidValue::UnknownPool { name: name.to_owned(), pools })
        };
        let pool = agreed(annotated(service, POOL), named)?.map(|(_, pool)| pool);
        let field = service.spec.load_balancer_ip.as_deref().map(|ip| ("spec.loadBalancerIP", ip));
        let (place, addresses) =
            agreed(annotated(service, ADDRESSES).chain(field), read_addresses)?.unwrap_or_default();
        for &address in &addresses {
            let problem = match pool {
                _ if !service.spec.ip_families.contains(&Family::of(address)) => {
                    InvalidValue::WrongFamily(address)
                }
                Some(pool) if !pool.contains(address) => {
                    InvalidValue::OutsidePool { address, pool }
                }
                None if !pools.contains(address) => {
                    InvalidValue::OutsideAllPools { address, pools }
                }
                _ => continue,
            };
            return Err(RequestError::Invalid { place, problem });
        }
        Ok(Self { pool, addresses })
    }

    pub(super) fn address(&self, family: Family) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| Family::of(*address) == family)
    }

    pub(super) fn names_an_address(&self) -> bool {
        !self.addresses.is_empty()
    }

    /// Returns whether the request lets a Service keep `address`, which is in some pool.
    pub(super) fn allows(&self, address: IpAddr) -> bool {
        self.address(Family::of(address)).is_none_or(|asked| asked == address)
            && self.pool.is_none_or(|pool| pool.contains(address))
    }
}

/// Returns a warning for each annotation that seems meant for a balancer, but has no effect.
pub(super) fn ignored_annotations(service: &Service) -> impl Iterator<Item = String> {
    let known = || POOL.into_iter().chain(ADDRESSES).chain(SHARING_KEY);
    let unknown =
        service.metadata.annotations.keys().filter(move |key| known().all(|one| one != *key));
    let sentence = move |key: &String| {
        let (prefix, name) =
            PREFIXES.into_iter().find_map(|prefix| Some((prefix, key.strip_prefix(prefix)?)))?;
        let suggestion = closest_match(name, known().filter_map(|one| one.strip_prefix(prefix)));
        let cause = match (name, suggestion) {
            // MetalLB writes this annotation itself, to record what it did.
            ("ip-allocated-from-pool", _) => return None,
            ("loadBalancerIPs", None) => format!("did you mean {}?", ADDRESSES[0]),
            // Other parts of towline have annotations of their own, and `addon` is near `address`.
            _ if prefix == PREFIXES[0] && (suggestion.is_none() || name.starts_with("addon")) => {
                return None;
            }
            (_, Some(suggestion)) => format!("did you mean {prefix}{suggestion}?"),
            (_, None) => "towline has no such setting".to_owned(),
        };
        Some(format!("the annotation {key} has no effect: {cause}"))
    };
    unknown.filter_map(sentence).take(MAX_IGNORED)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pool::tests::pools;

    #[test]
    fn a_request_that_cannot_be_met_names_its_place_and_cause() {
        let pools = pools("192.0.2.0/28,2001:db8::/64 b=198.51.100.0/28").unwrap();
        for (annotations, field, cause) in [
            (
                json!({POOL[1]: "c"}),
                "",
                "metallb.io/address-pool: there is no pool \"c\"; choose from: default, b",
            ),
            (json!({POOL[0]: "b", POOL[2]: "default"}), "", "differ"),
            (json!({ADDRESSES[0]: "192.0.2.1"}), "192.0.2.2", "and spec.loadBalancerIP differ"),
            (json!({}), "192.0.2", "spec.loadBalancerIP: \"192.0.2\" is not an IP address"),
            (json!({ADDRESSES[1]: "192.0.2.1, 192.0.2.2"}), "", "at most one"),
            (json!({}), "2001:db8::1", "not in spec.ipFamilies"),
            (json!({}), "203.0.113.1", "is in no pool"),
            (json!({POOL[0]: "b"}), "192.0.2.1", "is not in the pool b="),
        ] {
            let fields = json!({"metadata": {"annotations": annotations}, "spec": {"loadBalancerIP": field}});
            let message = AddressRequest::of(&Service::sample("web", fields), &pools)
                .unwrap_err()
                .to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn no_annotation_for_a_balancer_is_ignored_in_silence() {
        for (key, expected) in [
            ("metallb.universe.tf/allow-shared-ip", None),
            ("metallb.io/allow-shared-ips", Some("did you mean metallb.io/allow-shared-ip?")),
            ("metallb.io/loadbalancerips", Some("did you mean metallb.io/loadBalancerIPs?")),
            ("metallb.io/bgp", Some("no such setting")),
            ("towline.dev/adress-pool", Some("did you mean towline.dev/address-pool?")),
            ("towline.dev/loadBalancerIPs", Some("did you mean towline.dev/addresses?")),
            ("metallb.io/ip-allocated-from-pool", None),
            ("towline.dev/address-pool", None),
            ("towline.dev/owner", None),
            ("towline.dev/addon", None),
            ("example.com/address-pool", None),
        ] {
            let service = Service::sample("web", json!({"metadata": {"annotations": {key: "x"}}}));
            let message = ignored_annotations(&service).next();
            assert_eq!(message.is_some(), expected.is_some(), "{key}: {message:?}");
            assert!(message.unwrap_or_default().contains(expected.unwrap_or_default()), "{key}");
        }
    }
}
