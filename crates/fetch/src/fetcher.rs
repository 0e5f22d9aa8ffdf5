//! Fetching each source once, however many objects follow it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_api::objects::{Credential, Origin};

use crate::access::{Access, Client, Memory, Settings};
use crate::checkout::Checkout;
use crate::error::Error;
use crate::remote::Remote;

/// The results of one kind of call, by their keys.
struct Results<T>(Mutex<HashMap<String, Result<T, Error>>>);

impl<T: Clone> Results<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get_or(&self, key: String, call: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let known = self.0.lock().get(&key).cloned();
        known.unwrap_or_else(|| {
            let result = call();
            self.0.lock().insert(key, result.clone());
            result
        })
    }
}

/// Fetches sources for one check or one command. It asks each source once, and keeps its checkouts until it
/// is dropped.
pub struct Fetcher {
    client: Arc<Client>,
    versions: Results<Origin>,
    checkouts: Results<Arc<Checkout>>,
    histories: Results<bool>,
}

impl Fetcher {
    fn of(client: Client) -> Self {
        Self {
            client: Arc::new(client),
            versions: Results::new(),
            checkouts: Results::new(),
            histories: Results::new(),
        }
    }

    /// Creates a fetcher that logs in with these credentials and no others.
    pub fn new(credentials: Vec<Credential>, memory: Arc<Memory>) -> Self {
        Self::of(Client { credentials, uses_local_logins: false, memory })
    }

    /// Creates a fetcher that logs in as the user's own ssh, git, helm and docker would.
    pub fn with_local_logins() -> Self {
        Self::of(Client {
            credentials: Vec::new(),
            uses_local_logins: true,
            memory: Arc::default(),
        })
    }

    pub(crate) fn access<'a>(&'a self, settings: &'a Settings) -> Access<'a> {
        Access { client: &self.client, settings }
    }

    /// Returns the version that a source has now.
    pub fn resolve(&self, remote: &Remote) -> Result<Origin, Error> {
        self.versions.get_or(remote.key(), || {
            let resolved = remote.source.resolve(&self.access(&remote.settings));
            resolved.map_err(|error| error.context(format_args!("cannot check {}", remote.url())))
        })
    }

    /// Returns the files of the version that [`Self::resolve`] gives.
    pub fn checkout(&self, remote: &Remote) -> Result<Arc<Checkout>, Error> {
        self.checkouts.get_or(remote.key(), || {
            let version = self.resolve(remote)?;
            let checkout = remote.source.download(&self.access(&remote.settings), version);
            checkout
                .map(Arc::new)
                .map_err(|error| error.context(format_args!("cannot fetch {}", remote.url())))
        })
    }

    /// Returns false if the source's branch or tag was forced to a commit that does not descend from `older`.
    pub fn continues(&self, remote: &Remote, older: &Origin) -> Result<bool, Error> {
        self.histories.get_or(format!("{} {older:?}", remote.key()), || {
            let newer = self.checkout(remote)?;
            let answer = remote.source.continues(&self.access(&remote.settings), &newer, older);
            answer.map_err(|error| {
                error.context(format_args!("cannot read the history of {}", remote.url()))
            })
        })
    }
}
