//! What a plane's agent does besides: it passes its API server's connections to workers and the outside, and the hub's to etcd.
//!
//! The API server's egress selector sends an HTTP CONNECT to a socket here. Each worker's link comes
//! from the hub as one stream, and each connection is a stream within that.

use std::collections::BTreeMap;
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
use towline_tunnel::{Budget, Inbox, Opener, Outbox, Responder, StreamError, as_socket, splice};

use crate::serve::{UNREAD_BYTES, join_to};
use crate::{PlaneOptions, outbound};

const READY_INTERVAL: Duration = Duration::from_millis(25);
/// A little over the longest that a worker waits between two tries.
const WORKER_PATIENCE: Duration = Duration::from_secs(12);
const ANSWER_TIME: Duration = Duration::from_secs(8);
const CONNECTED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
const HEAD_BYTES: usize = 4096;
const CONNECTIONS: usize = 4096;
/// For an address that any worker may reach.
const TRIES: usize = 3;

/// Each with the number of its link.
type Workers = BTreeMap<NodeName, (u64, Opener)>;

pub(crate) struct Egress {
    etcd: String,
    workers: watch::Sender<Workers>,
    links: AtomicU64,
    budget: Arc<Budget>,
    _accepting: [AbortOnDropHandle<()>; 2],
}

/// Takes a worker off the list, unless a later link has its place.
struct Listed<'a>(&'a watch::Sender<Workers>, NodeName, u64);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|all| {
            all.retain(|node, (number, _)| (node, *number) != (&self.1, self.2))
        });
    }
}

/// Runs `pass` for each connection to a new socket at `path`, with the connection's number.
fn listen<F: Future<Output = Option<()>> + Send + 'static>(
    path: &Path,
    pass: impl Fn(UnixStream, usize) -> F + Send + 'static,
) -> Result<AbortOnDropHandle<()>, Failure> {
    let _ = std::fs::remove_file(path);
    let listener = UnixListener::bind(path).map_err(|error| {
        Failure::failed(format!("cannot listen at {}: {error}", path.display()))
    })?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut open, mut turn) = (JoinSet::new(), 0_usize);
        loop {
            let accepted = listener.accept().await;
            while open.try_join_next().is_some() {}
            turn = turn.wrapping_add(1);
            match accepted {
                Ok((socket, _)) if open.len() < CONNECTIONS => drop(open.spawn(pass(socket, turn))),
                Ok(_) => {}
                Err(_) => tokio::time::sleep(READY_INTERVAL).await,
            }
        }
    })))
}

impl Egress {
    /// Returns once the API server is ready.
    pub(crate) async fn start(
        PlaneOptions { egress, outbound, etcd, .. }: PlaneOptions,
        cluster: &Client,
    ) -> Result<Self, Failure> {
        // The API server may need a webhook in order to become ready.
        let to_outside = listen(&outbound, |socket, _| pass_outside(socket))?;
        while cluster.get("/readyz").await.is_err() {
            tokio::time::sleep(READY_INTERVAL).await;
        }
        let (workers, listed) = watch::channel(Workers::new());
        let to_workers = listen(&egress, move |socket, turn| pass(socket, listed.clone(), turn))?;
        Ok(Self {
            etcd,
            workers,
            links: AtomicU64::new(0),
            budget: Budget::new(UNREAD_BYTES),
            _accepting: [to_outside, to_workers],
        })
    }

    pub(crate) async fn serve(
        &self,
        request: Request<Inbox>,
        responder: Responder,
    ) -> Result<(), StreamError> {
        let (head, inbox) = request.into_parts();
        if StreamType::of(&head.headers) == Some(StreamType::Etcd) {
            return join_to(&self.etcd, inbox, responder).await;
        }
        let node: NodeName =
            head.uri.path().trim_start_matches('/').parse().map_err(|_| StreamError::Reset)?;
        let (socket, carrying) = as_socket(inbox, responder.respond(Response::new(()))?);
        let link = async {
            let (opener, driver) = Opener::start(socket, self.budget.clone()).await?;
            let listed = Listed(&self.workers, node, self.links.fetch_add(1, Ordering::Relaxed));
            self.workers.send_modify(|all| drop(all.insert(listed.1.clone(), (listed.2, opener))));
            tracing::info!("worker {} is linked", listed.1);
            let why = driver.await;
            tracing::info!("the link of worker {} ended: {why}", listed.1);
            Ok(())
        };
        tokio::select! {
            ended = link => ended,
            () = carrying => Ok(()),
        }
    }
}

