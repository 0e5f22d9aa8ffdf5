//! The rules by which Services share an address. They are MetalLB's.

use std::cmp::Reverse;
use std::collections::HashMap;

use towline_kube::ObjectKey;

use crate::service::{Port, Service};

/// The annotations whose value is the sharing key. The first that is set counts.
pub(super) const SHARING_KEY: [&str; 3] = [
    "towline.dev/allow-shared-ip",
    "metallb.io/allow-shared-ip",
    "metallb.universe.tf/allow-shared-ip",
];
/// The most Services on one address. Each pair of them is compared.
const MAX_SHARERS: usize = 1000;

/// Why a Service cannot have the address that another Service has.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{other}{obstacle}")]
pub(super) struct SharingConflict {
    pub(super) other: ObjectKey,
    pub(super) obstacle: Obstacle,
}

/// Each text follows the name of the other Service.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("")]
    NotShared,
    #[error(", which has another value of allow-shared-ip, or none")]
    OtherKey,
    #[error(", which has the port {0} too")]
    SamePort(Port),
    #[error(", which has another externalTrafficPolicy")]
    OtherPolicy,
    #[error(
        ", which selects other pods; with externalTrafficPolicy: Local, the selectors must be equal"
    )]
    OtherPods,
    #[error(", and {MAX_SHARERS} Services on one address is the limit")]
    Full,
}

/// A Service with its sharing key.
#[derive(Clone, Copy)]
pub(super) struct Sharer<'a> {
    pub(super) service: &'a Service,
    pub(super) key: Option<&'a str>,
}

impl<'a> Sharer<'a> {
    pub(super) fn new(service: &'a Service) -> Self {
        let values = SHARING_KEY.iter().filter_map(|name| service.metadata.annotations.get(*name));
        Self { service, key: values.map(String::as_str).find(|key| !key.is_empty()) }
    }

    fn obstacle(self, other: Self) -> Option<Obstacle> {
        let (ours, theirs) = (self.service, other.service);
        if self.key.is_none() || self.key != other.key {
            let is_meant = self.key.or(other.key).is_some();
            return Some(if is_meant { Obstacle::OtherKey } else { Obstacle::NotShared });
        }
        if let Some(port) = ours.spec.ports.intersection(&theirs.spec.ports).next() {
            return Some(Obstacle::SamePort(*port));
        }
        if ours.is_local() != theirs.is_local() {
            return Some(Obstacle::OtherPolicy);
        }
        (ours.is_local() && ours.spec.selector != theirs.spec.selector)
            .then_some(Obstacle::OtherPods)
    }

    /// Checks that this Service can have an address together with `others`.
    pub(super) fn joins(self, others: &[Self]) -> Result<(), SharingConflict> {
        let conflict = others.iter().find_map(|other| {
            let obstacle =
                if others.len() >= MAX_SHARERS { Obstacle::Full } else { self.obstacle(*other)? };
            Some(SharingConflict { other: other.service.key().clone(), obstacle })
        });
        conflict.map_or(Ok(()), Err)
    }
}

/// Takes the Services of one address, oldest first, and returns those that must leave it after an edit. The
/// key that most of them have stays, so that an edit of one Service does not move the others. Only the
/// namespace of the oldest Service counts, so that no guest can take the address.
pub(super) fn evictions(mut sharers: Vec<Sharer<'_>>) -> Vec<(&Service, SharingConflict)> {
    let home = sharers.first().map(|first| &first.service.key().namespace);
    let at_home = sharers.iter().filter(|one| Some(&one.service.key().namespace) == home);
    let mut counts = HashMap::<&str, usize>::new();
    at_home.filter_map(|one| one.key).for_each(|key| *counts.entry(key).or_default() += 1);
    sharers.sort_by_key(|one| Reverse(one.key.and_then(|key| counts.get(key))));
    let mut staying = Vec::new();
    let mut leaving = Vec::new();
    for sharer in sharers {
        match sharer.joins(&staying) {
            Ok(()) => staying.push(sharer),
            Err(conflict) => leaving.push((sharer.service, conflict)),
        }
    }
    leaving
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn guests_that_change_their_key_together_do_not_take_the_address() {
        for own_key in ["first", ""] {
            let sharers = [("shop", own_key), ("guest", "new"), ("guest", "new")];
            let services = Vec::from_iter(sharers.into_iter().zip(1..).map(|((namespace, key), port)| {
                let metadata = json!({"namespace": namespace, "annotations": {SHARING_KEY[0]: key}});
                Service::sample("web", json!({"metadata": metadata, "spec": {"ports": [{"port": port, "protocol": "TCP"}]}}))
            }));
            let leaving = evictions(services.iter().map(Sharer::new).collect());
            let leaving =
                Vec::from_iter(leaving.iter().map(|(service, _)| service.key().to_string()));
            assert_eq!(leaving, ["guest/web"; 2]);
        }
    }
}
