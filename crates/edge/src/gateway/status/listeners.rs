//! The status of Gateways and ListenerSets, and of their listeners.

use super::{Exposure, Exposures, ListenerStatus, Status};
use crate::condition::ConditionReason::*;
use crate::condition::{Condition, ConditionType, Problem};
use crate::gateway::gateways::Parent;
use crate::gateway::kinds::{Kind, KindKey};
use crate::gateway::listeners::ResolvedListener;
use crate::gateway::table::ServedGateway;
use crate::gateway::translator::Translator;

/// A Gateway, with how it is reached.
#[derive(Clone, Copy)]
struct View<'a> {
    served: &'a ServedGateway,
    exposure: &'a Exposure,
}

impl<'a> View<'a> {
    fn listeners(self, parent: &Parent) -> &'a [ResolvedListener] {
        &self.served.gateway.listeners[parent.listeners.clone()]
    }

    /// Returns why a listener serves nothing, even if the Gateway has an address.
    fn problem(self, listener: &'a ResolvedListener) -> Option<&'a Problem> {
        listener.problem().or(self.exposure.closed_ports.get(&listener.port))
    }

    /// Names the listeners that serve nothing, with the first cause.
    fn invalid(self, listeners: &'a [ResolvedListener]) -> Option<Problem> {
        let invalid = Vec::from_iter(
            listeners.iter().filter_map(|one| Some((&*one.name, self.problem(one)?))),
        );
        let names = Vec::from_iter(invalid.iter().map(|(name, _)| *name)).join(", ");
        let (_, first) = invalid.first()?;
        Some(
            ListenersNotValid
                .because(format!("these listeners serve nothing: {names}; {}", first.message)),
        )
    }

    fn listener(self, listener: &'a ResolvedListener, attached_routes: u32) -> ListenerStatus {
        let closed = self
            .exposure
            .closed_ports
            .get(&listener.port)
            .filter(|problem| problem.reason == PortUnavailable);
        let conflict = listener
            .rejected
            .as_ref()
            .filter(|problem| matches!(problem.reason, HostnameConflict | ProtocolConflict));
        let invalid = self.problem(listener).filter(|problem| problem.reason != Pending).or(self
            .served
            .gateway
            .rejected
            .as_ref());
        let pending = || {
            self.problem(listener)
                .or(self.exposure.problem.as_ref())
                .map(|problem| Pending.because(&problem.message))
        };
        let unprogrammed = conflict
            .cloned()
            .or(invalid.map(|problem| Invalid.because(&problem.message)))
            .or_else(pending);
        let accepted = match listener.ignores_options {
            true => "the listener is valid, but towline has no tls.options and ignores them",
            false => "the listener is valid",
        };
        let no_conflict = || NoConflicts.because("no other listener has its port and host name");
        let conditions = vec![
            ConditionType::Accepted.unless(listener.rejected.as_ref().or(closed), accepted),
            ConditionType::Programmed.unless(unprogrammed.as_ref(), "the listener is served"),
            ConditionType::ResolvedRefs
                .unless(listener.unresolved.as_ref(), "all references are resolved"),
            ConditionType::Conflicted
                .with(conflict.is_some(), conflict.cloned().unwrap_or_else(no_conflict)),
        ];
        ListenerStatus {
            name: listener.name.clone(),
            kinds: listener.kinds.clone(),
            attached_routes,
            conditions,
        }
    }

    fn listener_statuses(self, parent: &Parent) -> Vec<ListenerStatus> {
        let counts = &self.served.attached_routes[parent.listeners.clone()];
        self.listeners(parent)
            .iter()
            .zip(counts)
            .map(|(listener, count)| self.listener(listener, *count))
            .collect()
    }

    /// Returns `Accepted`, which names the listeners that serve nothing even if it is true.
    fn accepted(self, rejected: Option<&Problem>, parent: &Parent, otherwise: &str) -> Condition {
        let own = self.listeners(parent);
        let has_broken = own.iter().any(|listener| {
            self.problem(listener).is_some_and(|problem| problem.reason != Pending)
        });
        match self.invalid(own).filter(|_| rejected.is_none() && has_broken) {
            Some(invalid) => ConditionType::Accepted.with(true, invalid),
            None => ConditionType::Accepted.unless(rejected, otherwise),
        }
    }

    /// Returns why a ListenerSet is not attached.
    fn set_problem(self, parent: &Parent) -> Option<Problem> {
        let gateway = &self.served.gateway;
        let rejected = gateway.rejected.as_ref().map(|problem| {
            ParentNotAccepted.because(format!(
                "the Gateway {} is not accepted: {}",
                gateway.key, problem.message
            ))
        });
        let listeners = self.listeners(parent);
        let has_none = listeners.iter().all(|listener| listener.problem().is_some());
        parent.refused.clone().or(rejected).or_else(|| self.invalid(listeners).filter(|_| has_none))
    }

    fn listener_set(self, parent: &Parent) -> Status {
        let problem = self.set_problem(parent);
        let listeners = self.listeners(parent);
        let unreachable = || {
            let closed = self
                .invalid(listeners)
                .filter(|_| listeners.iter().all(|one| self.problem(one).is_some()));
            Some(Pending.because(self.exposure.problem.clone().or(closed)?.message))
        };
        let conditions = vec![
            self.accepted(problem.as_ref(), parent, "the ListenerSet is attached"),
            ConditionType::Programmed
                .unless(problem.clone().or_else(unreachable).as_ref(), "the ListenerSet is served"),
        ];
        Status::ListenerSet { conditions, listeners: self.listener_statuses(parent) }
    }

    fn gateway(self, parent: &Parent, attached_sets: usize) -> Status {
        let gateway = &self.served.gateway;
        let all = &gateway.listeners;
        let has_none = all.iter().all(|listener| listener.rejected.is_some());
        let rejected = gateway.rejected.clone().or_else(|| self.invalid(all).filter(|_| has_none));
        let invalid = |problem: &Problem| Invalid.because(&problem.message);
        let serves_nothing =
            || self.invalid(all).filter(|_| all.iter().all(|one| self.problem(one).is_some()));
        let unprogrammed = (rejected.as_ref().map(invalid))
            .or(self.exposure.problem.clone())
            .or_else(|| serves_nothing().as_ref().map(invalid));
        let of_listener = self.listeners(parent).iter().find_map(|listener| {
            let cause = &listener.unresolved.as_ref()?.message;
            Some(ListenersNotValid.because(format!("the listener {}: {cause}", listener.name)))
        });
        let mut conditions = vec![
            self.accepted(rejected.as_ref(), parent, "towline's edge serves this Gateway"),
            ConditionType::Programmed
                .unless(unprogrammed.as_ref(), "the Gateway is served at its addresses"),
            ConditionType::ResolvedRefs.unless(
                gateway.unresolved.as_ref().or(of_listener.as_ref()),
                "all references are resolved",
            ),
        ];
        if gateway.allows_insecure_fallback {
            let text = "clients with no valid certificate are served too, so backends must check X-Forwarded-Client-Cert";
            conditions.push(
                ConditionType::InsecureFrontendValidationMode
                    .with(true, ConfigurationChanged.because(text)),
            );
        }
        let addresses = self.exposure.addresses.clone();
        Status::Gateway {
            conditions,
            listeners: self.listener_statuses(parent),
            addresses,
            attached_sets,
        }
    }
}

