//! One request on its way through a firewall.

mod link;
mod phase;
mod read;
mod record;
mod secret;
mod texts;
mod tx;
mod values;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};

use self::read::Matched;
use self::tx::Tx;
pub use self::values::Request;
use self::values::{Field, Values};
use crate::body::{Flaw, Processor};
use crate::budget::Budget;
use crate::firewall::Firewall;
use crate::operator::Captured;
use crate::report::Detail;
use crate::report::{Cause, Refusal, Report};
use crate::rule::Phase;
use crate::store::RecordKey;
use crate::syntax::{Control, Mode, Scalar};

const USUAL_RESPONSE_TYPES: [&str; 2] = ["text/plain", "text/html"];

struct State {
    values: Values,
    tx: Tx,
    budget: Budget,
    began: Instant,
    mode: Mode,
    reads_request: bool,
    reads_response: bool,
    /// The request's body has a `Content-Encoding`.
    is_encoded: bool,
    /// No rules run up to the end of this phase.
    allowed_to: Option<Phase>,
    /// No rule that folding relies on has been removed.
    is_folded: bool,
    removals: Vec<Arc<Control>>,
    opened: Vec<RecordKey>,
    matched: Vec<Matched>,
    rule_score: i64,
    report: Report,
    detail: Detail,
    // These only save allocations.
    captured: Captured,
    fields: Vec<Field>,
    macro_fields: Vec<Field>,
    buffers: [Vec<u8>; 2],
}

/// How much of a body is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// It is over its limit.
    Start,
}

/// Its steps are taken in the order in which they stand here, until there is a [`Self::refusal`].
pub struct Inspection {
    firewall: Arc<Firewall>,
    state: Box<State>,
}

fn too_large(status: StatusCode) -> Refusal {
    Refusal { status, by: Cause::Size, location: None, closes: false }
}

impl Inspection {
    /// Runs phase 1.
    pub fn begin(
        firewall: Arc<Firewall>,
        mode: Mode,
        request: &Request<'_>,
        detail: Detail,
    ) -> Self {
        let config = &firewall.config;
        let (values, flaw) = Values::new(request, config);
        let state = Box::new(State {
            values,
            tx: Tx::new(),
            budget: Budget::default(),
            began: Instant::now(),
            mode,
            reads_request: config.reads_requests,
            reads_response: config.reads_responses,
            is_encoded: (request.headers.get_all(header::CONTENT_ENCODING).iter())
                .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity")),
            allowed_to: None,
            is_folded: true,
            removals: Vec::new(),
            opened: Vec::new(),
            matched: Vec::new(),
            rule_score: 0,
            report: Report::default(),
            detail,
            captured: Captured::default(),
            fields: Vec::new(),
            macro_fields: Vec::new(),
            buffers: Default::default(),
        });
        let mut inspection = Self { firewall, state };
        flaw.inspect(|flaw| inspection.flawed(&format!("the query {flaw}")));
        inspection.state.run(&inspection.firewall, Phase::RequestHeaders);
        inspection
    }

    /// Marks the request as malformed, which rule 200002 refuses.
    pub fn flawed(&mut self, message: &str) {
        self.state.values.fail(message);
        self.state.note(message.to_owned());
    }

