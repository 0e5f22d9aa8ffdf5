//! Taking over from another balancer. A speaker that has just started asks whether some host still answers
//! for its addresses, and waits for that host to stop.
//!
//! A program on the speaker's own node does not hear the question. So that node's speaker takes the address
//! at once, the address stays where it was, and no connection breaks.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const QUESTION_INTERVAL: Duration = Duration::from_millis(300);
/// After this many questions with no answer, nobody has the address.
const MAX_UNANSWERED: u8 = 3;
/// How long after its start a speaker gives way. A host that answers later is a stray one.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// By this time, a speaker on the answering host would have claimed the address.
const REPORT_DELAY: Duration = Duration::from_secs(5);

struct Inquiry {
    /// When an answer is worth a report. It is `None` once one has been reported.
    report_from: Option<Instant>,
    next_question: Instant,
    unanswered: u8,
}

pub(super) struct Succession {
    inquiries: BTreeMap<IpAddr, Inquiry>,
    ends: Instant,
}

impl Succession {
    pub(super) fn new(now: Instant) -> Self {
        Self { inquiries: BTreeMap::new(), ends: now + PATIENCE }
    }

    pub(super) fn begin(&mut self, address: IpAddr, now: Instant) {
        self.inquiries.insert(
            address,
            Inquiry { report_from: Some(now + REPORT_DELAY), next_question: now, unanswered: 0 },
        );
    }

    pub(super) fn end(&mut self, address: IpAddr) {
        self.inquiries.remove(&address);
    }

    /// Returns whether another host may still have `address`.
    pub(super) fn is_open(&self, address: IpAddr) -> bool {
        self.inquiries.contains_key(&address)
    }

    /// Notes that another host has answered for `address`, and returns whether to report that.
    pub(super) fn note_answer(&mut self, address: IpAddr, now: Instant) -> bool {
        self.inquiries.get_mut(&address).is_some_and(|inquiry| {
            inquiry.unanswered = 0;
            inquiry.report_from.take_if(|from| now >= *from).is_some()
        })
    }

    /// Returns up to `limit` addresses to ask for now.
    pub(super) fn questions(&mut self, now: Instant, limit: usize) -> Vec<IpAddr> {
        let is_due = |inquiry: &Inquiry| now >= inquiry.next_question;
        self.inquiries
            .retain(|_, one| now < self.ends && !(is_due(one) && one.unanswered >= MAX_UNANSWERED));
        let mut due: Vec<_> =
            self.inquiries.iter_mut().filter(|(_, inquiry)| is_due(inquiry)).collect();
        due.sort_by_key(|(_, inquiry)| inquiry.next_question);
        let ask = |(address, inquiry): (&IpAddr, &mut Inquiry)| {
            inquiry.next_question = now + QUESTION_INTERVAL;
            inquiry.unanswered += 1;
            *address
        };
        due.into_iter().take(limit).map(ask).collect()
    }
}
