//! The certificates for the hosts of Apps. Each host has its own, so that no handshake reveals another.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_api::Period;
use towline_pki::{Authority, CertificateProfile, Credentials, Usage};

/// The hub adopts its CA anew every 30 days, which replaces these too.
const LIFETIME: Period = Period::from_secs(90 * 86_400);

struct State {
    authority: Arc<Authority>,
    /// Each App's host, with its certificate once a client has asked for it.
    hosts: HashMap<String, Option<Credentials>>,
}

pub(super) struct AppCertificates(Mutex<State>);

impl AppCertificates {
    pub(super) fn new(authority: Arc<Authority>) -> Self {
        Self(Mutex::new(State { authority, hosts: HashMap::new() }))
    }

    pub(super) fn adopt(&self, authority: Arc<Authority>) {
        let mut state = self.0.lock();
        state.authority = authority;
        state.hosts.values_mut().for_each(|issued| *issued = None);
    }

    pub(super) fn set_hosts(&self, hosts: impl Iterator<Item = String>) {
        let known = &mut self.0.lock().hosts;
        *known = hosts.map(|host| (host.clone(), known.remove(&host).flatten())).collect();
    }

    /// Returns the certificate for a host, or `None` if no App has that host.
    pub(super) fn credentials(&self, host: &str) -> Option<Credentials> {
        let State { authority, hosts } = &mut *self.0.lock();
        let issued = hosts.get_mut(host)?;
        if issued.is_none() {
            let base = CertificateProfile::new("towline app", Usage::Server, LIFETIME);
            *issued = authority
                .credentials(&CertificateProfile { hosts: vec![host.to_owned()], ..base })
                .ok();
        }
        issued.clone()
    }
}
