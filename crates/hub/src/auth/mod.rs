//! Authenticating credentials, and deciding what each caller may reach. All of this state is in memory.

mod caller;
mod environment;
mod explain;
mod handlers;
mod permissions;
mod policy;
mod requests;
mod tokens;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::Notify;
use towline_api::v1::{NewToken, Token};
use towline_api::{Digest, Group, HubToken, IdToken, Status, TokenId, User};
use towline_oidc::{KeyError, UnverifiedToken, VerificationKey};
use towline_pki::matches_digest;
use towline_store::TokenRecord;

pub(crate) use self::caller::Caller;
use self::explain::access_denied;
pub(crate) use self::explain::{explain, fleet_members, whoami};
pub(crate) use self::handlers::{GrantHandler, IssuerHandler};
pub(crate) use self::permissions::{ClusterAccess, Permissions, REVOKED};
use self::policy::Policy;
pub(crate) use self::requests::AccessRequests;
use self::tokens::mint;
pub(crate) use self::tokens::{ADMIN_TOKEN_NAME, TokenIssuer, admin_token};
use crate::audit::AuditEntry;
use crate::fleet::{Cluster, Fleet};
use crate::limits;
use crate::registry::ObjectSet;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(5);

/// The users as whom the hub itself works in clusters. All are in the group `towline:addons`.
#[derive(Clone, Copy)]
pub(crate) enum SystemUser {
    Planes,
    /// This user reads what charts look up.
    Addons,
    Environments,
}

#[derive(Default)]
pub(crate) struct Authenticator {
    state: RwLock<State>,
    /// The token of each [`SystemUser`], created on first use.
    system_tokens: [OnceLock<(HubToken, Arc<Caller>)>; 3],
    policy_changed: Notify,
}

/// The policy and the callers. They share one lock, so that no caller can get access under a policy that has
/// just been replaced.
#[derive(Default)]
struct State {
    policy: Arc<Policy>,
    tokens: HashMap<TokenId, Arc<Caller>>,
    /// The ID tokens whose signatures have been verified. An entry is valid for as long as its key is
    /// published.
    id_tokens: HashMap<Digest, (Arc<Caller>, Weak<VerificationKey>)>,
}

impl State {
    fn callers(&self) -> impl Iterator<Item = &Arc<Caller>> {
        self.tokens.values().chain(self.id_tokens.values().map(|(caller, _)| caller))
    }
}

