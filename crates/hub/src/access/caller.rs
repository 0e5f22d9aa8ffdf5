//! The holder of one credential.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderValue;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_api::objects::Allowance;
use towline_api::v1::{Actor, Reach, Role, Token};
use towline_api::{
    Claims, ClusterId, ExtraKey, Group, Identity, ObjectName, Status, User, printable,
};
use towline_store::TokenRecord;

use super::policy::{Grant, Policy};
use crate::carrier::Streams;
use crate::cluster::Cluster;

/// The first of these that a token has says more to a reader than its subject does.
const ALIASES: [&str; 4] = ["user_login", "actor", "email", "preferred_username"];

pub(crate) struct Caller {
    /// Of a hub token or a session.
    pub(super) record: Option<TokenRecord>,
    /// Of an ID token that is shown as it is.
    shown: Option<(ObjectName, Claims)>,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) streams: Streams,
    pub(super) revoked: CancellationToken,
    memory: Mutex<Memory>,
}

/// What has been worked out under one version of the policy.
#[derive(Default)]
struct Memory {
    standing: Option<(u64, Result<Arc<Standing>, Status>)>,
    seats: HashMap<ClusterId, Arc<Seat>>,
    /// From earlier versions, with streams that are still open and still granted.
    earlier: Vec<Arc<Seat>>,
}

/// What a caller is and may do, under one version of the policy.
pub(crate) struct Standing {
    /// With a hub token's groups. Those of grants depend on the cluster.
    pub(crate) identity: Identity,
    pub(crate) actor: Arc<Actor>,
    pub(crate) role: Option<Role>,
    /// Those whose claims match. None for a hub token, which needs none.
    pub(super) grants: Option<Vec<Arc<Grant>>>,
    /// None for a credential that names no clusters.
    scope: Option<Vec<ClusterId>>,
    /// The planes that were made under those grants, each with its grant.
    planes: HashMap<String, ObjectName>,
    /// False for a kubeconfig's session, which only reaches clusters.
    may_manage: bool,
}

/// A caller at one cluster.
pub(crate) struct Seat {
    /// Encoded once, for every request.
    pub(crate) identity: HeaderValue,
    pub(crate) standing: Arc<Standing>,
    pub(crate) reach: Reach,
    /// Cancelled when the credential is revoked, or a grant no longer gives what it gave.
    pub(crate) ended: CancellationToken,
    cluster: Arc<Cluster>,
}

impl Standing {
    pub(super) fn is_stranger(&self) -> bool {
        self.grants.as_ref().is_some_and(Vec::is_empty)
    }

    pub(super) fn has_in_scope(&self, cluster: Option<&Cluster>) -> bool {
        let id = cluster.map(|cluster| &cluster.record.id);
        self.scope.as_ref().is_none_or(|scope| id.is_some_and(|id| scope.contains(id)))
    }

    pub(crate) fn is_of_a_hub_token(&self) -> bool {
        self.grants.is_none()
    }

    /// Whether it is the hub itself. No other user has these names.
    pub(crate) fn is_the_hubs(&self) -> bool {
        self.identity.user == User::planes() || self.identity.user == User::addons()
    }

    pub(crate) fn manages(&self, plane: &str) -> bool {
        self.may_manage && self.planes.contains_key(plane)
    }

    /// Each with its grant's name.
    pub(crate) fn allowances(&self) -> Vec<(&ObjectName, &Allowance)> {
        let grants = self.grants.iter().flatten().filter(|_| self.may_manage);
        grants.filter_map(|grant| Some((&grant.name, grant.spec.planes.as_deref()?))).collect()
    }

