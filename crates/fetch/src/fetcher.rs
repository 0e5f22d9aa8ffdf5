//! Fetching each source once, however many objects follow it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_api::objects::{Credential, Origin};

use crate::checkout::Checkout;
use crate::error::Error;
use crate::http::Access;
use crate::remote::{Remote, Settings};

/// A [`Memory`] that has grown to this many entries is emptied.
const MAX_REMEMBERED: usize = 4096;

/// What was learnt about servers, and saves requests at the next check: protocols, tokens and ETags.
///
/// Use a new one whenever the credentials change.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<String, Box<dyn Any + Send>>>);

impl Memory {
    pub(crate) fn get<T: Clone + 'static>(&self, key: &str) -> Option<T> {
        self.0.lock().get(key)?.downcast_ref().cloned()
    }

    pub(crate) fn set(&self, key: String, value: impl Any + Send) {
        let mut all = self.0.lock();
        if all.len() >= MAX_REMEMBERED {
            all.clear();
        }
        all.insert(key, Box::new(value));
    }
}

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
    pub(crate) credentials: Vec<Credential>,
    /// Whether to use the logins of the user's own ssh, git, helm and docker.
    pub(crate) uses_local_logins: bool,
    pub(crate) memory: Arc<Memory>,
    versions: Results<Origin>,
    checkouts: Results<Arc<Checkout>>,
    histories: Results<bool>,
}

impl Fetcher {
    /// Creates a fetcher that logs in with these credentials and no others.
    pub fn new(credentials: Vec<Credential>, memory: Arc<Memory>) -> Self {
        Self {
            credentials,
            uses_local_logins: false,
            memory,
            versions: Results::new(),
            checkouts: Results::new(),
            histories: Results::new(),
        }
    }

    /// Creates a fetcher that logs in as the user's own ssh, git, helm and docker would.
    pub fn with_local_logins() -> Self {
        Self { uses_local_logins: true, ..Self::new(Vec::new(), Arc::default()) }
    }

    pub(crate) fn access<'a>(&'a self, settings: &'a Settings) -> Access<'a> {
        Access { fetcher: self, settings }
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

/// Runs a future to its end. It gets a thread and a runtime of its own, since the caller may be inside another
/// runtime.
pub(crate) fn block_on<T: Send>(
    work: impl Future<Output = Result<T, Error>> + Send,
) -> Result<T, Error> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::unavailable)?;
        let result = runtime.block_on(work);
        // A name lookup that hangs must not hold up the caller.
        runtime.shutdown_background();
        result
    };
    std::thread::scope(|scope| {
        scope.spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
