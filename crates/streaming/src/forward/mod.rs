//! Forwarding a local port to a Service or a workload. Each connection finds its own pod, so the local port
//! outlives pods, agents and links.

mod error;
mod target;
mod tunnel;

use std::convert::Infallible;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use towline_kube::Client;
use towline_runtime::Backoff;

pub use self::error::ForwardError;
use self::target::Destination;
pub use self::target::{ForwardTarget, RemotePort};
use self::tunnel::Tunnel;

/// How long a chosen pod is used before it is checked again.
const CHOICE_TIME: Duration = Duration::from_secs(1);
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);
/// The most connections of one port at once. Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 1000;

/// Something that a user of a [`PortForward`] should know.
#[derive(Debug)]
pub enum ForwardEvent<'a> {
    /// New connections go to this pod from now on.
    Chose {
        /// The pod's name.
        pod: &'a str,
        /// The port in the pod.
        port: NonZeroU16,
    },
    /// A connection is held, for this reason.
    Waiting(&'a ForwardError),
    /// A connection has failed.
    Failed(&'a ForwardError),
}

type Reporter = Box<dyn Fn(ForwardEvent<'_>) + Send + Sync>;

#[derive(Default)]
struct Choice {
    destination: Option<Destination>,
    /// When the destination was last found to be ready. It is `None` after a failure.
    checked: Option<Instant>,
}

/// Forwards connections to one port of one Service, workload or pod.
pub struct PortForward {
    client: Arc<Client>,
    target: ForwardTarget,
    port: RemotePort,
    max_wait: Duration,
    report: Reporter,
    choice: Mutex<Choice>,
}

impl PortForward {
    /// Describes the forward, and sends nothing. A connection waits up to `max_wait` for a pod.
    pub fn new(
        client: Arc<Client>,
        target: ForwardTarget,
        port: RemotePort,
        max_wait: Duration,
        report: impl Fn(ForwardEvent<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self { client, target, port, max_wait, report: Box::new(report), choice: Mutex::default() }
    }

    /// Checks that the target exists and has the port, and returns the port's number.
    pub async fn check(&self) -> Result<NonZeroU16, ForwardError> {
        self.target.check(&self.client, &self.port).await
    }

    async fn choose(&self) -> Result<Destination, ForwardError> {
        let mut choice = self.choice.lock().await;
        if let Choice { destination: Some(destination), checked: Some(checked) } = &*choice
            && checked.elapsed() < CHOICE_TIME
        {
            return Ok(destination.clone());
        }
        let found = self.target.find(&self.client, &self.port, choice.destination.as_ref()).await?;
        if choice.destination.as_ref() != Some(&found) {
            (self.report)(ForwardEvent::Chose { pod: &found.pod, port: found.port });
        }
        *choice = Choice { destination: Some(found.clone()), checked: Some(Instant::now()) };
        Ok(found)
    }

    async fn try_open(&self) -> Result<Tunnel, ForwardError> {
        let destination = self.choose().await?;
        let opening = Tunnel::open(&self.client, &self.target.namespace, &destination);
        let opened = timeout(OPEN_TIMEOUT, opening).await;
        let opened =
            opened.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
        if opened.is_err() {
            self.choice.lock().await.checked = None;
        }
        opened
    }

    async fn open(&self) -> Result<Tunnel, ForwardError> {
        let deadline = Instant::now() + self.max_wait;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut has_reported = false;
        loop {
            let error = match self.try_open().await {
                Err(error) if error.is_transient() => error,
                settled => return settled,
            };
            if timeout_at(deadline, backoff.wait()).await.is_err() || Instant::now() >= deadline {
                return Err(error);
            }
            if !std::mem::replace(&mut has_reported, true) {
                (self.report)(ForwardEvent::Waiting(&error));
            }
        }
    }

    async fn carry(self: Arc<Self>, mut local: TcpStream) {
        let _ = local.set_nodelay(true);
        let carried = async { self.open().await?.carry(&mut local).await }.await;
        if let Err(error) = carried {
            // A reset tells the local program that what it has read may not be all.
            let _ = local.set_zero_linger();
            self.choice.lock().await.checked = None;
            (self.report)(ForwardEvent::Failed(&error));
        }
    }

    /// Forwards each connection that `listener` accepts.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((local, _)) => drop(connections.spawn(self.clone().carry(local))),
                    // The process has probably run out of files, and may get some back.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }
}
