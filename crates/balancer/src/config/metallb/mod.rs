//! Reading MetalLB's objects. A set of objects is valid or refused as a whole.

mod advertisements;
mod object;
mod peers;
mod pools;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

pub use self::object::{Kind, Object, ObjectId, Problem};
use super::Config;
use super::peer::MAX_PEERS;
use crate::pool::{Family, Pool};
use crate::selectors::Selectors;

/// The most advertisements of each kind. Each pair of them is compared.
const MAX_ADVERTISEMENTS: usize = 1024;

/// What a set of objects amounts to.
pub struct Reading {
    /// The configuration, or the reasons for which the set is refused.
    pub config: Result<Config, Vec<Problem>>,
    /// The parts that are valid, but have no effect.
    pub warnings: Vec<Problem>,
}

struct Reader<'a> {
    objects: &'a [Object],
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

fn check_selectors<const N: usize>(
    object: &Object,
    fields: [(&str, &Selectors); N],
) -> Result<(), Problem> {
    let broken = |(field, selectors): (&str, &Selectors)| {
        Some(object.problem(field, selectors.broken_rule()?))
    };
    fields.into_iter().find_map(broken).map_or(Ok(()), Err)
}

impl<'a> Reader<'a> {
    /// Reads each object of `kind`, and notes the errors. `read` may add warnings to the list that it gets.
    fn each<T>(
        &mut self,
        kind: Kind,
        limit: usize,
        mut read: impl FnMut(&'a Object, &mut Vec<Problem>) -> Result<T, Problem>,
    ) -> Vec<(&'a Object, T)> {
        let mut all = Vec::new();
        for (count, object) in self.objects.iter().filter(|one| one.id.kind == kind).enumerate() {
            if count == limit {
                self.errors.push(object.problem("", format!("the limit is {limit} of this kind")));
                break;
            }
            match read(object, &mut self.warnings) {
                Ok(value) => all.push((object, value)),
                Err(problem) => self.errors.push(problem),
            }
        }
        all
    }

    fn add_pools(&mut self, config: &mut Config) {
        let read = self.each(Kind::IPAddressPool, usize::MAX, |object, _| pools::read(object));
        match config.pools.with(read.into_iter().map(|(_, pool)| pool).collect()) {
            Ok(pools) => config.pools = pools,
            Err(conflict) => {
                let object =
                    ObjectId { kind: Kind::IPAddressPool, name: conflict.pool.to_string() };
                self.errors.push(Problem {
                    object,
                    field: "addresses".to_owned(),
                    cause: conflict.cause,
                });
            }
        }
    }

    fn add_peers(&mut self, config: &mut Config) {
        let profiles = self.each(Kind::BFDProfile, MAX_PEERS, peers::read_profile);
        let objects = self.objects;
        let read = |object, _: &mut _| peers::read(object, &profiles, objects);
        for (object, peer) in self.each(Kind::BGPPeer, MAX_PEERS, read) {
            if let Some(other) = config.peers.iter().find(|other| other.duplicates(&peer)) {
                let cause =
                    format!("the peer {} has the same address, on the same nodes", other.name);
                self.errors.push(object.problem("peerAddress", cause));
            }
            config.peers.push(Arc::new(peer));
        }
    }

    fn add_advertisements(&mut self, config: &mut Config) {
        let mut aliases = advertisements::Aliases::new();
        self.each(Kind::Community, usize::MAX, |object, _| {
            advertisements::read_aliases(object, &mut aliases)
        });
        let bgp = self.each(Kind::BGPAdvertisement, MAX_ADVERTISEMENTS, |object, warnings| {
            advertisements::read_bgp(object, config, &aliases, warnings)
        });
        self.errors.extend(advertisements::conflict(&bgp, &config.pools));
        config.bgp.extend(bgp.into_iter().map(|(_, advertisement)| advertisement));
        let layer2 = self.each(Kind::L2Advertisement, MAX_ADVERTISEMENTS, |object, warnings| {
            advertisements::read_layer2(object, &config.pools, warnings)
        });
        config.layer2.extend(layer2.into_iter().map(|(_, advertisement)| advertisement));
    }

    fn warn_of_silent_pools(&mut self, config: &Config) {
        let is_carried = |family| {
            config
                .peers
                .iter()
                .any(|peer| peer.is_dual_stack || Family::of(peer.address.ip()) == family)
        };
        let is_announced = |pool: &Pool, family| {
            config.layer2.iter().any(|one| one.scope.covers(pool))
                || is_carried(family) && config.bgp.iter().any(|one| one.scope.covers(pool))
        };
        for object in self.objects.iter().filter(|one| one.id.kind == Kind::IPAddressPool) {
            let Some(pool) = config.pools.named(&object.id.name) else { continue };
            let Some(family) =
                Family::BOTH.into_iter().find(|one| pool.has(*one) && !is_announced(pool, *one))
            else {
                continue;
            };
            let cause = match Family::BOTH.into_iter().any(|other| is_announced(pool, other)) {
                true => format!("its {family} addresses are not announced; add an {family} BGPPeer, or set dualStackAddressFamily"),
                false => "its addresses are not announced; add an L2Advertisement, or a BGPAdvertisement and a BGPPeer".to_owned(),
            };
            self.warnings.push(object.problem("", cause));
        }
    }
}

/// Adds `objects` to the configuration that the flags give.
pub fn read(flags: &Config, objects: &[Object]) -> Reading {
    let mut reader = Reader { objects, errors: Vec::new(), warnings: Vec::new() };
    let mut config = flags.clone();
    reader.add_pools(&mut config);
    reader.add_peers(&mut config);
    reader.add_advertisements(&mut config);
    // An object that is refused would seem to be missing to the others, so their warnings would mislead.
    if !reader.errors.is_empty() {
        return Reading { config: Err(reader.errors), warnings: Vec::new() };
    }
    reader.warn_of_silent_pools(&config);
    Reading { config: Ok(config), warnings: reader.warnings }
}
