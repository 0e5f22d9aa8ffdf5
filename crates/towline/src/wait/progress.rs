//! Prints a wait's progress on stderr: a tree that is redrawn on a terminal, and elsewhere a line for each
//! change.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::Arc;

use jiff::Timestamp;
use terminal_size::{Height, terminal_size_of};
use towline_api::printable;
use towline_kube::Client;
use towline_ready::{ObjectReport, WaitOutcome, WaitProgress, WaitResult, WaitSpec, render_tree};
use towline_runtime::{Failure, FailureKind, env_var};

/// The most objects that are listed as unmet when a wait ends.
const MAX_UNMET: usize = 50;
const DEFAULT_HEIGHT: u16 = 24;

struct ProgressDisplay {
    with_namespaces: bool,
    is_interactive: bool,
    /// The lines of the last progress report.
    shown: Vec<String>,
}

fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn joined<'a>(lines: impl IntoIterator<Item = &'a String>) -> String {
    lines.into_iter().map(|line| format!("{line}\n")).collect()
}

impl ProgressDisplay {
    fn new(with_namespaces: bool) -> Self {
        // Some CI systems give a job a terminal, and keep every redrawing in its log.
        let is_interactive = std::io::stderr().is_terminal()
            && env_var("CI").is_none()
            && env_var("TERM").is_none_or(|term| term != "dumb");
        Self { with_namespaces, is_interactive, shown: Vec::new() }
    }

    /// Erases the tree from the terminal.
    fn clear(&mut self) {
        write(&self.take_erase_sequence());
    }

    fn take_erase_sequence(&mut self) -> String {
        match self.is_interactive && !self.shown.is_empty() {
            true => format!("\r\x1b[{}A\x1b[J", std::mem::take(&mut self.shown).len()),
            false => String::new(),
        }
    }

    fn show(&mut self, WaitProgress { objects, warning }: &WaitProgress) {
        let warning =
            warning.iter().map(|warning| format!("warning: {}", printable(warning, 1000)));
        if !self.is_interactive {
            let with_pods =
                objects.iter().flat_map(|report| [report].into_iter().chain(&report.causes));
            return self.log(
                warning
                    .chain(with_pods.map(|report| report.summary(self.with_namespaces)))
                    .collect(),
            );
        }
        let height =
            terminal_size_of(std::io::stderr()).map_or(DEFAULT_HEIGHT, |(_, Height(rows))| rows);
        let max_lines = usize::from(height).saturating_sub(2).max(1);
        let done = objects.iter().filter(|report| report.met == Some(true)).count();
        let mut lines: Vec<String> = warning
            .chain(render_tree(
                objects.iter().take(max_lines),
                self.with_namespaces,
                Timestamp::now(),
            ))
            .take(max_lines)
            .collect();
        lines.push(format!("{done} of {} done", objects.len()));
        if lines != self.shown {
            // A wrapped line could not be erased by counting lines, so wrapping is off while the tree is
            // drawn.
            write(&format!("{}\x1b[?7l{}\x1b[?7h", self.take_erase_sequence(), joined(&lines)));
            self.shown = lines;
        }
    }

    fn log(&mut self, lines: Vec<String>) {
        let earlier: HashSet<&String> = self.shown.iter().collect();
        write(&joined(lines.iter().filter(|line| !earlier.contains(line))));
        self.shown = lines;
    }

    fn finish(&mut self, WaitOutcome { result, progress }: &WaitOutcome, now: Timestamp) {
        let (met, unmet): (Vec<&ObjectReport>, Vec<_>) =
            progress.objects.iter().partition(|report| report.met == Some(true));
        self.log(met.iter().map(|report| report.summary(self.with_namespaces)).collect());
        if *result != WaitResult::Unreachable && !unmet.is_empty() {
            let gap = if self.is_interactive { "" } else { "\n" };
            write(&format!(
                "{gap}{}",
                joined(&render_tree(unmet.into_iter().take(MAX_UNMET), self.with_namespaces, now))
            ));
        }
    }
}

/// Runs a wait, and prints its progress on stderr.
pub(crate) async fn wait_with_progress(
    client: Arc<Client>,
    spec: &WaitSpec,
    with_namespaces: bool,
) -> Result<WaitOutcome, Failure> {
    let mut display = ProgressDisplay::new(with_namespaces);
    let outcome = towline_ready::wait(client, spec, &mut |progress| display.show(&progress)).await;
    display.clear();
    outcome.inspect(|outcome| display.finish(outcome, Timestamp::now()))
}

/// Turns an outcome that is not a success into the error that the command ends with.
pub(crate) fn check_outcome(
    WaitOutcome { result, progress }: &WaitOutcome,
    spec: &WaitSpec,
    with_namespaces: bool,
) -> Result<(), Failure> {
    let mut unmet = progress.objects.iter().filter(|report| report.met == Some(false));
    let first = unmet.next().map(|report| report.summary(with_namespaces));
    let others = Some(unmet.count())
        .filter(|count| *count > 0)
        .map(|count| format!(" (and {count} more)"))
        .unwrap_or_default();
    let warning = progress
        .warning
        .as_ref()
        .map(|warning| format!("; {}", printable(warning, 1000)))
        .unwrap_or_default();
    let unstable = || {
        spec.stable_for.map_or("all holds, but could not be confirmed".to_owned(), |stable| {
            format!("all holds, but has not for {stable}")
        })
    };
    let first = first.unwrap_or_else(unstable);
    let timeout = spec.timeout;
    Err(match result {
        WaitResult::Met => return Ok(()),
        WaitResult::Failed => Failure::failed(first),
        WaitResult::TimedOut => Failure::new(
            FailureKind::TimedOut,
            format!("timed out after {timeout}: {first}{others}{warning}"),
        ),
        WaitResult::Unreachable => Failure::access(format!("gave up after {timeout}{warning}")),
    })
}
