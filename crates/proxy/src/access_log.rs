//! The access log, which has one line of JSON for each request.
//!
//! No request waits for the log. When its buffer is full, lines are dropped and counted.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use towline_runtime::Failure;

use crate::route::RouteId;

const MAX_WAITING_BYTES: usize = 8 << 20;
const INTERVAL: Duration = Duration::from_millis(100);

/// One line of the access log, which holds no credential. Of the query and the body it has only the
/// names that the firewall has matched, unless the operator has asked to log their values too.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AccessLogLine<'a> {
    pub(crate) time: jiff::Timestamp,
    pub(crate) client: IpAddr,
    pub(crate) method: &'a str,
    pub(crate) host: Option<&'a str>,
    pub(crate) path: &'a str,
    pub(crate) protocol: &'a str,
    pub(crate) tls: bool,
    pub(crate) status: u16,
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
    #[serde(flatten)]
    pub(crate) route: LoggedRoute<'a>,
    pub(crate) backend: Option<String>,
    pub(crate) request_id: Option<&'a str>,
    pub(crate) user_agent: Option<&'a str>,
    pub(crate) cause: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) firewall: Option<&'a towline_waf::Report>,
}

/// The line of a relayed connection or of a UDP session.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StreamLogLine<'a> {
    pub(crate) time: jiff::Timestamp,
    pub(crate) client: IpAddr,
    pub(crate) host: Option<&'a str>,
    pub(crate) protocol: &'a str,
    pub(crate) bytes: u64,
    pub(crate) received_bytes: u64,
    pub(crate) seconds: f64,
    #[serde(flatten)]
    pub(crate) route: LoggedRoute<'a>,
    pub(crate) backend: Option<String>,
    pub(crate) cause: Option<&'a str>,
}

/// The fields that name the object which has served a client.
#[derive(Serialize)]
pub(crate) struct LoggedRoute<'a> {
    namespace: Option<&'a str>,
    ingress: Option<&'a str>,
    #[serde(flatten)]
    attached: Option<AttachedRoute<'a>>,
}

#[derive(Serialize)]
struct AttachedRoute<'a> {
    gateway: &'a str,
    kind: &'a str,
    route: &'a str,
}

impl<'a> LoggedRoute<'a> {
    pub(crate) fn of(id: Option<&'a RouteId>) -> Self {
        let attached = id.and_then(|id| {
            Some(AttachedRoute { gateway: id.gateway.as_deref()?, kind: id.kind, route: &id.name })
        });
        Self {
            namespace: id.map(|id| &*id.namespace),
            ingress: id.filter(|_| attached.is_none()).map(|id| &*id.name),
            attached,
        }
    }
}

enum Sink {
    Stdout,
    File(PathBuf, std::fs::File),
}

fn open(path: &Path) -> std::io::Result<std::fs::File> {
    std::fs::OpenOptions::new().append(true).create(true).mode(0o640).open(path)
}

impl Sink {
    fn write(&mut self, lines: &[u8]) -> std::io::Result<()> {
        let Self::File(path, file) = self else { return std::io::stdout().write_all(lines) };
        // A missing file or another inode at the path means that the log has been rotated.
        if path.metadata().ok().map(|now| now.ino()) != Some(file.metadata()?.ino()) {
            *file = open(path)?;
        }
        file.write_all(lines)
    }
}

/// The file or stream that gets one line for each request.
#[derive(Clone)]
pub struct AccessLog {
    waiting: Arc<Mutex<Vec<u8>>>,
    /// The destination, and whether the last write to it failed.
    sink: Arc<Mutex<(Sink, bool)>>,
}

impl AccessLog {
    /// Opens the file at `path` for appending, and creates it if needed. The path `-` means stdout.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let sink = match path.to_str() {
            Some("-") => Sink::Stdout,
            _ => Sink::File(
                path.to_owned(),
                open(path).map_err(|error| {
                    Failure::input(format!(
                        "cannot write the access log {}: {error}",
                        path.display()
                    ))
                })?,
            ),
        };
        Ok(Self { waiting: Arc::default(), sink: Arc::new(Mutex::new((sink, false))) })
    }

    /// Queues a line. Returns false if the buffer is full and the line was dropped.
    pub(crate) fn write(&self, line: &impl Serialize) -> bool {
        let mut waiting = self.waiting.lock();
        let has_room = waiting.len() < MAX_WAITING_BYTES;
        if has_room && serde_json::to_writer(&mut *waiting, line).is_ok() {
            waiting.push(b'\n');
        }
        has_room
    }

    /// Writes the lines that are waiting.
    pub(crate) async fn flush(&self) {
        if self.waiting.lock().is_empty() {
            return;
        }
        let log = self.clone();
        let write = move || {
            let (sink, has_failed) = &mut *log.sink.lock();
            let lines = std::mem::take(&mut *log.waiting.lock());
            let error = sink.write(&lines).err();
            if let (false, Some(error)) = (std::mem::replace(has_failed, error.is_some()), error) {
                tracing::warn!("cannot write the access log: {error}");
            }
        };
        let _ = tokio::task::spawn_blocking(write).await;
    }

    pub(crate) async fn keep_flushing(log: Option<&Self>) -> std::convert::Infallible {
        let Some(log) = log else { return std::future::pending().await };
        loop {
            tokio::time::sleep(INTERVAL).await;
            log.flush().await;
        }
    }
}
