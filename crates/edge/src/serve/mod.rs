//! Serving the route table. Each worker thread has its own connections, to clients and to backends.

mod auth;
mod compress;
mod connection;
mod cors;
mod download;
mod forward;
mod gate;
mod headers;
mod inspect;
mod linger;
mod listen;
mod pool;
mod proxy_protocol;
mod record;
mod reply;
mod request;
mod routing;
mod sticky;
mod streams;
mod tls;
mod upload;
mod visit;
mod watchdog;

use std::sync::Arc;

use arc_swap::ArcSwap;
use towline_runtime::Drain;

pub(crate) use self::headers::FORWARDED_FOR;
pub(crate) use self::inspect::Inspectors;
pub(crate) use self::listen::{Listeners, Workers};
use self::pool::Pool;
use crate::Traffic;
use crate::access_log::AccessLog;
use crate::limits::{Limiter, Memory};
use crate::metrics::Metrics;
use crate::table::Table;

/// What all workers have in common.
pub(crate) struct Shared {
    pub(crate) table: Arc<ArcSwap<Table>>,
    pub(crate) traffic: Traffic,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) counts: Arc<Memory>,
    pub(crate) inspectors: Inspectors,
    pub(crate) log: Option<AccessLog>,
    pub(crate) drain: Drain,
}

struct Worker {
    shared: Arc<Shared>,
    pool: Pool,
    limiter: Limiter,
}
