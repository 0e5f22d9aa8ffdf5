//! The record of a relayed connection or of a UDP session, which is counted and logged when it ends.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::access_log::{LoggedRoute, StreamLogLine};
use crate::backend::Target;
use crate::route::Route;
use crate::worker::SharedState;

pub(super) struct StreamRecord {
    pub(super) shared: Arc<SharedState>,
    route: Arc<Route>,
    client: IpAddr,
    protocol: &'static str,
    pub(super) server_name: String,
    pub(super) backend: Option<Target>,
    /// Why the proxy has refused or ended the stream.
    pub(super) cause: Option<&'static str>,
    /// The bytes to the client, and from it.
    pub(super) sent: AtomicU64,
    pub(super) received: AtomicU64,
    began: Instant,
}

impl StreamRecord {
    pub(super) fn begin(
        shared: Arc<SharedState>,
        route: Arc<Route>,
        client: IpAddr,
        protocol: &'static str,
    ) -> Self {
        Self {
            shared,
            route,
            client,
            protocol,
            server_name: String::new(),
            backend: None,
            cause: None,
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
            began: Instant::now(),
        }
    }
}

impl Drop for StreamRecord {
    fn drop(&mut self) {
        self.route.stats.count_stream(self.sent.load(Relaxed));
        let Some(log) = self.shared.log.as_ref().filter(|_| self.route.is_logged) else { return };
        let line = StreamLogLine {
            time: jiff::Timestamp::now(),
            client: self.client,
            host: Some(&*self.server_name).filter(|name| !name.is_empty()),
            protocol: self.protocol,
            bytes: self.sent.load(Relaxed),
            received_bytes: self.received.load(Relaxed),
            seconds: crate::clock::in_micros(self.began.elapsed()) as f64 / 1e6,
            route: LoggedRoute::of(Some(&self.route.id)),
            backend: self.backend.as_ref().map(Target::to_string),
            cause: self.cause,
        };
        if !log.write(&line) {
            self.shared.metrics.lost_lines.inc();
        }
    }
}
