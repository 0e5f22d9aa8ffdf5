//! Hub tokens, and who holds them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use towline_api::v1::{IssuedToken, NewToken, Role, Token};
use towline_api::{Digest, Group, HubToken, Identity, Status, TokenId, User};
use towline_pki::{digest, matches_digest, random};
use towline_store::{Store, TokenRecord};

use crate::carrier::Streams;
use crate::{limits, stored};

pub(crate) struct Caller {
    pub(crate) token: Token,
    digest: Digest,
    /// Encoded once, for every request.
    pub(crate) identity: HeaderValue,
    pub(crate) streams: Streams,
    pub(crate) revoked: CancellationToken,
}

impl Caller {
    fn new(TokenRecord { token, digest }: TokenRecord) -> Arc<Self> {
        let identity = Identity::new(token.user.clone(), token.groups.clone()).to_header();
        Arc::new(Self {
            token,
            digest,
            identity,
            streams: Streams::default(),
            revoked: CancellationToken::new(),
        })
    }

    /// The one answer for a cluster that does not exist and for one that is not this caller's.
    pub(crate) fn no_such_cluster(&self, name: &str) -> Status {
        let (user, name) = (&self.token.user, towline_api::printable(name, 80));
        match (self.token.groups.contains(&Group::admins()), &self.token.clusters) {
            (true, None) => Status::not_found(format!(
                "there is no cluster \"{name}\"; see: towline cluster list"
            )),
            (true, Some(_)) => Status::not_found(format!(
                "there is no cluster \"{name}\" among those that this token is for"
            )),
            (false, _) => {
                Status::forbidden(format!("{user} has no access to a cluster named \"{name}\""))
            }
        }
    }
}

pub(crate) fn unauthorized(message: impl ToString) -> Status {
    Status::new(StatusCode::UNAUTHORIZED, message)
}

#[derive(Default)]
pub(crate) struct Callers(RwLock<HashMap<TokenId, Arc<Caller>>>);

impl Callers {
    /// Takes what the store now says of the `touched` tokens, or of all. One that is gone has its
    /// open streams ended.
    pub(crate) fn apply(&self, touched: Option<Vec<TokenId>>, records: Vec<TokenRecord>) {
        let present: HashSet<TokenId> = records.iter().map(|record| record.token.id).collect();
        let mut known = self.0.write();
        let touched = touched.unwrap_or_else(|| known.keys().copied().collect());
        for gone in
            touched.iter().filter(|id| !present.contains(id)).filter_map(|id| known.remove(id))
        {
            gone.revoked.cancel();
        }
        for record in records {
            known.entry(record.token.id).or_insert_with(|| Caller::new(record));
        }
    }

    pub(crate) fn authenticate(&self, credential: &str) -> Result<Arc<Caller>, Status> {
        self.verify(&credential.parse().map_err(unauthorized)?)
    }

    pub(crate) fn verify(&self, shown: &HubToken) -> Result<Arc<Caller>, Status> {
        let known = self
            .0
            .read()
            .get(&shown.id)
            .cloned()
            .filter(|caller| matches_digest(&shown.secret, &caller.digest));
        let caller = known
            .ok_or_else(|| unauthorized("this hub does not know the token, or it was revoked"))?;
        match caller.token.expired(Timestamp::now()) {
            Some(expires) => Err(unauthorized(format!(
                "the token expired at {expires:.0}; get a new one with: towline kubeconfig"
            ))),
            None => Ok(caller),
        }
    }

    pub(crate) fn list(&self) -> Vec<Token> {
        let mut tokens: Vec<Token> =
            self.0.read().values().map(|caller| caller.token.clone()).collect();
        tokens.sort_by_key(|token| (token.created, token.id));
        tokens
    }

    /// Adds a token to the store, from where it reaches every replica.
    pub(crate) async fn issue(
        &self,
        store: &Store,
        wanted: NewToken,
        role: Option<Role>,
    ) -> Result<IssuedToken, Status> {
        if wanted.groups.len() > limits::GROUPS_PER_TOKEN {
            return Err(Status::bad_request(format!(
                "a token has at most {} groups",
                limits::GROUPS_PER_TOKEN
            )));
        }
        if wanted.clusters.as_ref().is_some_and(Vec::is_empty) {
            return Err(Status::bad_request(
                "clusters is empty; name some, or leave it out for all",
            ));
        }
        if role.is_none() && self.0.read().len() >= limits::TOKENS {
            let most = limits::TOKENS;
            return Err(Status::new(
                StatusCode::CONFLICT,
                format!("the hub holds {most} tokens, its limit; revoke some"),
            ));
        }
        let secret = HubToken { id: random(), secret: random() };
        let created = crate::fleet::now();
        let expires = wanted.ttl.map(|ttl| ttl.after(created));
        let NewToken { groups, clusters, .. } = wanted;
        let token = Token {
            id: secret.id,
            user: User::of_token(secret.id),
            groups,
            clusters,
            role,
            created,
            expires,
        };
        let record = TokenRecord { token, digest: digest(secret.secret.expose()) };
        stored(store.add_token(&record)).await?;
        Ok(IssuedToken { token: secret, expires })
    }

    pub(crate) async fn revoke(&self, store: &Store, id: TokenId) -> Result<Token, Status> {
        let known = self.0.read().get(&id).map(|caller| caller.token.clone());
        let token = known.ok_or_else(|| {
            Status::not_found(format!("there is no token {id}; see: towline token list"))
        })?;
        stored(store.remove_token(id)).await?;
        Ok(token)
    }

    pub(crate) fn forget_expired(&self, cutoff: Timestamp) {
        self.0.write().retain(|_, caller| {
            let keep = caller.token.expires.is_none_or(|expires| expires >= cutoff);
            if !keep {
                // Once it is forgotten nobody could revoke it, so its streams end now.
                caller.revoked.cancel();
            }
            keep
        });
    }
}
