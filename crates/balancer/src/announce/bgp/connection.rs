//! The task that keeps a session with one router: it dials, moves the session's bytes, and dials again.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};
use towline_api::ObjectName;
use towline_runtime::Backoff;

use super::error::{Code, ConnectionError, SessionError};
use super::session::Session;
use super::socket;
use crate::announce::bfd::{BfdHandle, BfdRuntime, Endpoints};
use crate::announce::host;
use crate::announce::plan::Routes;
use crate::config::{BfdProfile, Peer};
use crate::status::{SessionState, SharedSessionState};

/// How long the last bytes of a session may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A session that lasts this long counts as a success, so that one that fails at once is not redialled at
/// once.
const STABLE_TIME: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 16 * 1024;

/// Why a connection is told to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Shutdown,
    Reconfigured,
    Deconfigured,
}

/// What the announcer wants of a connection. It changes with no new session.
#[derive(Clone, PartialEq)]
pub(super) struct Desired {
    pub(super) routes: Arc<Routes>,
    pub(super) bfd: Option<BfdProfile>,
    pub(super) ending: Option<Ending>,
}

pub(super) struct Connection {
    pub(super) peer: Arc<Peer>,
    pub(super) node: ObjectName,
    pub(super) desired: watch::Receiver<Desired>,
    pub(super) state: SharedSessionState,
    pub(super) bfd_runtime: BfdRuntime,
    /// The BFD session. It outlives BGP sessions, as the router's does.
    pub(super) bfd: Option<BfdHandle>,
    pub(super) has_been_established: bool,
}

