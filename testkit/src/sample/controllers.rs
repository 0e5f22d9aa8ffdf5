//! The edge and the balancer, which run with the same flags when a sample is written and when it is opened.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::run::HANG_TIMEOUT;
use crate::towline::exit_code;
use crate::{KubeEnv, Process, Signal, eventually, free_port, signal};

/// Nothing listens here. The edge makes its account's key before it first dials the CA.
const ACME_DIRECTORY: &str = "https://127.0.0.1:1/directory";

/// A running `towline edge` on loopback.
pub struct Edge {
    /// The edge's process.
    pub process: Process,
    port: u16,
}

impl Edge {
    /// Starts an edge that keeps its Secret in the namespace `ingress`.
    pub fn start(binary: &Path, env: &KubeEnv) -> Result<Self> {
        let port = free_port()?;
        let mut edge = env.command(binary);
        edge.args(["edge", "-n", "ingress", "--acme-directory", ACME_DIRECTORY]);
        edge.args(["--http", &format!("127.0.0.1:{port}")]);
        edge.args(["--https", &format!("127.0.0.1:{}", free_port()?)]);
        Ok(Self { process: Process::start(&mut edge, &env.home().join("edge.log"))?, port })
    }

    /// Waits for a response with this status, and returns all of it.
    pub fn get(&self, host: &str, path: &str, status: u16) -> Result<String> {
        eventually(&format!("{host}{path} is answered with {status}"), || {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
            stream.set_read_timeout(Some(HANG_TIMEOUT))?;
            write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")?;
            let mut response = String::new();
            stream.read_to_string(&mut response)?;
            ensure!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
            Ok(response)
        })
    }

    /// Returns the edge's answer to an ACME challenge, which ends in the thumbprint of the account's key.
    pub fn answer_challenge(&self) -> Result<String> {
        let response = self.get("secure.test", "/.well-known/acme-challenge/token", 200)?;
        Ok(response.lines().next_back().unwrap_or_default().to_owned())
    }
}

/// Starts a balancer that keeps its ledger in the namespace `balancer`, and announces nothing.
pub fn start_balancer(binary: &Path, env: &KubeEnv) -> Result<Process> {
    let mut balancer = env.command(binary);
    balancer.args("balancer -n balancer --no-announce --pool 192.0.2.10-192.0.2.19".split(' '));
    Ok(Process::start(&mut balancer, &env.home().join("balancer.log"))?)
}

/// Sends SIGTERM and waits for a clean exit, so that the next process need not wait for the Lease.
pub fn stop(process: &mut Process) -> Result<()> {
    signal(process.id(), Signal::TERM)?;
    ensure!(exit_code(process)? == Some(0), "{}", process.log());
    Ok(())
}
