//! Explaining to callers what they may do, and why they were denied.
//!
//! Anyone can get a token from a public issuer. So a caller with no role sees only the grants for its own
//! project or owner, and never learns whether a cluster exists that those grants do not select.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use towline_api::v1::{self, ExplainRequest, Explanation, GrantMatch};
use towline_api::{Claims, Group, IdToken, Status, printable};
use towline_oidc::UnverifiedToken;

use super::Authenticator;
use super::caller::Caller;
use super::permissions::Permissions;
use super::policy::{Grant, Issuer, Policy};
use crate::fleet::{Cluster, Fleet, no_such_cluster};

pub(crate) fn whoami(fleet: &Fleet, caller: &Caller, permissions: &Permissions) -> v1::Caller {
    let mut clusters: Vec<_> =
        fleet.all().iter().filter_map(|cluster| permissions.reach(cluster)).collect();
    clusters.sort_by(|a, b| a.name.cmp(&b.name));
    v1::Caller {
        actor: (*permissions.actor).clone(),
        issuer: caller.issuer().cloned(),
        role: permissions.role,
        expires: caller.expires,
        clusters,
    }
}

/// Lists the clusters that the caller reaches, by name, and says which of them cannot answer now.
pub(crate) fn fleet_members(fleet: &Fleet, permissions: &Permissions) -> Vec<v1::FleetMember> {
    let member = |cluster: &Arc<Cluster>| {
        let reach = permissions.reach(cluster)?;
        let labels = cluster.labels.read().clone();
        let unavailable = cluster.route().is_none().then(|| cluster.unavailable_error().message);
        Some(v1::FleetMember { name: reach.name, labels, namespace: reach.namespace, unavailable })
    };
    let mut members = Vec::from_iter(fleet.all().iter().filter_map(member));
    members.sort_by(|a, b| a.name.cmp(&b.name));
    members
}

/// Matches one grant against the claims. `cluster` is `None` if the question names no cluster, and
/// `Some(None)` if it names a cluster that does not exist.
fn grant_match(
    issuer: &Issuer,
    grant: &Arc<Grant>,
    claims: &Claims,
    cluster: Option<Option<&Cluster>>,
) -> GrantMatch {
    let selects = |cluster: &Cluster| cluster.is_selected_by(grant.spec.clusters.as_ref());
    let user = issuer.spec.identity(&issuer.name, claims).ok().map(|identity| identity.user);
    let in_force = user.map(|user| grant.in_force_for(&user, Timestamp::now())).unwrap_or_default();
    let covers = |held: &Arc<Grant>| {
        cluster.flatten().is_none_or(|it| it.is_selected_by(held.spec.clusters.as_ref()))
    };
    GrantMatch {
        needs_approval: grant.spec.approval.is_some() && !in_force.iter().any(covers),
        grant: grant.name.clone(),
        mismatches: grant.spec.mismatches(&issuer.spec, claims),
        clusters: grant.spec.clusters.as_ref().map(ToString::to_string),
        selects_cluster: cluster.map(|cluster| cluster.is_some_and(selects)),
        groups: grant.spec.groups().collect(),
        role: grant.spec.role,
    }
}

/// Matches the issuer's grants against the claims, and lists the closest match first.
fn evaluate(
    policy: &Policy,
    issuer: &Issuer,
    claims: &Claims,
    cluster: Option<Option<&Cluster>>,
    sees_all: bool,
) -> Explanation {
    let (shown, hidden): (Vec<_>, Vec<_>) = policy
        .grants_of(issuer)
        .partition(|grant| sees_all || grant.spec.is_visible_to(&issuer.spec, claims));
    let mut grants: Vec<GrantMatch> =
        shown.iter().map(|grant| grant_match(issuer, grant, claims, cluster)).collect();
    grants.sort_by_key(|grant_match| {
        (
            grant_match.selects_cluster == Some(false),
            grant_match.mismatches.len(),
            grant_match.needs_approval,
        )
    });
    let elsewhere: BTreeSet<&String> = hidden
        .iter()
        .flat_map(|grant| grant.spec.narrowing_claims(&issuer.spec))
        .map(|(claim, _)| claim)
        .collect();
    let identity = issuer.spec.identity(&issuer.name, claims);
    let best = grants
        .first()
        .filter(|best| best.mismatches.is_empty() && best.selects_cluster != Some(false));
    Explanation {
        allowed: best.is_some_and(|best| !best.needs_approval),
        user: identity.ok().map(|identity| identity.user),
        issuer: Some(issuer.name.clone()),
        problem: best
            .filter(|best| best.needs_approval)
            .map(|best| format!("grant \"{}\" holds only after a request is approved", best.grant)),
        claims: claims.clone(),
        grants,
        failing_elsewhere: elsewhere.into_iter().cloned().collect(),
    }
}

/// Returns a phrase that says why no grant admits the caller, or `None` for a hub token.
pub(super) fn closest_grant_mismatch(
    policy: &Policy,
    caller: &Caller,
    cluster: Option<Option<&Cluster>>,
) -> Option<String> {
    let (issuer, claims) = caller.issuer_and_claims()?;
    let issuer = policy.issuer(issuer)?;
    let Explanation { grants, failing_elsewhere, .. } =
        evaluate(policy, issuer, claims, cluster, false);
    let shown = |claim: &String| {
        Some(format!("{claim} \"{}\"", printable(claims.all(claim).first()?, 100)))
    };
    let elsewhere: Vec<String> = failing_elsewhere.iter().filter_map(shown).take(3).collect();
    let why = match grants.first() {
        Some(GrantMatch { grant, mismatches, selects_cluster, clusters, .. }) => {
            match mismatches.first() {
                Some(mismatch) if *selects_cluster != Some(false) => {
                    format!("in grant \"{grant}\", {mismatch}")
                }
                _ => format!(
                    "grant \"{grant}\" is for other clusters ({})",
                    clusters.as_deref().unwrap_or("none")
                ),
            }
        }
        None if failing_elsewhere.iter().any(|claim| claims.is_withheld(claim)) => {
            "the provider has left the groups out of the token, as Entra does for someone in over 200 groups".to_owned()
        }
        None if elsewhere.is_empty() => {
            format!("no grant of issuer \"{}\" matches the token's claims", issuer.name)
        }
        None => format!("no grant is for {}", elsewhere.join(" or ")),
    };
    Some(format!("{why}; for more, run: towline explain"))
}

