//! Runs `towline node` on one machine, over SSH.

use std::time::Duration;

use russh::ChannelMsg;
use russh::client::Handle;
use tokio::time::timeout;
use towline_api::printable;
use towline_fetch::ssh::{HostCheck, LoginError};
use towline_runtime::Dialer;

use super::inventory::{Binary, Machine};

/// The pool's own directory on a machine, which holds only the binary that it runs there.
const FOLDER: &str = "/opt/towline-pool";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(1800);
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// Why something could not be done on a machine.
#[derive(Debug, thiserror::Error)]
pub(super) enum SessionError {
    #[error("{0}")]
    Login(#[from] LoginError),
    #[error("SSH has failed: {0}")]
    Protocol(#[from] russh::Error),
    #[error("it has not answered within {0:?}")]
    TimedOut(Duration),
    #[error("the connection has ended before the command")]
    Cut,
    #[error("{message}")]
    Exited { code: u32, message: String },
    #[error("its CPU is {0}; name a towline for that CPU as the machine's binary")]
    OtherArchitecture(String),
}

/// Quotes a word for a POSIX shell.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Returns the command's own error, without the lines of progress before it.
fn error_message(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let from_error = text.rsplit_once("error: ").map_or(&*text, |(_, rest)| rest);
    printable(&Vec::from_iter(from_error.split_whitespace()).join(" "), 600)
}

pub(super) struct Session<'a> {
    machine: &'a Machine,
    connection: Handle<HostCheck>,
}

impl<'a> Session<'a> {
    pub(super) async fn open(machine: &'a Machine) -> Result<Self, SessionError> {
        let dialer = Dialer::direct(&machine.host, machine.port);
        let login =
            timeout(LOGIN_TIMEOUT, machine.login.clone().open(&dialer, &machine.user)).await;
        Ok(Self { machine, connection: login.map_err(|_| SessionError::TimedOut(LOGIN_TIMEOUT))?? })
    }

    /// Runs a shell script as root, and returns its output. Secrets belong in `input`.
    async fn run(&self, script: &str, input: &[u8]) -> Result<String, SessionError> {
        let sudo = if self.machine.user == "root" { "" } else { "sudo -n " };
        let work = async {
            let (mut reader, writer) = self.connection.channel_open_session().await?.split();
            writer.exec(false, format!("{sudo}sh -ec {}", quote(script))).await?;
            // A command that exits early reads no more, and its own error says why.
            let send = async {
                let _ = writer.data(input).await;
                let _ = writer.eof().await;
                std::future::pending().await
            };
            let receive = async {
                let mut stdout = Vec::new();
                let mut stderr = Vec::new();
                let mut code = None;
                while let Some(message) = reader.wait().await {
                    match message {
                        ChannelMsg::Data { data } if stdout.len() < MAX_OUTPUT_BYTES => {
                            stdout.extend_from_slice(&data)
                        }
                        ChannelMsg::ExtendedData { data, .. }
                            if stderr.len() < MAX_OUTPUT_BYTES =>
                        {
                            stderr.extend_from_slice(&data)
                        }
                        ChannelMsg::ExitStatus { exit_status } => code = Some(exit_status),
                        _ => {}
                    }
                }
                match code.ok_or(SessionError::Cut)? {
                    0 => Ok(String::from_utf8_lossy(&stdout).into_owned()),
                    code => Err(SessionError::Exited { code, message: error_message(&stderr) }),
                }
            };
            tokio::select! {
                outcome = receive => outcome,
                never = send => never,
            }
        };
        timeout(COMMAND_TIMEOUT, work).await.map_err(|_| SessionError::TimedOut(COMMAND_TIMEOUT))?
    }

    /// Copies towline to the machine, unless the same binary is there already.
    async fn upload(&self) -> Result<(), SessionError> {
        let facts = self.run(&format!("uname -m; sha256sum {FOLDER}/towline || true"), b"").await?;
        let Binary { content, digest, architecture } = &*self.machine.binary;
        if architecture.is_some_and(|own| !facts.lines().any(|line| line == own)) {
            let found = facts.lines().next().unwrap_or_default();
            return Err(SessionError::OtherArchitecture(printable(found, 40)));
        }
        if facts.contains(&digest.to_string()) {
            return Ok(());
        }
        // A copy that was cut short fails the check, and so never gets the name.
        let script = format!(
            "mkdir -p {FOLDER}; cd {FOLDER}; rm -f partial; cat >partial; \
             echo '{digest}  partial' | sha256sum -c; chmod 755 partial; mv partial towline"
        );
        self.run(&script, content).await.map(drop)
    }

    /// Runs `towline node` with these arguments.
    pub(super) async fn node(&self, arguments: &[String], input: &str) -> Result<(), SessionError> {
        self.upload().await?;
        let words: Vec<_> = arguments.iter().map(|word| quote(word)).collect();
        let script = format!("{FOLDER}/towline node {}", words.join(" "));
        self.run(&script, input.as_bytes()).await.map(drop)
    }

    pub(super) async fn remove_binary(&self) -> Result<(), SessionError> {
        let script = format!("rm -f {FOLDER}/towline {FOLDER}/partial; rmdir {FOLDER} || true");
        self.run(&script, b"").await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_stays_text_through_two_shells() {
        let word = "--images=/a b/'$(exit 1)'; \"`c`\\\n";
        let command = format!("sh -ec {}", quote(&format!("printf %s {}", quote(word))));
        let output = std::process::Command::new("sh").args(["-c", &command]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), word);
    }
}
