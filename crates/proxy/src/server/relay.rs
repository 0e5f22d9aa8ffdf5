//! Relays a TCP or TLS connection to a backend, without reading it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::time::{sleep, timeout};
use tokio_util::io::InspectReader;
use towline_runtime::Io;

use super::port::{Stream, StreamMode};
use super::routing::Routes;
use super::stream_record::StreamRecord;
use super::watchdog::TICK;
use crate::backend::Target;
use crate::table::StreamRule;
use crate::upstream::connect_tcp;
use crate::worker::SharedState;

/// A connection on which no byte passes for this long is closed.
const IDLE_TIME: Duration = Duration::from_secs(3600);
const MAX_TRIES: usize = 3;

type Cause = &'static str;

/// Connects to an endpoint of one of the rule's backends.
async fn connect(
    rule: &StreamRule,
    mode: StreamMode,
    record: &mut StreamRecord,
) -> Result<Box<dyn Io>, Cause> {
    let weighted = rule.backends.by_weight();
    let backend = weighted.and_then(|weighted| weighted.backend.as_deref());
    let backend = backend.ok_or("the route has no valid backend, or is closed")?;
    let tls =
        weighted.and_then(|weighted| weighted.tls()).filter(|_| mode != StreamMode::Passthrough);
    let dial = async |target: &Target| -> io::Result<Box<dyn Io>> {
        let socket = connect_tcp(target).await?;
        match tls {
            Some(tls) => tls.connect(socket, None).await,
            None => Ok(Box::new(socket) as Box<dyn Io>),
        }
    };
    let mut tried = Vec::new();
    while tried.len() < MAX_TRIES
        && let Some(endpoint) = backend.pick(None, &tried).map(|picked| picked.endpoint)
    {
        record.backend = Some(endpoint.target.clone());
        if let Ok(Ok(io)) =
            timeout(rule.route.upstream.connect_timeout, dial(&endpoint.target)).await
        {
            endpoint.mark_healthy();
            return Ok(io);
        }
        endpoint.eject();
        tried.push(endpoint.id);
        record.shared.metrics.failed_tries.inc();
    }
    Err(match tried.is_empty() {
        true => "the Service has no endpoint that is ready",
        false => "the backend takes no connection",
    })
}

/// Returns once the connection has been idle for too long, or once its client could not connect again.
async fn watch(record: &StreamRecord, routes: &Routes, client: IpAddr) -> Cause {
    let mut idle = Duration::ZERO;
    let mut passed = 0;
    loop {
        sleep(TICK).await;
        let now = record.sent.load(Relaxed) + record.received.load(Relaxed);
        idle =
            if std::mem::replace(&mut passed, now) == now { idle + TICK } else { Duration::ZERO };
        if idle >= IDLE_TIME {
            return "the connection was idle for too long";
        }
        if !routes.stream_rule(&record.server_name).is_some_and(|rule| rule.serves(client)) {
            return "the route no longer serves this client";
        }
    }
}

async fn relay(stream: Stream, client: IpAddr, record: &mut StreamRecord) -> Result<(), Cause> {
    let Stream { io, early, mode, rule, routes, .. } = stream;
    if rule.access.iter().any(|access| !access.admits(client)) {
        return Err("this address is not allowed");
    }
    let mut backend = connect(&rule, mode, record).await?;
    drop(rule);
    let record = &*record;
    let copy = async {
        backend.write_all(&early).await?;
        record.received.fetch_add(early.len() as u64, Relaxed);
        drop(early);
        let mut client = InspectReader::new(io, |bytes: &[u8]| {
            record.received.fetch_add(bytes.len() as u64, Relaxed);
        });
        let mut backend = InspectReader::new(backend, |bytes: &[u8]| {
            record.sent.fetch_add(bytes.len() as u64, Relaxed);
        });
        copy_bidirectional(&mut client, &mut backend).await
    };
    tokio::select! {
        // Many peers end a stream with a reset, so a failed copy is an ordinary end.
        _ = copy => Ok(()),
        cause = watch(record, &routes, client) => Err(cause),
    }
}

pub(super) async fn serve(shared: Arc<SharedState>, client: IpAddr, mut stream: Stream) {
    let protocol = if stream.mode == StreamMode::Tcp { "TCP" } else { "TLS" };
    let mut record = StreamRecord::begin(shared, stream.rule.route.clone(), client, protocol);
    record.server_name = std::mem::take(&mut stream.server_name);
    record.cause = relay(stream, client, &mut record).await.err();
}
