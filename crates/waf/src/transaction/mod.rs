//! A transaction: the inspection of one request and its response.

mod evaluate;
mod phase;
mod read;
mod record;
mod secret;
mod summary;
mod text_store;
mod tx;
mod variables;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};

use self::read::MatchedValue;
use self::tx::TxCollection;
pub use self::variables::Request;
use self::variables::{Field, Variables};
use crate::body::{BodyError, BodyProcessor};
use crate::budget::Budget;
use crate::collection_store::RecordKey;
use crate::firewall::Firewall;
use crate::operator::Captured;
use crate::phase::Phase;
use crate::report::ReportDetail;
use crate::report::{Intervention, InterventionCause, Report};
use crate::syntax::{CtlAction, EngineMode};
use crate::variable::Scalar;

const DEFAULT_RESPONSE_TYPES: [&str; 2] = ["text/plain", "text/html"];

struct TransactionState {
    values: Variables,
    tx: TxCollection,
    budget: Budget,
    started: Instant,
    mode: EngineMode,
    reads_request: bool,
    reads_response: bool,
    /// Whether the request's body has a `Content-Encoding`.
    is_encoded: bool,
    /// The phase up to whose end an `allow` action skips all rules.
    allowed_to: Option<Phase>,
    /// Whether folding still applies. It stops once a rule that it relies on is removed.
    is_folded: bool,
    removed: Vec<Arc<CtlAction>>,
    open_collections: Vec<RecordKey>,
    matched: Vec<MatchedValue>,
    rule_score: i64,
    report: Report,
    detail: ReportDetail,
    // The remaining fields are scratch space, which only saves allocations.
    captured: Captured,
    fields: Vec<Field>,
    macro_fields: Vec<Field>,
    buffers: [Vec<u8>; 2],
}

/// How much of a body the caller passes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyExtent {
    /// The complete body.
    Whole,
    /// Only the start of the body, because the body is over its limit.
    Partial,
}

/// The inspection of one request and its response.
///
/// The caller runs the phases in order, from [`Self::begin`] to [`Self::finish`], and stops serving the
/// request once there is an [`Self::intervention`].
pub struct Transaction {
    firewall: Arc<Firewall>,
    state: Box<TransactionState>,
}

fn too_large(status: StatusCode) -> Intervention {
    Intervention { status, cause: InterventionCause::Size, location: None, drops_connection: false }
}

impl Transaction {
    /// Begins a transaction, and runs phase 1 on the request's head.
    pub fn begin(
        firewall: Arc<Firewall>,
        mode: EngineMode,
        request: &Request<'_>,
        detail: ReportDetail,
    ) -> Self {
        let config = &firewall.config;
        let (values, error) = Variables::new(request, config);
        let state = Box::new(TransactionState {
            values,
            tx: TxCollection::new(),
            budget: Budget::default(),
            started: Instant::now(),
            mode,
            reads_request: config.request_body_access,
            reads_response: config.response_body_access,
            is_encoded: (request.headers.get_all(header::CONTENT_ENCODING).iter())
                .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity")),
            allowed_to: None,
            is_folded: true,
            removed: Vec::new(),
            open_collections: Vec::new(),
            matched: Vec::new(),
            rule_score: 0,
            report: Report::default(),
            detail,
            captured: Captured::default(),
            fields: Vec::new(),
            macro_fields: Vec::new(),
            buffers: Default::default(),
        });
        let mut transaction = Self { firewall, state };
        error.inspect(|error| transaction.set_request_body_error(&format!("the query {error}")));
        transaction.state.run(&transaction.firewall, Phase::RequestHeaders);
        transaction
    }

    /// Marks the request as malformed, which rule 200002 refuses.
    pub fn set_request_body_error(&mut self, message: &str) {
        self.state.values.fail(message);
        self.state.note(message.to_owned());
    }

    /// Returns the response to send instead of serving the request, if the request is blocked.
    pub fn intervention(&self) -> Option<&Intervention> {
        self.state.report.intervention.as_ref().filter(|_| self.state.report.is_blocked)
    }

    /// Returns the most bytes that [`Self::process_request_body`] inspects, or `None` if it needs no body.
    pub fn request_limit(&self) -> Option<usize> {
        let config = &self.firewall.config;
        let limit = match self.state.values.processor {
            None | Some(BodyProcessor::Multipart) => config.request_body_limit,
            Some(_) => config.request_body_limit.min(config.no_files_limit),
        };
        (self.state.reads_request && self.state.will_run(Phase::RequestBody)).then_some(limit)
    }

    /// Returns whether a body over the limit is blocked. If so, a body that is known to be too large need
    /// not be read.
    pub fn refuses_large_requests(&self) -> bool {
        self.firewall.config.refuses_large_requests && self.state.mode == EngineMode::Block
    }

