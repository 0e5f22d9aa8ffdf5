//! A caller: the holder of one credential, with its cached permissions.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_api::v1::{Actor, Token};
use towline_api::{Claims, ClusterId, ExtraKey, Identity, ObjectName, Status, printable};
use towline_store::TokenRecord;

use super::environment::EnvironmentIdentity;
use super::permissions::{ClusterAccess, Permissions};
use super::policy::Policy;
use crate::fleet::Cluster;
use crate::in_flight::InFlight;

/// The claims that name a person more readably than the subject does. The first that a token has is used.
const ALIASES: [&str; 4] = ["user_login", "actor", "email", "preferred_username"];

pub(crate) struct Caller {
    /// The stored record, if the credential is a hub token or a session.
    pub(super) record: Option<TokenRecord>,
    /// The issuer and the claims, if the credential is an ID token that was not exchanged.
    id_token: Option<(ObjectName, Claims)>,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) streams: InFlight,
    pub(super) revoked: CancellationToken,
    cache: Mutex<PermissionCache>,
}

/// A caller's permissions, as computed under one version of the policy.
#[derive(Default)]
struct PermissionCache {
    permissions: Option<(u64, Result<Arc<Permissions>, Status>)>,
    by_cluster: HashMap<ClusterId, Arc<ClusterAccess>>,
    /// Accesses from earlier versions of the policy, whose streams are still open and still granted.
    earlier: Vec<Arc<ClusterAccess>>,
}

impl Caller {
    fn new(
        record: Option<TokenRecord>,
        id_token: Option<(ObjectName, Claims)>,
        expires: Option<Timestamp>,
    ) -> Arc<Self> {
        Arc::new(Self {
            record,
            id_token,
            expires,
            streams: InFlight::default(),
            revoked: CancellationToken::new(),
            cache: Mutex::default(),
        })
    }

    pub(super) fn of_token(record: TokenRecord) -> Arc<Self> {
        let expires = record.token.expires;
        Self::new(Some(record), None, expires)
    }

    pub(super) fn of_id_token(issuer: ObjectName, claims: Claims, expires: Timestamp) -> Arc<Self> {
        Self::new(None, Some((issuer, claims)), Some(expires))
    }

    pub(crate) fn token(&self) -> Option<&Token> {
        self.record.as_ref().map(|record| &record.token)
    }

    /// Returns the Issuer that vouched for the caller, and the caller's claims. A hub token has neither.
    pub(super) fn issuer_and_claims(&self) -> Option<(&ObjectName, &Claims)> {
        match (&self.record, &self.id_token) {
            (Some(record), _) => record
                .token
                .issuer
                .as_ref()
                .zip(record.session.as_ref().map(|session| &session.claims)),
            (None, id_token) => id_token.as_ref().map(|(issuer, claims)| (issuer, claims)),
        }
    }

    pub(crate) fn issuer(&self) -> Option<&ObjectName> {
        self.issuer_and_claims().map(|(issuer, _)| issuer)
    }

    pub(super) fn revoke(&self) {
        self.revoked.cancel();
    }

    pub(crate) fn check_expiry(&self, now: Timestamp) -> Result<(), Status> {
        let Some(at) = self.expires.filter(|at| *at <= now) else { return Ok(()) };
        Err(Status::unauthorized(match (self.token(), self.issuer()) {
            (None, _) => format!(
                "the token expired at {at:.0}; in a job, run towline kubeconfig first: what it writes lasts longer"
            ),
            (_, Some(issuer)) => format!(
                "the session expired at {at:.0}; log in again or, for a long job, raise sessionTtl in issuer \"{issuer}\""
            ),
            _ => format!("the token expired at {at:.0}; get a new one with: towline kubeconfig"),
        }))
    }

