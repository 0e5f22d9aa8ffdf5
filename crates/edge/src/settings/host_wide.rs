//! What ingress-nginx decides for a whole host, and which of an Ingress's settings reach a snippet's locations.

use towline_kube::ObjectKey;
use towline_proxy::Host;

use super::assignments::Assignment;
use super::catalogue::host_group;
use super::setter::Impact;
use super::{Annotations, OwnGuards, Product};
use crate::finding::{Finding, Reason};

/// The starts of the names of the settings that make up each of [`OwnGuards`].
const LISTS: &[&str] = &["allow-from", "allow-list", "deny-from", "deny-list"];
const BASIC_AUTH: &[&str] = &["basic-auth"];
const AUTH_SERVER: &[&str] = &["auth-"];
const LIMITS: &[&str] = &["requests-per-", "rate-", "concurren", "ban", "exempt-", "profile"];
const HTTPS: &[&str] = &["force-https-redirect", "allow-http"];

fn is_in(guard: &[&str], assignment: &Assignment) -> bool {
    guard.iter().any(|start| assignment.name.starts_with(start))
        && assignment.name != "auth-exempt-paths"
}

fn is_for_nginx(assignment: &Assignment) -> bool {
    assignment.product == Some(Product::Nginx)
}

impl OwnGuards {
    /// `inherited` has all assignments that are not the Ingress's `own`.
    pub(super) fn of(own: &[&Assignment], inherited: &[&Assignment]) -> Self {
        let is_own = |guard| {
            let others = inherited.iter().chain(own.iter().filter(|one| !is_for_nginx(one)));
            // `allow-http` is a guard when it is off.
            let is_guard = |one: &Assignment| one.is_off() == (one.name == "allow-http");
            !others.into_iter().any(|one| is_in(guard, one) && is_guard(one))
        };
        Self {
            lists: is_own(LISTS),
            basic_auth: is_own(BASIC_AUTH),
            auth_server: is_own(AUTH_SERVER),
            limits: is_own(LIMITS),
            https: is_own(HTTPS),
        }
    }
}

impl Annotations {
    /// Returns the annotations that hold in a server snippet's locations.
    ///
    /// ingress-nginx applies most annotations only to an Ingress's own paths. A guard that stands in for
    /// one of the operator's is kept, and so is the firewall.
    pub(crate) fn outside_paths(&self, own: OwnGuards) -> Self {
        let guards = [
            (LISTS, own.lists),
            (BASIC_AUTH, own.basic_auth),
            (AUTH_SERVER, own.auth_server),
            (LIMITS, own.limits),
            (HTTPS, own.https),
        ];
        let mut kept = self.clone();
        kept.assignments.retain(|one| match guards.iter().find(|(guard, _)| is_in(guard, one)) {
            _ if !is_for_nginx(one) || one.is_host_wide => true,
            Some((_, is_own)) => !is_own,
            None => {
                one.impact() == Impact::Access
                    && !["configuration-snippet", "satisfy"].contains(&&*one.name)
            }
        });
        kept
    }
}

/// Gives `own` the server snippet and the client certificates of the oldest Ingress that has them.
pub(super) fn follow_oldest<'a>(
    own: &mut Vec<&'a Assignment>,
    annotations: &Annotations,
    neighbours: &'a [(ObjectKey, Annotations)],
    host: &Host,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for lead in ["server-snippet", "mtls-secret"] {
        let is_lead = |one: &Assignment| one.name == lead && !one.value.is_empty();
        let is_canary = |one: &Assignment| one.name == "canary" && !one.is_off();
        let holders = neighbours.iter().filter(|(_, theirs)| {
            theirs.assignments.iter().any(is_lead) && !theirs.assignments.iter().any(is_canary)
        });
        let Some((key, oldest)) = holders.min_by_key(|(_, theirs)| &theirs.seniority) else {
            continue;
        };
        let mine = own.iter().find(|one| is_lead(one));
        if mine.is_some() && annotations.seniority < oldest.seniority {
            continue;
        }
        let is_in_group = |one: &&Assignment| host_group(&one.name) == Some(lead);
        let theirs = Vec::from_iter(oldest.assignments.iter().filter(is_in_group));
        let is_unshared = |one: &&Assignment| {
            !theirs.iter().any(|it| it.name == one.name && it.value == one.value)
        };
        if let Some(unused) = own.iter().copied().filter(is_in_group).find(is_unshared) {
            let text = format!(
                "{} is not used: it is for all of {host}, where that of the Ingress {key} holds",
                unused.key
            );
            findings.push(Finding::new(Reason::ConflictingSettings, text));
        }
        own.retain(|one| !is_in_group(one));
        own.extend(theirs);
    }
    findings
}
