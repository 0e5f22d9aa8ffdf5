//! Remembers an auth server's verdicts, under the rules by which nginx caches responses.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use http::response::Parts;
use http::{HeaderMap, header};
use parking_lot::Mutex;
use towline_api::Digest;

use crate::headers::tokens;
use crate::script::{ScriptState, Template};

/// The limit on the verdicts of all routes together, counted by their headers.
const MAX_BYTES: usize = 32 << 20;
/// What an entry is assumed to take besides its headers.
const ENTRY_BYTES: usize = 512;

/// For how long the verdicts with some statuses are kept. An empty list means every status.
pub type Lifetime = (Vec<u16>, Duration);

/// The cache of one rule.
pub struct AuthCache {
    key: Template,
    lifetimes: Vec<Lifetime>,
    /// Keeps the entries of different rules apart, and those of a rule from before it was changed.
    id: u64,
}

struct Entry {
    verdict: Arc<Parts>,
    expires: Instant,
    bytes: usize,
}

#[derive(Default)]
struct Entries {
    all: HashMap<Digest, Entry>,
    bytes: usize,
}

static ENTRIES: LazyLock<Mutex<Entries>> = LazyLock::new(Mutex::default);

impl Entries {
    /// Drops the half of the entries that would expire first, and all that have expired.
    fn make_room(&mut self) {
        let mut times = Vec::from_iter(self.all.values().map(|entry| entry.expires));
        let middle = times.len() / 2;
        let limit = Instant::now().max(*times.select_nth_unstable(middle).1);
        self.all.retain(|_, entry| entry.expires > limit);
        self.bytes = self.all.values().map(|entry| entry.bytes).sum();
    }
}

/// Copies headers, since the originals share the buffer of a whole connection.
fn detached(headers: &HeaderMap) -> HeaderMap {
    let copy = |value: &http::HeaderValue| http::HeaderValue::from_bytes(value.as_bytes()).ok();
    headers.iter().filter_map(|(name, value)| Some((name.clone(), copy(value)?))).collect()
}

impl AuthCache {
    /// Creates a cache in which requests with equal values of `key` share a verdict.
    pub fn new(key: Template, lifetimes: Vec<Lifetime>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { key, lifetimes, id: NEXT.fetch_add(1, Relaxed) }
    }

    /// Returns the request's key, or `None` if the key's variables are all empty.
    ///
    /// A key that forgets a credential would give one client's verdict to all. So the credentials are always
    /// part of it, and so are the cookies unless the key chooses among them.
    pub(super) fn key(&self, host: &str, state: &mut ScriptState) -> Option<Digest> {
        let own = Some(self.key.fill(state)).filter(|own| !own.is_empty())?;
        let names_cookies = self.key.as_str().to_ascii_lowercase().contains("cookie");
        let cookies = state.headers.get_all(header::COOKIE).into_iter().filter(|_| !names_cookies);
        let credentials = state.headers.get_all(header::AUTHORIZATION).into_iter().chain(cookies);
        let mut key = format!("{} {host} {:?} ", self.id, Vec::from_iter(credentials)).into_bytes();
        key.extend(own);
        Some(towline_pki::digest(&key))
    }

    pub(super) fn get(key: &Digest) -> Option<Arc<Parts>> {
        let entries = ENTRIES.lock();
        let fresh = entries.all.get(key).filter(|entry| entry.expires > Instant::now());
        fresh.map(|entry| entry.verdict.clone())
    }

    /// Returns how long a verdict may be kept. The auth server's `Cache-Control` can shorten that.
    fn lifetime(&self, verdict: &Parts) -> Option<Duration> {
        let status = verdict.status.as_u16();
        let is_listed =
            |(statuses, _): &&Lifetime| statuses.is_empty() || statuses.contains(&status);
        let mut lifetime = self.lifetimes.iter().find(is_listed)?.1;
        for directive in tokens(&verdict.headers, &header::CACHE_CONTROL) {
            match directive.to_ascii_lowercase().split('=').collect::<Vec<_>>()[..] {
                ["no-store" | "no-cache" | "private", ..] => return None,
                ["max-age" | "s-maxage", seconds] => {
                    lifetime = lifetime.min(Duration::from_secs(seconds.parse().ok()?));
                }
                _ => {}
            }
        }
        let is_personal =
            [header::SET_COOKIE, header::VARY].iter().any(|it| verdict.headers.contains_key(it));
        Some(lifetime).filter(|_| !is_personal)
    }

    pub(super) fn put(&self, key: Digest, verdict: &Parts) {
        let Some(lifetime) = self.lifetime(verdict) else { return };
        let sizes =
            verdict.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 128);
        let bytes = ENTRY_BYTES + sizes.sum::<usize>();
        let (mut copy, ()) = http::Response::new(()).into_parts();
        copy.status = verdict.status;
        copy.headers = detached(&verdict.headers);
        let entry = Entry { verdict: Arc::new(copy), expires: Instant::now() + lifetime, bytes };
        let mut entries = ENTRIES.lock();
        let replaced = entries.all.insert(key, entry).map_or(0, |earlier| earlier.bytes);
        entries.bytes = entries.bytes + bytes - replaced;
        if entries.bytes > MAX_BYTES {
            entries.make_room();
        }
    }
}
