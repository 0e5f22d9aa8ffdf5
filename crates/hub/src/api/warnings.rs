//! What is applied all the same, but is unlikely to do what its author meant.

use std::time::Duration;

use serde_json::Value;
use towline_api::objects::{Grant, Issuer, Kind, Object, Selector, Spec};
use towline_oidc::Health;

use crate::Hub;

/// How long an apply waits to learn whether an issuer's keys can be fetched.
const KEYS_WAIT: Duration = Duration::from_secs(12);
const MAX_WARNINGS: usize = 100;

/// `sent` are the same objects as they came.
pub(super) async fn of(hub: &Hub, sent: &[Value], applied: &[Object], is_dry: bool) -> Vec<String> {
    let policy = hub.access.policy();
    let new_issuers: Vec<_> =
        applied.iter().filter(|object| object.kind() == Kind::Issuer).collect();
    let in_force =
        new_issuers.iter().filter(|_| !is_dry).filter_map(|object| policy.issuer(object.name()));
    let fetches = futures_util::future::join_all(in_force.clone().map(|issuer| issuer.keys.mend()));
    let _ = tokio::time::timeout(KEYS_WAIT, fetches).await;
    let keyless = in_force.filter_map(|issuer| match issuer.keys.health() {
        Health { problem: Some(problem), .. } => {
            Some(format!("issuer \"{}\": {problem}", issuer.name))
        }
        Health { keys: 0, .. } => Some(format!(
            "issuer \"{}\": no key for signatures has come from {}",
            issuer.name, issuer.spec.url
        )),
        Health { .. } => None,
    });

    let issuer_of = |grant: &Grant| -> Option<&Issuer> {
        match new_issuers
            .iter()
            .find(|object| *object.name() == grant.issuer)
            .map(|object| &object.spec)
        {
            Some(Spec::Issuer(issuer)) => Some(issuer),
            _ => policy.issuer(&grant.issuer).map(|issuer| &issuer.spec),
        }
    };
    let clusters = hub.fleet.all();
    let doubtful = applied.iter().zip(sent).flat_map(|(object, sent)| {
        let (mut doubts, selector) = match &object.spec {
            Spec::Grant(grant) => (issuer_of(grant).map(|issuer| grant.doubts(issuer)).unwrap_or_default(), grant.clusters.as_ref()),
            Spec::Addon(addon) => (object.as_addon().map(|(name, _)| hub.doubts_about(&name, addon)).unwrap_or_default(), Some(&addon.clusters)),
            Spec::Plane(plane) => {
                let is_missing = |name: &&towline_api::ObjectName| policy.object(Kind::Extension, name.as_str()).is_none() && !applied.iter().any(|one| one.kind() == Kind::Extension && one.name() == *name);
                (plane.extensions.iter().map(|one| &one.name).filter(is_missing).map(|name| format!("there is no extension \"{name}\" yet")).collect(), None)
            }
            Spec::Issuer(_) | Spec::Extension(_) => return Vec::new(),
        };
        if let Some(selector) = selector {
            let has_parts = sent["spec"]["clusters"].as_object().is_some_and(|parts| !parts.is_empty());
            if has_parts && *selector == Selector::default() {
                doubts.push("its selector's parts are empty, so it selects EVERY cluster; if you mean that, write clusters: {}".to_owned());
            } else if !clusters.iter().any(|cluster| cluster.is_selected_by(Some(selector))) {
                doubts.push(format!("it selects no cluster yet ({selector})"));
            } else if let Some(name) = selector.names().iter().find(|name| hub.fleet.by_name(name.as_str()).is_none()) {
                doubts.push(format!("there is no cluster \"{name}\" yet"));
            }
        }
        doubts.iter().map(|doubt| format!("{} \"{}\": {doubt}", object.kind(), object.name())).collect()
    });
    keyless.chain(doubtful).take(MAX_WARNINGS).collect()
}
