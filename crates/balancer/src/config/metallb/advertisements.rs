//! Reading a BGPAdvertisement, an L2Advertisement and a Community.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use towline_kube::LabelSelector;

use super::check_selectors;
use super::object::{Object, Problem};
use crate::config::Config;
use crate::config::advertisement::{
    BgpAdvertisement, InterfaceChoice, InterfaceName, Layer2Advertisement, Scope,
};
use crate::config::community::{Community, MAX_COMMUNITIES};
use crate::pool::{Family, Pool, Pools};
use crate::selectors::Selectors;

/// The communities that Community objects have given names to.
pub(super) type Aliases = HashMap<String, Community>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct CommunitySpec {
    communities: Vec<Alias>,
}

#[derive(Deserialize)]
struct Alias {
    name: String,
    value: String,
}

/// The fields of both kinds of advertisement. They are not flattened into each kind's spec, as a flattened
/// struct hides unknown fields.
struct ScopeSpec {
    pools: Vec<String>,
    pool_selectors: Selectors,
    nodes: Selectors,
    services: Selectors,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BgpSpec {
    ip_address_pools: Vec<String>,
    ip_address_pool_selectors: Selectors,
    node_selectors: Selectors,
    service_selectors: Selectors,
    peers: BTreeSet<String>,
    aggregation_length: Option<u8>,
    aggregation_length_v6: Option<u8>,
    local_pref: u32,
    communities: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Layer2Spec {
    ip_address_pools: Vec<String>,
    ip_address_pool_selectors: Selectors,
    node_selectors: Selectors,
    service_selectors: Selectors,
    interfaces: Vec<InterfaceName>,
    preferred_node_selectors: Vec<PreferredNodes>,
}

#[derive(Deserialize)]
struct PreferredNodes {
    weight: u8,
    preference: LabelSelector,
}

pub(super) fn read_aliases(object: &Object, aliases: &mut Aliases) -> Result<(), Problem> {
    let spec: CommunitySpec = object.spec()?;
    for (index, Alias { name, value }) in spec.communities.into_iter().enumerate() {
        let refuse =
            |field, cause: String| object.problem(&format!("communities.{index}.{field}"), cause);
        let community =
            value.parse::<Community>().map_err(|problem| refuse("value", problem.to_string()))?;
        if aliases.insert(name.clone(), community).is_some() {
            return Err(refuse("name", format!("{name} is defined twice")));
        }
    }
    Ok(())
}

impl ScopeSpec {
    fn read(
        self,
        object: &Object,
        all: &Pools,
        warnings: &mut Vec<Problem>,
    ) -> Result<Scope, Problem> {
        let Self { pools, pool_selectors, nodes, services } = self;
        let fields = [
            ("ipAddressPoolSelectors", &pool_selectors),
            ("nodeSelectors", &nodes),
            ("serviceSelectors", &services),
        ];
        check_selectors(object, fields)?;
        if pools.is_empty() && pool_selectors.is_empty() {
            return Ok(Scope { pools: None, nodes, services });
        }
        let is_selected =
            |pool: &&Pool| !pool_selectors.is_empty() && pool_selectors.selects(&pool.labels);
        let mut chosen: BTreeSet<_> =
            all.all().iter().filter(is_selected).map(|pool| pool.name.clone()).collect();
        for name in pools {
            match all.named(&name) {
                Some(pool) => _ = chosen.insert(pool.name.clone()),
                None => warnings
                    .push(object.problem("ipAddressPools", format!("there is no pool {name}"))),
            }
        }
        Ok(Scope { pools: Some(chosen), nodes, services })
    }
}

fn check_aggregation(
    object: &Object,
    advertisement: &BgpAdvertisement,
    pools: &Pools,
) -> Result<(), Problem> {
    for (family, field, longest) in
        [(Family::V4, "aggregationLength", 32), (Family::V6, "aggregationLengthV6", 128)]
    {
        let length = advertisement.prefix_length(family);
        if length == longest {
            continue;
        }
        if length > longest {
            return Err(object.problem(field, format!("give a number up to {longest}")));
        }
        if !advertisement.scope.services.is_empty() {
            let cause = "an aggregate would also reach the Services that serviceSelectors leaves out; remove one of the two";
            return Err(object.problem(field, cause));
        }
        for pool in pools.all().iter().filter(|pool| advertisement.scope.covers(pool)) {
            if let Some(range) = pool.range_smaller_than(family, length) {
                let cause = format!("a /{length} is larger than {range} in the pool {}", pool.name);
                return Err(object.problem(field, cause));
            }
        }
    }
    Ok(())
}

pub(super) fn read_bgp(
    object: &Object,
    config: &Config,
    aliases: &Aliases,
    warnings: &mut Vec<Problem>,
) -> Result<BgpAdvertisement, Problem> {
    let spec: BgpSpec = object.spec()?;
    let scope = ScopeSpec {
        pools: spec.ip_address_pools,
        pool_selectors: spec.ip_address_pool_selectors,
        nodes: spec.node_selectors,
        services: spec.service_selectors,
    };
    let communities = spec.communities.iter().enumerate().map(|(index, text)| {
        aliases.get(text).copied().map_or_else(|| text.parse(), Ok).map_err(|problem| {
            object.problem(
                &format!("communities.{index}"),
                format!("{problem}, or name it in a Community"),
            )
        })
    });
    for name in spec.peers.iter().filter(|name| config.peers.iter().all(|peer| peer.name != **name))
    {
        warnings.push(object.problem("peers", format!("there is no BGPPeer {name}")));
    }
    let default = BgpAdvertisement::default();
    let advertisement = BgpAdvertisement {
        scope: scope.read(object, &config.pools, warnings)?,
        communities: communities.collect::<Result<_, _>>()?,
        peers: spec.peers,
        ipv4_length: spec.aggregation_length.unwrap_or(default.ipv4_length),
        ipv6_length: spec.aggregation_length_v6.unwrap_or(default.ipv6_length),
        local_preference: Some(spec.local_pref).filter(|preference| *preference != 0),
    };
    check_aggregation(object, &advertisement, &config.pools)?;
    Ok(advertisement)
}

/// Returns whether both advertisements are sure to give some route of `pool` to the same peer.
fn give_the_same_route(one: &BgpAdvertisement, other: &BgpAdvertisement, pool: &Pool) -> bool {
    let is_same_prefix =
        |family| pool.has(family) && one.prefix_length(family) == other.prefix_length(family);
    Family::BOTH.into_iter().any(is_same_prefix)
        && (one.peers.is_empty() || one.peers.iter().any(|peer| other.goes_to(peer)))
        && one.scope.nodes.surely_overlaps(&other.scope.nodes)
        && one.scope.services.surely_overlaps(&other.scope.services)
}

/// Finds an advertisement that cannot be merged with the earlier ones for the same pool.
pub(super) fn conflict(all: &[(&Object, BgpAdvertisement)], pools: &Pools) -> Option<Problem> {
    pools.all().iter().find_map(|pool| {
        let mut communities = BTreeSet::<Community>::new();
        let mut preferring: Vec<&(&Object, BgpAdvertisement)> = Vec::new();
        for entry @ (object, next) in all.iter().filter(|(_, one)| one.scope.covers(pool)) {
            communities.extend(&next.communities);
            if communities.len() > MAX_COMMUNITIES {
                let cause = format!(
                    "the pool {} would have more than {MAX_COMMUNITIES}, which is the limit",
                    pool.name
                );
                return Some(object.problem("communities", cause));
            }
            if next.local_preference.is_none() {
                continue;
            }
            let rival = preferring.iter().find(|(_, earlier)| {
                earlier.local_preference != next.local_preference
                    && give_the_same_route(earlier, next, pool)
            });
            if let Some((rival, _)) = rival {
                let cause = format!(
                    "{} gives the same routes of the pool {} another one",
                    rival.id.name, pool.name
                );
                return Some(object.problem("localPref", cause));
            }
            preferring.push(entry);
        }
        None
    })
}

pub(super) fn read_layer2(
    object: &Object,
    pools: &Pools,
    warnings: &mut Vec<Problem>,
) -> Result<Layer2Advertisement, Problem> {
    let spec: Layer2Spec = object.spec()?;
    let scope = ScopeSpec {
        pools: spec.ip_address_pools,
        pool_selectors: spec.ip_address_pool_selectors,
        nodes: spec.node_selectors,
        services: spec.service_selectors,
    };
    let mut preferences = Vec::new();
    for (index, PreferredNodes { weight, preference }) in
        spec.preferred_node_selectors.into_iter().enumerate()
    {
        let bad_weight = (!(1..=100).contains(&weight)).then_some("a weight is from 1 to 100");
        if let Some(rule) = bad_weight.or(preference.broken_rule()) {
            return Err(object.problem(&format!("preferredNodeSelectors.{index}"), rule));
        }
        preferences.push((weight, preference));
    }
    let interfaces = match spec.interfaces.is_empty() {
        true => InterfaceChoice::BySubnetOrNode,
        false => InterfaceChoice::Named(spec.interfaces),
    };
    Ok(Layer2Advertisement { scope: scope.read(object, pools, warnings)?, interfaces, preferences })
}
