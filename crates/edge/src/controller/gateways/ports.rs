//! The port of the edge's pods that each port of each Gateway has. This is a stored format.
//!
//! The leader keeps the ports in the edge's own Secret, where every replica reads them and no tenant can
//! change them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use towline_kube::ObjectKey;

use crate::gateway::{PortKey, ResolvedGateway};
use crate::snapshot::Snapshot;

pub(super) const SECRET_KEY: &str = "ports.json";
/// These ports are below those that Linux gives to outgoing connections.
pub(super) const RANGE: Range<u16> = 10_000..20_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PodPorts {
    /// The port that was given out last. A freed port is used again as late as possible, since a Service may
    /// lead to it for a while.
    last: u16,
    /// The ports, by `UID/PORT/PROTOCOL`.
    ports: BTreeMap<String, u16>,
}

fn name(uid: &str, port: PortKey) -> String {
    format!("{uid}/{port}")
}

impl PodPorts {
    pub(super) fn parse(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub(super) fn stored(snapshot: &Snapshot, secret: &ObjectKey) -> Self {
        let secret = snapshot.cluster.secrets.get(secret);
        Self::parse(secret.and_then(|parsed| parsed.secret.text(|data| &data.ports)).as_deref())
    }

    pub(super) fn get(&self, gateway: &ResolvedGateway, port: PortKey) -> Option<u16> {
        self.ports.get(&name(&gateway.uid, port)).copied()
    }

    /// Returns the ports for exactly these needs, as far as there are free ports. No port that stays moves.
    pub(super) fn for_needs<'a>(&self, needs: impl Iterator<Item = (&'a str, PortKey)>) -> Self {
        let names = Vec::from_iter(needs.map(|(uid, port)| name(uid, port)));
        let kept = names.iter().filter_map(|name| Some((name.clone(), *self.ports.get(name)?)));
        let mut next = Self { last: self.last, ports: kept.collect() };
        let used = BTreeSet::from_iter(self.ports.values().copied());
        let start = self.last.saturating_add(1).clamp(RANGE.start, RANGE.end);
        let free = (start..RANGE.end).chain(RANGE.start..start).filter(|port| !used.contains(port));
        for (name, port) in
            names.into_iter().filter(|name| !self.ports.contains_key(name)).zip(free)
        {
            next.last = port;
            next.ports.insert(name, port);
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HTTP: PortKey = PortKey { number: 80, is_udp: false };

    #[test]
    fn a_port_stays_and_a_freed_one_is_given_out_last() {
        let stored = r#"{"last":19998,"ports":{"a/80/TCP":10000,"b/80/TCP":10001}}"#;
        let first = PodPorts::parse(Some(stored))
            .for_needs([("b", HTTP), ("c", HTTP), ("d", HTTP)].into_iter());
        assert_eq!(
            serde_json::to_string(&first).unwrap(),
            r#"{"last":10002,"ports":{"b/80/TCP":10001,"c/80/TCP":19999,"d/80/TCP":10002}}"#
        );
    }

    #[test]
    fn needs_past_the_range_get_no_port() {
        let uids = Vec::from_iter((0..=RANGE.len()).map(|number| number.to_string()));
        let all = PodPorts::default().for_needs(uids.iter().map(|uid| (&**uid, HTTP)));
        assert_eq!(BTreeSet::from_iter(all.ports.values().copied()), BTreeSet::from_iter(RANGE));
        assert_eq!(all.ports.len(), RANGE.len());
    }
}
