//! One TCP connection to a pod's port, as a pair of SPDY streams on a connection of their own.
//!
//! Kubernetes' SPDY has no flow control, so two connections that shared a tunnel would stall each other.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::io::{SinkWriter, StreamReader};
use tokio_websockets::{ClientBuilder, Message};
use towline_api::request::Upgrade;
use towline_api::{Status, printable};
use towline_kube::{Client, Resource, UpgradeResponse};
use towline_runtime::web::USER_AGENT;

use super::error::ForwardError;
use super::target::Destination;
use crate::frame::FrameReader;
use crate::spdy::{self, GOAWAY, PING, RST_STREAM, SYN_REPLY, SpdyHead};

const ERROR_STREAM: u64 = 1;
const DATA_STREAM: u64 = 3;
const CHUNK_BYTES: usize = 32 << 10;
const MAX_ERROR_BYTES: usize = 4096;
/// How often a quiet tunnel is pinged, so that no proxy closes it as idle.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// How long the node has to report an error after it has ended the data.
const ERROR_DELAY: Duration = Duration::from_secs(1);

type Reader = Box<dyn AsyncRead + Send + Unpin>;
type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// Asks for a port-forward in one protocol, and returns the connection that carries SPDY.
async fn upgrade(
    client: &Client,
    path: &str,
    protocol: Upgrade,
) -> Result<(Reader, Writer), ForwardError> {
    let start = Request::builder().uri(path).header(header::USER_AGENT, USER_AGENT);
    let request = match protocol {
        Upgrade::Spdy => {
            start.method(Method::POST).header("x-stream-protocol-version", "portforward.k8s.io")
        }
        Upgrade::WebSocket => start
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, BASE64.encode(towline_pki::random::<16, [u8; 16]>()))
            .header(header::SEC_WEBSOCKET_PROTOCOL, "SPDY/3.1+portforward.k8s.io"),
    };
    let socket = match client.upgrade(request.body(()).map_err(io::Error::other)?, protocol).await?
    {
        UpgradeResponse::Switched(_, socket) => socket,
        UpgradeResponse::Declined(response) => {
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_ERROR_BYTES).collect().await;
            let body = body.map(|all| all.to_bytes()).unwrap_or_default();
            return Err(towline_kube::Error::from(Status::from_response(head.status, &body)).into());
        }
    };
    if protocol == Upgrade::Spdy {
        let (reader, writer) = tokio::io::split(socket);
        return Ok((Box::new(reader), Box::new(writer)));
    }
    let (sink, messages) = ClientBuilder::new().take_over(socket).split();
    let payloads = messages.map_err(io::Error::other).map_ok(|message| match message.is_binary() {
        true => Bytes::from(message.into_payload()),
        false => Bytes::new(),
    });
    Ok((
        Box::new(StreamReader::new(payloads)),
        Box::new(SinkWriter::new(BinaryMessages(sink.sink_map_err(io::Error::other)))),
    ))
}

/// Sends each slice as one binary message.
struct BinaryMessages<S>(S);

