//! Converts Ingresses to Gateway API objects and EdgePolicies, and names what it cannot carry over.
//!
//! It starts from the route table that the edge would serve, so that the result follows the edge's own
//! reading of classes, defaults, canaries and hosts that several Ingresses share.

mod hosts;
mod listeners;
mod output;
mod paths;
mod policy;
mod routes;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use serde_json::Value;
use towline_api::ObjectName;
use towline_kube::ObjectKey;
use towline_proxy::{Backend, Route};
use towline_waf::{RuleSet, RuleSetScope, RuleSources};

use self::output::Output;
use crate::check::CheckedObject;
use crate::finding::Reason;
use crate::ingress::{ContestedHosts, HostClaim, Translation};
use crate::inventory::Inventory;
use crate::objects::{Port, reader_of};
use crate::report;
use crate::snapshot::Snapshot;

/// What the converted objects are attached to.
pub struct ConvertOptions {
    /// The Gateway that is printed, and that the routes name.
    pub gateway: ObjectKey,
    /// That Gateway's class.
    pub gateway_class: ObjectName,
    /// If set, only the Ingresses of this namespace are converted.
    pub namespace: Option<String>,
}

/// The result of a conversion.
pub struct Conversion {
    /// The Gateway, and then the ListenerSets, the EdgePolicies and the HTTPRoutes.
    pub objects: Vec<Value>,
    /// Each Ingress, with what of it is not carried over.
    pub ingresses: Vec<CheckedObject>,
    /// The objects that exist already, and that an apply of `objects` would replace, each as `KIND NAMESPACE/NAME`.
    pub replaced: Vec<String>,
}

/// The translated Ingresses, with the way back from the proxy's objects to what they were made of.
struct Source<'a> {
    options: &'a ConvertOptions,
    snapshot: &'a Snapshot,
    table: &'a Translation,
    claims: HashMap<*const Route, &'a HostClaim>,
    backends: HashMap<*const Backend, (&'a ObjectKey, &'a Port)>,
}

impl<'a> Source<'a> {
    fn new(options: &'a ConvertOptions, snapshot: &'a Snapshot, table: &'a Translation) -> Self {
        // cert-manager makes its own solvers again, as HTTPRoutes.
        let wanted = snapshot
            .served()
            .filter(|(key, known, _)| options.wants(key) && !known.ingress.is_acme_solver());
        let claims = wanted.flat_map(|(.., compiled)| &compiled.claims);
        let backends = snapshot.cluster.backends();
        Self {
            options,
            snapshot,
            table,
            claims: claims.map(|claim| (Arc::as_ptr(&claim.ingress_host.route), claim)).collect(),
            backends: backends
                .map(|(service, port, backend)| (Weak::as_ptr(backend), (service, port)))
                .collect(),
        }
    }
}

impl ConvertOptions {
    fn wants(&self, ingress: &ObjectKey) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| **namespace == *ingress.namespace)
    }
}

impl Inventory {
    /// Converts the Ingresses.
    pub fn convert(self, options: &ConvertOptions) -> Conversion {
        let mut snapshot = self.snapshot;
        snapshot.keeps_values = true;
        // An Ingress that asks for the edge's rules is converted as if the edge had them.
        let no_rules = RuleSet::compile(&RuleSources::default(), RuleSetScope::Installed);
        snapshot.set_rules(Arc::new(no_rules.expect("no rules are valid rules")));
        let table = snapshot.table(&ContestedHosts::new(), &Translation::default());

        let mut output =
            Output::new(snapshot.served().map(|(key, ..)| key).filter(|key| options.wants(key)));
        // These findings describe objects that stay as they are, and whose faults the routes' status will show.
        let stays = [Reason::BadCertificate, Reason::IdleRules, Reason::AuthLoop];
        for (key, finding) in report::findings(&snapshot, &table, Timestamp::now()) {
            if options.wants(&key) && !stays.contains(&finding.reason) {
                output.add_finding(&key, finding);
            }
        }
        for (key, known, _) in snapshot.served().filter(|(key, ..)| options.wants(key)) {
            for reader in
                known.ingress.metadata.annotations.keys().filter_map(|name| reader_of(name))
            {
                let text = format!(
                    "its annotations for {reader} are not carried over; before you delete it, set {reader} up for the Gateway's objects"
                );
                output.omit(key, text);
            }
        }
        let source = Source::new(options, &snapshot, &table);
        let hosts = hosts::hosts(&source);
        let parents = listeners::convert(&source, &hosts, &mut output);
        hosts
            .iter()
            .zip(parents)
            .for_each(|(host, parents)| routes::convert(&source, host, &parents, &mut output));
        output.finish(&snapshot.gateway_objects)
    }
}