/// Returns the error for a cluster that does not exist, or that the caller may not reach. The error is never
/// a 404, which kubectl and helm would take to mean that the object they asked for is gone.
pub(super) fn access_denied(
    policy: &Policy,
    caller: &Caller,
    name: &str,
    cluster: Option<&Cluster>,
) -> Status {
    let permissions = match caller.permissions(policy) {
        Ok(permissions) => permissions,
        Err(status) => return status,
    };
    let user = &permissions.identity.user;
    let shown = printable(name, 80);
    let no_access = format!("{user} has no access to a cluster named \"{shown}\"");
    let mut named = caller.token().into_iter().flat_map(|token| token.clusters.iter().flatten());
    let is_named = named.any(|one| one.as_str() == name);
    match (
        permissions.identity.groups.contains(&Group::admins()),
        permissions.has_in_scope(cluster),
    ) {
        (_, false) if is_named => Status::forbidden(format!(
            "the cluster \"{shown}\" that this token was made for has been removed; a later cluster of that name needs a new token"
        )),
        (true, _) if caller.token().is_some_and(|token| token.clusters.is_some()) => {
            Status::forbidden(format!(
                "there is no cluster \"{shown}\" among those that this token is for"
            ))
        }
        (true, _) => Status::forbidden(no_such_cluster(name).message),
        (false, _)
            if let Some(how) = permissions.how_to_ask(|grant| {
                permissions.has_in_scope(cluster)
                    && cluster.is_some_and(|it| it.is_selected_by(grant.clusters.as_ref()))
            }) =>
        {
            Status::forbidden(format!("{no_access}; {how}"))
        }
        (false, false) if caller.issuer().is_some() => {
            Status::forbidden(format!("{no_access}: this kubeconfig was made for others"))
        }
        (false, _) => Status::forbidden(
            closest_grant_mismatch(policy, caller, Some(cluster))
                .map_or(no_access.clone(), |why| format!("{no_access}: {why}")),
        ),
    }
}

/// Explains an ID token. The grants are evaluated even if the token is rejected, since the token's job has
/// often ended by the time someone asks.
async fn of_token(
    auth: &Authenticator,
    token: &IdToken,
    cluster: Option<Option<&Cluster>>,
) -> Explanation {
    let policy = auth.policy();
    let checked =
        auth.identify(token.expose(), towline_pki::digest(token.expose().as_bytes())).await;
    let problem = checked
        .and_then(|caller| caller.permissions(&policy).and(caller.check_expiry(Timestamp::now())))
        .err();
    let claims = UnverifiedToken::read(token).map(|token| token.claims).unwrap_or_default();
    let evaluated = match policy.issuer_of(&claims) {
        Ok(issuer) => evaluate(&policy, &issuer, &claims, cluster, true),
        Err(_) => Explanation { claims, ..Explanation::default() },
    };
    Explanation {
        allowed: evaluated.allowed && problem.is_none(),
        problem: problem.map(|status| status.message).or(evaluated.problem.clone()),
        ..evaluated
    }
}

pub(crate) async fn explain(
    auth: &Authenticator,
    fleet: &Fleet,
    caller: &Caller,
    permissions: &Permissions,
    request: ExplainRequest,
) -> Result<Explanation, Status> {
    let policy = auth.policy();
    let sees_all = permissions.role.is_some();
    let found = request.cluster.as_ref().map(|name| fleet.by_name(name.as_str()));
    let cluster = found.as_ref().map(Option::as_deref);
    if let (Some(name), Some(None), true) = (&request.cluster, cluster, sees_all) {
        return Err(no_such_cluster(name.as_str()));
    }
    let issuer = |name| {
        policy.issuer(name).ok_or_else(|| {
            Status::not_found(format!("there is no issuer \"{name}\"; see: towline get issuers"))
        })
    };
    match (&request.token, &request.issuer, &request.claims) {
        (None, None, None) => {}
        _ if !sees_all => {
            return Err(Status::forbidden(
                "asking about another's token or claims needs the viewer role",
            ));
        }
        (Some(token), None, None) => return Ok(of_token(auth, token, cluster).await),
        (None, Some(name), Some(claims)) => {
            return Ok(evaluate(&policy, issuer(name)?, claims, cluster, true));
        }
        _ => return Err(Status::bad_request("give either token, or issuer and claims")),
    }
    let mut explanation = match caller.issuer_and_claims() {
        Some((name, claims)) => evaluate(&policy, issuer(name)?, claims, cluster, sees_all),
        None => Explanation {
            allowed: true,
            user: permissions.actor.user.clone(),
            ..Explanation::default()
        },
    };
    // A plane that was created under a grant is reachable although no selector names it.
    explanation.allowed |=
        request.cluster.as_ref().is_some_and(|name| permissions.manages(name.as_str()));
    if let (Some(name), true) = (&request.cluster, explanation.allowed) {
        explanation.problem = auth
            .cluster_access(caller, name.as_str(), found.flatten())
            .err()
            .map(|status| status.message);
        explanation.allowed = explanation.problem.is_none();
    }
    Ok(explanation)
}