    /// Records that the body is over a limit, and returns whether that blocks the request.
    fn is_too_large(&mut self, what: String) -> bool {
        let is_refused = self.firewall.config.refuses_large_requests
            && self.state.intervene(too_large(StatusCode::PAYLOAD_TOO_LARGE));
        self.state.note(if is_refused {
            what
        } else {
            format!("{what}; the rest is not inspected")
        });
        is_refused
    }

    /// Runs phase 2. For a request without a body, pass an empty body.
    pub fn process_request_body(&mut self, mut body: Bytes, extent: BodyExtent) {
        let Some(limit) = self.request_limit() else {
            return self.state.run(&self.firewall, Phase::RequestBody);
        };
        let is_whole = extent == BodyExtent::Whole && body.len() <= limit;
        let config = &self.firewall.config;
        let directive = if limit == config.request_body_limit {
            "SecRequestBodyLimit"
        } else {
            "SecRequestBodyNoFilesLimit"
        };
        body.truncate(limit);
        if !is_whole && self.is_too_large(format!("the body is over {limit} bytes ({directive})")) {
            return;
        }
        if self.state.is_encoded && !body.is_empty() {
            self.note("the body is compressed, and is inspected without being unpacked");
        }
        let kind = self.state.values.processor.map_or("", BodyProcessor::display_name);
        match self.state.values.read_body(body, is_whole, &self.firewall.config) {
            Ok(()) => {}
            Err(BodyError::Unfinished) if !is_whole => {}
            Err(error @ BodyError::LargeFields(_))
                if self.is_too_large(format!("the {kind} body {error}")) =>
            {
                return;
            }
            Err(BodyError::LargeFields(_)) => {}
            Err(error) => self.set_request_body_error(&format!("the {kind} body {error}")),
        }
        self.state.run(&self.firewall, Phase::RequestBody);
        self.state.values.texts.release_derived();
    }

    /// Adds a note to the report, about something that the caller has withheld from inspection.
    pub fn note(&mut self, note: &str) {
        self.state.note(note.to_owned());
    }

    /// Returns whether any rule needs the response. If not, the transaction can be finished before the
    /// response arrives.
    pub fn wants_response(&self) -> bool {
        let has_rules = |phase: Phase| {
            let steps = &self.firewall.phases[phase as usize];
            steps.first().is_some_and(|step| !self.state.is_folded || step.resume < steps.len())
        };
        let wants_body = self.state.reads_response && has_rules(Phase::ResponseBody);
        self.state.will_run(Phase::ResponseHeaders)
            && (wants_body || has_rules(Phase::ResponseHeaders) || self.firewall.logs_responses)
    }

    /// Runs phase 3. Returns the most bytes that [`Self::process_response_body`] inspects, or `None` if it
    /// needs no body.
    pub fn process_response_headers(
        &mut self,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Option<usize> {
        self.state.values.read_response(status.as_u16(), headers);
        self.state.run(&self.firewall, Phase::ResponseHeaders);
        let config = &self.firewall.config;
        if !self.state.reads_response || !self.state.will_run(Phase::ResponseBody) {
            return None;
        }
        let kind = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim();
        let is_listed = match &config.response_types {
            Some(types) => types.iter().any(|listed| listed.eq_ignore_ascii_case(kind)),
            None => DEFAULT_RESPONSE_TYPES.iter().any(|listed| listed.eq_ignore_ascii_case(kind)),
        };
        is_listed.then_some(config.response_body_limit)
    }

    /// Runs phase 4 on the whole body. For a body over the limit, a prefix that is also over the limit is
    /// enough.
    pub fn process_response_body(&mut self, body: &[u8]) {
        let config = &self.firewall.config;
        let state = &mut self.state;
        let limit = config.response_body_limit;
        if config.refuses_large_responses && body.len() > limit {
            state.note(format!("the response is over {limit} bytes (SecResponseBodyLimit)"));
            state.intervene(too_large(StatusCode::FORBIDDEN));
        }
        state.values.set(Scalar::ResponseBody, &body[..body.len().min(limit)], true);
        state.run(&self.firewall, Phase::ResponseBody);
    }

    /// Returns the work done so far, in units of about one byte read by one rule.
    pub fn work(&self) -> u64 {
        self.state.budget.used
    }

    /// Returns the report of the phases that have run so far.
    pub fn report(&self) -> &Report {
        &self.state.report
    }

    /// Runs phase 5, and returns the final report.
    pub fn finish(mut self) -> Report {
        self.state.run(&self.firewall, Phase::Logging);
        self.state.report
    }
}
