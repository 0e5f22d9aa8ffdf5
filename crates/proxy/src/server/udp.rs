//! Relays datagrams. Each client address has a session, with a socket of its own towards one endpoint.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::interval;
use tokio_util::task::AbortOnDropHandle;

use super::stream_record::StreamRecord;
use crate::backend::{Endpoint, Target};
use crate::clock;
use crate::metrics::Refusal;
use crate::table::{PortTable, StreamRule};
use crate::worker::SharedState;

const MAX_DATAGRAM_BYTES: usize = 65_535;
/// The limit on the sessions of all ports together.
const MAX_SESSIONS: i64 = 20_000;
const IDLE_TIME: Duration = Duration::from_secs(60);
/// The idle time while over half of the sessions are in use. A DNS client uses each of its ports only once.
const CROWDED_IDLE_TIME: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

thread_local! {
    /// All sessions of a thread read their replies into one buffer.
    static REPLY: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_DATAGRAM_BYTES]);
}

/// What the port's task shares with the task that relays a session's replies.
struct Session {
    /// The socket is connected, so only the endpoint can answer on it.
    socket: UdpSocket,
    endpoint: Arc<Endpoint>,
    /// When the session ends unless it is used, in [`clock::micros`].
    expires: AtomicU64,
    record: StreamRecord,
}

impl Session {
    fn open(shared: &Arc<SharedState>, rule: &StreamRule, client: SocketAddr) -> Option<Self> {
        let endpoint = rule.backends.by_weight()?.backend.as_ref()?.pick(None, &[])?.endpoint;
        let Target::Address(address) = endpoint.target else { return None };
        let any = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = std::net::UdpSocket::bind(SocketAddr::new(any, 0)).ok()?;
        socket.connect(address).and_then(|()| socket.set_nonblocking(true)).ok()?;
        let socket = UdpSocket::from_std(socket).ok()?;
        let client = client.ip().to_canonical();
        let mut record = StreamRecord::begin(shared.clone(), rule.route.clone(), client, "UDP");
        record.backend = Some(endpoint.target.clone());
        shared.metrics.udp_sessions.inc();
        Some(Self { socket, endpoint, expires: clock::micros_after(IDLE_TIME).into(), record })
    }

    /// Returns whether the rule still leads this client to the session's endpoint.
    fn is_valid(&self, rule: &StreamRule, client: SocketAddr) -> bool {
        let mut backends = rule.backends.weighted.iter().filter_map(|one| one.backend.as_ref());
        rule.serves(client.ip().to_canonical())
            && backends.any(|backend| backend.has(self.endpoint.id))
    }

    /// Ends the session, since its endpoint has refused a datagram.
    fn fail(&self) {
        self.endpoint.eject();
        self.expires.store(0, Relaxed);
    }

    async fn send(&self, datagram: &[u8]) {
        self.expires.store(clock::micros_after(IDLE_TIME), Relaxed);
        match self.socket.send(datagram).await {
            Ok(count) => drop(self.record.received.fetch_add(count as u64, Relaxed)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => self.fail(),
            Err(_) => {}
        }
    }

    async fn relay_replies(self: Arc<Self>, port: Weak<UdpSocket>, client: SocketAddr) {
        while let Ok(ready) = self.socket.ready(Interest::READABLE | Interest::ERROR).await {
            let relayed = REPLY.with_borrow_mut(|buffer| {
                let count = self.socket.try_recv(buffer)?;
                // A datagram for which the port has no room is dropped, as a router would drop it.
                let sent =
                    port.upgrade().and_then(|port| port.try_send_to(&buffer[..count], client).ok());
                Ok::<_, io::Error>(sent.unwrap_or(0))
            });
            match relayed {
                Ok(count) => {
                    self.endpoint.mark_healthy();
                    self.expires.store(clock::micros_after(IDLE_TIME), Relaxed);
                    self.record.sent.fetch_add(count as u64, Relaxed);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && !ready.is_error() => {}
                Err(_) => return self.fail(),
            }
            tokio::task::consume_budget().await;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.record.shared.metrics.udp_sessions.dec();
    }
}

struct Port {
    shared: Arc<SharedState>,
    socket: Arc<UdpSocket>,
    table: Arc<ArcSwap<PortTable>>,
    sessions: HashMap<SocketAddr, (Arc<Session>, AbortOnDropHandle<()>)>,
}

impl Port {
    fn session(&mut self, client: SocketAddr) -> Result<Arc<Session>, Refusal> {
        let table = self.table.load();
        let rule = table.stream_rule("").filter(|rule| rule.serves(client.ip().to_canonical()));
        let rule = rule.ok_or(Refusal::NoRoute)?;
        if let Some((session, _)) = self.sessions.get(&client)
            && session.expires.load(Relaxed) != 0
        {
            return Ok(session.clone());
        }
        if self.shared.metrics.udp_sessions.get() >= MAX_SESSIONS {
            return Err(Refusal::UdpSessions);
        }
        let session = Arc::new(Session::open(&self.shared, rule, client).ok_or(Refusal::NoRoute)?);
        let replies = session.clone().relay_replies(Arc::downgrade(&self.socket), client);
        self.sessions
            .insert(client, (session.clone(), AbortOnDropHandle::new(tokio::spawn(replies))));
        Ok(session)
    }

    fn sweep(&mut self) {
        let is_crowded = self.shared.metrics.udp_sessions.get() > MAX_SESSIONS / 2;
        let early = if is_crowded { IDLE_TIME - CROWDED_IDLE_TIME } else { Duration::ZERO };
        let now = clock::micros_after(early);
        let table = self.table.load();
        let rule = table.stream_rule("");
        self.sessions.retain(|client, (session, _)| {
            session.expires.load(Relaxed) > now
                && rule.is_some_and(|rule| session.is_valid(rule, *client))
        });
    }
}

pub(super) async fn serve(
    shared: Arc<SharedState>,
    socket: UdpSocket,
    table: Arc<ArcSwap<PortTable>>,
) -> Infallible {
    let socket = Arc::new(socket);
    let mut port = Port { shared, socket: socket.clone(), table, sessions: HashMap::new() };
    let mut sweeps = interval(SWEEP_INTERVAL);
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        tokio::select! {
            _ = sweeps.tick() => port.sweep(),
            received = socket.recv_from(&mut buffer) => {
                let Ok((count, client)) = received else { continue };
                match port.session(client) {
                    Ok(session) => session.send(&buffer[..count]).await,
                    Err(refusal) => port.shared.metrics.refuse(refusal),
                }
            }
        }
    }
}
