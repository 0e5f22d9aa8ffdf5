//! Git's protocol over SSH: with a Credential and the built-in client, or with the user's own `ssh`.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use gix_packetline::PacketLineRef;
use russh::ChannelMsg;
use russh::keys::decode_secret_key;
use russh::keys::known_hosts::known_host_keys_path;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use towline_api::RemoteUrl;
use towline_api::objects::Credential;
use towline_runtime::{Dialer, Loopback};

use super::protocol::{self, Advertisement, Command, FLUSH};
use crate::access::{Access, block_on};
use crate::error::Error;
use crate::limits;
use crate::ssh::{Login, LoginError};

const MAX_STDERR_BYTES: usize = 4096;

type Exchanged = Result<(Advertisement, Bytes), Error>;

fn host_and_port(url: &RemoteUrl) -> (String, u16) {
    let host = url.url().host_str().unwrap_or_default().trim_matches(['[', ']']);
    (host.to_lowercase(), url.url().port().unwrap_or(22))
}

impl Login {
    fn of(credential: &Credential) -> Result<Self, Error> {
        let lines = |text: &str| {
            text.lines()
                .flat_map(|line| {
                    [Vec::from_iter(line.split_whitespace()).join(" "), "\n".to_owned()]
                })
                .collect::<String>()
        };
        let text = lines(credential.ssh_key.as_ref().map_or("", |key| key.expose()));
        let key = decode_secret_key(&text, None).map_err(|_| {
            Error::unavailable(
                "sshKey must be a private key with no passphrase, as ssh-keygen writes it",
            )
        })?;
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(lines(credential.known_hosts.as_deref().unwrap_or_default()).as_bytes())?;
        let (host, port) = host_and_port(&credential.url);
        let known = known_host_keys_path(&host, port, file.path())
            .map_err(|error| Error::unavailable(format!("knownHosts is not valid: {error}")))?;
        if known.is_empty() {
            return Err(Error::unavailable(format!(
                "knownHosts has no key for this host and port; get them with: ssh-keyscan -p {port} {host}"
            )));
        }
        Ok(Self { key: Arc::new(key), host_keys: known.into_iter().map(|(_, key)| key).collect() })
    }
}

/// Checks that a Credential's SSH key can be read, and that its known hosts include its own.
pub fn check_login(credential: &Credential) -> Result<(), Error> {
    Login::of(credential).map(drop)
}

/// Returns the command that the server's shell runs, with the path in quotes.
fn upload_pack(url: &RemoteUrl) -> String {
    format!("git-upload-pack '{}'", url.ssh_path().replace('\'', r"'\''").replace('!', r"'\!'"))
}

/// Reads packets until this many flush packets have come. Returns `None` if the stream ends before the first
/// packet.
async fn read(
    from: &mut (impl AsyncRead + Unpin),
    mut flushes: usize,
    max_bytes: usize,
) -> Result<Option<Bytes>, Error> {
    let mut all = BytesMut::new();
    let mut parsed = 0;
    while flushes > 0 {
        if let Some((packet, length)) = protocol::packet(&all[parsed..])? {
            flushes -= usize::from(packet == PacketLineRef::Flush);
            parsed += length;
            continue;
        }
        if all.len() > max_bytes {
            return Err(Error::invalid(format!(
                "the answer is over the limit of {} MiB",
                max_bytes >> 20
            )));
        }
        all.reserve(64 << 10);
        if from.read_buf(&mut all).await.map_err(Error::unavailable)? == 0 {
            break;
        }
    }
    Ok((!all.is_empty()).then(|| all.freeze()))
}

async fn converse(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    command: &Command<'_>,
) -> Exchanged {
    let ended = || Error::unavailable("the server has ended the connection");
    let advertisement =
        Advertisement::parse(&read(&mut from, 1, limits::LISTING_BYTES).await?.ok_or_else(ended)?)?;
    let request = advertisement.request(command);
    to.write_all(request.as_deref().unwrap_or(FLUSH).as_bytes())
        .await
        .map_err(Error::unavailable)?;
    to.flush().await.map_err(Error::unavailable)?;
    let response = match request {
        Some(_) => read(&mut from, advertisement.flushes(), command.max_bytes())
            .await?
            .ok_or_else(ended)?,
        None => Bytes::new(),
    };
    Ok((advertisement, response))
}