/// Sends the session's last bytes, and closes the connection in good order. Closing with bytes unread would
/// reset it, and the router might never see the notification.
async fn close(mut stream: TcpStream, session: &mut Session) {
    let finish = async {
        stream.write_all(session.output()).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(CLOSE_TIMEOUT, finish).await;
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

async fn bfd_failure(bfd: &mut Option<BfdHandle>) {
    match bfd {
        Some(bfd) => bfd.failure().await,
        None => std::future::pending().await,
    }
}

impl Connection {
    pub(super) async fn run(mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(500), self.peer.connect_interval);
        let mut wait = Duration::ZERO;
        loop {
            let dial = async {
                sleep(wait).await;
                socket::connect(&self.peer).await
            };
            let connected = tokio::select! {
                connected = dial => connected,
                _ = self.desired.wait_for(|desired| desired.ending.is_some()) => break,
            };
            let began = Instant::now();
            let ended = match connected {
                Ok(stream) => self.converse(stream).await,
                Err(error) => Err(error),
            };
            let Err(error) = ended else { break };
            if began.elapsed() >= STABLE_TIME {
                backoff.reset();
            }
            self.report_down(&error);
            wait = backoff.next_wait();
        }
        // BFD ends after TCP has, or the router would take a graceful restart for a failure.
        if let Some(bfd) = self.bfd.take() {
            bfd.stop().await;
        }
    }

    fn report_down(&self, error: &ConnectionError) {
        let mut state = self.state.lock();
        // After it has refused an OPEN, a router shuts the node out for a while. The first cause still holds.
        let is_explained = matches!(error, ConnectionError::Unwelcome(_)) && state.was_open_refused;
        if is_explained {
            return;
        }
        let reason = Some(error.to_string());
        if state.reason != reason {
            tracing::warn!("the BGP session with {} is down: {error}", self.peer.name);
        }
        if state.is_established {
            state.failures += 1;
            state.since = jiff::Timestamp::now();
        }
        let was_open_refused = !state.is_established
            && matches!(error, ConnectionError::Session(error) if *error != SessionError::HoldTimerExpired);
        *state = SessionState {
            is_established: false,
            families: Vec::new(),
            reason,
            was_open_refused,
            ..state.clone()
        };
    }

    fn report_established(&mut self, session: &Session, local: IpAddr) {
        self.has_been_established = true;
        tracing::info!("the BGP session with {} is established, from {local}", self.peer.name);
        let mut state = self.state.lock();
        *state = SessionState {
            is_established: true,
            since: jiff::Timestamp::now(),
            families: session.families(),
            reason: None,
            was_open_refused: false,
            ..state.clone()
        };
    }

    /// Starts, changes or stops the BFD session, to match `profile`.
    async fn set_bfd(&mut self, profile: Option<BfdProfile>, local: IpAddr) {
        let peer = self.peer.address.ip();
        let follows_router = self.peer.is_internal() && !self.peer.is_multihop;
        let is_multihop = self.peer.is_multihop || follows_router && !host::is_neighbour(peer);
        let endpoints = Endpoints { local, peer, is_multihop, follows_router };
        if let Some(outdated) =
            self.bfd.take_if(|bfd| profile.is_none() || bfd.endpoints() != endpoints)
        {
            outdated.stop().await;
        }
        match (&self.bfd, profile) {
            (Some(bfd), Some(profile)) => bfd.set_profile(profile),
            (None, Some(profile)) => self.bfd = Some(self.bfd_runtime.start(endpoints, profile)),
            (_, None) => {}
        }
        self.state.lock().bfd = self.bfd.as_ref().map(BfdHandle::status);
    }

    /// Runs a session until it fails, or is told to end.
    async fn converse(&mut self, mut stream: TcpStream) -> Result<(), ConnectionError> {
        let local = stream.local_addr().map_err(ConnectionError::Lost)?.ip();
        let siblings = host::siblings(local).map_err(ConnectionError::CannotConnect)?;
        let identity = socket::identity(&self.peer, &self.node, local, &siblings);
        let mut session =
            Session::new(self.peer.clone(), identity, !self.has_been_established, Instant::now());
        let ending = match self.exchange(&mut stream, &mut session, local).await {
            Ok(ending) => ending,
            Err(ConnectionError::Lost(_)) if !session.is_established() => {
                return Err(ConnectionError::Unwelcome(local));
            }
            Err(error @ ConnectionError::Lost(_)) => return Err(error),
            Err(error) => {
                close(stream, &mut session).await;
                return Err(error);
            }
        };
        match ending {
            Ending::Deconfigured => session.cease(Code::DECONFIGURED),
            // A connection that closes with no notification is a restart, and the router keeps the routes.
            _ if self.peer.restarts_gracefully => {}
            Ending::Shutdown => session.cease(Code::SHUTDOWN),
            Ending::Reconfigured => session.cease(Code::RECONFIGURED),
        }
        close(stream, &mut session).await;
        Ok(())
    }

    async fn exchange(
        &mut self,
        stream: &mut TcpStream,
        session: &mut Session,
        local: IpAddr,
    ) -> Result<Ending, ConnectionError> {
        let (mut reader, mut writer) = stream.split();
        let mut buffer = vec![0; READ_BYTES];
        let mut profile = None;
        self.desired.mark_changed();
        self.bfd.iter_mut().for_each(BfdHandle::forget_failures);
        loop {
            let deadline = session.deadline();
            let was_established = session.is_established();
            let output = session.output();
            // Bytes that have arrived go before the timers, so that a pause of this process expires nothing.
            tokio::select! {
                biased;
                changed = self.desired.changed() => {
                    let Desired { routes, bfd, ending } = self.desired.borrow_and_update().clone();
                    if let Some(ending) = ending.or(changed.err().map(|_| Ending::Shutdown)) {
                        return Ok(ending);
                    }
                    session.set_routes(routes);
                    if profile.replace(bfd) != Some(bfd) {
                        self.set_bfd(bfd, local).await;
                    }
                }
                () = bfd_failure(&mut self.bfd) => {
                    session.cease(Code::BFD_DOWN);
                    return Err(ConnectionError::BfdDown);
                }
                written = writer.write(output), if !output.is_empty() => {
                    session.sent(written.map_err(ConnectionError::Lost)?);
                }
                read = reader.read(&mut buffer) => match read.map_err(ConnectionError::Lost)? {
                    0 => return Err(ConnectionError::Lost(io::Error::new(ErrorKind::UnexpectedEof, "the router closed it"))),
                    count => {
                        session.receive(&buffer[..count], Instant::now())?;
                        session.tick(Instant::now())?;
                    }
                },
                () = until(deadline) => session.tick(Instant::now())?,
            }
            if session.is_established() && !was_established {
                self.report_established(session, local);
            }
        }
    }
}