/// The `HOST:PORT` of a CONNECT. It reads no byte past the head.
async fn target(socket: &mut UnixStream) -> Option<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < HEAD_BYTES {
        head.push(socket.read_u8().await.ok()?);
    }
    Some(str::from_utf8(&head).ok()?.strip_prefix("CONNECT ")?.split(' ').next()?.to_owned())
}

async fn ask(worker: &Opener, target: &str) -> Result<(Inbox, Outbox), String> {
    let request = Request::post(format!("https://worker/{target}"))
        .header(STREAM_HEADER, StreamType::Dial.name());
    let request = request.body(()).map_err(|error| error.to_string())?;
    let (pending, outbox) = worker.open(request, true).map_err(|error| error.to_string())?;
    let (head, inbox) = pending.wait().await.map_err(|error| error.to_string())?.into_parts();
    if let Some(outbox) = outbox.filter(|_| head.status.is_success()) {
        return Ok((inbox, outbox));
    }
    let body = Limited::new(inbox, HEAD_BYTES).collect().await.map(|all| all.to_bytes());
    Err(Status::from_response(head.status, &body.unwrap_or_default()).message)
}

/// A name is a node's, and only its own worker reaches that. Any worker reaches an address.
async fn dial(
    target: &str,
    mut workers: watch::Receiver<Workers>,
    turn: usize,
) -> Result<(Inbox, Outbox), String> {
    let node = target.rsplit_once(':').and_then(|(host, _)| host.parse::<NodeName>().ok());
    let fitting = |all: &Workers| {
        let fit = all.iter().filter(|(name, _)| node.as_ref().is_none_or(|node| node == *name));
        fit.map(|(_, (_, opener))| opener.clone()).collect::<Vec<_>>()
    };
    let _ = timeout(WORKER_PATIENCE, workers.wait_for(|all| !fitting(all).is_empty())).await;
    let found = fitting(&workers.borrow());
    let mut cause = match &node {
        Some(node) => format!("node {node} has no link to the hub; run towline worker there"),
        None => "no worker has a link to the hub; run towline worker on each node".to_owned(),
    };
    for worker in found.iter().cycle().skip(turn % found.len().max(1)).take(found.len().min(TRIES))
    {
        match timeout(ANSWER_TIME, ask(worker, target)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(refusal)) => cause = refusal,
            Err(_) => cause = format!("a worker gave no answer within {ANSWER_TIME:?}"),
        }
    }
    Err(cause)
}

async fn pass(
    mut socket: UnixStream,
    workers: watch::Receiver<Workers>,
    turn: usize,
) -> Option<()> {
    let target = timeout(ANSWER_TIME, target(&mut socket)).await.ok()??;
    match dial(&target, workers, turn).await {
        Ok((inbox, outbox)) => {
            socket.write_all(CONNECTED).await.ok()?;
            splice(socket, inbox, outbox).await;
            Some(())
        }
        Err(cause) => refuse(socket, &cause).await,
    }
}

async fn pass_outside(mut socket: UnixStream) -> Option<()> {
    let target = timeout(ANSWER_TIME, target(&mut socket)).await.ok()??;
    let dialled = timeout(ANSWER_TIME, outbound::dial(&target)).await;
    match dialled.unwrap_or_else(|_| Err(format!("{target} gave no answer within {ANSWER_TIME:?}")))
    {
        Ok(mut outside) => {
            socket.write_all(CONNECTED).await.ok()?;
            tokio::io::copy_bidirectional(&mut socket, &mut outside).await.map(drop).ok()
        }
        Err(cause) => refuse(socket, &cause).await,
    }
}

/// The API server shows its caller the status line, and nothing else.
async fn refuse(mut socket: UnixStream, cause: &str) -> Option<()> {
    socket
        .write_all(format!("HTTP/1.1 502 {}\r\n\r\n", printable(cause, 400)).as_bytes())
        .await
        .ok()
}
