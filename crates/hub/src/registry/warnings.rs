//! Warnings about objects that are valid, but are unlikely to do what their author meant.

use std::sync::Arc;

use serde_json::Value;
use towline_api::objects::{Dependency, Object, Selector};

use super::Registry;
use super::cache::ObjectSet;
use crate::fleet::Cluster;

const MAX_WARNINGS: usize = 100;

impl Registry {
    /// Returns the warnings for an apply. `sent` holds the objects as the caller sent them. Unless the apply
    /// was a dry run, the cache must already have the `applied` objects.
    pub(crate) async fn warnings(
        &self,
        sent: &[Value],
        applied: &[Object],
        is_dry_run: bool,
    ) -> Vec<String> {
        let mut all = Vec::new();
        for (kind, handler) in self.handlers.iter().filter(|_| !is_dry_run) {
            let own: Vec<_> = applied.iter().filter(|object| object.kind() == *kind).collect();
            all.extend(handler.verify(&own).await);
        }
        let stored = self.snapshot();
        let clusters = self.fleet.all();
        let of_objects = applied.iter().zip(sent).flat_map(|(object, sent)| {
            let mut warnings = self.handler(object.kind()).warnings(object, applied);
            warnings.extend(missing_dependencies(object, &stored, applied));
            warnings.extend(
                object
                    .spec
                    .cluster_selector()
                    .and_then(|selector| self.selector_warning(selector, sent, &clusters)),
            );
            warnings
                .into_iter()
                .map(|warning| format!("{} \"{}\": {warning}", object.kind(), object.name()))
        });
        all.into_iter().chain(of_objects).take(MAX_WARNINGS).collect()
    }

    fn selector_warning(
        &self,
        selector: &Selector,
        sent: &Value,
        clusters: &[Arc<Cluster>],
    ) -> Option<String> {
        let has_parts = sent["spec"]["clusters"].as_object().is_some_and(|parts| !parts.is_empty());
        if has_parts && *selector == Selector::default() {
            return Some("its selector's parts are empty, so it selects EVERY cluster; if you mean that, write clusters: {}".to_owned());
        }
        if !clusters.iter().any(|cluster| cluster.is_selected_by(Some(selector))) {
            return Some(format!("it selects no cluster yet ({selector})"));
        }
        let unknown =
            selector.names().iter().find(|name| self.fleet.by_name(name.as_str()).is_none());
        unknown.map(|name| format!("there is no cluster \"{name}\" yet"))
    }
}

fn missing_dependencies(object: &Object, stored: &ObjectSet, applied: &[Object]) -> Vec<String> {
    let exists = |kind, name: &str| {
        stored.get(kind, name).is_some()
            || applied.iter().any(|one| one.kind() == kind && one.name().as_str() == name)
    };
    let optional =
        object.spec.dependencies().into_iter().filter(|dependency| !dependency.is_required);
    optional
        .filter(|dependency| !exists(dependency.kind, dependency.name))
        .map(|Dependency { kind, name, .. }| format!("there is no {kind} \"{name}\" yet"))
        .collect()
}
