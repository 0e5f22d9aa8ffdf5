//! A program on a pseudo-terminal, at which a test types.

use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use crate::KubeEnv;
use crate::run::HANG_TIMEOUT;

/// A running command line that has a terminal of 160 columns and 40 rows. It is killed when this value is dropped.
pub struct Shell {
    child: Child,
    chunks: Receiver<Vec<u8>>,
    output: Vec<u8>,
    /// How much of the output has been matched.
    position: usize,
}

impl Shell {
    /// Starts a line for `sh`.
    pub fn start(env: &KubeEnv, line: &str) -> Result<Self> {
        let mut script = env.command("script");
        script
            .args(["-qefc", &format!("stty cols 160 rows 40; {line}"), "/dev/null"])
            .env("TERM", "xterm");
        let mut child = script
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start script")?;
        let mut stdout = child.stdout.take().context("no stdout")?;
        let (sender, chunks) = sync_channel(4096);
        std::thread::spawn(move || {
            let mut buffer = [0; 16_384];
            while let Ok(count @ 1..) = stdout.read(&mut buffer)
                && sender.send(buffer[..count].to_vec()).is_ok()
            {}
        });
        Ok(Self { child, chunks, output: Vec::new(), position: 0 })
    }

    /// Types `keys`.
    pub fn press(&mut self, keys: &str) -> Result<()> {
        Ok(self.child.stdin.as_mut().context("no stdin")?.write_all(keys.as_bytes())?)
    }

    /// Reads more output, and returns false at its end.
    fn read(&mut self, since: Instant) -> Result<bool> {
        match self.chunks.recv_timeout(HANG_TIMEOUT.saturating_sub(since.elapsed())) {
            Ok(chunk) => self.output.extend(chunk),
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
            Err(RecvTimeoutError::Timeout) => {
                bail!("the terminal hangs after {:?}", self.unmatched())
            }
        }
        Ok(true)
    }

    fn unmatched(&self) -> String {
        String::from_utf8_lossy(
            &self.output[self.position.max(self.output.len().saturating_sub(6000))..],
        )
        .into_owned()
    }

    /// Waits until the terminal shows `text`, after whatever the call before this one has waited for.
    pub fn shows(&mut self, text: &str) -> Result<()> {
        let since = Instant::now();
        loop {
            let rest = &self.output[self.position..];
            if let Some(at) = rest.windows(text.len()).position(|it| it == text.as_bytes()) {
                self.position += at + text.len();
                return Ok(());
            }
            if !self.read(since).with_context(|| format!("waiting for {text:?}"))? {
                bail!("it ended before {text:?}, with {:?}", self.unmatched());
            }
        }
    }

    /// Waits for the end, and returns the exit code and all output.
    pub fn finish(mut self) -> Result<(Option<i32>, String)> {
        let since = Instant::now();
        while self.read(since)? {}
        Ok((self.child.wait()?.code(), String::from_utf8_lossy(&self.output).into_owned()))
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
