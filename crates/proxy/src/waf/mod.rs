//! What the firewall filter needs beyond its request step: memory and threads for bodies, the
//! inspection of a response while it streams, and the log.

pub(crate) mod gzip;
mod inspectors;
mod log;
mod memory;
mod response;

use std::sync::Arc;

use http::{HeaderValue, StatusCode, header};
use towline_waf::{EngineMode, Firewall, InterventionCause, Report, Transaction};

pub(crate) use self::inspectors::Inspectors;
pub(crate) use self::memory::{MemoryAccount, OutOfMemory};
use self::response::ResponseInspection;
use crate::headers::REQUEST_ID;
use crate::reply::LocalReply;

/// A firewall, as one host uses it.
#[derive(Clone)]
pub struct WafPolicy {
    /// The compiled rules. Two policies are equal only if they share this allocation.
    pub firewall: Arc<Firewall>,
    /// Whether the rules block requests or only detect them.
    pub mode: EngineMode,
}

impl PartialEq for WafPolicy {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.firewall, &other.firewall) && self.mode == other.mode
    }
}

pub(crate) const BLOCKED: &str = "the firewall has refused this request";

pub(crate) fn failed() -> LocalReply {
    LocalReply::new(StatusCode::INTERNAL_SERVER_ERROR, "the firewall has failed")
}

/// The firewall's state for one request.
pub(crate) struct WafTransaction {
    /// The engine's transaction. It is `None` once finished, and while another thread runs it.
    pub(crate) inspection: Option<Transaction>,
    /// The latest copy of the transaction's report.
    pub(crate) report: Report,
    /// The method, host and path, for the log.
    summary: String,
    response: Option<ResponseInspection>,
    pub(crate) account: MemoryAccount,
}

impl WafTransaction {
    pub(crate) fn new(summary: String, account: MemoryAccount) -> Self {
        Self { inspection: None, report: Report::default(), summary, response: None, account }
    }

    /// Runs the last rules, and frees what the inspection holds.
    pub(crate) fn finish(&mut self) -> &Report {
        if let Some(inspection) = self.inspection.take() {
            self.report = inspection.finish();
        }
        &self.report
    }

    /// Ends the inspection of a response that an error page replaces. The report stays, for the log.
    pub(crate) fn abandon(&mut self) {
        self.finish();
        self.response = None;
    }

    /// Returns the reply for the client as an error, if the request is blocked or the inspection has
    /// failed.
    pub(crate) fn refusal(&mut self, id: Option<&HeaderValue>) -> Result<(), LocalReply> {
        let Some(inspection) = &self.inspection else {
            return Err(failed());
        };
        let Some(refusal) = inspection.intervention() else { return Ok(()) };
        let status = refusal.status;
        let id = id.cloned().unwrap_or(HeaderValue::from_static("-"));
        let why = if refusal.cause == InterventionCause::Size {
            ", as it is too large to inspect"
        } else {
            ""
        };
        let text =
            format!("{status}: {BLOCKED}{why}\nRequest id: {}\n", id.to_str().unwrap_or_default());
        let has_body = ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&status);
        let reply =
            LocalReply::with_text(status, BLOCKED, if has_body { text } else { String::new() })
                .blocked_by_firewall();
        let more = [
            Some((REQUEST_ID, id)),
            Some((header::CACHE_CONTROL, HeaderValue::from_static("no-store"))),
            refusal.location.clone().map(|location| (header::LOCATION, location)),
            refusal
                .drops_connection
                .then_some((header::CONNECTION, HeaderValue::from_static("close"))),
        ];
        Err(more.into_iter().flatten().fold(reply, |reply, (name, value)| reply.with(name, value)))
    }
}
