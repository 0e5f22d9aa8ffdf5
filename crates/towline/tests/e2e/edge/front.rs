//! Sends requests to an edge, and reads its responses.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use towline_testkit::{Run, command, eventually};

#[derive(Debug)]
pub(super) struct HttpResponse {
    pub(super) status: u16,
    /// The status line, and then each header with its name in lower case.
    pub(super) head: Vec<String>,
    pub(super) body: String,
}

impl HttpResponse {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (head, body) = text
            .trim_start_matches("HTTP/1.1 100 Continue\r\n\r\n")
            .split_once("\r\n\r\n")
            .with_context(|| format!("no response: {text:?}"))?;
        let status = head.split(' ').nth(1).unwrap_or_default().trim().parse()?;
        Ok(Self { status, head: head.lines().map(str::to_owned).collect(), body: body.to_owned() })
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Returns the echo backend's description of the request that it received.
    #[track_caller]
    pub(super) fn seen(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("no backend answered: {self:?}"))
    }

    /// Returns the name of the backend that answered, or the status if no backend did.
    pub(super) fn by(&self) -> String {
        let seen: Value = serde_json::from_str(&self.body).unwrap_or_default();
        seen["name"].as_str().map_or_else(|| self.status.to_string(), str::to_owned)
    }
}

/// An address at which an edge serves HTTP and HTTPS: its own listeners, or a Gateway's.
pub(super) struct Front {
    pub(super) address: Ipv4Addr,
    pub(super) http: u16,
    pub(super) https: u16,
    /// The edge's log, which a failure shows.
    pub(super) log: PathBuf,
}

impl Front {
    /// Returns a curl command that sends ports 80 and 443 of any host to this front.
    pub(super) fn curl(&self, url: &str, more: &[&str]) -> Command {
        let mut curl = command("curl");
        curl.args([
            "--silent",
            "--show-error",
            "--include",
            "--path-as-is",
            "--globoff",
            "--max-time",
            "100",
        ]);
        for (from, to) in [(80, self.http), (443, self.https)] {
            curl.arg("--connect-to").arg(format!(":{from}:{}:{to}", self.address));
        }
        curl.args(more).arg(url);
        curl
    }

    pub(super) fn ask(&self, url: &str, more: &[&str]) -> Result<HttpResponse> {
        HttpResponse::parse(&self.curl(url, more).ok()?)
    }

    pub(super) fn get(&self, url: &str) -> Result<HttpResponse> {
        self.ask(url, &[])
    }

    /// Repeats a request until `by` answers it. `by` is a backend's name, or a status from the edge itself.
    pub(super) fn until(&self, url: &str, more: &[&str], by: &str) -> Result<HttpResponse> {
        eventually(&format!("{url} is answered by {by}"), || {
            let response = self.ask(url, more)?;
            ensure!(response.by() == by, "{response:?}\n{}", fs::read_to_string(&self.log)?);
            Ok(response)
        })
    }

    pub(super) fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect((self.address, self.http))?;
        stream.set_read_timeout(Some(Duration::from_secs(100)))?;
        Ok(stream)
    }

    /// Sends raw text, and returns everything received until the edge closes the connection.
    pub(super) fn raw(&self, sent: &str) -> Result<String> {
        exchange_on(self.connect()?, sent.as_bytes())
    }
}

/// Sends bytes to a loopback port, and returns everything received until the server closes the connection.
pub(super) fn exchange(port: u16, sent: &[u8]) -> Result<String> {
    exchange_on(TcpStream::connect(("127.0.0.1", port))?, sent)
}

fn exchange_on(mut stream: TcpStream, sent: &[u8]) -> Result<String> {
    let mut all = Vec::new();
    stream.set_read_timeout(Some(Duration::from_secs(100)))?;
    // The server may refuse the request before all of it has been sent.
    let _ = stream.write_all(sent);
    match stream.read_to_end(&mut all) {
        Err(error) if error.kind() != std::io::ErrorKind::ConnectionReset => Err(error.into()),
        _ => Ok(String::from_utf8_lossy(&all).into_owned()),
    }
}
