//! The real binary as an S3 service, and a client for any S3 server.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use towline_pki::sigv4;
use ureq::http::request::Parts;
use ureq::http::{HeaderMap, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{AsSendBody, SendBody};

use crate::{Process, Run, Signal, command, eventually, free_port, scratch, signal};

/// A `towline s3 serve` on loopback, in a folder of its own whose `data` is the data directory.
pub struct S3Service {
    process: Option<Process>,
    /// The port on which the service listens.
    pub port: u16,
    /// The flags for the next start, in which `{}` stands for the service's folder.
    pub flags: Vec<String>,
    /// The environment variables for the next start.
    pub variables: Vec<(String, String)>,
    binary: PathBuf,
    dir: TempDir,
}

impl S3Service {
    /// Prepares a service, and does not start it. `flags` are split at spaces.
    pub fn new(binary: &Path, flags: &str) -> Result<Self> {
        Ok(Self {
            process: None,
            port: free_port()?,
            flags: flags.split_whitespace().map(str::to_owned).collect(),
            variables: Vec::new(),
            binary: binary.to_owned(),
            dir: scratch("s3")?,
        })
    }

    /// Starts a new service. `flags` are split at spaces.
    pub fn start(binary: &Path, flags: &str) -> Result<Self> {
        let mut service = Self::new(binary, flags)?;
        service.restart().map(|()| service)
    }

    /// Returns a path in the service's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Returns a `towline s3` command for this service. In `arguments`, `{}` stands for the service's folder.
    pub fn cli(&self, arguments: &str) -> Command {
        let mut cli = command(&self.binary);
        cli.arg("s3")
            .args(arguments.replace("{}", &self.dir.path().to_string_lossy()).split_whitespace());
        cli.env("TOWLINE_DATA_DIR", self.path("data")).envs(self.variables.iter().cloned());
        cli
    }

    /// Returns the command that [`Self::restart`] runs.
    pub fn serve(&self) -> Command {
        self.cli(&format!("serve --listen 127.0.0.1:{} {}", self.port, self.flags.join(" ")))
    }

    /// Kills the service if it is running, and starts it with an empty log.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        std::fs::write(self.path("log"), "")?;
        let mut process = Process::start(&mut self.serve(), &self.path("log"))?;
        eventually("the S3 service listens", || {
            ensure!(process.exit_status().is_some() || process.log().contains("serving S3 at"));
            Ok(())
        })?;
        process.check()?;
        self.process = Some(process);
        Ok(())
    }

    /// Sends SIGKILL, and waits for the service to exit.
    pub fn kill(&mut self) {
        self.process.take().iter_mut().for_each(Process::kill);
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(&mut self) -> Result<()> {
        let mut process = self.process.take().context("the service is not running")?;
        signal(process.id(), Signal::TERM)?;
        ensure!(crate::towline::exit_code(&mut process)? == Some(0), "{}", process.log());
        Ok(())
    }

    /// Returns the id of the running process.
    pub fn id(&self) -> Result<u32> {
        Ok(self.process.as_ref().context("the service is not running")?.id())
    }

    /// Returns the log since the last start.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Returns the output of `status -o json`, whether or not it lists problems.
    pub fn status(&self) -> Result<Value> {
        let output = self.cli("status -o json").run()?;
        output.stdout.parse().with_context(|| output.stderr)
    }

    /// Returns a client with the administrator's key.
    pub fn client(&self) -> Result<S3Client> {
        S3Client::from_variables(&std::fs::read_to_string(self.path("data/admin.env"))?)
    }

    /// Returns a client with the key that a `towline s3 key` command prints.
    pub fn key(&self, arguments: &str) -> Result<S3Client> {
        S3Client::from_variables(&self.cli(&format!("key {arguments}")).ok()?)
    }

    /// Returns a command that runs in the service's folder, with the variables of `admin.env`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let variables = std::fs::read_to_string(self.path("data/admin.env"))?;
        let mut client = command(program);
        client.envs(variables.lines().filter_map(|line| line.split_once('=')));
        client
            .env("HOME", self.dir.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("LC_ALL", "C.UTF-8");
        client.current_dir(&self.dir);
        Ok(client)
    }
}

/// A client that signs its requests, keeps its connections, and never repeats a request.
#[derive(Clone)]
pub struct S3Client {
    agent: ureq::Agent,
    /// The server's URL, without a final slash.
    pub endpoint: String,
    /// The access key id and its secret, or `None` for an anonymous client.
    pub key: Option<(String, String)>,
}

/// A whole response.
#[derive(Debug)]
pub struct S3Reply {
    /// The HTTP status code.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Vec<u8>,
}

impl S3Reply {
    /// Returns a header's value, which is empty if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Returns the body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Returns the code of an error, or `ok` for a success.
    pub fn code(&self) -> String {
        let code = || Self::elements(&self.text(), "Code").pop().unwrap_or(self.status.to_string());
        if self.status < 300 { "ok".to_owned() } else { code() }
    }

    /// Returns the content of each element of this name in some XML.
    pub fn elements(xml: &str, name: &str) -> Vec<String> {
        let end = format!("</{name}>");
        let start = format!("<{name}>");
        xml.split(&start)
            .skip(1)
            .map(|rest| rest.split(&end).next().unwrap_or_default().to_owned())
            .collect()
    }

    /// Fails unless the response is a success.
    pub fn ok(self) -> Result<Self> {
        ensure!(self.status < 300, "status {}: {}", self.status, self.text());
        Ok(self)
    }
}

impl S3Client {
    /// Makes a client from `AWS_*` variables, one `NAME=VALUE` a line.
    pub fn from_variables(text: &str) -> Result<Self> {
        let value = |name: &str| {
            text.lines()
                .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        let ca = value("AWS_CA_BUNDLE").map(std::fs::read).transpose()?;
        let roots = Vec::from_iter(ca.map(|pem| Certificate::from_pem(&pem)).transpose()?);
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots)))
            .unversioned_rustls_crypto_provider(towline_pki::provider());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false);
        let config =
            config.max_redirects(0).max_idle_connections_per_host(32).max_idle_connections(32);
        Ok(Self {
            agent: config.timeout_global(Some(Duration::from_secs(300))).build().new_agent(),
            endpoint: value("AWS_ENDPOINT_URL").context("there is no AWS_ENDPOINT_URL")?,
            key: value("AWS_ACCESS_KEY_ID").zip(value("AWS_SECRET_ACCESS_KEY")),
        })
    }

    /// Returns a client that signs nothing.
    pub fn anonymous(&self) -> Self {
        Self { key: None, ..self.clone() }
    }

    /// Escapes a key or a parameter's value as a signature needs it. A path keeps its slashes.
    pub fn escape(text: &str, is_path: bool) -> String {
        let is_plain = |byte: u8| {
            byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || is_path && byte == b'/'
        };
        text.bytes()
            .map(
                |byte| {
                    if is_plain(byte) {
                        char::from(byte).to_string()
                    } else {
                        format!("%{byte:02X}")
                    }
                },
            )
            .collect()
    }

    /// Returns the signed head of a request. `line` is a method and an escaped target, as in `GET /bucket/key`.
    pub fn head(&self, line: &str, headers: &[(&str, &str)]) -> Result<Parts> {
        let (method, target) = line.split_once(' ').context("there is no target")?;
        let host = self.endpoint.rsplit('/').next().unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{target}", self.endpoint))
            .header("host", host);
        let request = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
        let (mut head, ()) = request.body(())?.into_parts();
        let hash = headers.iter().find(|(name, _)| *name == "x-amz-content-sha256");
        if let Some((id, secret)) = &self.key {
            sigv4::sign(&mut head, id, secret, hash.map_or("UNSIGNED-PAYLOAD", |(_, hash)| hash));
        }
        Ok(head)
    }

    /// Sends a request whose head is ready. It fails only if no whole response comes.
    pub fn finish(&self, head: Parts, body: impl AsSendBody) -> Result<S3Reply> {
        let (head, mut body) = self.agent.run(Request::from_parts(head, body))?.into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec()?;
        Ok(S3Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// Sends a request whose head is ready, with a body of the length that the head gives.
    pub fn stream(&self, head: Parts, body: &mut dyn Read) -> Result<S3Reply> {
        self.finish(head, SendBody::from_reader(body))
    }

    /// Signs and sends a request.
    pub fn send(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Result<S3Reply> {
        let head = self.head(line, headers)?;
        if matches!(head.method.as_str(), "PUT" | "POST") {
            self.finish(head, body.as_ref())
        } else {
            self.finish(head, ())
        }
    }

    /// Sends a request with no headers and no body.
    pub fn ask(&self, line: &str) -> Result<S3Reply> {
        self.send(line, &[], [])
    }

    /// Writes to an escaped path, and fails unless that is acknowledged.
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) -> Result<S3Reply> {
        self.send(&format!("PUT {path}"), &[], content)?
            .ok()
            .with_context(|| format!("in PUT {path}"))
    }

    /// Reads an escaped path, and fails unless that succeeds.
    pub fn get(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.ask(&format!("GET {path}"))?.ok().with_context(|| format!("in GET {path}"))?.body)
    }
}
