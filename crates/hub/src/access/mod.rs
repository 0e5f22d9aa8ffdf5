//! Who a credential belongs to, and what that caller may reach. It is all in memory.

mod caller;
mod explain;
mod issue;
mod policy;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::RwLock;
use towline_api::v1::{NewToken, Token};
use towline_api::{Digest, Group, HubToken, IdToken, Status, TokenId, User};
use towline_oidc::{Key, KeyError, Unverified};
use towline_pki::matches_digest;
use towline_store::{ObjectRecord, TokenRecord};

pub(crate) use self::caller::{Caller, Seat, Standing};
pub(crate) use self::explain::{explain, whoami};
pub(crate) use self::issue::{ADMIN_TOKEN_NAME, admin_token, create_token, exchange, revoke};
use self::policy::Policy;
use crate::audit::Entry;
use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::limits;

const HOUSEKEEPING: Duration = Duration::from_secs(5);

/// The users as whom the hub itself works in clusters. Both are in the group `towline:addons`.
#[derive(Clone, Copy)]
pub(crate) enum OwnUser {
    Planes,
    /// This user reads what charts look up.
    Addons,
}

/// Beside the state, it holds the token of each [`OwnUser`].
#[derive(Default)]
pub(crate) struct Access(RwLock<State>, [OnceLock<(HubToken, Arc<Caller>)>; 2]);

/// One lock, so that no caller can take a seat under a policy that has just been replaced.
#[derive(Default)]
struct State {
    policy: Arc<Policy>,
    tokens: HashMap<TokenId, Arc<Caller>>,
    /// Those whose signatures have been checked, each for as long as its key is published.
    id_tokens: HashMap<Digest, (Arc<Caller>, Weak<Key>)>,
}

impl State {
    fn callers(&self) -> impl Iterator<Item = &Arc<Caller>> {
        self.tokens.values().chain(self.id_tokens.values().map(|(caller, _)| caller))
    }
}

