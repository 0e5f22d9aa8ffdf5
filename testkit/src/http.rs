//! A bare HTTP/1.1 client that sends just what it is told and reads only when asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;
use towline_pki::Trust;
use towline_runtime::files;

use crate::run::HANG_TIMEOUT;

type Stream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

/// An HTTPS client for one port on loopback.
#[derive(Clone)]
pub struct Http {
    port: u16,
    tls: Arc<ClientConfig>,
    headers: Vec<String>,
}

impl Http {
    /// Creates a client that trusts the CAs in the file `ca`.
    pub fn new(port: u16, ca: &Path) -> Result<Self> {
        let tls =
            Arc::new(Trust::default().with(&files::read_certificates(ca)?).client_config(None));
        Ok(Self { port, tls, headers: Vec::new() })
    }

    /// Returns a client that also sends this `Name: value` header.
    #[must_use]
    pub fn with(&self, header: &str) -> Self {
        let mut client = self.clone();
        client.headers.push(format!("{header}\r\n"));
        client
    }

    /// Returns a client that also sends this bearer token.
    #[must_use]
    pub fn bearer(&self, token: &str) -> Self {
        self.with(&format!("Authorization: Bearer {token}"))
    }

    /// Returns a client that asks to switch to WebSocket.
    #[must_use]
    pub fn websocket(&self) -> Self {
        let upgrade = self.with("Connection: Upgrade").with("Upgrade: websocket");
        upgrade
            .with("Sec-WebSocket-Version: 13")
            .with("Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==")
    }

    /// Sends a GET, and returns once the response's headers have arrived.
    pub fn get(&self, path: &str) -> Result<Reply> {
        self.send("GET", path, "")
    }

    /// Sends a request on a new connection, and returns once the response's headers have arrived.
    pub fn send(&self, method: &str, path: &str, body: &str) -> Result<Reply> {
        self.start_request(method, path, body)?.reply()
    }

    /// Sends a request and reads nothing.
    pub fn start_request(&self, method: &str, path: &str, body: &str) -> Result<PendingRequest> {
        let socket = TcpStream::connect(("127.0.0.1", self.port))?;
        socket.set_read_timeout(Some(HANG_TIMEOUT))?;
        socket.set_nodelay(true)?;
        let connection = ClientConnection::new(self.tls.clone(), "127.0.0.1".try_into()?)?;
        self.write_request(BufReader::new(StreamOwned::new(connection, socket)), method, path, body)
    }

    /// Sends a GET on the connection of a reply that has been read to its end.
    pub fn get_after(&self, earlier: Reply, path: &str) -> Result<Reply> {
        self.send_after(earlier, "GET", path, "")
    }

    /// Sends any request on the connection of a reply that has been read to its end.
    pub fn send_after(
        &self,
        earlier: Reply,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<Reply> {
        self.write_request(earlier.stream, method, path, body)?.reply()
    }

    fn write_request(
        &self,
        mut stream: Stream,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<PendingRequest> {
        let length = if body.is_empty() {
            String::new()
        } else {
            format!("Content-Length: {}\r\n", body.len())
        };
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{}{length}\r\n{body}",
            self.headers.concat()
        );
        stream.get_mut().write_all(request.as_bytes())?;
        Ok(PendingRequest(stream))
    }
}

/// A request whose response has not been read. Dropping it closes the connection.
pub struct PendingRequest(Stream);

impl PendingRequest {
    /// Reads the response's status line and headers.
    pub fn reply(mut self) -> Result<Reply> {
        let status = line(&mut self.0)?.split(' ').nth(1).context("no status line")?.parse()?;
        let mut reply = Reply { status, headers: Vec::new(), stream: self.0, left: None };
        while let Some((name, value)) = line(&mut reply.stream)?.split_once(':') {
            reply.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        if reply.header("transfer-encoding").is_none() {
            reply.left = Some(reply.header("content-length").map_or(Ok(0), str::parse)?);
        }
        Ok(reply)
    }
}

fn line(stream: &mut Stream) -> Result<String> {
    let mut line = String::new();
    ensure!(stream.read_line(&mut line)? > 0, "the connection was closed");
    Ok(line.trim_end().to_owned())
}

/// A response whose body is read on demand. Dropping it closes the connection.
pub struct Reply {
    /// The HTTP status code.
    pub status: u16,
    /// The headers, with their names in lower case.
    pub headers: Vec<(String, String)>,
    stream: Stream,
    /// How many bytes of the body are unread, or `None` until a chunked body ends.
    left: Option<usize>,
}

impl Reply {
    /// Returns the first header with this lower-case name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// Returns the next piece of the body, or `None` at its proper end. Fails if the body is cut.
    pub fn chunk(&mut self) -> Result<Option<Vec<u8>>> {
        let size = match self.left {
            Some(left) => left.min(1 << 16),
            None => usize::from_str_radix(&line(&mut self.stream)?, 16)?,
        };
        let mut data = vec![0; size];
        self.stream.read_exact(&mut data)?;
        match &mut self.left {
            Some(left) => *left -= size,
            None => {
                line(&mut self.stream)?;
                self.left = (size == 0).then_some(0);
            }
        }
        Ok((size > 0).then_some(data))
    }

    /// Whether the server breaks the body off, rather than ending it or staying silent.
    pub fn is_cut(&mut self) -> bool {
        let is_timeout = |error: &std::io::Error| error.kind() == std::io::ErrorKind::WouldBlock;
        self.skip_rest().is_err_and(|error| !error.downcast_ref().is_some_and(is_timeout))
    }

    /// Reads the rest of the body, and returns its length in bytes.
    pub fn skip_rest(&mut self) -> Result<u64> {
        std::iter::from_fn(|| self.chunk().transpose()).map(|chunk| Ok(chunk?.len() as u64)).sum()
    }

    /// Reads the rest of the body as text.
    pub fn text(&mut self) -> Result<String> {
        let chunks = std::iter::from_fn(|| self.chunk().transpose()).collect::<Result<Vec<_>>>()?;
        Ok(String::from_utf8_lossy(&chunks.concat()).into_owned())
    }

    /// Returns the code and message of a Kubernetes `Status`. Fails if the body is anything else.
    pub fn refusal(mut self) -> Result<(u16, String)> {
        let text = self.text()?;
        let status: Value =
            serde_json::from_str(&text).with_context(|| format!("{}: {text}", self.status))?;
        ensure!(
            status["kind"] == "Status" && status["code"] == self.status,
            "not a Status: {text}"
        );
        Ok((self.status, status["message"].as_str().unwrap_or_default().to_owned()))
    }
}
