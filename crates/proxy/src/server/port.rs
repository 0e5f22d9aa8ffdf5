//! Opens a connection on a port that has a [`PortTable`]: finds its listener, and ends TLS if that is due.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncReadExt;
use tokio_rustls::server::StartHandshake;
use towline_runtime::{Io, Socket};

use super::routing::Routes;
use crate::exchange::PortConnection;
use crate::filter::client_certificate::ShownChain;
use crate::metrics::Refusal;
use crate::table::{ListenerRoutes, PortProtocol, PortTable, StreamRule};

/// The limit on a ClientHello with its record headers. A hello with post-quantum keys has about 2 KiB.
const MAX_HELLO_BYTES: usize = 32 << 10;

pub(super) enum Opened {
    Http {
        io: Box<dyn Io>,
        is_tls: bool,
        port: Option<Box<PortConnection>>,
    },
    /// A TLS connection whose client was asked for a certificate that the routes are to check.
    Asked {
        io: Box<dyn Io>,
        chain: Box<ShownChain>,
    },
    Stream(Box<Stream>),
}

/// A connection that is to be relayed.
pub(super) struct Stream {
    pub(super) io: Box<dyn Io>,
    /// What has been read from the client, and is owed to the backend.
    pub(super) early: Vec<u8>,
    pub(super) mode: StreamMode,
    pub(super) server_name: String,
    pub(super) rule: Arc<StreamRule>,
    pub(super) routes: Routes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StreamMode {
    Tcp,
    Passthrough,
    Terminated,
}

/// Reads until the ClientHello is complete, and returns it with all the bytes that were read.
pub(super) async fn read_hello(socket: &mut Socket) -> Option<(Accepted, Vec<u8>)> {
    let mut acceptor = Acceptor::default();
    let mut read = Vec::new();
    while read.len() < MAX_HELLO_BYTES {
        let before = read.len();
        read.reserve(2048);
        socket.read_buf(&mut read).await.ok().filter(|count| *count > 0)?;
        let mut fresh = &read[before..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh).ok().filter(|count| *count > 0)?;
        }
        if let Some(accepted) = acceptor.accept().ok()? {
            return Some((accepted, read));
        }
    }
    None
}

pub(super) async fn open(
    mut socket: Socket,
    table: &Arc<ArcSwap<PortTable>>,
) -> Result<Opened, Refusal> {
    let stream = |io, early, mode, server_name: String| {
        let rule = table.load().stream_rule(&server_name).ok_or(Refusal::NoRoute)?.clone();
        let routes = Routes::Port(table.clone());
        Ok(Opened::Stream(Box::new(Stream { io, early, mode, server_name, rule, routes })))
    };
    let PortTable { number, protocol, .. } = **table.load();
    let mut port = Box::new(PortConnection { number, ..PortConnection::default() });
    match protocol {
        PortProtocol::Http => {
            return Ok(Opened::Http { io: Box::new(socket), is_tls: false, port: Some(port) });
        }
        PortProtocol::Opaque => {
            return stream(Box::new(socket), Vec::new(), StreamMode::Tcp, String::new());
        }
        PortProtocol::Tls => {}
    }
    let (accepted, early) = read_hello(&mut socket).await.ok_or(Refusal::Handshake)?;
    let name = accepted.client_hello().server_name().unwrap_or_default().to_ascii_lowercase();
    let (tls, is_http) = {
        let table = table.load();
        let listener = table.listener(&name).ok_or(Refusal::NoRoute)?;
        let is_http = matches!(listener.routes, ListenerRoutes::Http(_));
        if !is_http && table.stream_rule(&name).is_none() {
            return Err(Refusal::NoRoute);
        }
        (listener.tls.clone(), is_http)
    };
    let Some(tls) = tls else {
        return stream(Box::new(socket), early, StreamMode::Passthrough, name);
    };
    let handshake = StartHandshake::from_parts(accepted, socket).into_stream(tls.config.clone());
    let io = Box::new(handshake.await.map_err(|_| Refusal::Handshake)?);
    if !is_http {
        return stream(io, Vec::new(), StreamMode::Terminated, name);
    }
    let chain = io.get_ref().1.peer_certificates();
    port.client_certificate = tls
        .validation
        .as_ref()
        .zip(chain)
        .and_then(|(validation, chain)| validation.describe(chain));
    port.validation.clone_from(&tls.validation);
    port.server_name = name;
    Ok(Opened::Http { io, is_tls: true, port: Some(port) })
}
