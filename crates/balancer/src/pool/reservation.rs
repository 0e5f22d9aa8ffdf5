//! Keeping a pool for some Services, as an IPAddressPool's `serviceAllocation` does.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::selectors::{Labels, Selectors};

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reservation {
    priority: u32,
    namespaces: BTreeSet<String>,
    pub(crate) namespace_selectors: Selectors,
    pub(crate) service_selectors: Selectors,
}

/// What a reservation knows of a Service.
#[derive(Clone, Copy)]
pub(crate) struct Applicant<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) namespace_labels: &'a Labels,
    pub(crate) labels: &'a Labels,
}

impl Reservation {
    pub(super) fn admits(&self, service: Applicant<'_>) -> bool {
        let is_namespace_admitted = match self.namespace_selectors.is_empty() {
            _ if self.namespaces.contains(service.namespace) => true,
            true => self.namespaces.is_empty(),
            false => self.namespace_selectors.selects(service.namespace_labels),
        };
        is_namespace_admitted && self.service_selectors.selects(service.labels)
    }

    /// Returns the pool's place among the reserved pools. Priority 1 is first, and no priority is last.
    pub(super) fn order(&self) -> u32 {
        self.priority.wrapping_sub(1)
    }
}
