//! What every request to a source needs: logins, settings, and what is known of its server.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use towline_api::objects::Credential;

use crate::error::Error;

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

/// The settings that a source passes on to all that it refers to: submodules, dependencies and remote bases.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// CA certificates in PEM, which are trusted beside the system's.
    pub(crate) ca: String,
    pub(crate) timeout: Duration,
    /// Whether requests may go to this machine. A source elsewhere must not be able to send them there.
    pub(crate) allows_loopback: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { ca: String::new(), timeout: Duration::from_secs(60), allows_loopback: true }
    }
}

/// What the requests to all sources share.
pub(crate) struct Client {
    pub(crate) credentials: Vec<Credential>,
    /// Whether to use the logins of the user's own ssh, git, helm and docker.
    pub(crate) uses_local_logins: bool,
    pub(crate) memory: Arc<Memory>,
}

/// A client, with the settings of one source.
pub(crate) struct Access<'a> {
    pub(crate) client: &'a Arc<Client>,
    pub(crate) settings: &'a Settings,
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
