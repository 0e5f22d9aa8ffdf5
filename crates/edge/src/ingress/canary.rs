//! Joins the path of a canary Ingress to the same path of its main Ingress.

use std::sync::Arc;

use towline_kube::ObjectKey;

use super::route::{IngressPath, RankedPath, Role};

/// Why a canary gets no request.
#[derive(Debug, thiserror::Error)]
pub(super) enum UnusedCanary {
    #[error("no other Ingress of its namespace serves that path")]
    NoMainIngress,
    #[error(
        "it limits access in a way of its own, and a canary has the settings of its main Ingress"
    )]
    OwnAccessRules,
    #[error("the Ingress {0} is its canary")]
    OtherCanary(ObjectKey),
}

pub(super) fn attach(
    entries: &mut [RankedPath],
    canary: &Arc<IngressPath>,
) -> Result<(), UnusedCanary> {
    let is_main = |entry: &&mut RankedPath| {
        entry.route.matcher.text == canary.matcher.text
            && (entry.route.role == Role::Exact) == (canary.role == Role::Exact)
            && entry.route.ingress_host.ingress.namespace == canary.ingress_host.ingress.namespace
    };
    let mut mains = entries.iter_mut().filter(is_main).peekable();
    mains.peek().ok_or(UnusedCanary::NoMainIngress)?;
    mains.try_for_each(|main| attach_to(main, canary))
}

fn attach_to(main: &mut RankedPath, canary: &Arc<IngressPath>) -> Result<(), UnusedCanary> {
    let own = &*canary.ingress_host.settings.access;
    let used = &*main.route.ingress_host.settings.access;
    let unset = canary.ingress_host.inherited_access.as_deref().unwrap_or(own);
    let is_kept = [unset, used].map(|other| {
        [
            own.allow == other.allow,
            own.deny == other.deny,
            own.lists == other.lists,
            own.challenge == other.challenge,
            own.methods == other.methods,
            own.basic == other.basic,
            own.external == other.external,
            own.firewall == other.firewall,
            own.client == other.client,
        ]
    });
    let snippet = |path: &IngressPath| path.ingress_host.settings.proxying.location_snippet.clone();
    let has_own_snippet = canary.ingress_host.snippets.location.may_guard()
        && snippet(canary) != snippet(&main.route);
    if canary.ingress_host.is_closed
        || has_own_snippet
        || is_kept[0].iter().zip(is_kept[1]).any(|(is_unset, is_same)| !is_unset && !is_same)
    {
        return Err(UnusedCanary::OwnAccessRules);
    }
    match &main.canary {
        Some(first) if Arc::ptr_eq(&first.ingress_host, &canary.ingress_host) => Ok(()),
        Some(first) => Err(UnusedCanary::OtherCanary(first.ingress_host.ingress.clone())),
        None => {
            main.canary = Some(canary.clone());
            Ok(())
        }
    }
}