impl<S: futures_util::Sink<Message, Error = io::Error> + Unpin> futures_util::Sink<&[u8]>
    for BinaryMessages<S>
{
    type Error = io::Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_ready_unpin(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, data: &[u8]) -> io::Result<()> {
        self.0.start_send_unpin(Message::binary(data.to_vec()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_flush_unpin(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_close_unpin(cx)
    }
}

async fn send(writer: &mut Writer, frames: &[u8]) -> io::Result<()> {
    writer.write_all(frames).await?;
    writer.flush().await
}

/// The frames that come from the pod's node.
struct Incoming {
    reader: Reader,
    frames: FrameReader<SpdyHead>,
    buffer: Vec<u8>,
    /// The payload so far of a control frame.
    control: Vec<u8>,
    /// The data that has yet to be written to the local connection.
    data: Vec<u8>,
    error: Vec<u8>,
    is_accepted: bool,
    has_data_ended: bool,
    has_error_ended: bool,
}

impl Incoming {
    async fn read_more(&mut self) -> io::Result<()> {
        let count = self.reader.read(&mut self.buffer).await?;
        let mut input = Some(&self.buffer[..count]).filter(|_| count > 0).ok_or_else(|| {
            io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed it")
        })?;
        while let Some(piece) = self.frames.next(&mut input).map_err(io::Error::other)? {
            match piece.head {
                SpdyHead::Data { stream: DATA_STREAM, is_final } => {
                    self.data.extend_from_slice(piece.data);
                    self.has_data_ended |= is_final && piece.is_last;
                }
                SpdyHead::Data { is_final, .. } => {
                    self.error.extend(piece.data.iter().take(MAX_ERROR_BYTES - self.error.len()));
                    self.has_error_ended |= is_final && piece.is_last;
                }
                SpdyHead::Control { kind } => {
                    self.control.extend_from_slice(piece.data);
                    let Some(payload) = piece.is_last.then(|| std::mem::take(&mut self.control))
                    else {
                        continue;
                    };
                    match (kind, spdy::stream_of(&payload)) {
                        (SYN_REPLY, DATA_STREAM) => self.is_accepted = true,
                        (RST_STREAM, DATA_STREAM) | (GOAWAY, _) => self.has_data_ended = true,
                        (RST_STREAM, _) => self.has_error_ended = true,
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    async fn copy_to(&mut self, mut local: impl AsyncWrite + Unpin) -> Result<(), ForwardError> {
        loop {
            // A local program that has hung up is no failure of the tunnel.
            if local.write_all(&self.data).await.is_err() {
                return Ok(());
            }
            self.data.clear();
            if self.has_data_ended || !self.error.is_empty() {
                break;
            }
            self.read_more().await?;
        }
        let rest_of_error =
            async { while !self.has_error_ended && self.read_more().await.is_ok() {} };
        let _ = timeout(ERROR_DELAY, rest_of_error).await;
        match self.error.is_empty() {
            true => Ok(()),
            false => Err(ForwardError::Pod(printable(&String::from_utf8_lossy(&self.error), 1000))),
        }
    }
}

/// Copies from the local connection, and then goes on pinging. It ends only when the tunnel takes no more.
async fn copy_from(mut local: impl AsyncRead + Unpin, writer: &mut Writer) -> io::Error {
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut is_open = true;
    loop {
        let frame = tokio::select! {
            read = local.read(&mut buffer), if is_open => {
                let count = read.unwrap_or(0);
                is_open = count > 0;
                spdy::data_frame(DATA_STREAM, &buffer[..count], !is_open)
            }
            () = tokio::time::sleep(PING_INTERVAL) => spdy::control_frame(PING, &[0, 0, 0, 1]),
        };
        if let Err(error) = send(writer, &frame).await {
            return error;
        }
    }
}

/// A tunnel that the pod's node has accepted, and that has carried nothing yet.
pub(super) struct Tunnel {
    incoming: Incoming,
    writer: Writer,
}

impl Tunnel {
    pub(super) async fn open(
        client: &Client,
        namespace: &str,
        Destination { pod, port }: &Destination,
    ) -> Result<Self, ForwardError> {
        let path =
            format!("{}/portforward", Resource::built_in("Pod").path_of(Some(namespace), pod));
        // As kubectl does, this tries SPDY for an old server, or for a role that allows `create` and not `get`.
        let (reader, mut writer) = match upgrade(client, &path, Upgrade::WebSocket).await {
            Err(ForwardError::Cluster(error))
                if error.is_status(StatusCode::BAD_REQUEST)
                    || error.is_status(StatusCode::FORBIDDEN) =>
            {
                upgrade(client, &path, Upgrade::Spdy).await?
            }
            other => other?,
        };
        let port = port.to_string();
        let open = |id, kind| {
            spdy::syn_stream(id, &[("streamtype", kind), ("port", &port), ("requestid", "0")])
        };
        send(&mut writer, &[open(ERROR_STREAM, "error"), open(DATA_STREAM, "data")].concat())
            .await?;
        let mut incoming = Incoming {
            reader,
            frames: FrameReader::new(),
            buffer: vec![0; CHUNK_BYTES],
            control: Vec::new(),
            data: Vec::new(),
            error: Vec::new(),
            is_accepted: false,
            has_data_ended: false,
            has_error_ended: false,
        };
        while !incoming.is_accepted {
            incoming.read_more().await?;
        }
        Ok(Self { incoming, writer })
    }

    /// Copies both ways until the pod's side has ended.
    pub(super) async fn carry(mut self, local: &mut TcpStream) -> Result<(), ForwardError> {
        let (from_local, to_local) = local.split();
        // What the pod has sent must arrive even if the tunnel takes no more.
        let outward = async {
            copy_from(from_local, &mut self.writer).await;
            std::future::pending().await
        };
        tokio::select! {
            ended = self.incoming.copy_to(to_local) => ended,
            never = outward => never,
        }
    }
}
