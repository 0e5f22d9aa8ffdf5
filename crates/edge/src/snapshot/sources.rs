//! Has routes compiled again when what their lists depend on has changed.

use super::Snapshot;
use crate::sources::ListKey;

impl Snapshot {
    /// Records which facts the edge's databases have.
    pub(crate) fn set_geo_facts(&mut self, has_countries: bool, has_asns: bool) {
        let known = self.cluster.sources.capabilities.get_or_insert_default();
        if (known.has_countries, known.has_asns) != (has_countries, has_asns) {
            (known.has_countries, known.has_asns) = (has_countries, has_asns);
            self.gateway_objects.note_everything();
            self.forget(|_| true);
        }
    }

    /// Records the outcome of fetching a list, and returns whether it differs from the last.
    pub(crate) fn set_list_failure(&mut self, key: &ListKey, failure: Option<String>) -> bool {
        let subscription = self.cluster.sources.subscriptions.get_mut(key);
        let Some(subscription) = subscription.filter(|known| known.failure != failure) else {
            return false;
        };
        subscription.failure = failure;
        self.gateway_objects.note_everything();
        self.forget(|compiled| {
            let mut all = compiled.claims.iter().map(|claim| &claim.ingress_host.settings);
            all.any(|settings| {
                settings.access.lists.urls.values().flatten().any(|url| *url == key.1)
            })
        });
        true
    }
}