    fn compute_permissions(&self, policy: &Policy) -> Result<Arc<Permissions>, Status> {
        let token = self.token();
        let has_role = self
            .record
            .iter()
            .filter_map(|record| record.session.as_ref())
            .all(|session| session.with_role);
        let mut requestable = Vec::new();
        let mut reviewed = Vec::new();
        let mut environments = HashMap::new();
        let (identity, alias, role, grants) = match (self.issuer_and_claims(), token) {
            (Some((name, claims)), _) => {
                let issuer = policy.issuer(name).filter(|issuer| issuer.spec.is_named_in(claims));
                let issuer = issuer.ok_or_else(|| {
                    Status::unauthorized(format!(
                        "issuer \"{name}\" was removed or changed since it vouched for this token"
                    ))
                })?;
                let identity = issuer.spec.identity(name, claims).map_err(Status::unauthorized)?;
                let matching = policy
                    .grants_of(issuer)
                    .filter(|grant| grant.spec.matches(&issuer.spec, claims));
                let now = Timestamp::now();
                let mut grants = Vec::new();
                for grant in matching {
                    grants.extend(grant.in_force_for(&identity.user, now));
                    requestable.extend(grant.spec.approval.is_some().then(|| grant.clone()));
                    let environment = EnvironmentIdentity::of(grant, issuer, claims);
                    environments.extend(environment.map(|it| (grant.name.clone(), it)));
                }
                reviewed = policy.reviewed_by(issuer, claims);
                let role =
                    grants.iter().filter_map(|grant| grant.spec.role).max().filter(|_| has_role);
                (identity, ALIASES.iter().find_map(|claim| claims.one(claim)), role, Some(grants))
            }
            (None, Some(token)) => (
                Identity::new(token.user.clone(), token.groups.clone()),
                token.name.as_ref().map(|name| name.as_str()),
                token.role,
                None,
            ),
            (None, None) => unreachable!("every caller is made from one or the other"),
        };
        let extra = |key| identity.extra.get(&key).cloned();
        let actor = Actor {
            user: Some(identity.user.clone()),
            alias: alias.map(|alias| printable(alias, 200)),
            token: token.map(|token| token.id),
            project: extra(ExtraKey::Project),
            git_ref: extra(ExtraKey::Ref),
            job: extra(ExtraKey::Job),
        };
        let planes = grants
            .iter()
            .flatten()
            .flat_map(|grant| {
                policy.planes_of(grant).map(|plane| (plane.to_string(), grant.name.clone()))
            })
            .collect();
        let email = self.issuer_and_claims().and_then(|(_, claims)| {
            let is_verified =
                claims.all("email_verified").iter().all(|verified| verified == "true");
            claims.one("email").filter(|_| is_verified).or_else(|| claims.one("user_email"))
        });
        Ok(Arc::new(Permissions {
            email: email.map(|email| printable(email, 320)),
            requestable,
            reviewed,
            environments,
            planes,
            may_manage: has_role,
            identity,
            actor: Arc::new(actor),
            role,
            grants,
            scope: self
                .record
                .as_ref()
                .filter(|record| record.token.clusters.is_some())
                .map(|record| record.cluster_ids.clone()),
        }))
    }

    /// Brings `cache` up to `policy`, and cancels each [`ClusterAccess`] that has lost a group, or must now be
    /// recorded.
    fn update(
        &self,
        cache: &mut PermissionCache,
        policy: &Policy,
    ) -> Result<Arc<Permissions>, Status> {
        if let Some((version, permissions)) = &cache.permissions
            && (*version >= policy.version || self.issuer_and_claims().is_none())
        {
            return permissions.clone();
        }
        let permissions = self.compute_permissions(policy);
        cache.earlier.extend(cache.by_cluster.drain().map(|(_, access)| access));
        cache.earlier.retain(|access| {
            let now = permissions
                .as_ref()
                .ok()
                .and_then(|permissions| permissions.reach(&access.cluster));
            let holds = now.is_some_and(|now| {
                access.reach.groups.iter().all(|group| now.groups.contains(group))
            });
            let holds =
                holds && permissions.as_ref().is_ok_and(|now| !access.evades_recording(now));
            if !holds {
                access.ended.cancel();
            }
            holds && is_used(access)
        });
        cache.permissions.insert((policy.version, permissions)).1.clone()
    }

    pub(super) fn permissions(&self, policy: &Policy) -> Result<Arc<Permissions>, Status> {
        self.update(&mut self.cache.lock(), policy)
    }

    pub(super) fn cluster_access(
        &self,
        policy: &Policy,
        cluster: &Arc<Cluster>,
    ) -> Option<Arc<ClusterAccess>> {
        let mut cache = self.cache.lock();
        let permissions = self.update(&mut cache, policy).ok()?;
        if let Some(access) = cache.by_cluster.get(&cluster.record.id) {
            return Some(access.clone());
        }
        let reach = permissions.reach(cluster)?;
        let identity =
            Identity { groups: reach.groups.clone(), ..permissions.identity.clone() }.to_header();
        let requires_recording = permissions.recording_grants(cluster).next().is_some();
        let access = Arc::new(ClusterAccess {
            identity,
            requires_recording,
            permissions,
            reach,
            ended: self.revoked.child_token(),
            cluster: cluster.clone(),
        });
        cache.by_cluster.insert(cluster.record.id, access.clone());
        Some(access)
    }

    /// Ends the streams that `policy` does not grant. A caller with no open stream is skipped until its next
    /// request, since most callers never make another.
    pub(super) fn review_open_streams(&self, policy: &Policy) {
        let mut cache = self.cache.lock();
        if cache.by_cluster.values().chain(&cache.earlier).any(is_used) {
            let _ = self.update(&mut cache, policy);
        }
    }

    pub(super) fn drop_unused_accesses(&self) {
        let mut cache = self.cache.lock();
        cache.by_cluster.retain(|_, access| is_used(access));
        cache.earlier.retain(is_used);
    }
}

fn is_used(access: &Arc<ClusterAccess>) -> bool {
    Arc::strong_count(access) > 1
}