impl Access {
    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.0.read().policy.clone()
    }

    /// Takes what the store now says of the `touched` objects, or of all. Streams that are no longer granted end.
    pub(crate) fn apply_objects(&self, touched: Option<Vec<String>>, records: Vec<ObjectRecord>) {
        if touched.as_ref().is_some_and(Vec::is_empty) && records.is_empty() {
            return;
        }
        self.put_in_force(self.policy().after(touched, records));
    }

    /// The same grants may now select other clusters.
    pub(crate) fn reconsider(&self) {
        self.put_in_force(self.policy().after(Some(Vec::new()), Vec::new()));
    }

    fn put_in_force(&self, policy: Policy) {
        let mut state = self.0.write();
        state.policy = Arc::new(policy);
        state.callers().for_each(|caller| caller.review_seats(&state.policy));
    }

    /// Takes what the store now says of the `touched` tokens, or of all. One that is gone has its
    /// open streams ended.
    pub(crate) fn apply_tokens(&self, touched: Option<Vec<TokenId>>, records: Vec<TokenRecord>) {
        let present: HashSet<TokenId> = records.iter().map(|record| record.token.id).collect();
        let known = &mut self.0.write().tokens;
        let touched = touched.unwrap_or_else(|| known.keys().copied().collect());
        for gone in
            touched.iter().filter(|id| !present.contains(id)).filter_map(|id| known.remove(id))
        {
            gone.revoke();
        }
        for record in records {
            known.entry(record.token.id).or_insert_with(|| Caller::of_token(record));
        }
    }

    /// A caller who is known, and whose credential is current. `entry` is told who it is in any case.
    pub(crate) async fn authenticate(
        &self,
        credential: &str,
        digest: impl FnOnce(&[u8]) -> Digest,
        entry: &mut Entry,
    ) -> Result<(Arc<Caller>, Arc<Standing>), Status> {
        let caller = match IdToken::is_meant(credential) {
            true => self.identify(credential, digest(credential.as_bytes())).await?,
            false => self.holder_of(&credential.parse().map_err(Status::unauthorized)?)?,
        };
        let (standing, current) =
            (caller.standing(&self.0.read().policy)?, caller.check_expiry(Timestamp::now()));
        entry.is_from(&standing.actor, current.is_err() || standing.is_stranger());
        current.map(|()| (caller, standing))
    }

    pub(crate) fn standing_now(&self, caller: &Caller) -> Result<Arc<Standing>, Status> {
        match caller.revoked.is_cancelled() {
            true => Err(Status::unauthorized("the token was revoked")),
            false => caller.standing(&self.0.read().policy),
        }
    }

    /// A token that never leaves this process, and is stored nowhere.
    pub(crate) fn own_token(&self, user: OwnUser) -> HubToken {
        let (token, caller) = self.1[user as usize].get_or_init(|| {
            let (mut record, token) = issue::mint(
                NewToken { groups: vec![Group::addons()], ..NewToken::default() },
                None,
            );
            record.token.user = match user {
                OwnUser::Planes => User::planes(),
                OwnUser::Addons => User::addons(),
            };
            (token, Caller::of_token(record))
        });
        caller.clear_unused_seats();
        token.clone()
    }

    /// The token may have expired.
    pub(crate) fn holder_of(&self, shown: &HubToken) -> Result<Arc<Caller>, Status> {
        let is_its = |caller: &Arc<Caller>| {
            caller
                .record
                .as_ref()
                .is_some_and(|record| matches_digest(&shown.secret, &record.digest))
        };
        let own = || self.1.iter().filter_map(OnceLock::get).find(|(own, _)| own.id == shown.id);
        let stored = self.0.read().tokens.get(&shown.id).cloned();
        let known = stored.or_else(|| own().map(|(_, caller)| caller.clone())).filter(is_its);
        known.ok_or_else(|| {
            Status::unauthorized(format!("this hub does not know the token, or it was revoked (id {}); log in again, or get another", shown.id))
        })
    }

    /// The holder of an ID token, which may have expired.
    async fn identify(&self, token: &str, print: Digest) -> Result<Arc<Caller>, Status> {
        let checked = |(caller, key): &(Arc<Caller>, Weak<Key>)| {
            (key.strong_count() > 0).then(|| caller.clone())
        };
        let known = self.0.read().id_tokens.get(&print).and_then(checked);
        match known {
            Some(caller) => Ok(caller),
            None => Box::pin(self.check(token, print)).await,
        }
    }

    async fn check(&self, token: &str, print: Digest) -> Result<Arc<Caller>, Status> {
        let token: IdToken = token.parse().map_err(Status::unauthorized)?;
        let token = Unverified::read(&token).map_err(Status::unauthorized)?;
        let issuer = self.policy().issuer_of(&token.claims)?;
        let key = issuer.keys.check(&token).await.map_err(|error| match error {
            KeyError::Refused(_) => Status::unauthorized(error),
            KeyError::Unavailable(_) => Status::unavailable(error),
        })?;
        token.check_start(Timestamp::now()).map_err(Status::unauthorized)?;

        let known = &mut self.0.write().id_tokens;
        if known.len() >= limits::ID_TOKENS {
            known.retain(|_, (caller, _)| Arc::strong_count(caller) > 1);
        }
        let caller = match known.get(&print) {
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
        known.insert(print, (caller.clone(), Arc::downgrade(&key)));
        Ok(caller)
    }

    /// The caller's place at the cluster that it calls `name`, which is `found` if it exists.
    pub(crate) fn seat(
        &self,
        caller: &Caller,
        name: &str,
        found: Option<Arc<Cluster>>,
    ) -> Result<(Arc<Cluster>, Arc<Seat>), Status> {
        let seat = found.as_ref().and_then(|cluster| caller.seat(&self.0.read().policy, cluster));
        match (found, seat) {
            (Some(cluster), Some(seat)) => Ok((cluster, seat)),
            (found, _) => Err(explain::refusal(&self.policy(), caller, name, found.as_deref())),
        }
    }

    /// Sessions are many, so those that have expired are left out. So are the names of removed clusters.
    pub(crate) fn tokens(&self, fleet: &Fleet) -> Vec<Token> {
        let callers: Vec<_> = self.0.read().tokens.values().cloned().collect();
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

    /// Once a caller is forgotten nobody could revoke it, so its streams end then.
    fn forget_expired(&self, now: Timestamp) {
        let keep = |caller: &Arc<Caller>| {
            let memory = if caller.issuer().is_some() {
                limits::PAST_EXPIRY
            } else {
                limits::EXPIRED_TOKEN_MEMORY
            };
            let keep = caller.check_expiry(now - memory).is_ok();
            if keep {
                caller.clear_unused_seats()
            } else {
                caller.revoke()
            }
            keep
        };
        let mut state = self.0.write();
        state.tokens.retain(|_, caller| keep(caller));
        state.id_tokens.retain(|_, (caller, _)| {
            keep(caller) && (Arc::strong_count(caller) > 1 || caller.check_expiry(now).is_ok())
        });
    }

    pub(crate) async fn keep_house(&self) -> Infallible {
        loop {
            self.forget_expired(Timestamp::now());
            for _ in 0..12 {
                let issuers: Vec<_> = self.policy().issuers().cloned().collect();
                futures_util::future::join_all(issuers.iter().map(|issuer| issuer.keys.refresh()))
                    .await;
                drop(issuers);
                tokio::time::sleep(HOUSEKEEPING).await;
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
        let (access, expires) = (Access::default(), Timestamp::UNIX_EPOCH);
        let caller = || Caller::of_id_token("ci".parse().unwrap(), Claims::default(), expires);
        let busy = caller();
        access.0.write().id_tokens.extend([
            (digest(b"busy"), (busy.clone(), Weak::new())),
            (digest(b"idle"), (caller(), Weak::new())),
        ]);
        for (seconds, left) in [(-1, 2), (0, 1), (3599, 1), (3600, 0)] {
            access.forget_expired(Timestamp::from_second(seconds).unwrap());
            assert_eq!(
                (access.0.read().id_tokens.len(), busy.revoked.is_cancelled()),
                (left, left == 0)
            );
        }
    }
}