/// Returns the statuses. A Gateway whose exposure is not known yet is left out, with its ListenerSets.
pub(super) fn statuses(
    translator: &Translator,
    exposures: Option<&Exposures>,
) -> Vec<(KindKey, Status)> {
    let assumed = Exposure::default();
    let view = |parent: &Parent| {
        let served = translator.served.get(parent.gateway)?;
        let exposure = match exposures {
            Some(all) => all
                .get(&served.gateway.uid)
                .filter(|known| known.generation == served.gateway.generation)?,
            None => &assumed,
        };
        Some(View { served, exposure })
    };
    let parents = translator
        .gateways
        .parents
        .iter()
        .filter_map(|(key, parent)| Some((key, parent, view(parent)?)));
    let (gateways, sets): (Vec<_>, Vec<_>) = parents.partition(|(key, ..)| key.0 == Kind::Gateway);
    let mut attached_sets = vec![0; translator.served.len()];
    for (_, parent, view) in &sets {
        attached_sets[parent.gateway] += usize::from(view.set_problem(parent).is_none());
    }
    let gateways = gateways.into_iter().map(|(key, parent, view)| {
        (key.clone(), view.gateway(parent, attached_sets[parent.gateway]))
    });
    gateways
        .chain(sets.into_iter().map(|(key, parent, view)| (key.clone(), view.listener_set(parent))))
        .collect()
}