    pub(crate) fn reach(&self, cluster: &Cluster) -> Option<Reach> {
        let giving: Vec<_> = self
            .grants
            .iter()
            .flatten()
            .filter(|grant| cluster.is_selected_by(grant.spec.clusters.as_ref()))
            .collect();
        let maker = self.planes.get(cluster.record.name.as_str());
        if !self.has_in_scope(Some(cluster))
            || (self.grants.is_some() && giving.is_empty() && maker.is_none())
        {
            return None;
        }
        let mut groups = self.identity.groups.clone();
        for group in giving
            .iter()
            .flat_map(|grant| grant.spec.groups())
            .chain(maker.map(|_| Group::admins()))
        {
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        Some(Reach {
            name: cluster.record.name.clone(),
            groups,
            namespace: giving.iter().find_map(|grant| grant.spec.namespace.clone()),
            grants: giving
                .iter()
                .map(|grant| &grant.name)
                .filter(|name| Some(*name) != maker)
                .chain(maker)
                .cloned()
                .collect(),
        })
    }
}

impl Seat {
    /// The cluster's own refusal names neither the cluster nor the groups.
    pub(crate) fn on_refusal(&self) -> Option<String> {
        let Reach { name, groups, grants, .. } = &self.reach;
        let groups = groups.iter().map(|group| group.as_str()).collect::<Vec<_>>().join(", ");
        let grants = grants.iter().map(ObjectName::as_str).collect::<Vec<_>>().join(", ");
        let user = &self.standing.identity.user;
        (!grants.is_empty()).then(|| format!("cluster \"{name}\" refused {user}, who is there in the groups [{groups}] by the grants [{grants}]"))
    }
}

impl Caller {
    fn new(
        record: Option<TokenRecord>,
        shown: Option<(ObjectName, Claims)>,
        expires: Option<Timestamp>,
    ) -> Arc<Self> {
        Arc::new(Self {
            record,
            shown,
            expires,
            streams: Streams::default(),
            revoked: CancellationToken::new(),
            memory: Mutex::default(),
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

    /// Who vouched for it, and what they said. None for a hub token.
    pub(super) fn voucher(&self) -> Option<(&ObjectName, &Claims)> {
        match (&self.record, &self.shown) {
            (Some(record), _) => record
                .token
                .issuer
                .as_ref()
                .zip(record.session.as_ref().map(|session| &session.claims)),
            (None, shown) => shown.as_ref().map(|(issuer, claims)| (issuer, claims)),
        }
    }

    pub(crate) fn issuer(&self) -> Option<&ObjectName> {
        self.voucher().map(|(issuer, _)| issuer)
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

    fn work_out(&self, policy: &Policy) -> Result<Arc<Standing>, Status> {
        let token = self.token();
        let has_role = self
            .record
            .iter()
            .filter_map(|record| record.session.as_ref())
            .all(|session| session.with_role);
        let (identity, alias, role, grants) = match (self.voucher(), token) {
            (Some((name, claims)), _) => {
                let issuer = policy.issuer(name).filter(|issuer| issuer.spec.is_named_in(claims));
                let issuer = issuer.ok_or_else(|| {
                    Status::unauthorized(format!(
                        "issuer \"{name}\" was removed or changed since it vouched for this token"
                    ))
                })?;
                let identity = issuer.spec.identity(name, claims).map_err(Status::unauthorized)?;
                let grants: Vec<_> = policy
                    .grants_of(issuer)
                    .filter(|grant| grant.spec.admits(&issuer.spec, claims))
                    .cloned()
                    .collect();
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
        Ok(Arc::new(Standing {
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

    /// Brings `memory` up to `policy`, and ends the seats that have lost anything.
    fn update(&self, memory: &mut Memory, policy: &Policy) -> Result<Arc<Standing>, Status> {
        if let Some((version, standing)) = &memory.standing
            && (*version >= policy.version || self.voucher().is_none())
        {
            return standing.clone();
        }
        let standing = self.work_out(policy);
        memory.earlier.extend(memory.seats.drain().map(|(_, seat)| seat));
        memory.earlier.retain(|seat| {
            let now = standing.as_ref().ok().and_then(|standing| standing.reach(&seat.cluster));
            let holds = now.is_some_and(|now| {
                seat.reach.groups.iter().all(|group| now.groups.contains(group))
            });
            if !holds {
                seat.ended.cancel();
            }
            holds && is_used(seat)
        });
        memory.standing.insert((policy.version, standing)).1.clone()
    }

    pub(super) fn standing(&self, policy: &Policy) -> Result<Arc<Standing>, Status> {
        self.update(&mut self.memory.lock(), policy)
    }

    pub(super) fn seat(&self, policy: &Policy, cluster: &Arc<Cluster>) -> Option<Arc<Seat>> {
        let mut memory = self.memory.lock();
        let standing = self.update(&mut memory, policy).ok()?;
        if let Some(seat) = memory.seats.get(&cluster.record.id) {
            return Some(seat.clone());
        }
        let reach = standing.reach(cluster)?;
        let identity =
            Identity { groups: reach.groups.clone(), ..standing.identity.clone() }.to_header();
        let seat = Arc::new(Seat {
            identity,
            standing,
            reach,
            ended: self.revoked.child_token(),
            cluster: cluster.clone(),
        });
        memory.seats.insert(cluster.record.id, seat.clone());
        Some(seat)
    }

    /// A caller with no open stream is left until its next request, since most never make one.
    pub(super) fn review_seats(&self, policy: &Policy) {
        let mut memory = self.memory.lock();
        if memory.seats.values().chain(&memory.earlier).any(is_used) {
            let _ = self.update(&mut memory, policy);
        }
    }

    pub(super) fn clear_unused_seats(&self) {
        let mut memory = self.memory.lock();
        memory.seats.retain(|_, seat| is_used(seat));
        memory.earlier.retain(is_used);
    }
}

fn is_used(seat: &Arc<Seat>) -> bool {
    Arc::strong_count(seat) > 1
}
