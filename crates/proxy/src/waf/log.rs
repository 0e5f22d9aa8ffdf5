//! Counts what the firewall has found in a request, and writes it to the process's own log.

use std::fmt::Display;
use std::net::IpAddr;

use http::HeaderValue;
use towline_api::printable;

use super::{Inspectors, WafTransaction};
use crate::metrics::{Metrics, Verdict};

/// A flood must not make the workers wait for the log. The access log has every request.
const MAX_IN_A_SECOND: u32 = 50;
const MAX_LINE_BYTES: usize = 4000;

impl WafTransaction {
    /// Counts and logs what a finished transaction has found.
    pub(crate) fn log(
        &self,
        inspectors: &Inspectors,
        metrics: &Metrics,
        route: &dyn Display,
        client: IpAddr,
        id: Option<&HeaderValue>,
    ) {
        let report = &self.report;
        let (verdict, verb) = match &report.intervention {
            _ if report.is_empty() => return,
            Some(_) if report.is_blocked => (Verdict::Blocked, "blocked"),
            Some(_) => (Verdict::Detected, "would have blocked"),
            None => (Verdict::Flagged, "passed"),
        };
        metrics.count_verdict(verdict);
        let second = crate::clock::micros() / 1_000_000;
        let mut logged = inspectors.logged.lock();
        *logged = (second, if logged.0 == second { logged.1.saturating_add(1) } else { 1 });
        let count = logged.1;
        drop(logged);
        if count == MAX_IN_A_SECOND + 1 {
            tracing::warn!(
                "the firewall's findings come faster than {MAX_IN_A_SECOND} a second; the rest are only in the access log"
            );
        }
        if count > MAX_IN_A_SECOND {
            return;
        }
        let found = Vec::from_iter(
            report.notes.iter().cloned().chain(report.matches.iter().map(ToString::to_string)),
        );
        let line = format!(
            "the firewall {verb} request {} from {} ({}, {}) with score {}: {}",
            id.and_then(|id| id.to_str().ok()).unwrap_or_default(),
            client,
            printable(&self.summary, 300),
            route,
            report.score,
            found.join("; ")
        );
        match verdict {
            Verdict::Flagged => tracing::info!("{}", printable(&line, MAX_LINE_BYTES)),
            _ => tracing::warn!("{}", printable(&line, MAX_LINE_BYTES)),
        }
    }
}
