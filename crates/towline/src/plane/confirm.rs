//! Asks for a name to be typed before something is destroyed.

use std::io::IsTerminal;
use std::time::Duration;

use towline_runtime::Failure;

use crate::output;

/// How long to wait for the name when stdin is not a terminal.
const PIPE_TIMEOUT: Duration = Duration::from_secs(2);

/// Succeeds if `name` is typed on stdin. `consequence` completes the sentence "This ...".
pub(crate) fn confirm(name: &str, consequence: &str) -> Result<(), Failure> {
    let is_terminal = std::io::stdin().is_terminal();
    let (sender, typed) = std::sync::mpsc::sync_channel(1);
    if is_terminal {
        output::note(format_args!("This {consequence}. Type its name to go on:"));
    }
    std::thread::spawn(move || sender.send(std::io::stdin().lines().next().and_then(Result::ok)));
    let typed = if is_terminal { typed.recv().ok() } else { typed.recv_timeout(PIPE_TIMEOUT).ok() };
    match typed.flatten() {
        Some(line) if line.trim() == name => Ok(()),
        _ => Err(Failure::input(format!(
            "this {consequence}, so nothing was done; type \"{name}\" when asked, or give --yes"
        ))),
    }
}
