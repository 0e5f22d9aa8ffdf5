//! Settles which of a Gateway's listeners get their ports and host names.

use std::collections::HashMap;

use towline_proxy::{Host, PortProtocol};

use super::listeners::{PortKey, ResolvedListener};
use crate::condition::ConditionReason::{HostnameConflict, PortUnavailable, ProtocolConflict};
use crate::condition::Problem;

/// The limit on the ports of one Gateway with its ListenerSets. An EndpointSlice holds no more.
const MAX_PORTS: usize = 100;

/// The ports and names that listeners hold, each with a description of its holder.
#[derive(Default)]
pub(super) struct Claims {
    ports: HashMap<PortKey, (PortProtocol, String)>,
    names: HashMap<(PortKey, Host), String>,
}

fn describe(listener: &ResolvedListener) -> String {
    format!("the listener {} of the {} {}", listener.name, listener.parent.0, listener.parent.1)
}

/// Returns the conflict with the listener `holder`, which is on the same port.
fn conflict(listener: &ResolvedListener, has_same_protocol: bool, holder: &str) -> Problem {
    let ResolvedListener { port, hostname, .. } = listener;
    match has_same_protocol {
        true => HostnameConflict.because(format!("{holder} also serves {hostname} on port {port}")),
        false => {
            ProtocolConflict.because(format!("{holder} serves another protocol on port {port}"))
        }
    }
}

impl Claims {
    fn conflict_with(&self, listener: &ResolvedListener) -> Option<Problem> {
        let (protocol, holder) = self.ports.get(&listener.port)?;
        if *protocol != listener.protocol {
            return Some(conflict(listener, false, holder));
        }
        let holder = self.names.get(&(listener.port, listener.hostname.clone()))?;
        Some(conflict(listener, true, holder))
    }

    /// Adds the listeners of one object. They lose to those of earlier objects, and where they conflict with
    /// each other, none wins.
    pub(super) fn add(&mut self, listeners: &mut [ResolvedListener]) {
        for listener in listeners.iter_mut().filter(|listener| listener.holds_name) {
            if let Some(problem) = self.conflict_with(listener) {
                listener.refuse(problem);
            }
        }
        let among_siblings = |one: &ResolvedListener| {
            let rivals = listeners
                .iter()
                .filter(|other| one.holds_name && other.holds_name && !std::ptr::eq(one, *other));
            let other = rivals
                .filter(|other| other.port == one.port)
                .find(|other| other.protocol != one.protocol || other.hostname == one.hostname)?;
            Some(conflict(one, other.protocol == one.protocol, &describe(other)))
        };
        let problems = Vec::from_iter(listeners.iter().map(among_siblings));
        for (listener, problem) in
            listeners.iter_mut().zip(problems).filter(|(one, _)| one.holds_name)
        {
            let has_room = self.ports.len() < MAX_PORTS || self.ports.contains_key(&listener.port);
            let over_limit =
                || PortUnavailable.because(format!("a Gateway can have at most {MAX_PORTS} ports"));
            if let Some(problem) = problem.or_else(|| (!has_room).then(over_limit)) {
                listener.refuse(problem);
                continue;
            }
            self.ports
                .entry(listener.port)
                .or_insert_with(|| (listener.protocol, describe(listener)));
            self.names.insert((listener.port, listener.hostname.clone()), describe(listener));
        }
    }
}
