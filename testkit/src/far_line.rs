//! A long, thin or lossy line between two network namespaces. It needs root.
//!
//! It carries IP packets, so both ends run the kernel's real TCP, with its handshakes, slow start and recovery.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tun_rs::{DeviceBuilder, SyncDevice};

use crate::Netns;

/// A packet that would wait longer than this for its turn is dropped, as in a router with a generous buffer.
const MAX_QUEUE: Duration = Duration::from_millis(300);
const MAX_PACKETS: usize = 100_000;

/// The properties of a [`FarLine`], which are the same in both directions.
#[derive(Debug, Clone, Copy)]
pub struct LineShape {
    /// The round trip of an empty line.
    pub round_trip: Duration,
    /// The rate, in megabits a second.
    pub megabits: u32,
    /// The share of packets that is lost.
    pub loss: f64,
}

struct Shared {
    shape: Mutex<LineShape>,
    bytes: AtomicU64,
}

/// A line between the devices `line` of two namespaces. It lasts as long as this process.
pub struct FarLine(Arc<Shared>);

fn carry(from: Arc<SyncDevice>, to: Arc<SyncDevice>, shared: Arc<Shared>, seed: u64) {
    let (sender, on_the_way) = sync_channel::<(Instant, Vec<u8>)>(MAX_PACKETS);
    std::thread::spawn(move || {
        for (due, packet) in on_the_way {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.send(&packet);
        }
    });
    std::thread::spawn(move || {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut buffer = vec![0; 1 << 16];
        let mut free_at = Instant::now();
        while let Ok(length) = from.recv(&mut buffer) {
            let shape = *shared.shape.lock().unwrap_or_else(PoisonError::into_inner);
            let now = Instant::now();
            if free_at > now + MAX_QUEUE {
                continue;
            }
            free_at = free_at.max(now) + Duration::from_micros(8 * length as u64) / shape.megabits;
            shared.bytes.fetch_add(length as u64, Ordering::Relaxed);
            if random.f64() >= shape.loss {
                let _ =
                    sender.try_send((free_at + shape.round_trip / 2, buffer[..length].to_vec()));
            }
        }
    });
}

impl FarLine {
    /// The address of the line's end in the first namespace.
    pub const NEAR_IP: &str = "10.203.0.1";
    /// The address of the line's end in the second namespace.
    pub const FAR_IP: &str = "10.203.0.2";

    /// Lays the line, for packets of up to `mtu` bytes.
    pub fn between(near: &Netns, far: &Netns, mtu: u16, shape: LineShape) -> Result<Self> {
        let end = |netns: &Netns, ip: &str| {
            let device = netns.enter(|| Ok(DeviceBuilder::new().name("line").build_sync()?))?;
            netns.shell(&format!(
                "ip address add {ip}/30 dev line; ip link set line mtu {mtu} txqueuelen 10000 up"
            ))?;
            anyhow::Ok(Arc::new(device))
        };
        let (near, far) = (end(near, Self::NEAR_IP)?, end(far, Self::FAR_IP)?);
        let shared = Arc::new(Shared { shape: Mutex::new(shape), bytes: AtomicU64::new(0) });
        carry(near.clone(), far.clone(), shared.clone(), 1);
        carry(far, near, shared.clone(), 2);
        Ok(Self(shared))
    }

    /// Changes the line for all later packets.
    pub fn set_shape(&self, shape: LineShape) {
        *self.0.shape.lock().unwrap_or_else(PoisonError::into_inner) = shape;
    }

    /// Returns the bytes of all packets so far, in both directions together.
    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Ordering::Relaxed)
    }
}
