//! The cache of one issuer's signing keys, which are kept in memory and refetched at a limited rate.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use towline_api::objects::IssuerUrl;
use towline_api::{WebUrl, printable};

use crate::provider::{Provider, ProviderError};
use crate::{UnverifiedToken, VerificationKey};

/// After a first burst, there is at most one fetch in this time, however many tokens name unknown keys.
const FETCH_SPACING: Duration = Duration::from_secs(10);
const FETCH_BURST: u32 = 3;
/// The interval between routine fetches, which make a withdrawn key stop working.
const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(30);
/// How long keys are used while the issuer cannot be reached.
const MAX_STALE: Duration = Duration::from_secs(86_400);
const MAX_KEYS: usize = 100;

/// Why a token's signature was not verified.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The token is at fault.
    #[error(transparent)]
    Refused(SignatureError),
    /// The token may be signed by a key that could not be fetched.
    #[error("the token cannot be checked: {0}")]
    Unavailable(Arc<ProviderError>),
}

/// A token is not signed by any key that its issuer publishes.
#[derive(Debug, thiserror::Error)]
pub enum SignatureError {
    /// The token names a key that the issuer does not publish.
    #[error("the token's key \"{}\" is not among those of {issuer}", printable(id, 80))]
    UnknownKey {
        /// The header's `kid`.
        id: String,
        /// The issuer's URL.
        issuer: Box<IssuerUrl>,
    },
    /// No published key verifies the signature.
    #[error("the token's signature is not one by {issuer}")]
    BadSignature {
        /// The issuer's URL.
        issuer: Box<IssuerUrl>,
    },
}

/// The health of a [`KeyCache`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyCacheStatus {
    /// How many keys are cached.
    pub keys: usize,
    /// Why the last fetch failed.
    pub problem: Option<String>,
}

/// The cached keys, and the schedule of fetches. This type does no I/O and reads no clock.
#[derive(Default)]
struct CacheState {
    keys: Vec<Arc<VerificationKey>>,
    fetched: Option<Instant>,
    /// When the last completed fetch began.
    tried: Option<Instant>,
    problem: Option<Arc<ProviderError>>,
    /// The state of the rate limit. Each fetch moves this time later by [`FETCH_SPACING`].
    busy_until: Option<Instant>,
}

impl CacheState {
    fn may_fetch(&mut self, now: Instant) -> bool {
        let busy_until = self.busy_until.unwrap_or(now).max(now) + FETCH_SPACING;
        let may = busy_until <= now + FETCH_SPACING * FETCH_BURST;
        if may {
            self.busy_until = Some(busy_until);
        }
        may
    }

    fn is_due(&self, now: Instant) -> bool {
        self.tried
            .is_none_or(|tried| now >= tried + if self.problem.is_some() { RETRY } else { REFRESH })
    }

    fn record(&mut self, fetched: Result<Vec<VerificationKey>, ProviderError>, started: Instant) {
        self.tried = Some(started);
        match fetched {
            Ok(keys) => {
                let kept = |key: VerificationKey| {
                    self.keys
                        .iter()
                        .find(|old| old.published == key.published)
                        .cloned()
                        .unwrap_or_else(|| Arc::new(key))
                };
                self.keys = keys.into_iter().map(kept).collect();
                self.fetched = Some(started);
                self.problem = None;
            }
            Err(problem) => {
                self.keys
                    .retain(|_| self.fetched.is_some_and(|fetched| started < fetched + MAX_STALE));
                self.problem = Some(Arc::new(problem));
            }
        }
    }
}

/// The signing keys of one issuer.
pub struct KeyCache {
    provider: Provider,
    state: Mutex<CacheState>,
    /// The URL at which the keys were last found. The lock is held during a fetch.
    address: tokio::sync::Mutex<Option<WebUrl>>,
}

impl KeyCache {
    /// Makes an empty cache, without fetching. `ca` is PEM, or empty for the system's roots, and any error is
    /// about it.
    pub fn new(url: &IssuerUrl, ca: &str) -> Result<Arc<Self>, towline_pki::Error> {
        Ok(Arc::new(Self {
            provider: Provider::new(url, ca)?,
            state: Mutex::default(),
            address: tokio::sync::Mutex::default(),
        }))
    }

    /// Returns the number of keys, and the error of the last fetch.
    pub fn status(&self) -> KeyCacheStatus {
        let state = self.state.lock();
        KeyCacheStatus {
            keys: state.keys.len(),
            problem: state.problem.as_ref().map(ToString::to_string),
        }
    }

