//! Keeps the translation of all Gateway API objects, and redoes the parts that a change affects.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_proxy::RouteStats;

use super::classes::ClassSelection;
use super::gateways::Gateways;
use super::kinds::KindKey;
use super::resolver::{Resolver, Trace};
use super::route::CompiledRoute;
use super::store::{Changes, GatewayObjects};
use super::table::{self, ServedGateway};
use crate::cluster::Cluster;
use crate::order::Order;

#[derive(Default)]
pub(crate) struct Translator {
    pub(super) gateways: Gateways,
    pub(super) routes: BTreeMap<KindKey, CompiledRoute>,
    pub(crate) served: Vec<ServedGateway>,
    /// Counts how often the Gateways have been resolved anew.
    pub(crate) resolutions: u64,
    pub(crate) acme_thumbprint: Option<String>,
}

impl Translator {
    /// Takes in the changes that `objects` has noted, and returns whether they have affected anything.
    pub(crate) fn update(
        &mut self,
        objects: &mut GatewayObjects,
        cluster: &mut Cluster,
        selection: ClassSelection<'_>,
    ) -> bool {
        let Changes { is_everything, dependencies, routes: mut stale, .. } =
            std::mem::take(&mut objects.changes);
        let is_affected =
            |trace: &Trace| trace.dependencies.iter().any(|one| dependencies.contains(one));
        let is_everything = is_everything || is_affected(&self.gateways.trace);
        if is_everything {
            stale.extend(objects.routes.keys().cloned());
        } else if !dependencies.is_empty() {
            let affected = self.routes.iter().filter(|(_, route)| is_affected(&route.trace));
            stale.extend(affected.map(|(key, _)| key.clone()));
        }
        if stale.is_empty() && !is_everything {
            return false;
        }
        let mut resolver = Resolver::new(objects, cluster);
        if is_everything {
            self.gateways = Gateways::resolve(&mut resolver, selection);
            self.resolutions += 1;
        }
        for key in &stale {
            let earlier = self.routes.remove(key);
            let route = resolver.objects.routes.get(key);
            let compiled = route.and_then(|route| {
                CompiledRoute::new(&mut resolver, &self.gateways, key, route, earlier.as_ref())
            });
            self.routes.extend(compiled.map(|compiled| (key.clone(), compiled)));
        }
        stale.retain(|key| objects.routes.contains_key(key));
        objects.unsettled_routes.extend(stale);
        self.served = table::build(&self.gateways, &self.routes, self.acme_thumbprint.as_ref());
        cluster.sweep();
        true
    }

    /// Returns the names of the GatewayClasses that are served.
    pub(crate) fn classes(&self) -> &BTreeSet<Arc<str>> {
        &self.gateways.classes
    }

    /// Returns the UIDs of the Gateways whose class exists, and is not served.
    pub(crate) fn of_other_classes(&self, objects: &GatewayObjects) -> HashSet<Box<str>> {
        let is_other = |class: &str| {
            !self.classes().contains(class)
                && objects.classes.contains_key(&ObjectKey::new("", class))
        };
        let gateways = objects.gateways.values().filter(|_| !objects.changes.is_everything);
        gateways
            .filter(|one| is_other(&one.spec.gateway_class_name))
            .map(|one| one.head.metadata.uid.clone())
            .collect()
    }

    /// Returns the certificates to order, by their Secrets.
    pub(crate) fn orders(&self) -> &BTreeMap<ObjectKey, Order> {
        &self.gateways.orders
    }

    /// Returns the counters of each route that is attached to a listener.
    pub(crate) fn stats(&self) -> Vec<(KindKey, Arc<RouteStats>)> {
        let attached = self.routes.iter().filter(|(_, route)| !route.attachments.is_empty());
        attached.map(|(key, route)| (key.clone(), route.stats.clone())).collect()
    }
}
