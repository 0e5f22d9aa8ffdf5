//! A TCP proxy on loopback that breaks as networks do.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

/// A connection that has reached its lifetime, and carries no data, is cut after this much more time.
const CUT_GRACE: Duration = Duration::from_millis(50);
const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 4096;

#[derive(Clone, Default)]
struct Settings {
    targets: Vec<u16>,
    lifetime: Option<Duration>,
    delay: Duration,
    /// The rate limit, in bytes a second.
    rate: Option<u32>,
    is_black_hole: bool,
}

#[derive(Default)]
struct Shared {
    settings: Mutex<Settings>,
    /// Counters that are raised to cut, or to black-hole, every open connection.
    cut: watch::Sender<u32>,
    black_hole: watch::Sender<u32>,
    connections: AtomicU32,
    bytes: AtomicU64,
}

impl Shared {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A TCP proxy that injects faults. Each connection goes to the first target that accepts it. A changed
/// setting applies only to new connections.
pub struct FaultProxy {
    /// The loopback port on which the proxy listens.
    pub port: u16,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl FaultProxy {
    /// Starts a proxy to these loopback ports.
    pub fn to(targets: &[u16]) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let port = crate::free_port()?;
        let shared = Arc::new(Shared::default());
        shared.settings().targets = targets.to_vec();
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, port)))?;
        let accepting = shared.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(proxy_connection(accepting.clone(), socket));
            }
        });
        Ok(Self { port, shared, _runtime: runtime })
    }

    /// Returns the proxy's address as an `https` URL.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Replaces the ports that new connections go to.
    pub fn set_targets(&self, targets: &[u16]) {
        self.shared.settings().targets = targets.to_vec();
    }

    /// Delays data by this long in each direction.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.settings().delay = delay;
    }

    /// Limits each direction of a connection to this many bytes a second.
    pub fn set_rate(&self, rate: u32) {
        self.shared.settings().rate = Some(rate);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.cut.send_modify(|count| *count += 1);
    }

    /// Cuts every open connection, and cuts each later one at this age, at a random byte of the passing data.
    pub fn cut_every(&self, lifetime: Duration) {
        self.shared.settings().lifetime = Some(lifetime);
        self.cut();
    }

    /// Makes open connections stay open and never pass data again. New ones do the same until [`Self::heal`].
    pub fn black_hole(&self) {
        self.shared.settings().is_black_hole = true;
        self.shared.black_hole.send_modify(|count| *count += 1);
    }

    /// Lets new connections pass data again after [`Self::black_hole`].
    pub fn heal(&self) {
        self.shared.settings().is_black_hole = false;
    }

    /// Returns how many bytes the proxy has read, in both directions together.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(Ordering::Relaxed)
    }

    /// Returns how many connections the proxy has accepted.
    pub fn connections(&self) -> u32 {
        self.shared.connections.load(Ordering::Relaxed)
    }
}

async fn connect(targets: &[u16]) -> io::Result<TcpStream> {
    for port in targets {
        if let Ok(socket) = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await {
            return Ok(socket);
        }
    }
    Err(io::ErrorKind::ConnectionRefused.into())
}

async fn proxy_connection(shared: Arc<Shared>, mut client: TcpStream) -> io::Result<()> {
    let mut cut = shared.cut.subscribe();
    let mut black_hole = shared.black_hole.subscribe();
    let settings = shared.settings().clone();
    let seed = shared.connections.fetch_add(1, Ordering::Relaxed);
    if settings.is_black_hole {
        return std::future::pending().await;
    }
    let mut server = connect(&settings.targets).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let cut_at = settings.lifetime.map(|lifetime| Instant::now() + lifetime);
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let forward = |from, to| {
        forward(from, to, &settings, &shared.bytes, cut_at, fastrand::Rng::with_seed(seed.into()))
    };
    tokio::select! {
        biased;
        _ = cut.changed() => Ok(()),
        _ = black_hole.changed() => std::future::pending().await,
        () = sleep_until(cut_at.unwrap_or_else(Instant::now) + CUT_GRACE), if cut_at.is_some() => Ok(()),
        passed = async { tokio::try_join!(forward(from_client, to_server), forward(from_server, to_client)) } => passed.map(drop),
    }
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    &Settings { delay, rate, .. }: &Settings,
    bytes: &AtomicU64,
    cut_at: Option<Instant>,
    mut random: fastrand::Rng,
) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::channel(if delay.is_zero() { 1 } else { CHUNKS_IN_FLIGHT });
    let read = async move {
        let mut buffer = vec![0; rate.map_or(CHUNK_BYTES, |rate| rate as usize / 10)];
        while let count @ 1.. = from.read(&mut buffer).await.unwrap_or(0) {
            bytes.fetch_add(count as u64, Ordering::Relaxed);
            let _ = sender.send((Instant::now() + delay, buffer[..count].to_vec())).await;
            if let Some(rate) = rate {
                tokio::time::sleep(Duration::from_secs(count as u64) / rate).await;
            }
        }
        Ok(())
    };
    let write = async {
        while let Some((due, chunk)) = in_flight.recv().await {
            if !delay.is_zero() {
                sleep_until(due).await;
            }
            if cut_at.is_some_and(|cut_at| Instant::now() >= cut_at) {
                to.write_all(&chunk[..random.usize(..chunk.len())]).await?;
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
