//! A wait's progress on stderr: a tree that is drawn again on a terminal, and elsewhere a line for each change.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};

use jiff::Timestamp;
use terminal_size::{Height, terminal_size_of};
use towline_api::printable;
use towline_ready::{End, Finding, Outcome, Progress, tree};
use towline_runtime::variable;

/// At the end, those that hold a wait up.
const MAX_UNMET: usize = 50;
const USUAL_HEIGHT: u16 = 24;

pub(crate) struct Screen {
    with_namespaces: bool,
    is_live: bool,
    /// The lines of the last progress.
    shown: Vec<String>,
}

fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn joined<'a>(lines: impl IntoIterator<Item = &'a String>) -> String {
    lines.into_iter().map(|line| format!("{line}\n")).collect()
}

impl Screen {
    pub(crate) fn new(with_namespaces: bool) -> Self {
        // Some CI systems give a job a terminal, and keep every redrawing in its log.
        let is_live = std::io::stderr().is_terminal()
            && variable("CI").is_none()
            && variable("TERM").is_none_or(|term| term != "dumb");
        Self { with_namespaces, is_live, shown: Vec::new() }
    }

    /// Takes the tree away.
    pub(crate) fn clear(&mut self) {
        write(&self.erasure());
    }

    fn erasure(&mut self) -> String {
        match self.is_live && !self.shown.is_empty() {
            true => format!("\r\x1b[{}A\x1b[J", std::mem::take(&mut self.shown).len()),
            false => String::new(),
        }
    }

    pub(crate) fn show(&mut self, Progress { objects, trouble }: &Progress) {
        let trouble =
            trouble.iter().map(|trouble| format!("warning: {}", printable(trouble, 1000)));
        if !self.is_live {
            let with_pods =
                objects.iter().flat_map(|finding| [finding].into_iter().chain(&finding.causes));
            return self.log(
                trouble
                    .chain(with_pods.map(|finding| finding.summary(self.with_namespaces)))
                    .collect(),
            );
        }
        let height =
            terminal_size_of(std::io::stderr()).map_or(USUAL_HEIGHT, |(_, Height(rows))| rows);
        let (room, done) = (
            usize::from(height).saturating_sub(2).max(1),
            objects.iter().filter(|finding| finding.met == Some(true)).count(),
        );
        let mut lines: Vec<String> = trouble
            .chain(tree(objects.iter().take(room), self.with_namespaces, Timestamp::now()))
            .take(room)
            .collect();
        lines.push(format!("{done} of {} done", objects.len()));
        if lines != self.shown {
            // A line that wrapped could not be erased by counting, so wrapping is off meanwhile.
            write(&format!("{}\x1b[?7l{}\x1b[?7h", self.erasure(), joined(&lines)));
            self.shown = lines;
        }
    }

    fn log(&mut self, lines: Vec<String>) {
        let earlier: HashSet<&String> = self.shown.iter().collect();
        write(&joined(lines.iter().filter(|line| !earlier.contains(line))));
        self.shown = lines;
    }

    pub(crate) fn finish(&mut self, Outcome { end, last }: &Outcome, now: Timestamp) {
        let (met, unmet): (Vec<&Finding>, Vec<_>) =
            last.objects.iter().partition(|finding| finding.met == Some(true));
        self.log(met.iter().map(|finding| finding.summary(self.with_namespaces)).collect());
        if *end != End::Unreachable && !unmet.is_empty() {
            let gap = if self.is_live { "" } else { "\n" };
            write(&format!(
                "{gap}{}",
                joined(&tree(unmet.into_iter().take(MAX_UNMET), self.with_namespaces, now))
            ));
        }
    }
}