    /// Returns the key that signed `token`, and fetches the keys if no cached key did. Only the cache should
    /// hold a key for long, so that the key is dropped once the issuer withdraws it.
    pub async fn verify(
        self: &Arc<Self>,
        token: &UnverifiedToken<'_>,
    ) -> Result<Arc<VerificationKey>, KeyError> {
        let find = || {
            let named: Vec<_> =
                self.state.lock().keys.iter().filter(|key| token.names(key)).cloned().collect();
            (!named.is_empty(), named.into_iter().find(|key| token.is_signed_by(key)))
        };
        if let (_, Some(key)) = find() {
            return Ok(key);
        }
        // An issuer may also replace a key and keep its id.
        self.fetch(false).await;
        let (is_named, signer) = find();
        let issuer = || self.provider.url.clone().into();
        let problem = self.state.lock().problem.clone();
        let refusal = match (signer, problem, &token.key_id) {
            (Some(key), ..) => return Ok(key),
            (None, Some(problem), _) if !is_named => return Err(KeyError::Unavailable(problem)),
            (None, None, Some(id)) if !is_named => {
                SignatureError::UnknownKey { id: id.clone(), issuer: issuer() }
            }
            _ => SignatureError::BadSignature { issuer: issuer() },
        };
        Err(KeyError::Refused(refusal))
    }

    /// Fetches the keys if they are due, or have never been fetched.
    pub async fn refresh(self: &Arc<Self>) {
        if self.state.lock().is_due(Instant::now()) {
            self.fetch(true).await;
        }
    }

    /// Fetches the keys now, within the rate limit, if there are none or the last fetch failed.
    pub async fn refresh_if_unhealthy(self: &Arc<Self>) {
        if !matches!(self.status(), KeyCacheStatus { keys: 1.., problem: None }) {
            self.fetch(true).await;
        }
    }

    /// Fetches in a task of its own, which ends by the fetch's deadline, so that callers who hang up cannot
    /// use up the rate limit.
    async fn fetch(self: &Arc<Self>, rediscover: bool) {
        let keys = self.clone();
        let before = self.state.lock().tried;
        let _ = tokio::spawn(async move { keys.fetch_unless_done(before, rediscover).await }).await;
    }

    /// Fetches the keys, unless another fetch has completed since `before`. Concurrent callers so share one
    /// fetch.
    async fn fetch_unless_done(&self, before: Option<Instant>, rediscover: bool) {
        let mut address = self.address.lock().await;
        let started = Instant::now();
        let is_wanted = self.state.lock().tried == before;
        if !is_wanted || !self.state.lock().may_fetch(started) {
            return;
        }
        let fetched = self.download(address.take().filter(|_| !rediscover)).await;
        let url = &self.provider.url;
        let earlier = self.status().problem;
        match &fetched {
            Err(problem) if earlier != Some(problem.to_string()) => {
                tracing::warn!("the keys of {url} are not up to date: {problem}")
            }
            Ok(_) if earlier.is_some() => tracing::info!("the keys of {url} are up to date again"),
            _ => {}
        }
        *address = fetched.as_ref().ok().map(|(found, _)| found.clone());
        self.state.lock().record(fetched.map(|(_, keys)| keys), started);
    }

    async fn download(
        &self,
        known: Option<WebUrl>,
    ) -> Result<(WebUrl, Vec<VerificationKey>), ProviderError> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let address = match known {
            Some(address) => address,
            None => self
                .provider
                .endpoint("jwks_uri", self.provider.discover().await?.jwks_uri.as_deref())?,
        };
        let Set { keys } = self.provider.get(&address).await?;
        if keys.len() > MAX_KEYS {
            return Err(ProviderError::TooManyKeys { limit: MAX_KEYS });
        }
        Ok((address, keys.iter().filter_map(VerificationKey::read).collect()))
    }
}

#[cfg(test)]
mod tests {
    use towline_testkit::Signer;

    use super::*;

    #[test]
    fn after_a_burst_fetches_keep_their_distance() {
        let mut state = CacheState::default();
        let start = Instant::now();
        let allowed = |state: &mut CacheState, seconds: std::ops::Range<u64>| {
            seconds
                .filter(|at| state.may_fetch(start + Duration::from_secs(*at)))
                .collect::<Vec<_>>()
        };
        assert_eq!(allowed(&mut state, 0..35), [0, 1, 2, 10, 20, 30]);
        assert_eq!(allowed(&mut state, 1000..1005), [1000, 1001, 1002]);
    }

    #[test]
    fn a_key_lasts_until_it_is_withdrawn_or_a_day_out_of_reach() {
        let signers = ["a", "b"].map(|id| Signer::new("EdDSA", id).unwrap());
        let keys = |from: usize| {
            Ok(signers[from..]
                .iter()
                .map(|signer| VerificationKey::read(&signer.published()).unwrap())
                .collect())
        };
        let mut state = CacheState::default();
        let start = Instant::now();
        state.record(keys(0), start);
        let held: Vec<_> = state.keys.iter().map(Arc::downgrade).collect();
        let alive = || held.iter().map(|key| key.strong_count()).collect::<Vec<_>>();
        assert!(!state.is_due(start + RETRY) && state.is_due(start + REFRESH));

        state.record(keys(1), start);
        assert_eq!(alive(), [0, 1]);
        state
            .record(Err(ProviderError::TooManyKeys { limit: MAX_KEYS }), start + MAX_STALE - RETRY);
        assert!(alive() == [0, 1] && state.is_due(start + MAX_STALE));
        state.record(Err(ProviderError::TooManyKeys { limit: MAX_KEYS }), start + MAX_STALE);
        assert_eq!(alive(), [0, 0]);
    }
}
