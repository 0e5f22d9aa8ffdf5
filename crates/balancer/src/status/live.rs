//! What the parts of a running replica note for its report.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::pool::Family;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct BfdStatus {
    pub(crate) is_up: bool,
    /// How often the session has gone from up to down.
    pub(crate) failures: u64,
    pub(crate) problem: Option<String>,
}

#[derive(Clone)]
pub(crate) struct SessionState {
    pub(crate) is_established: bool,
    /// When the session last came up or went down.
    pub(crate) since: Timestamp,
    /// The families whose routes the router takes.
    pub(crate) families: Vec<Family>,
    /// Why the session is down.
    pub(crate) reason: Option<String>,
    /// Whether the reason is that one side refused the other's OPEN.
    pub(crate) was_open_refused: bool,
    pub(crate) failures: u64,
    pub(crate) bfd: Option<watch::Receiver<BfdStatus>>,
}

impl Default for SessionState {
    fn default() -> Self {
        Self {
            is_established: false,
            since: Timestamp::now(),
            families: Vec::new(),
            reason: Some("it is connecting".to_owned()),
            was_open_refused: false,
            failures: 0,
            bfd: None,
        }
    }
}

pub(crate) type SharedSessionState = Arc<Mutex<SessionState>>;

#[derive(Default)]
pub(crate) struct Status {
    /// The state of each BGP session, by the name of its peer.
    pub(crate) sessions: BTreeMap<String, SharedSessionState>,
    /// The addresses that this node answers for on layer 2.
    pub(crate) held: BTreeSet<IpAddr>,
    /// Why MetalLB's objects are refused. Only the replica that checks them knows this and the next field.
    pub(crate) refusal: Option<String>,
    pub(crate) object_warnings: Vec<String>,
    /// Why this replica cannot use the objects that were accepted.
    pub(crate) config_problem: Option<String>,
}

impl Status {
    pub(crate) fn problems(&self) -> Vec<String> {
        self.config_problem.iter().chain(&self.refusal).cloned().collect()
    }
}

pub(crate) type LiveStatus = Mutex<Status>;
