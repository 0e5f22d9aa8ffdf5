//! What every long-running part needs, once: [`Backoff`], [`Drain`], logging, private [`files`]
//! and outbound connections through a [`Dialer`], or for one request, [`web`].
//!
//! This crate knows nothing of hubs, agents or Kubernetes.

mod backoff;
mod dial;
mod drain;
mod failure;
pub mod files;
mod listen;
pub mod log;
mod probes;
mod process;
mod proxy;
mod socket;
pub mod web;
pub mod yaml;

pub use backoff::Backoff;
pub use dial::{DialError, Dialer, Io, TlsIo};
pub use drain::{Drain, DrainGuard};
pub use failure::{Failure, FailureKind};
pub use listen::{BindError, bind};
pub use probes::{Probed, Probes};
pub use process::{Signals, limit_memory, raise_open_file_limit, steady_the_allocator, variable};
pub use proxy::{Loopback, ProxyError};
pub use socket::Socket;

/// An error with all its causes, as one printable line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let text = cause.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    towline_api::printable(&line, 2000)
}