impl Authenticator {
    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.state.read().policy.clone()
    }

    /// Puts the Issuers and Grants among `objects` in force, and ends the streams that are no longer granted.
    ///
    /// This must also be called when a cluster's labels change, since the same grants may then select other
    /// clusters.
    pub(crate) fn update_policy(&self, objects: &ObjectSet) {
        let policy = self.policy().next(objects);
        self.replace_policy(|_| policy);
    }

    fn replace_policy(&self, next: impl FnOnce(&Policy) -> Policy) {
        let mut state = self.state.write();
        let mut policy = next(&state.policy);
        policy.version = state.policy.version + 1;
        state.policy = Arc::new(policy);
        state.callers().for_each(|caller| caller.review_open_streams(&state.policy));
        self.policy_changed.notify_waiters();
    }

    /// Ends the access of each approved request at its time. It needs no database, and every replica does it.
    pub(crate) async fn run_request_deadlines(&self) -> Infallible {
        let mut checked = Timestamp::MIN;
        loop {
            let changed = self.policy_changed.notified();
            let now = Timestamp::now();
            match self.policy().next_end(checked) {
                None => changed.await,
                Some(end) if end <= now => {
                    checked = now;
                    self.replace_policy(Policy::clone);
                }
                // The wait is short, since the wall clock may be set while a timer runs.
                Some(end) => {
                    let wait = end.duration_since(now).unsigned_abs().min(Duration::from_secs(1));
                    let _ = tokio::time::timeout(wait, changed).await;
                }
            }
        }
    }

    /// Resolves once the caller is revoked, or `holds` is false of its permissions.
    pub(crate) async fn access_ended(&self, caller: &Caller, holds: impl Fn(&Permissions) -> bool) {
        loop {
            let changed = self.policy_changed.notified();
            if !self.current_permissions(caller).is_ok_and(|permissions| holds(&permissions)) {
                return;
            }
            caller.revoked.run_until_cancelled(changed).await;
        }
    }

    /// Applies the store's records for the `changed_ids`, or for all tokens if that is `None`. A token that
    /// has no record is revoked, which ends its open streams.
    pub(crate) fn apply_tokens(
        &self,
        changed_ids: Option<Vec<TokenId>>,
        records: Vec<TokenRecord>,
    ) {
        let present: HashSet<TokenId> = records.iter().map(|record| record.token.id).collect();
        let known = &mut self.state.write().tokens;
        let changed_ids = changed_ids.unwrap_or_else(|| known.keys().copied().collect());
        for gone in
            changed_ids.iter().filter(|id| !present.contains(id)).filter_map(|id| known.remove(id))
        {
            gone.revoke();
        }
        for record in records {
            known.entry(record.token.id).or_insert_with(|| Caller::of_token(record));
        }
    }

    /// Returns the caller and its permissions, if the credential is known and has not expired. `entry` gets
    /// the caller's identity even if the credential has expired.
    pub(crate) async fn authenticate(
        &self,
        credential: &str,
        digest: impl FnOnce(&[u8]) -> Digest,
        entry: &mut AuditEntry,
    ) -> Result<(Arc<Caller>, Arc<Permissions>), Status> {
        let caller = match IdToken::looks_like_one(credential) {
            true => self.identify(credential, digest(credential.as_bytes())).await?,
            false => self.holder_of(&credential.parse().map_err(Status::unauthorized)?)?,
        };
        let permissions = caller.permissions(&self.state.read().policy)?;
        let current = caller.check_expiry(Timestamp::now());
        entry.set_actor(&permissions.actor, current.is_err() || permissions.is_unauthorized());
        current.map(|()| (caller, permissions))
    }

    pub(crate) fn current_permissions(&self, caller: &Caller) -> Result<Arc<Permissions>, Status> {
        match caller.revoked.is_cancelled() {
            true => Err(Status::unauthorized("the token was revoked")),
            false => caller.permissions(&self.state.read().policy),
        }
    }

    /// Returns the token of a system user. The token never leaves this process, and is not stored.
    pub(crate) fn system_token(&self, user: SystemUser) -> HubToken {
        let (token, caller) = self.system_tokens[user as usize].get_or_init(|| {
            let (mut record, token) =
                mint(NewToken { groups: vec![Group::addons()], ..NewToken::default() }, None);
            record.token.user = match user {
                SystemUser::Planes => User::planes(),
                SystemUser::Addons => User::addons(),
                SystemUser::Environments => User::environments(),
            };
            (token, Caller::of_token(record))
        });
        caller.drop_unused_accesses();
        token.clone()
    }

    /// Returns the caller that holds a hub token. This does not check whether the token has expired.
    pub(crate) fn holder_of(&self, presented: &HubToken) -> Result<Arc<Caller>, Status> {
        let matches_secret = |caller: &Arc<Caller>| {
            caller
                .record
                .as_ref()
                .is_some_and(|record| matches_digest(&presented.secret, &record.digest))
        };
        let own = || {
            self.system_tokens
                .iter()
                .filter_map(OnceLock::get)
                .find(|(own, _)| own.id == presented.id)
        };
        let stored = self.state.read().tokens.get(&presented.id).cloned();
        let known =
            stored.or_else(|| own().map(|(_, caller)| caller.clone())).filter(matches_secret);
        known.ok_or_else(|| {
            Status::unauthorized(format!("this hub does not know the token, or it was revoked (id {}); log in again, or get another", presented.id))
        })
    }

    /// Returns the caller that holds an ID token. This does not check whether the token has expired.
    async fn identify(&self, token: &str, token_digest: Digest) -> Result<Arc<Caller>, Status> {
        let checked = |(caller, key): &(Arc<Caller>, Weak<VerificationKey>)| {
            (key.strong_count() > 0).then(|| caller.clone())
        };
        let known = self.state.read().id_tokens.get(&token_digest).and_then(checked);
        match known {
            Some(caller) => Ok(caller),
            None => Box::pin(self.check(token, token_digest)).await,
        }
    }

    async fn check(&self, token: &str, token_digest: Digest) -> Result<Arc<Caller>, Status> {
        let token: IdToken = token.parse().map_err(Status::unauthorized)?;
        let token = UnverifiedToken::read(&token).map_err(Status::unauthorized)?;
        let issuer = self.policy().issuer_of(&token.claims)?;
        let key = issuer.keys.verify(&token).await.map_err(|error| match error {
            KeyError::Refused(_) => Status::unauthorized(error),
            KeyError::Unavailable(_) => Status::unavailable(error),
        })?;
        token.check_start(Timestamp::now()).map_err(Status::unauthorized)?;

        let known = &mut self.state.write().id_tokens;
        if known.len() >= limits::ID_TOKENS {
            known.retain(|_, (caller, _)| Arc::strong_count(caller) > 1);
        }
        let caller = match known.get(&token_digest) {
            Some((caller, _)) if caller.issuer() == Some(&issuer.name) => caller.clone(),
            None if known.len() >= limits::ID_TOKENS => {
                let message = format!(
                    "{} ID tokens have requests open, which is the limit",
                    limits::ID_TOKENS
                );
                return Err(Status::new(StatusCode::TOO_MANY_REQUESTS, message));
            }
            earlier => {
                earlier.iter().for_each(|(caller, _)| caller.revoke());
                Caller::of_id_token(issuer.name.clone(), token.claims, token.expires)
            }
        };
        known.insert(token_digest, (caller.clone(), Arc::downgrade(&key)));
        Ok(caller)
    }

    /// Returns the caller's access to the cluster `name`. `found` is that cluster, if it exists.
    pub(crate) fn cluster_access(
        &self,
        caller: &Caller,
        name: &str,
        found: Option<Arc<Cluster>>,
    ) -> Result<(Arc<Cluster>, Arc<ClusterAccess>), Status> {
        let cluster_access = found
            .as_ref()
            .and_then(|cluster| caller.cluster_access(&self.state.read().policy, cluster));
        match (found, cluster_access) {
            (Some(cluster), Some(cluster_access)) => Ok((cluster, cluster_access)),
            (found, _) => Err(access_denied(&self.policy(), caller, name, found.as_deref())),
        }
    }

    /// Lists the tokens, without the names of removed clusters. Expired sessions are left out, since there
    /// are many.
    pub(crate) fn tokens(&self, fleet: &Fleet) -> Vec<Token> {
        let callers: Vec<_> = self.state.read().tokens.values().cloned().collect();
        let now = Timestamp::now();
        let listed = |TokenRecord { token, cluster_ids, .. }: &TokenRecord| {
            let mut token = token.clone();
            if let Some(names) = &mut token.clusters {
                names.retain(|name| {
                    let named = fleet.by_name(name.as_str());
                    named.is_some_and(|cluster| cluster_ids.contains(&cluster.record.id))
                });
            }
            token
        };
        let all = callers.iter().filter_map(|caller| caller.record.as_ref()).map(listed);
        let mut tokens: Vec<Token> =
            all.filter(|token| token.issuer.is_none() || token.expired(now).is_none()).collect();
        tokens.sort_by_key(|token| (token.created, token.id));
        tokens
    }

    /// Forgets callers that have expired. Nobody could revoke a forgotten caller, so its streams end here.
    fn forget_expired(&self, now: Timestamp) {
        let keep = |caller: &Arc<Caller>| {
            let cache = if caller.issuer().is_some() {
                limits::PAST_EXPIRY
            } else {
                limits::EXPIRED_TOKEN_MEMORY
            };
            let keep = caller.check_expiry(now - cache).is_ok();
            if keep {
                caller.drop_unused_accesses()
            } else {
                caller.revoke()
            }
            keep
        };
        let mut state = self.state.write();
        state.tokens.retain(|_, caller| keep(caller));
        state.id_tokens.retain(|_, (caller, _)| {
            keep(caller) && (Arc::strong_count(caller) > 1 || caller.check_expiry(now).is_ok())
        });
    }

    pub(crate) async fn run_maintenance(&self) -> Infallible {
        loop {
            self.forget_expired(Timestamp::now());
            for _ in 0..12 {
                let issuers: Vec<_> = self.policy().issuers().cloned().collect();
                futures_util::future::join_all(issuers.iter().map(|issuer| issuer.keys.refresh()))
                    .await;
                drop(issuers);
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use towline_api::Claims;
    use towline_pki::digest;

    use super::*;

    #[test]
    fn an_id_tokens_streams_end_an_hour_after_it_expires() {
        let access = Authenticator::default();
        let expires = Timestamp::UNIX_EPOCH;
        let caller = || Caller::of_id_token("ci".parse().unwrap(), Claims::default(), expires);
        let busy = caller();
        access.state.write().id_tokens.extend([
            (digest(b"busy"), (busy.clone(), Weak::new())),
            (digest(b"idle"), (caller(), Weak::new())),
        ]);
        for (seconds, left) in [(-1, 2), (0, 1), (3599, 1), (3600, 0)] {
            access.forget_expired(Timestamp::from_second(seconds).unwrap());
            assert_eq!(
                (access.state.read().id_tokens.len(), busy.revoked.is_cancelled()),
                (left, left == 0)
            );
        }
    }
}
