//! Which GatewayClasses an edge serves. A cluster may run several edges, which share one controller name.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_kube::ObjectKey;

use super::store::GatewayObjects;
use crate::objects::CONTROLLER;

#[derive(Clone, Copy)]
pub(crate) struct ClassSelection<'a> {
    /// The edge's own class. With `None`, every class is served.
    pub(crate) own: Option<&'a str>,
    /// Whether a class counts even if it is another controller's, or is not known, as in a check.
    pub(crate) takes_any_controller: bool,
    pub(crate) only_gateway: Option<&'a ObjectKey>,
}

impl ClassSelection<'_> {
    /// Returns whether this edge is the one for a class of towline. A class belongs to the edge of the same
    /// name, or else to the oldest edge.
    fn is_edge_for(self, class: &str, objects: &GatewayObjects) -> bool {
        let Some(own) = self.own.filter(|own| *own != class) else { return true };
        let oldest = objects.edges.iter().min_by_key(|(_, edge)| edge.creation_timestamp);
        !self.takes_any_controller
            && !objects.edges.contains_key(class)
            && oldest.is_none_or(|(name, _)| **name == *own)
    }

    pub(super) fn served(self, objects: &GatewayObjects) -> BTreeSet<Arc<str>> {
        let classes = objects.classes.iter();
        let known = classes.filter(|(_, class)| {
            self.takes_any_controller || class.spec.controller_name == CONTROLLER
        });
        let named = objects.gateways.values().filter(|_| self.takes_any_controller);
        let named = named.map(|gateway| Arc::from(&*gateway.spec.gateway_class_name));
        let all = known.map(|(key, _)| key.name.clone()).chain(named);
        all.filter(|class| self.is_edge_for(class, objects)).collect()
    }
}
