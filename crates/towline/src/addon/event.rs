//! Prints the warnings and the progress of an addon on stderr.

use std::cell::RefCell;
use std::collections::HashSet;

use towline_addon::ApplyEvent;

use crate::output;

/// Prints an event on stderr, unless the same line has been printed before.
pub(crate) fn print_event(event: ApplyEvent) {
    thread_local!(static PRINTED: RefCell<HashSet<String>> = RefCell::default());
    let line = match event {
        ApplyEvent::Change(change) => change.to_string(),
        ApplyEvent::Waiting(cause) => format!("waiting: {cause}"),
        ApplyEvent::Warning(warning) => format!("warning: {warning}"),
    };
    if PRINTED.with_borrow_mut(|printed| printed.insert(line.clone())) {
        output::note(line);
    }
}
