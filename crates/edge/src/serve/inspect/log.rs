//! Counts what the firewall has found in a request, and says it in the edge's own log.

use towline_api::printable;

use super::Case;
use crate::metrics::Verdict;
use crate::serve::record::Record;

/// A flood must not make the workers wait for the log. The access log has every request.
const MAX_IN_A_SECOND: u32 = 50;
const MAX_LINE_BYTES: usize = 4000;

pub(in crate::serve) fn tell(case: &Case, record: &Record) {
    let (report, shared) = (&case.report, &record.connection.worker.shared);
    let (verdict, verb) = match &report.refusal {
        _ if report.is_empty() => return,
        Some(_) if report.is_blocked => (Verdict::Blocked, "blocked"),
        Some(_) => (Verdict::Detected, "would have blocked"),
        None => (Verdict::Flagged, "passed"),
    };
    shared.metrics.judge(verdict);
    let (second, mut logged) =
        (crate::clock::micros() / 1_000_000, shared.inspectors.logged.lock());
    *logged = (second, if logged.0 == second { logged.1.saturating_add(1) } else { 1 });
    let count = logged.1;
    drop(logged);
    if count == MAX_IN_A_SECOND + 1 {
        tracing::warn!(
            "the firewall's findings come faster than {MAX_IN_A_SECOND} a second; the rest are only in the access log"
        );
    }
    let Some(site) = record.site.as_ref().filter(|_| count <= MAX_IN_A_SECOND) else { return };
    let found = Vec::from_iter(
        report.notes.iter().cloned().chain(report.matches.iter().map(ToString::to_string)),
    );
    let line = format!(
        "the firewall {verb} request {} from {} ({}, Ingress {}) with score {}: {}",
        record.id.as_ref().and_then(|id| id.to_str().ok()).unwrap_or_default(),
        record.client,
        printable(&case.asked, 300),
        site.ingress,
        report.score,
        found.join("; ")
    );
    match verdict {
        Verdict::Flagged => tracing::info!("{}", printable(&line, MAX_LINE_BYTES)),
        _ => tracing::warn!("{}", printable(&line, MAX_LINE_BYTES)),
    }
}
