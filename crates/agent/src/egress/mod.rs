//! A plane's egress. The plane's agent passes the API server's connections to workers and to outside
//! hosts, and passes the hub's connections to etcd.
//!
//! The API server's egress selector sends an HTTP CONNECT to a socket here. Each worker's link comes
//! from the hub as one stream, and each connection is a stream within that link.

mod outbound;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use towline_api::link::{STREAM_HEADER, StreamType};
use towline_api::{NodeName, Status, printable};
use towline_kube::Client;
use towline_runtime::Failure;
use towline_tunnel::{
    MemoryBudget, Opener, Responder, StreamError, StreamReceiver, StreamSender, as_socket, splice,
};

use self::outbound::dial_outside;
use crate::options::PlaneOptions;
use crate::stream::{MAX_UNREAD_BYTES, refuse, splice_to};

const READY_INTERVAL: Duration = Duration::from_millis(25);
/// How long a connection waits for a worker to link. It is a little over a worker's longest backoff.
const WORKER_LINK_TIMEOUT: Duration = Duration::from_secs(12);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
const CONNECTED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
const MAX_HEAD_BYTES: usize = 4096;
const MAX_CONNECTIONS: usize = 4096;
/// How many workers are tried for an address that any worker may reach.
const MAX_TRIES: usize = 3;

/// Why the API server's connection was not made.
#[derive(Debug, thiserror::Error)]
pub(super) enum EgressError {
    #[error("cannot reach {target}: {source}")]
    Unreachable { target: String, source: io::Error },
    #[error("a plane may not dial {0}, which is a loopback or link-local address")]
    LocalAddress(String),
    #[error("{0} gave no answer within {ANSWER_TIMEOUT:?}")]
    TargetTimeout(String),
    #[error("node {0} has no link to the hub; run towline worker there")]
    NodeNotLinked(NodeName),
    #[error("no worker has a link to the hub; run towline worker on each node")]
    NoWorker,
    #[error("a worker gave no answer within {ANSWER_TIMEOUT:?}")]
    WorkerTimeout,
    #[error(transparent)]
    WorkerRefused(Status),
    #[error(transparent)]
    InvalidTarget(#[from] http::Error),
    #[error(transparent)]
    Stream(#[from] StreamError),
}

struct WorkerLink {
    /// A serial number, which distinguishes this link from the same worker's earlier and later links.
    number: u64,
    opener: Opener,
}

type Workers = BTreeMap<NodeName, WorkerLink>;

pub(crate) struct Egress {
    etcd: Vec<String>,
    workers: watch::Sender<Workers>,
    links: AtomicU64,
    budget: Arc<MemoryBudget>,
    _accepting: [AbortOnDropHandle<()>; 2],
}

/// A guard that unregisters a worker when it is dropped, unless a later link has replaced this link.
struct WorkerRegistration<'a> {
    workers: &'a watch::Sender<Workers>,
    node: NodeName,
    number: u64,
}

impl Drop for WorkerRegistration<'_> {
    fn drop(&mut self) {
        self.workers.send_modify(|all| {
            all.retain(|node, link| *node != self.node || link.number != self.number)
        });
    }
}

/// Runs `handle` for each connection to a new socket at `path`, with the connection's number.
fn listen<F: Future<Output = Option<()>> + Send + 'static>(
    path: &Path,
    handle: impl Fn(UnixStream, usize) -> F + Send + 'static,
) -> Result<AbortOnDropHandle<()>, Failure> {
    let _ = std::fs::remove_file(path);
    let listener = UnixListener::bind(path).map_err(|error| {
        Failure::failed(format!("cannot listen at {}: {error}", path.display()))
    })?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut open = JoinSet::new();
        let mut sequence = 0_usize;
        loop {
            let accepted = listener.accept().await;
            while open.try_join_next().is_some() {}
            sequence = sequence.wrapping_add(1);
            match accepted {
                Ok((socket, _)) if open.len() < MAX_CONNECTIONS => {
                    drop(open.spawn(handle(socket, sequence)))
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(READY_INTERVAL).await,
            }
        }
    })))
}

impl Egress {
    /// Opens the egress sockets, and returns once the API server is ready.
    pub(crate) async fn start(
        PlaneOptions { egress, outbound, etcd, .. }: PlaneOptions,
        cluster: &Client,
    ) -> Result<Self, Failure> {
        // The API server may need a webhook in order to become ready.
        let to_outside = listen(&outbound, |socket, _| connect_outside(socket))?;
        while cluster.get("/readyz").await.is_err() {
            tokio::time::sleep(READY_INTERVAL).await;
        }
        let (workers, workers_receiver) = watch::channel(Workers::new());
        let to_workers = listen(&egress, move |socket, sequence| {
            connect_through_worker(socket, workers_receiver.clone(), sequence)
        })?;
        Ok(Self {
            etcd,
            workers,
            links: AtomicU64::new(0),
            budget: MemoryBudget::new(MAX_UNREAD_BYTES),
            _accepting: [to_outside, to_workers],
        })
    }

    /// Joins a stream to a connection that any worker makes to an address in the plane's networks.
    pub(crate) async fn splice_through_worker(
        &self,
        address: &str,
        receiver: StreamReceiver,
        responder: Responder,
    ) -> Result<(), StreamError> {
        match dial_through_worker(address, self.workers.subscribe(), 0).await {
            Ok((from_worker, to_worker)) => {
                let (socket, pump) = as_socket(from_worker, to_worker);
                tokio::join!(splice(socket, receiver, responder.respond(Response::new(()))?), pump);
                Ok(())
            }
            Err(cause) => refuse(responder, Status::bad_gateway(cause)).await,
        }
    }

