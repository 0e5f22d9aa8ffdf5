//! What every long-running component needs: [`Backoff`], [`Drain`], logging, private [`files`], outbound
//! connections through a [`Dialer`], single HTTP requests in [`web`], [`bind`], and a [`ProbeServer`].
//!
//! This crate knows nothing of hubs, agents or Kubernetes.

mod backoff;
mod coalesce;
mod dial;
mod drain;
mod failure;
pub mod files;
mod linger;
mod listen;
pub mod log;
mod probes;
mod process;
mod proxy;
mod socket;
pub mod web;
pub mod yaml;

pub use backoff::Backoff;
pub use coalesce::Coalesced;
pub use dial::{DialError, Dialer, TlsIo};
pub use drain::{Drain, DrainGuard};
pub use failure::{Failure, FailureKind, causes};
pub use linger::LingeringBody;
pub use listen::{BindError, bind, bind_tcp, bind_udp};
pub use probes::{HealthSource, ProbeServer};
pub use process::{
    Signals, env_var, limit_memory, raise_malloc_trim_threshold, raise_open_file_limit,
};
pub use proxy::{Loopback, ProxyError};
pub use socket::{Io, Socket};
