//! Kubernetes control planes: etcd, the API server, the controller manager and the scheduler.
//!
//! A [`LocalPlane`] runs them as child processes, from a [`Spec`], with a PKI of its own.
//! This crate does not know HTTP routes.

mod flags;
mod local;
mod pki;
mod ports;
mod process;

use std::net::Ipv4Addr;
use std::path::PathBuf;

pub use local::LocalPlane;
pub use pki::{Account, AccountFiles};
pub use ports::free_port;
pub use process::Process;

/// The network of Services, and the API server's own address in it.
pub const SERVICE_NETWORK: &str = "10.96.0.0/16";
const KUBERNETES_SERVICE: &str = "10.96.0.1";

#[derive(Debug, Clone)]
pub struct Spec {
    /// An empty folder for keys, data and logs.
    pub dir: PathBuf,
    /// The folder that holds the programs. None finds them on `PATH`.
    pub programs: Option<PathBuf>,
    pub domain: String,
    /// Where nodes and pods reach the API server. With none, it listens on loopback only.
    pub advertise: Option<Ipv4Addr>,
    /// Lets etcd skip `fsync`, for a plane whose data nobody will miss.
    pub throwaway: bool,
    /// With the API server's watch cache there are bookmarks, and without it streaming lists.
    pub watch_cache: bool,
}
