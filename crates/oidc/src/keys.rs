//! One issuer's keys: kept in memory, and fetched again at a limited rate.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use towline_api::objects::IssuerUrl;
use towline_api::{WebUrl, printable};

use crate::provider::Provider;
use crate::{Key, Unverified};

/// However many unknown keys are shown, there is one fetch in this time, after a first few.
const FETCH_SPACING: Duration = Duration::from_secs(10);
const FETCH_BURST: u32 = 3;
/// So that a key which the issuer withdraws stops working.
const REFRESH: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(30);
/// How long keys are used while the issuer cannot be reached.
const KEPT: Duration = Duration::from_secs(86_400);
const MAX_KEYS: usize = 100;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The token is at fault.
    #[error("{0}")]
    Refused(String),
    #[error("the token cannot be checked: {0}")]
    Unavailable(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Health {
    pub keys: usize,
    /// Why the last fetch failed.
    pub problem: Option<String>,
}

/// When to fetch, and what came of it. It has no I/O and no clock.
#[derive(Default)]
struct Ring {
    keys: Vec<Arc<Key>>,
    fetched: Option<Instant>,
    /// When the last fetch began that has ended.
    tried: Option<Instant>,
    problem: Option<String>,
    /// Each fetch puts this later by the spacing.
    busy_until: Option<Instant>,
}

impl Ring {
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

    fn take(&mut self, fetched: Result<Vec<Key>, String>, began: Instant) {
        self.tried = Some(began);
        match fetched {
            Ok(keys) => {
                let kept = |key: Key| {
                    self.keys
                        .iter()
                        .find(|old| old.published == key.published)
                        .cloned()
                        .unwrap_or_else(|| Arc::new(key))
                };
                (self.keys, self.fetched, self.problem) =
                    (keys.into_iter().map(kept).collect(), Some(began), None);
            }
            Err(problem) => {
                self.keys.retain(|_| self.fetched.is_some_and(|fetched| began < fetched + KEPT));
                self.problem = Some(problem);
            }
        }
    }
}

pub struct Keys {
    provider: Provider,
    ring: Mutex<Ring>,
    /// Locked during a fetch. It is where the keys were last found.
    address: tokio::sync::Mutex<Option<WebUrl>>,
}

impl Keys {
    /// It fetches nothing yet. An error is about `ca`.
    pub fn new(url: &IssuerUrl, ca: &str) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self {
            provider: Provider::new(url, ca)?,
            ring: Mutex::default(),
            address: tokio::sync::Mutex::default(),
        }))
    }

    pub fn health(&self) -> Health {
        let ring = self.ring.lock();
        Health { keys: ring.keys.len(), problem: ring.problem.clone() }
    }

    /// The key that signed `token`. Only this holds it for long, so it is dropped once it is withdrawn.
    pub async fn check(self: &Arc<Self>, token: &Unverified<'_>) -> Result<Arc<Key>, KeyError> {
        let find = || {
            let named: Vec<_> =
                self.ring.lock().keys.iter().filter(|key| token.names(key)).cloned().collect();
            (!named.is_empty(), named.into_iter().find(|key| token.is_signed_by(key)))
        };
        if let (_, Some(key)) = find() {
            return Ok(key);
        }
        // An issuer may also replace a key and keep its id.
        self.fetch(false).await;
        let url = &self.provider.url;
        match (find(), self.health().problem, &token.key_id) {
            ((_, Some(key)), ..) => Ok(key),
            ((false, _), Some(problem), _) => Err(KeyError::Unavailable(problem)),
            ((false, _), None, Some(id)) => Err(KeyError::Refused(format!(
                "the token's key \"{}\" is not among those of {url}",
                printable(id, 80)
            ))),
            _ => Err(KeyError::Refused(format!("the token's signature is not one by {url}"))),
        }
    }

    /// Fetches the keys if they are due, or have never been fetched.
    pub async fn refresh(self: &Arc<Self>) {
        if self.ring.lock().is_due(Instant::now()) {
            self.fetch(true).await;
        }
    }

    /// Fetches them now, as the rate allows, unless all is well.
    pub async fn mend(self: &Arc<Self>) {
        if !matches!(self.health(), Health { keys: 1.., problem: None }) {
            self.fetch(true).await;
        }
    }

    /// In a task that ends with the fetch's deadline, so that callers who hang up cannot use up the rate.
    async fn fetch(self: &Arc<Self>, rediscover: bool) {
        let (keys, before) = (self.clone(), self.ring.lock().tried);
        let _ = tokio::spawn(async move { keys.fetch_unless_done(before, rediscover).await }).await;
    }

    /// Those who wait for one fetch share it.
    async fn fetch_unless_done(&self, before: Option<Instant>, rediscover: bool) {
        let mut address = self.address.lock().await;
        let began = Instant::now();
        let is_wanted = self.ring.lock().tried == before;
        if !is_wanted || !self.ring.lock().may_fetch(began) {
            return;
        }
        let fetched = self.download(address.take().filter(|_| !rediscover)).await;
        let (url, earlier) = (&self.provider.url, self.health().problem);
        match &fetched {
            Err(problem) if earlier.as_ref() != Some(problem) => {
                tracing::warn!("the keys of {url} are not up to date: {problem}")
            }
            Ok(_) if earlier.is_some() => tracing::info!("the keys of {url} are up to date again"),
            _ => {}
        }
        *address = fetched.as_ref().ok().map(|(found, _)| found.clone());
        self.ring.lock().take(fetched.map(|(_, keys)| keys), began);
    }

    async fn download(&self, known: Option<WebUrl>) -> Result<(WebUrl, Vec<Key>), String> {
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
            return Err(format!("it publishes more keys than the limit of {MAX_KEYS}"));
        }
        Ok((address, keys.iter().filter_map(Key::read).collect()))
    }
}

#[cfg(test)]
mod tests {
    use towline_testkit::Signer;

    use super::*;

    #[test]
    fn after_a_burst_fetches_keep_their_distance() {
        let (mut ring, start) = (Ring::default(), Instant::now());
        let allowed = |ring: &mut Ring, seconds: std::ops::Range<u64>| {
            seconds
                .filter(|at| ring.may_fetch(start + Duration::from_secs(*at)))
                .collect::<Vec<_>>()
        };
        assert_eq!(allowed(&mut ring, 0..35), [0, 1, 2, 10, 20, 30]);
        assert_eq!(allowed(&mut ring, 1000..1005), [1000, 1001, 1002]);
    }

    #[test]
    fn a_key_lasts_until_it_is_withdrawn_or_a_day_out_of_reach() {
        let signers = ["a", "b"].map(|id| Signer::new("EdDSA", id).unwrap());
        let keys = |from: usize| {
            Ok(signers[from..]
                .iter()
                .map(|signer| Key::read(&signer.published()).unwrap())
                .collect())
        };
        let (mut ring, start) = (Ring::default(), Instant::now());
        ring.take(keys(0), start);
        let held: Vec<_> = ring.keys.iter().map(Arc::downgrade).collect();
        let alive = || held.iter().map(|key| key.strong_count()).collect::<Vec<_>>();
        assert!(!ring.is_due(start + RETRY) && ring.is_due(start + REFRESH));

        ring.take(keys(1), start);
        assert_eq!(alive(), [0, 1]);
        ring.take(Err("down".into()), start + KEPT - RETRY);
        assert!(alive() == [0, 1] && ring.is_due(start + KEPT));
        ring.take(Err("down".into()), start + KEPT);
        assert_eq!(alive(), [0, 0]);
    }
}
