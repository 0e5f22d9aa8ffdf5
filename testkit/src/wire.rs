//! A TCP proxy on loopback that breaks as networks do.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

/// A quiet connection whose time is up is cut after this much more.
const CUT_PATIENCE: Duration = Duration::from_millis(50);
const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 4096;

#[derive(Clone, Default)]
struct Settings {
    targets: Vec<u16>,
    life: Option<Duration>,
    delay: Duration,
    /// In bytes a second.
    rate: Option<u32>,
    is_black_hole: bool,
}

#[derive(Default)]
struct Shared {
    settings: Mutex<Settings>,
    /// Raised to cut, and to swallow, every connection that is open.
    cut: watch::Sender<u32>,
    swallow: watch::Sender<u32>,
    connections: AtomicU32,
}

impl Shared {
    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each connection goes to the first of its targets that takes it. Settings hold for new connections.
pub struct Wire {
    pub port: u16,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl Wire {
    pub fn to(targets: &[u16]) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (port, shared) = (crate::free_port()?, Arc::new(Shared::default()));
        shared.settings().targets = targets.to_vec();
        let (listener, accepting) =
            (runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, port)))?, shared.clone());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(carry(accepting.clone(), socket));
            }
        });
        Ok(Self { port, shared, _runtime: runtime })
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn set_targets(&self, targets: &[u16]) {
        self.shared.settings().targets = targets.to_vec();
    }

    /// In each direction.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.settings().delay = delay;
    }

    /// Limits each direction of a connection to this many bytes a second.
    pub fn set_rate(&self, rate: u32) {
        self.shared.settings().rate = Some(rate);
    }

    pub fn cut(&self) {
        self.shared.cut.send_modify(|count| *count += 1);
    }

    /// Cuts now, and each later connection at this age, at a random byte of what is then passing.
    pub fn cut_every(&self, life: Duration) {
        self.shared.settings().life = Some(life);
        self.cut();
    }

    /// Open connections pass nothing ever again, and stay open. So do new ones, until [`Self::heal`].
    pub fn black_hole(&self) {
        self.shared.settings().is_black_hole = true;
        self.shared.swallow.send_modify(|count| *count += 1);
    }

    pub fn heal(&self) {
        self.shared.settings().is_black_hole = false;
    }

    /// How many it has accepted.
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

async fn carry(shared: Arc<Shared>, mut near: TcpStream) -> io::Result<()> {
    let (mut cut, mut swallow) = (shared.cut.subscribe(), shared.swallow.subscribe());
    let settings = shared.settings().clone();
    let seed = shared.connections.fetch_add(1, Ordering::Relaxed);
    if settings.is_black_hole {
        return std::future::pending().await;
    }
    let mut far = connect(&settings.targets).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let doom = settings.life.map(|life| Instant::now() + life);
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let pass = |from, to| pass(from, to, &settings, doom, fastrand::Rng::with_seed(seed.into()));
    tokio::select! {
        biased;
        _ = cut.changed() => Ok(()),
        _ = swallow.changed() => std::future::pending().await,
        () = sleep_until(doom.unwrap_or_else(Instant::now) + CUT_PATIENCE), if doom.is_some() => Ok(()),
        passed = async { tokio::try_join!(pass(from_near, to_far), pass(from_far, to_near)) } => passed.map(drop),
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    &Settings { delay, rate, .. }: &Settings,
    doom: Option<Instant>,
    mut random: fastrand::Rng,
) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::channel(if delay.is_zero() { 1 } else { CHUNKS_IN_FLIGHT });
    let read = async move {
        let mut buffer = vec![0; rate.map_or(CHUNK_BYTES, |rate| rate as usize / 10)];
        while let count @ 1.. = from.read(&mut buffer).await.unwrap_or(0) {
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
            if doom.is_some_and(|doom| Instant::now() >= doom) {
                to.write_all(&chunk[..random.usize(..chunk.len())]).await?;
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