/// Puts what the server has written to stderr in place of an error that says less.
fn explained(result: Exchanged, stderr: &[u8]) -> Exchanged {
    let said = String::from_utf8_lossy(&stderr[..stderr.len().min(MAX_STDERR_BYTES)]);
    match (result, Vec::from_iter(said.split_whitespace()).join(" ")) {
        (Err(Error::Unavailable(_)), said) if !said.is_empty() => Err(Error::unavailable(said)),
        (result, _) => result,
    }
}

async fn with_login(url: &RemoteUrl, login: Login, command: &Command<'_>) -> Exchanged {
    let failed = |error| Error::unavailable(LoginError::Protocol(error));
    let (host, port) = host_and_port(url);
    let dialer = Dialer::from_env(&host, port, Loopback::Direct).map_err(Error::unavailable)?;
    let user = Some(url.url().username()).filter(|user| !user.is_empty()).unwrap_or("git");
    let session = login.open(&dialer, user).await.map_err(|error| match error {
        LoginError::HostKey => {
            Error::unavailable("its host key is not in the credential's knownHosts")
        }
        LoginError::Refused(user) => {
            Error::unavailable(format!("it refuses the credential's sshKey for the user {user}"))
        }
        other => Error::unavailable(other),
    })?;
    let mut channel = session.channel_open_session().await.map_err(failed)?;
    channel.set_env(false, "GIT_PROTOCOL", "version=2").await.map_err(failed)?;
    channel.exec(false, upload_pack(url)).await.map_err(failed)?;
    let to = Box::pin(channel.make_writer());
    let (from, mut stdout) = tokio::io::duplex(64 << 10);
    let mut stderr = Vec::new();
    let receive = async {
        while let Some(message) = channel.wait().await {
            match message {
                ChannelMsg::Data { data } => drop(stdout.write_all(&data).await),
                ChannelMsg::ExtendedData { data, .. } if stderr.len() < MAX_STDERR_BYTES => {
                    stderr.extend_from_slice(&data)
                }
                _ => {}
            }
        }
        drop(stdout);
        std::future::pending().await
    };
    let result = tokio::select! {
        result = converse(from, to, command) => result,
        never = receive => never,
    };
    let _ = channel.eof().await;
    let _ = session.disconnect(russh::Disconnect::ByApplication, "", "").await;
    let _ = tokio::time::timeout(std::time::Duration::from_millis(100), session).await;
    explained(result, &stderr)
}

async fn with_program(url: &RemoteUrl, command: &Command<'_>) -> Exchanged {
    let program = towline_runtime::env_var("GIT_SSH_COMMAND").unwrap_or_else(|| "ssh".to_owned());
    let mut ssh = tokio::process::Command::new("sh");
    ssh.args(["-c", &format!("{program} \"$@\""), "ssh", "-o", "SendEnv=GIT_PROTOCOL"])
        .env("GIT_PROTOCOL", "version=2");
    ssh.args(url.url().port().into_iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
    ssh.args(
        Some(url.url().username())
            .filter(|user| !user.is_empty())
            .into_iter()
            .flat_map(|user| ["-l", user]),
    );
    ssh.args(["--", &host_and_port(url).0, &upload_pack(url)]);
    ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child =
        ssh.spawn().map_err(|error| Error::unavailable(format!("cannot run ssh: {error}")))?;
    let (from, to) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
    match converse(from, to, command).await {
        Err(error) => explained(
            Err(error),
            &child.wait_with_output().await.map(|output| output.stderr).unwrap_or_default(),
        ),
        done => done,
    }
}

pub(super) fn exchange(access: &Access<'_>, url: &RemoteUrl, command: &Command<'_>) -> Exchanged {
    access.check_host(url.url())?;
    let login =
        access.credential(url.url()).map(|credential| Login::of(&credential)).transpose()?;
    let uses_program = access.client.uses_local_logins;
    let work = async {
        match login {
            Some(login) => with_login(url, login, command).await,
            None if uses_program => with_program(url, command).await,
            None => Err(Error::unavailable(
                "SSH needs a Credential with sshKey and knownHosts, and none covers this URL",
            )),
        }
    };
    let timeout = access.settings.timeout;
    block_on(async {
        tokio::time::timeout(timeout, work)
            .await
            .map_err(|_| Error::unavailable(format!("no answer within {timeout:?}")))?
    })
}