    pub(crate) async fn serve(
        &self,
        request: Request<StreamReceiver>,
        responder: Responder,
    ) -> Result<(), StreamError> {
        let (head, receiver) = request.into_parts();
        let target = head.uri.path().trim_start_matches('/');
        if StreamType::of(&head.headers) == Some(StreamType::Etcd) {
            let member = self.etcd.get(target.parse().unwrap_or(0)).ok_or(StreamError::Reset)?;
            return splice_to(member, receiver, responder).await;
        }
        let node: NodeName = target.parse().map_err(|_| StreamError::Reset)?;
        let (socket, pump) = as_socket(receiver, responder.respond(Response::new(()))?);
        let link = async {
            let (opener, driver) =
                Opener::start(socket, self.budget.clone(), Arc::default()).await?;
            let number = self.links.fetch_add(1, Ordering::Relaxed);
            let _registration =
                WorkerRegistration { workers: &self.workers, node: node.clone(), number };
            self.workers
                .send_modify(|all| drop(all.insert(node.clone(), WorkerLink { number, opener })));
            tracing::info!("worker {node} is linked");
            let why = driver.await;
            tracing::info!("the link of worker {node} ended: {why}");
            Ok(())
        };
        tokio::select! {
            ended = link => ended,
            () = pump => Ok(()),
        }
    }
}

/// Returns the `HOST:PORT` of a CONNECT request. It reads no byte past the request's head.
async fn read_connect_target(socket: &mut UnixStream) -> Option<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
        head.push(socket.read_u8().await.ok()?);
    }
    Some(str::from_utf8(&head).ok()?.strip_prefix("CONNECT ")?.split(' ').next()?.to_owned())
}

async fn open_dial_stream(
    worker: &Opener,
    target: &str,
) -> Result<(StreamReceiver, StreamSender), EgressError> {
    let request = Request::post(format!("https://worker/{target}"))
        .header(STREAM_HEADER, StreamType::Dial.name());
    let request = request.body(())?;
    let (pending, sender) = worker.open(request, true, None)?;
    let (head, receiver) = pending.wait().await?.into_parts();
    if let Some(sender) = sender.filter(|_| head.status.is_success()) {
        return Ok((receiver, sender));
    }
    let body = Limited::new(receiver, MAX_HEAD_BYTES).collect().await.map(|all| all.to_bytes());
    Err(EgressError::WorkerRefused(Status::from_response(head.status, &body.unwrap_or_default())))
}

/// Opens a stream to `target`. A host name names a node, which only that node's worker can reach.
/// Any worker can reach an IP address.
async fn dial_through_worker(
    target: &str,
    mut workers: watch::Receiver<Workers>,
    sequence: usize,
) -> Result<(StreamReceiver, StreamSender), EgressError> {
    let node = target.rsplit_once(':').and_then(|(host, _)| host.parse::<NodeName>().ok());
    let candidates = |all: &Workers| {
        let matching =
            all.iter().filter(|(name, _)| node.as_ref().is_none_or(|node| node == *name));
        matching.map(|(_, link)| link.opener.clone()).collect::<Vec<_>>()
    };
    let _ = timeout(WORKER_LINK_TIMEOUT, workers.wait_for(|all| !candidates(all).is_empty())).await;
    let found = candidates(&workers.borrow());
    let mut cause = node.clone().map_or(EgressError::NoWorker, EgressError::NodeNotLinked);
    for worker in
        found.iter().cycle().skip(sequence % found.len().max(1)).take(found.len().min(MAX_TRIES))
    {
        match timeout(ANSWER_TIMEOUT, open_dial_stream(worker, target)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(refusal)) => cause = refusal,
            Err(_) => cause = EgressError::WorkerTimeout,
        }
    }
    Err(cause)
}

async fn connect_through_worker(
    mut socket: UnixStream,
    workers: watch::Receiver<Workers>,
    sequence: usize,
) -> Option<()> {
    let target = timeout(ANSWER_TIMEOUT, read_connect_target(&mut socket)).await.ok()??;
    match dial_through_worker(&target, workers, sequence).await {
        Ok((receiver, sender)) => {
            socket.write_all(CONNECTED).await.ok()?;
            splice(socket, receiver, sender).await;
            Some(())
        }
        Err(cause) => refuse_connect(socket, &cause).await,
    }
}

async fn connect_outside(mut socket: UnixStream) -> Option<()> {
    let target = timeout(ANSWER_TIMEOUT, read_connect_target(&mut socket)).await.ok()??;
    let dialled = timeout(ANSWER_TIMEOUT, dial_outside(&target)).await;
    match dialled.unwrap_or_else(|_| Err(EgressError::TargetTimeout(target.clone()))) {
        Ok(mut outside) => {
            socket.write_all(CONNECTED).await.ok()?;
            tokio::io::copy_bidirectional(&mut socket, &mut outside).await.map(drop).ok()
        }
        Err(cause) => refuse_connect(socket, &cause).await,
    }
}

/// Puts the cause in the status line, since the API server shows its caller nothing else.
async fn refuse_connect(mut socket: UnixStream, cause: &EgressError) -> Option<()> {
    socket
        .write_all(
            format!("HTTP/1.1 502 {}\r\n\r\n", printable(&cause.to_string(), 400)).as_bytes(),
        )
        .await
        .ok()
}
