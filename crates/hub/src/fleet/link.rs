//! The state of one agent's link, at the hub's end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_api::{AgentId, Digest, InstanceId};
use towline_store::{LinkRecord, Revision};
use towline_tunnel::{MemoryBudget, Resumer};

use super::connection::MuxConnection;

/// The agent's process at the other end of a link.
#[derive(Clone, Copy)]
pub(crate) struct AgentProcess {
    pub(crate) agent: AgentId,
    pub(crate) instance: InstanceId,
    /// Whether no other process runs with this agent's identity.
    pub(crate) is_exclusive: bool,
}

pub(crate) struct Link {
    pub(crate) record: LinkRecord,
    pub(crate) process: AgentProcess,
    /// The digest of the CA that issued the agent's certificate.
    pub(crate) authority: Digest,
    pub(crate) connection: Arc<MuxConnection>,

    pub(crate) resumer: Arc<Resumer>,
    /// The fence of the link's lease, while the link has a lease.
    pub(crate) fence: Mutex<Option<Revision>>,
    /// A token that ends the link at once when it is cancelled.
    pub(crate) closed: CancellationToken,
    /// Whether the link takes no new requests, because its agent is stopping or the link has ended.
    is_retired: AtomicBool,
    /// Whether the link has been cut for so long that any other link is better.
    is_stalled: AtomicBool,
}

impl Link {
    pub(crate) fn new(
        record: LinkRecord,
        process: AgentProcess,
        authority: Digest,
        connection: Arc<MuxConnection>,
        resumer: Arc<Resumer>,
    ) -> Arc<Self> {
        Arc::new(Self {
            record,
            process,
            authority,
            connection,
            resumer,
            fence: Mutex::default(),
            closed: CancellationToken::new(),
            is_retired: AtomicBool::new(false),
            is_stalled: AtomicBool::new(false),
        })
    }

    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub(crate) fn set_stalled(&self, is_stalled: bool) {
        self.is_stalled.store(is_stalled, Ordering::Relaxed);
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.resumer.is_disconnected()
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.is_stalled.load(Ordering::Relaxed)
    }

    pub(crate) fn is_serving(&self) -> bool {
        !self.is_retired.load(Ordering::Relaxed) && !self.is_stalled()
    }
}

/// Limits the bytes that stalled readers may leave unread, on each link and on all together.
#[derive(Clone)]
pub(crate) struct BufferBudget {
    pub(crate) total: Arc<MemoryBudget>,
    pub(crate) bytes_per_link: usize,
}

impl BufferBudget {
    pub(crate) fn for_link(&self) -> Arc<MemoryBudget> {
        self.total.child(self.bytes_per_link)
    }
}
