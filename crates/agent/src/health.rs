//! Whether the agent can serve, for a pod's probes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use towline_runtime::HealthSource;

/// The number of links on which a hub has opened its control stream.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<AtomicUsize>);

pub(crate) struct LinkGuard(Health);

impl Drop for LinkGuard {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Health {
    pub(crate) fn linked(&self) -> LinkGuard {
        self.0.fetch_add(1, Ordering::Relaxed);
        LinkGuard(self.clone())
    }
}

impl HealthSource for Health {
    fn unready_reason(&self) -> Option<String> {
        (self.0.load(Ordering::Relaxed) == 0).then(|| "it has no link to its hub".to_owned())
    }
}
