//! BFD, by which a router finds within a second that a node is dead.
//!
//! The sessions have a thread of their own. On the main thread, one long list of Services could delay their
//! packets enough for a healthy node to seem dead.

mod packet;
mod session;
mod sockets;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, sleep_until};

pub use self::packet::Packet;
use self::session::Session;
pub(crate) use self::sockets::Endpoints;
use self::sockets::Sockets;
use crate::config::BfdProfile;
use crate::status::BfdStatus;

const REOPEN_INTERVAL: Duration = Duration::from_secs(5);
/// How long a session with no timer sleeps.
const IDLE_TIME: Duration = Duration::from_secs(3600);
/// The last packet is sent this often, as one may be lost.
const LAST_PACKETS: usize = 3;

/// The thread that runs the sessions. It ends with the last clone.
#[derive(Clone)]
pub(crate) struct BfdRuntime {
    handle: Handle,
    _keeps_thread: Arc<oneshot::Sender<()>>,
}

impl BfdRuntime {
    pub(crate) fn new() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (sender, dropped) = oneshot::channel();
        std::thread::Builder::new()
            .name("bfd".to_owned())
            .spawn(move || _ = runtime.block_on(dropped))?;
        Ok(Self { handle, _keeps_thread: Arc::new(sender) })
    }

    pub(crate) fn start(&self, endpoints: Endpoints, profile: BfdProfile) -> BfdHandle {
        let (profile, profiles) = watch::channel(profile);
        let (reporter, status) = watch::channel(BfdStatus::default());
        let task = self.handle.spawn(run(endpoints, profiles, reporter));
        BfdHandle { endpoints, profile, status, seen_failures: 0, task }
    }
}

/// A running session. It ends when this handle is dropped.
pub(crate) struct BfdHandle {
    endpoints: Endpoints,
    profile: watch::Sender<BfdProfile>,
    status: watch::Receiver<BfdStatus>,
    seen_failures: u64,
    task: JoinHandle<()>,
}

impl BfdHandle {
    pub(crate) fn endpoints(&self) -> Endpoints {
        self.endpoints
    }

    pub(crate) fn status(&self) -> watch::Receiver<BfdStatus> {
        self.status.clone()
    }

    pub(crate) fn set_profile(&self, profile: BfdProfile) {
        self.profile.send_replace(profile);
    }

    pub(crate) fn forget_failures(&mut self) {
        self.seen_failures = self.status.borrow().failures;
    }

    /// Waits until the session goes from up to down. One that has never been up does not fail, as the router
    /// may have no BFD (RFC 5882, section 4.1).
    pub(crate) async fn failure(&mut self) {
        if self.status.wait_for(|status| status.failures > self.seen_failures).await.is_err() {
            std::future::pending().await
        }
    }

    /// Ends the session, and waits until the router has been told.
    pub(crate) async fn stop(self) {
        drop(self.profile);
        let _ = self.task.await;
    }
}

async fn run(
    endpoints: Endpoints,
    mut profiles: watch::Receiver<BfdProfile>,
    reporter: watch::Sender<BfdStatus>,
) {
    let report = |next: BfdStatus| {
        reporter.send_if_modified(|status| std::mem::replace(status, next.clone()) != next);
    };
    let mut sockets = loop {
        match Sockets::open(endpoints) {
            Ok(sockets) => break sockets,
            Err(error) => {
                let problem = format!("cannot open its UDP port: {error}");
                report(BfdStatus { problem: Some(problem), ..BfdStatus::default() });
            }
        }
        tokio::select! {
            () = sleep(REOPEN_INTERVAL) => {}
            Err(_) = profiles.changed() => return,
        }
    };
    let mut profile = *profiles.borrow_and_update();
    let mut session =
        Session::new(profile, u64::from_be_bytes(towline_pki::random()), Instant::now());
    loop {
        while let Some(packet) = session.poll(Instant::now()) {
            sockets.send(packet);
        }
        let problem = (!session.has_heard_router())
            .then(|| format!("the router sends nothing to the UDP port {}", sockets.port()));
        report(BfdStatus { is_up: session.is_up(), failures: session.failures, problem });
        let deadline = session.deadline().unwrap_or_else(|| Instant::now() + IDLE_TIME);
        tokio::select! {
            biased;
            changed = profiles.changed() => {
                if changed.is_err() {
                    break;
                }
                profile = *profiles.borrow_and_update();
                session.set_profile(profile);
            }
            packet = sockets.receive(profile.minimum_ttl) => session.receive(packet, Instant::now()),
            () = sleep_until(deadline.into()) => {}
        }
    }
    let last = session.shut_down();
    (0..LAST_PACKETS).for_each(|_| sockets.send(last));
}
