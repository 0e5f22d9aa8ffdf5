//! Creating and revoking hub tokens and sessions. Each change goes to the store, and from there to every
//! replica.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use towline_api::objects::Issuer;
use towline_api::v1::{IssuedToken, NewSession, NewToken, Role, Token};
use towline_api::{Group, HubToken, Period, Status, TokenId, User};
use towline_pki::{digest, random};
use towline_store::{Session, Store, TokenRecord};

use super::Authenticator;
use super::caller::Caller;
use super::explain::closest_grant_mismatch;
use super::permissions::Permissions;
use crate::database::{now_millis, round_to_millis, store_call};
use crate::fleet::Fleet;
use crate::limits;

pub(crate) const ADMIN_TOKEN_NAME: &str = "admin.yaml";

pub(super) fn mint(
    NewToken { name, groups, clusters, role, ttl }: NewToken,
    created_by: Option<User>,
) -> (TokenRecord, HubToken) {
    let secret = HubToken { id: random(), secret: random() };
    let created = now_millis();
    let id = secret.id;
    let expires = ttl.map(|ttl| ttl.after(created));
    let token = Token {
        id,
        name,
        user: User::of_token(id),
        issuer: None,
        groups,
        clusters,
        role,
        created,
        created_by,
        expires,
    };
    (
        TokenRecord {
            token,
            digest: digest(secret.secret.expose()),
            session: None,
            cluster_ids: Vec::new(),
        },
        secret,
    )
}

/// Creates the token for `admin.yaml`, without storing it.
pub(crate) fn admin_token() -> (TokenRecord, HubToken) {
    let wanted = NewToken {
        name: ADMIN_TOKEN_NAME.parse().ok(),
        groups: vec![Group::admins()],
        role: Some(Role::Administrator),
        ..NewToken::default()
    };
    mint(wanted, None)
}

/// Returns when a new session expires. A session may outlast the ID token that it was exchanged for, but
/// never a session that it was exchanged for.
fn session_end(
    caller: &Caller,
    issuer: &Issuer,
    wanted: Option<Period>,
    now: Timestamp,
) -> Timestamp {
    let own = caller.expires.unwrap_or(now);
    let longest = match caller.token() {
        Some(_) => own,
        None => own.max(issuer.session_ttl().after(now)).min(Issuer::MAX_SESSION.after(now)),
    };
    wanted.map_or(longest, |ttl| longest.min(ttl.after(now)))
}

pub(crate) struct TokenIssuer {
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) store: Arc<Store>,
}

impl TokenIssuer {
    fn count(&self, counts: impl Fn(&Token) -> bool) -> usize {
        self.auth
            .state
            .read()
            .tokens
            .values()
            .filter(|caller| caller.token().is_some_and(&counts))
            .count()
    }

    pub(crate) async fn create_token(
        &self,
        by: &Permissions,
        wanted: NewToken,
    ) -> Result<IssuedToken, Status> {
        if wanted.groups.len() > limits::GROUPS_PER_TOKEN {
            return Err(Status::bad_request(format!(
                "a token has at most {} groups",
                limits::GROUPS_PER_TOKEN
            )));
        }
        if wanted.role.is_none() && wanted.clusters.as_ref().is_some_and(Vec::is_empty) {
            return Err(Status::bad_request(
                "clusters is empty; name some, or leave it out for all",
            ));
        }
        let named = wanted.clusters.iter().flatten().map(|name| self.fleet.find(name.as_str()));
        let cluster_ids = named.map(|found| Ok(found?.record.id)).collect::<Result<_, Status>>()?;
        if self.count(|token| token.issuer.is_none()) >= limits::TOKENS {
            return Err(Status::conflict(format!(
                "the hub holds {} tokens, its limit; revoke some",
                limits::TOKENS
            )));
        }
        let (mut record, token) = mint(wanted, Some(by.identity.user.clone()));
        record.cluster_ids = cluster_ids;
        store_call(self.store.add_token(&record)).await?;
        Ok(IssuedToken { token, expires: record.token.expires })
    }

    pub(crate) async fn exchange(
        &self,
        caller: &Caller,
        permissions: &Permissions,
        wanted: NewSession,
    ) -> Result<IssuedToken, Status> {
        let policy = self.auth.policy();
        let user = &permissions.identity.user;
        let Some((issuer, claims)) = caller
            .issuer_and_claims()
            .and_then(|(name, claims)| Some((policy.issuer(name)?, claims)))
        else {
            return Err(Status::bad_request(
                "only an ID token or a session can be exchanged, and this is a hub token",
            ));
        };
        if permissions.is_unauthorized() {
            let why = closest_grant_mismatch(&policy, caller, None).unwrap_or_default();
            return Err(Status::forbidden(format!("{user} has no access to this hub: {why}")));
        }
        let earlier = caller
            .record
            .as_ref()
            .and_then(|record| Some((&record.token, record.session.as_ref()?)));
        if earlier.is_some_and(|(_, session)| session.parent.is_some() || !session.with_role) {
            return Err(Status::forbidden(
                "this token is a kubeconfig's, and cannot be exchanged again",
            ));
        }
        let mut cluster_ids = Vec::new();
        for name in wanted.clusters.iter().flatten() {
            let (cluster, _) = self.auth.cluster_access(
                caller,
                name.as_str(),
                self.fleet.by_name(name.as_str()),
            )?;
            cluster_ids.push(cluster.record.id);
        }
        if wanted.clusters.is_none() {
            cluster_ids.extend(caller.record.iter().flat_map(|earlier| &earlier.cluster_ids));
        }
        if !wanted.with_role
            && !self.fleet.all().iter().any(|cluster| permissions.reach(cluster).is_some())
        {
            return Err(Status::forbidden(format!(
                "{user} has no access to any cluster: its grants select none"
            )));
        }
        for (whose, held, limit) in [
            (user.as_str(), self.count(|token| token.user == *user), limits::SESSIONS_PER_USER),
            ("the hub", self.count(|token| token.issuer.is_some()), limits::SESSIONS),
        ] {
            if held >= limit {
                return Err(Status::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    format!("{whose} has {limit} sessions, which is the limit"),
                ));
            }
        }

        let clusters =
            wanted.clusters.or_else(|| earlier.and_then(|(token, _)| token.clusters.clone()));
        let (mut record, token) =
            mint(NewToken { clusters, ..NewToken::default() }, Some(user.clone()));
        let expires = Some(round_to_millis(session_end(
            caller,
            &issuer.spec,
            wanted.ttl,
            record.token.created,
        )));
        let name = permissions.actor.alias.as_ref().and_then(|alias| alias.parse().ok());
        record.token = Token {
            name,
            user: user.clone(),
            issuer: Some(issuer.name.clone()),
            expires,
            ..record.token
        };
        record.cluster_ids = cluster_ids;
        record.session = Some(Session {
            claims: claims.clone(),
            with_role: wanted.with_role,
            parent: earlier.map(|(token, _)| token.id),
        });
        match store_call(self.store.add_token(&record)).await? {
            true => Ok(IssuedToken { token, expires }),
            false => Err(Status::unauthorized("the session or its issuer has just been removed")),
        }
    }

    pub(crate) async fn revoke(&self, id: TokenId) -> Result<Token, Status> {
        let known =
            self.auth.state.read().tokens.get(&id).and_then(|caller| caller.token().cloned());
        let token = known.ok_or_else(|| {
            Status::not_found(format!("there is no token {id}; see: towline token list"))
        })?;
        store_call(self.store.remove_token(id)).await?;
        Ok(token)
    }
}
