//! Finds the listeners to which one parentRef attaches a route.

use towline_proxy::Host;

use super::gateways::{Gateways, Parent};
use super::kinds::KindKey;
use super::objects::{FromNamespaces, Reference};
use super::resolver::Resolver;
use crate::condition::ConditionReason::{
    NoMatchingListenerHostname, NoMatchingParent, NotAllowedByListeners,
};
use crate::condition::Problem;

/// A listener's position in its Gateway, with the host names that a route has on it.
pub(super) type Attached = (usize, Box<[Host]>);

/// Returns the names that a route and a listener have in common.
fn common_hosts(listener: &Host, route: &[Host]) -> Box<[Host]> {
    if route.is_empty() {
        return [listener.clone()].into();
    }
    let mut hosts =
        Vec::from_iter(route.iter().filter_map(|host| host.intersection(listener)).cloned());
    hosts.sort();
    hosts.dedup();
    hosts.into()
}

pub(super) fn attach(
    resolver: &mut Resolver<'_>,
    gateways: &Gateways,
    (kind, route): &KindKey,
    hostnames: &[Host],
    reference: &Reference,
    ((parent_kind, parent_key), parent): (&KindKey, &Parent),
) -> Result<Vec<Attached>, Problem> {
    let named = || format!("the {parent_kind} {parent_key}");
    let gateway = &gateways.all[parent.gateway];
    if let Some(problem) = parent.refused.as_ref().or(gateway.rejected.as_ref()) {
        return Err(NoMatchingParent.because(format!(
            "{} is not accepted: {}",
            named(),
            problem.message
        )));
    }
    let mut listeners =
        Vec::from_iter(parent.listeners.clone().map(|index| (index, &gateway.listeners[index])));
    listeners.retain(|(_, listener)| {
        reference.section_name.as_deref().is_none_or(|name| name == listener.name)
            && reference.port.is_none_or(|port| port == listener.port.number)
    });
    if listeners.is_empty() {
        let name = reference.section_name.as_ref().map(|name| format!(" named {name}"));
        let port = reference.port.map(|port| format!(" on port {port}"));
        let text = format!(
            "{} has no listener{}{}",
            named(),
            name.unwrap_or_default(),
            port.unwrap_or_default()
        );
        return Err(NoMatchingParent.because(text));
    }
    listeners.retain(|(_, listener)| listener.kinds.contains(kind));
    if listeners.is_empty() {
        let text = format!(
            "no such listener of {} takes the kind {kind}; check its protocol and allowedRoutes.kinds",
            named()
        );
        return Err(NotAllowedByListeners.because(text));
    }
    listeners.retain(|(_, listener)| {
        resolver.admits(
            &listener.namespaces,
            FromNamespaces::Same,
            &parent_key.namespace,
            &route.namespace,
        )
    });
    if listeners.is_empty() {
        let text = format!(
            "no such listener of {} admits the namespace {}; see its allowedRoutes.namespaces",
            named(),
            route.namespace
        );
        return Err(NotAllowedByListeners.because(text));
    }
    let hosts = listeners
        .iter()
        .map(|(index, listener)| (*index, common_hosts(&listener.hostname, hostnames)));
    let attached = Vec::from_iter(hosts.filter(|(_, hosts)| !hosts.is_empty()));
    if attached.is_empty() {
        let served =
            Vec::from_iter(listeners.iter().map(|(_, listener)| listener.hostname.as_str()))
                .join(", ");
        let text = format!("none of the route's hostnames is among those of {}: {served}", named());
        return Err(NoMatchingListenerHostname.because(text));
    }
    Ok(attached)
}