    /// What to answer instead of serving the request.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.state.report.refusal.as_ref().filter(|_| self.state.report.is_blocked)
    }

    /// The most bytes that [`Self::request_body`] takes, or None if it needs none.
    pub fn request_limit(&self) -> Option<usize> {
        let config = &self.firewall.config;
        let limit = match self.state.values.processor {
            None | Some(Processor::Multipart) => config.body_bytes,
            Some(_) => config.body_bytes.min(config.parsed_bytes),
        };
        (self.state.reads_request && self.state.will_run(Phase::RequestBody)).then_some(limit)
    }

    /// If so, a body that is known to be over the limit need not be read.
    pub fn refuses_large_requests(&self) -> bool {
        self.firewall.config.refuses_large_requests && self.state.mode == Mode::Block
    }

    /// Whether the inspection ends here.
    fn is_too_large(&mut self, what: String) -> bool {
        let is_refused = self.firewall.config.refuses_large_requests
            && self.state.refuse(too_large(StatusCode::PAYLOAD_TOO_LARGE));
        self.state.note(if is_refused {
            what
        } else {
            format!("{what}; the rest is not inspected")
        });
        is_refused
    }

    /// Runs phase 2. A request without a body has an empty one.
    pub fn request_body(&mut self, mut body: Bytes, extent: Extent) {
        let Some(limit) = self.request_limit() else {
            return self.state.run(&self.firewall, Phase::RequestBody);
        };
        let (is_whole, config) =
            (extent == Extent::Whole && body.len() <= limit, &self.firewall.config);
        let directive = if limit == config.body_bytes {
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
        let kind = self.state.values.processor.map_or("", Processor::noun);
        match self.state.values.read_body(body, is_whole, &self.firewall.config) {
            Ok(()) => {}
            Err(Flaw::Unfinished) if !is_whole => {}
            Err(flaw @ Flaw::LargeFields(_))
                if self.is_too_large(format!("the {kind} body {flaw}")) =>
            {
                return;
            }
            Err(Flaw::LargeFields(_)) => {}
            Err(flaw) => self.flawed(&format!("the {kind} body {flaw}")),
        }
        self.state.run(&self.firewall, Phase::RequestBody);
        self.state.values.texts.rest();
    }

    /// For the report: something that the caller has kept from the inspection.
    pub fn note(&mut self, note: &str) {
        self.state.note(note.to_owned());
    }

    /// If not, the inspection can be finished before there is a response.
    pub fn wants_response(&self) -> bool {
        let has_rules = |phase: Phase| {
            let steps = &self.firewall.phases[phase as usize];
            steps.first().is_some_and(|step| !self.state.is_folded || step.resume < steps.len())
        };
        let wants_body = self.state.reads_response && has_rules(Phase::ResponseBody);
        self.state.will_run(Phase::ResponseHeaders)
            && (wants_body || has_rules(Phase::ResponseHeaders) || self.firewall.logs_responses)
    }

    /// Runs phase 3. Gives the most bytes that [`Self::response_body`] takes, or None if it needs none.
    pub fn response(&mut self, status: StatusCode, headers: &HeaderMap) -> Option<usize> {
        self.state.values.read_response(status.as_u16(), headers);
        self.state.run(&self.firewall, Phase::ResponseHeaders);
        let config = &self.firewall.config;
        if !self.state.reads_response || !self.state.will_run(Phase::ResponseBody) {
            return None;
        }
        let kind = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim();
        let is_listed = match &config.response_types {
            Some(types) => types.iter().any(|listed| listed.eq_ignore_ascii_case(kind)),
            None => USUAL_RESPONSE_TYPES.iter().any(|listed| listed.eq_ignore_ascii_case(kind)),
        };
        is_listed.then_some(config.response_bytes)
    }

    /// Runs phase 4, on a whole body or on a start of it that is over the limit.
    pub fn response_body(&mut self, body: &[u8]) {
        let (config, state) = (&self.firewall.config, &mut self.state);
        let limit = config.response_bytes;
        if config.refuses_large_responses && body.len() > limit {
            state.note(format!("the response is over {limit} bytes (SecResponseBodyLimit)"));
            state.refuse(too_large(StatusCode::FORBIDDEN));
        }
        state.values.set(Scalar::ResponseBody, &body[..body.len().min(limit)], true);
        state.run(&self.firewall, Phase::ResponseBody);
    }

    /// The work done so far, in units of about one byte read by one rule.
    pub fn work(&self) -> u64 {
        self.state.budget.used
    }

    /// What has been found so far.
    pub fn report(&self) -> &Report {
        &self.state.report
    }

    /// Runs phase 5.
    pub fn finish(mut self) -> Report {
        self.state.run(&self.firewall, Phase::Logging);
        self.state.report
    }
}
