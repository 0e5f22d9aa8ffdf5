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

use crate::run::PATIENCE;

type Stream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

/// Talks to one port on loopback.
#[derive(Clone)]
pub struct Http {
    port: u16,
    tls: Arc<ClientConfig>,
    headers: Vec<String>,
}

impl Http {
    pub fn new(port: u16, ca: &Path) -> Result<Self> {
        let tls =
            Arc::new(Trust::default().with(&files::read_certificates(ca)?).client_config(None));
        Ok(Self { port, tls, headers: Vec::new() })
    }

    /// A client that also sends this `Name: value` line.
    #[must_use]
    pub fn with(&self, header: &str) -> Self {
        let mut client = self.clone();
        client.headers.push(format!("{header}\r\n"));
        client
    }

    #[must_use]
    pub fn bearer(&self, token: &str) -> Self {
        self.with(&format!("Authorization: Bearer {token}"))
    }

    /// A client that asks to switch to WebSocket.
    #[must_use]
    pub fn websocket(&self) -> Self {
        let upgrade = self.with("Connection: Upgrade").with("Upgrade: websocket");
        upgrade
            .with("Sec-WebSocket-Version: 13")
            .with("Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==")
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        self.send("GET", path, "")
    }

    /// Returns once the response's headers are in.
    pub fn send(&self, method: &str, path: &str, body: &str) -> Result<Reply> {
        self.begin(method, path, body)?.reply()
    }

    /// Sends a request and reads nothing.
    pub fn begin(&self, method: &str, path: &str, body: &str) -> Result<Sent> {
        let socket = TcpStream::connect(("127.0.0.1", self.port))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        let connection = ClientConnection::new(self.tls.clone(), "127.0.0.1".try_into()?)?;
        self.begin_on(BufReader::new(StreamOwned::new(connection, socket)), method, path, body)
    }

    /// Sends a GET on the connection of a reply that has been read to its end.
    pub fn get_after(&self, earlier: Reply, path: &str) -> Result<Reply> {
        self.send_after(earlier, "GET", path, "")
    }

    /// Likewise, for any request.
    pub fn send_after(
        &self,
        earlier: Reply,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<Reply> {
        self.begin_on(earlier.stream, method, path, body)?.reply()
    }

    fn begin_on(&self, mut stream: Stream, method: &str, path: &str, body: &str) -> Result<Sent> {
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
        Ok(Sent(stream))
    }
}

/// Dropping it hangs up.
pub struct Sent(Stream);

impl Sent {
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

/// Dropping it hangs up.
pub struct Reply {
    pub status: u16,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    stream: Stream,
    /// None while a chunked body goes on.
    left: Option<usize>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// The next piece of the body, or None at its proper end. A body that is cut is an error.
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

    /// Reads the rest of the body, and returns how long that was.
    pub fn skip_rest(&mut self) -> Result<u64> {
        std::iter::from_fn(|| self.chunk().transpose()).map(|chunk| Ok(chunk?.len() as u64)).sum()
    }

    pub fn text(&mut self) -> Result<String> {
        let chunks = std::iter::from_fn(|| self.chunk().transpose()).collect::<Result<Vec<_>>>()?;
        Ok(String::from_utf8_lossy(&chunks.concat()).into_owned())
    }

    /// The code and message of a response that must be a Kubernetes `Status`.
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
